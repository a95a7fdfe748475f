//! The executable and the shared libraries that are loaded in this process.

use nix::libc;
use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A loaded executable or library.
#[derive(Debug, Default)]
pub(super) struct Image {
    /// The name that it was loaded by, which may be relative.
    pub(super) path: PathBuf,
    pub(super) base: usize,
    pub(super) code: Range<usize>,
    /// The address of the dynamic section.
    pub(super) dynamic: Option<usize>,
    pub(super) has_interpreter: bool,
}

pub(super) fn executable() -> &'static Image {
    static EXECUTABLE: OnceLock<Image> = OnceLock::new();
    EXECUTABLE.get_or_init(|| find(&|_| true).unwrap_or_default())
}

/// The shared library that holds procworker, unless the executable does.
pub(super) fn library() -> Option<&'static Image> {
    static LIBRARY: OnceLock<Option<Image>> = OnceLock::new();
    let holds_us = |image: &Image| image.code.contains(&(library as *const ()).addr());
    LIBRARY.get_or_init(|| if holds_us(executable()) { None } else { find(&holds_us) }).as_ref()
}

/// The image that holds procworker.
pub(super) fn ours() -> &'static Image {
    library().unwrap_or_else(executable)
}

/// The first loaded image that is `wanted`. The executable comes before all others.
pub(super) fn find(wanted: &dyn Fn(&Image) -> bool) -> Option<Image> {
    type Search<'a> = (&'a dyn Fn(&Image) -> bool, Option<Image>);

    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a live image, and `data` is the search below.
        let (info, path, headers, (wanted, found)) = unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            (&*info, CStr::from_ptr((*info).dlpi_name), headers, &mut *data.cast::<Search<'_>>())
        };
        let path = Path::new(OsStr::from_bytes(path.to_bytes())).into();
        let mut image = Image { path, base: info.dlpi_addr as usize, ..Image::default() };
        for header in headers {
            // An image that lies below the address that it was linked for has a negative base.
            let start = image.base.wrapping_add(header.p_vaddr as usize);
            match header.p_type {
                libc::PT_LOAD if header.p_flags & libc::PF_X != 0 => {
                    let first = if image.code.is_empty() { start } else { image.code.start };
                    image.code = first..start + header.p_memsz as usize;
                }
                libc::PT_DYNAMIC => image.dynamic = Some(start),
                libc::PT_INTERP => image.has_interpreter = true,
                _ => {}
            }
        }
        *found = Some(image).filter(wanted);
        found.is_some().into()
    }

    let mut search: Search<'_> = (wanted, None);
    // SAFETY: `visit` takes `data` for what it is, and keeps nothing of the loader's.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}

pub(super) fn is_under_valgrind() -> bool {
    static FOUND: OnceLock<bool> = OnceLock::new();
    let is_valgrinds = |image: &Image| image.path.to_string_lossy().contains("/vgpreload_core");
    *FOUND.get_or_init(|| find(&is_valgrinds).is_some())
}

/// Keeps `dlclose` from unloading procworker, whose threads would then run unmapped code.
pub(super) fn keep_loaded() {
    static KEPT: AtomicBool = AtomicBool::new(false);
    let Some(library) = library().filter(|_| !KEPT.swap(true, Relaxed)) else { return };
    let name = CString::new(library.path.as_os_str().as_bytes()).expect("it was a C string");
    // SAFETY: the loader finds the library by the name that it was loaded by, and runs no code.
    unsafe {
        libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE)
    };
}
