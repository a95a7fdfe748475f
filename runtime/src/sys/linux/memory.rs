//! Shared memory that never has a name, and that can grow.

use crate::sys::unix::move_above_stdio;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{self, MmapAdvise};
use std::ffi::{CStr, c_void};
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;

pub(in crate::sys) const MEMORY_GROWS: bool = true;
pub(in crate::sys) const LARGEST_MEMORY: usize = 1 << 44;

/// It is sealed against shrinking, which would give SIGBUS to whoever has it mapped.
pub(in crate::sys) fn create_memory(name: &CStr, _id: u64) -> io::Result<OwnedFd> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let memory = move_above_stdio(memfd_create(name, flags)?)?;
    fcntl(&memory, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL))?;
    Ok(memory)
}

/// # Safety
/// The range must be a mapping of the caller's own.
pub(in crate::sys) unsafe fn hide_from_forks(start: NonNull<c_void>, len: usize) -> io::Result<()> {
    // SAFETY: this process keeps the range as it is.
    Ok(unsafe { mman::madvise(start, len, MmapAdvise::MADV_DONTFORK) }?)
}

/// Asks for huge pages wherever a whole one fits in memory that is about to be filled.
pub(crate) fn prefer_huge_pages(start: *mut u8, len: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.align_offset(HUGE_PAGE);
    if let Some(first) = NonNull::new(start.wrapping_add(skipped).cast()) {
        let len = len.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: this advice changes the contents of no memory.
        let _ = unsafe { mman::madvise(first, len, MmapAdvise::MADV_HUGEPAGE) };
    }
}
