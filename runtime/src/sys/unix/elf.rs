//! The executable and the shared libraries that are loaded in this process, on Linux and FreeBSD.

use super::loader::Initializer;
use crate::sys::code::Image;
use nix::libc::{self, Elf64_Phdr};
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{ptr, slice};

pub(in crate::sys) use super::lookup::describe;

pub(in crate::sys) fn executable() -> &'static Image {
    static EXECUTABLE: OnceLock<Image> = OnceLock::new();
    EXECUTABLE.get_or_init(|| find(&|_| true).unwrap_or_default())
}

/// The first loaded image that is `wanted`. The executable comes before all others.
pub(in crate::sys) fn find(wanted: &dyn Fn(&Image) -> bool) -> Option<Image> {
    let mut found = None;
    visit_until(&mut |image, _| {
        found = Some(image).filter(wanted);
        found.is_some()
    });
    found
}

/// The address of the segment of `image` that has this `PT_` type.
pub(in crate::sys) fn segment(image: &Image, kind: u32) -> Option<usize> {
    let mut found = None;
    visit_until(&mut |other, headers| {
        let header = headers.iter().find(|header| header.p_type == kind);
        found = header.map(|header| image.base.wrapping_add(header.p_vaddr as usize));
        other.code == image.code
    });
    found
}

/// `PF_X`, which the libc crate lacks for FreeBSD.
const IS_CODE: u32 = 1;

type Visitor<'a> = &'a mut dyn FnMut(Image, &[Elf64_Phdr]) -> bool;

/// Shows `visitor` each image with its program headers, until it gives true.
fn visit_until(mut visitor: Visitor<'_>) {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader describes a live image.
        let info = unsafe { &*info };
        // SAFETY: that description has the image's headers and their number.
        let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        // SAFETY: it has the image's name too, as a C string.
        let path = unsafe { CStr::from_ptr(info.dlpi_name) };
        // SAFETY: `to` is the visitor below.
        let visitor = unsafe { &mut *to.cast::<Visitor<'_>>() };
        let path = OsStr::from_bytes(path.to_bytes()).into();
        let mut image = Image { path, base: info.dlpi_addr as usize, code: 0..0 };
        let is_code =
            |header: &&Elf64_Phdr| header.p_type == libc::PT_LOAD && header.p_flags & IS_CODE != 0;
        for header in headers.iter().filter(is_code) {
            // An image that lies below the address that it was linked for has a negative base.
            let start = image.base.wrapping_add(header.p_vaddr as usize);
            let first = if image.code.is_empty() { start } else { image.code.start };
            image.code = first..start + header.p_memsz as usize;
        }
        visitor(image, headers).into()
    }
    // SAFETY: `visit` takes its last argument for what it is, and keeps nothing of the loader's.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut visitor).cast()) };
}

/// The static initializers of the image that holds procworker, in the order in which they run.
pub(super) fn initializers() -> Vec<Initializer> {
    let (start, size) = init_array();
    let first: *const Initializer = ptr::with_exposed_provenance(start);
    let count = size / size_of::<Initializer>();
    // SAFETY: the entries are relocated by now, and never change.
    (0..count).map(|index| unsafe { *first.add(index) }).collect()
}

/// The address and the size of the list of initializers. A static program may have no dynamic section, so this
/// asks the linker.
#[cfg(target_feature = "crt-static")]
fn init_array() -> (usize, usize) {
    unsafe extern "C" {
        static __init_array_start: [Initializer; 0];
        static __init_array_end: [Initializer; 0];
    }
    let start = (&raw const __init_array_start).expose_provenance();
    (start, (&raw const __init_array_end).addr() - start)
}

/// A shared library has no `__init_array_end` to link against, so this reads the dynamic section.
#[cfg(not(target_feature = "crt-static"))]
fn init_array() -> (usize, usize) {
    const DT_INIT_ARRAY: usize = 25;
    const DT_INIT_ARRAYSZ: usize = 27;
    let image = crate::sys::code::ours();
    let Some(dynamic) = segment(image, libc::PT_DYNAMIC) else { return (0, 0) };
    let dynamic = ptr::with_exposed_provenance::<[usize; 2]>(dynamic);
    // SAFETY: the section is a list of tags and values that ends with a tag of zero.
    let entries =
        (0..).map(|index| unsafe { *dynamic.add(index) }).take_while(|[tag, _]| *tag != 0);
    let value =
        |wanted| entries.clone().find(|[tag, _]| *tag == wanted).map_or(0, |[_, value]| value);
    (image.base.wrapping_add(value(DT_INIT_ARRAY)), value(DT_INIT_ARRAYSZ))
}
