//! What the dynamic loader does alike on every Unix.

use crate::sys::code::library;
use nix::libc;
use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Calls `with` with the base and the path of the library that holds `address`, and the nearest
/// symbol. A frame of that library must be on a stack, so that it stays loaded. It does not allocate.
pub(in crate::sys) fn describe<T>(
    address: usize,
    with: impl FnOnce(usize, Option<&str>, Option<&str>) -> T,
) -> T {
    // SAFETY: zeroes are a valid `Dl_info`. `dladdr` leaves its strings null or points them into
    // the library.
    let (base, path, symbol) = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address as *const c_void, &mut info);
        let text = |text: *const libc::c_char| (!text.is_null()).then(|| CStr::from_ptr(text));
        (info.dli_fbase.addr(), text(info.dli_fname), text(info.dli_sname))
    };
    let [path, symbol] = [path, symbol].map(|text| text?.to_str().ok());
    with(base, path, symbol)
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
