//! Finds the library that holds an address on macOS and FreeBSD, as `lookup.rs` does on Linux.

use crate::sys::code::{self, Image};
use nix::libc;
use std::ffi::{CStr, c_void};

/// Does ahead of time what a handler cannot.
pub(super) fn prepare() {
    code::ours();
}

/// No place is known at which a stack may not be taken.
pub(super) fn hazard_at(_: usize) -> Option<&'static Image> {
    None
}

/// Calls `with` with the base and the path of the library that holds `address`, and the nearest
/// symbol. A frame of that library must be on a stack, so that it stays loaded. It does not allocate.
pub(in crate::sys) fn describe<T>(
    address: usize,
    with: impl FnOnce(usize, Option<&str>, Option<&str>) -> T,
) -> T {
    // SAFETY: zeroes are a valid `Dl_info`, which the call fills in.
    let info = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address as *const c_void, &mut info);
        info
    };
    let text = |text: *const libc::c_char| {
        // SAFETY: `dladdr` leaves its strings null, or points them into the library.
        if text.is_null() { None } else { unsafe { CStr::from_ptr(text) }.to_str().ok() }
    };
    with(info.dli_fbase.addr(), text(info.dli_fname), text(info.dli_sname))
}
