//! What the dynamic loader does alike on every Unix.

use crate::sys::code::library;
use nix::libc;
use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) type Initializer = unsafe extern "C" fn(Word, Word, Word, Word, Word);

/// An argument of an initializer: `argc`, `argv`, the environment and on macOS two more. musl passes
/// none.
pub(super) type Word = MaybeUninit<usize>;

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
