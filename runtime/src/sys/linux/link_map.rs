//! Corrects the path of a library in the loader's list.

use nix::libc::{self, c_char, c_int, c_void};
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering::Release};

/// Has the loader list a library under its `absolute` path. Whoever puts names to a stack opens the
/// path in that list, and a relative one leads nowhere once the host has changed directory.
pub(super) fn rename_library(loaded_by: &Path, absolute: &Path) {
    /// The start of `struct link_map`.
    #[repr(C)]
    struct Listed {
        base: usize,
        path: AtomicPtr<c_char>,
    }
    const RTLD_DI_LINKMAP: c_int = 2;
    unsafe extern "C" {
        fn dlinfo(library: *mut c_void, request: c_int, answer: *mut c_void) -> c_int;
    }
    let c_string = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let Ok(loaded_by) = c_string(loaded_by) else { return };
    let Ok(absolute) = c_string(absolute) else { return };
    // SAFETY: the library is loaded, so no code runs, and its entry stays. The loader keeps its own
    // copy of the name that it finds a library by. It gives this one to `free` if it unloads the
    // library. The old path is never freed, since another thread may be reading it.
    unsafe {
        let library = libc::dlopen(loaded_by.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return;
        }
        let mut listed: *const Listed = ptr::null();
        if dlinfo(library, RTLD_DI_LINKMAP, (&raw mut listed).cast()) == 0
            && let Some(path) = NonNull::new(libc::strdup(absolute.as_ptr()))
        {
            (*listed).path.store(path.as_ptr(), Release);
        }
        libc::dlclose(library);
    }
}
