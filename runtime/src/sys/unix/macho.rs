//! The executable and the shared libraries that are loaded in this process, on macOS.

use super::loader::Initializer;
use crate::sys::code::Image;
use nix::libc;
use std::ffi::{CStr, OsStr, c_char, c_ulong, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{mem, ptr, slice};

pub(in crate::sys) use super::lookup::describe;

unsafe extern "C" {
    safe fn _NSGetMachExecuteHeader() -> *const c_void;
    safe fn _dyld_image_count() -> u32;
    safe fn _dyld_get_image_header(index: u32) -> *const c_void;
    safe fn _dyld_get_image_name(index: u32) -> *const c_char;
    fn getsegmentdata(header: *const c_void, name: *const c_char, size: &mut c_ulong) -> *const u8;
    fn getsectiondata(
        header: *const c_void,
        segment: *const c_char,
        section: *const c_char,
        size: &mut c_ulong,
    ) -> *const u8;
}

pub(in crate::sys) fn executable() -> &'static Image {
    static EXECUTABLE: OnceLock<Image> = OnceLock::new();
    let base = _NSGetMachExecuteHeader().addr();
    EXECUTABLE.get_or_init(|| find(&|image| image.base == base).unwrap_or_default())
}

/// The first loaded image that is `wanted`.
pub(in crate::sys) fn find(wanted: &dyn Fn(&Image) -> bool) -> Option<Image> {
    let image = |index| {
        let header = _dyld_get_image_header(index);
        let name = _dyld_get_image_name(index);
        if header.is_null() || name.is_null() {
            return None;
        }
        let base = header.expose_provenance();
        let mut size = 0;
        // SAFETY: dyld describes a loaded image. Its header is the start of its text segment.
        let name = unsafe {
            getsegmentdata(header, c"__TEXT".as_ptr(), &mut size);
            CStr::from_ptr(name)
        };
        let path = OsStr::from_bytes(name.to_bytes()).into();
        Some(Image { path, base, code: base..base + size as usize })
    };
    (0.._dyld_image_count()).filter_map(image).find(wanted)
}

/// Runs the initializers of each loaded library that has not had them yet.
///
/// dyld leaves the libraries that are linked upward until the executable's initializers have returned,
/// and a worker's never do. Without this, reading CoreFoundation's preferences can abort.
pub(super) fn initialize_libraries() {
    let is_library = |index: &u32| _dyld_get_image_header(*index) != _NSGetMachExecuteHeader();
    for index in (0.._dyld_image_count()).filter(is_library) {
        let name = _dyld_get_image_name(index);
        if !name.is_null() {
            // SAFETY: the library is loaded, and dyld would run its initializers before `main`. With
            // `RTLD_NOLOAD` it would run none. The library stays loaded for good.
            unsafe { libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        }
    }
}

/// The static initializers of the image that holds procworker, in the order in which they run.
pub(super) fn initializers() -> Vec<Initializer> {
    let base = crate::sys::code::ours().base;
    // A linker writes them as offsets, or for older systems as pointers in one of two segments.
    let offsets = section::<u32>(base, c"__TEXT", c"__init_offsets");
    let pointers =
        [c"__DATA_CONST", c"__DATA"].map(|segment| section(base, segment, c"__mod_init_func"));
    let addresses = offsets.iter().map(|offset| base + *offset as usize).chain(pointers.concat());
    // SAFETY: each is the address of an initializer.
    addresses.map(|address| unsafe { mem::transmute::<usize, Initializer>(address) }).collect()
}

fn section<T: bytemuck::Pod>(base: usize, segment: &CStr, name: &CStr) -> &'static [T] {
    let header = ptr::with_exposed_provenance(base);
    let mut size = 0;
    // SAFETY: the image is loaded for good, and these sections are aligned arrays of numbers.
    unsafe {
        let start = getsectiondata(header, segment.as_ptr(), name.as_ptr(), &mut size);
        let len = size as usize / size_of::<T>();
        if start.is_null() { &[] } else { slice::from_raw_parts(start.cast(), len) }
    }
}
