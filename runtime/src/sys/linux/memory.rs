//! Shared memory that never has a name, and that can grow.

use crate::sys::unix::move_above_stdio;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{self, MmapAdvise};
use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::ptr::NonNull;

pub(in crate::sys) const MEMORY_GROWS: bool = true;
pub(in crate::sys) const LARGEST_MEMORY: usize = 1 << 44;

/// It is sealed against shrinking, which would give SIGBUS to whoever has it mapped.
pub(in crate::sys) fn create_memory(name: &CStr, _id: u64) -> io::Result<OwnedFd> {
    let memory = create_unsealed(name)?;
    fcntl(&memory, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL))?;
    Ok(memory)
}

/// The seals that leave no way to change a memory file.
pub(super) const FROZEN: SealFlag =
    SealFlag::F_SEAL_WRITE.union(SealFlag::F_SEAL_SHRINK).union(SealFlag::F_SEAL_GROW);

/// The name by which a fork knows a buffer.
pub(super) const DATA: &CStr = c"procworker-data";

pub(in crate::sys) fn create_sealed_memory(content: &[u8]) -> io::Result<OwnedFd> {
    // A mapping would fault on each page, and a fork that had it too would keep the seal off.
    let mut memory = File::from(create_unsealed(DATA)?);
    memory.write_all(content)?;
    fcntl(&memory, FcntlArg::F_ADD_SEALS(FROZEN | SealFlag::F_SEAL_SEAL))?;
    Ok(memory.into())
}

pub(super) fn create_unsealed(name: &CStr) -> io::Result<OwnedFd> {
    move_above_stdio(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?)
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
