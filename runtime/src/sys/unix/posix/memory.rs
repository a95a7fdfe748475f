//! POSIX shared memory, whose name is removed as soon as it is made.

use crate::sys::unix::move_above_stdio;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc;
use nix::sys::mman::{shm_open, shm_unlink};
use nix::sys::stat::Mode;
use std::ffi::{CStr, c_void};
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::OnceLock;

/// macOS lets the size be set only once, so memory that may grow is this large from the start.
pub(in crate::sys::unix) const MEMORY_GROWS: bool = false;
pub(in crate::sys::unix) const LARGEST_MEMORY: usize = 64 << 30;

pub(in crate::sys::unix) fn create_memory(_: &CStr, id: u64) -> io::Result<OwnedFd> {
    // macOS allows 31 bytes.
    let name = format!("/procworker-{id:x}");
    let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL;
    let memory = super::close_on_exec(shm_open(&*name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
    shm_unlink(&*name)?;
    move_above_stdio(memory)
}

/// # Safety
/// The range must stay mapped for good.
pub(in crate::sys::unix) unsafe fn hide_from_forks(
    start: NonNull<c_void>,
    len: usize,
) -> io::Result<()> {
    static HIDDEN: OnceLock<(usize, usize)> = OnceLock::new();
    extern "C" fn hide() {
        if let Some(&(start, len)) = HIDDEN.get() {
            // SAFETY: the range is mapped, and a fork has no right to it.
            unsafe { libc::mprotect(start as _, len, libc::PROT_NONE) };
        }
    }
    HIDDEN.get_or_init(|| (start.as_ptr().expose_provenance(), len));
    // SAFETY: the handler makes one system call, as the child of a fork may.
    match unsafe { libc::pthread_atfork(None, None, Some(hide)) } {
        0 => Ok(()),
        code => Err(Errno::from_raw(code).into()),
    }
}

/// These systems have no way to ask for huge pages.
pub(crate) fn prefer_huge_pages(_start: *mut u8, _len: usize) {}
