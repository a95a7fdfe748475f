//! Memory that two processes can share, with no name in any file system.

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};
use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;

/// Makes `len` zeroed bytes. They can grow, but are sealed against shrinking, which risks SIGBUS.
pub(crate) fn create(name: &CStr, len: usize) -> io::Result<OwnedFd> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(super::move_above_stdio(memfd_create(name, flags)?)?);
    file.set_len(len as u64)?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file.into())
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

/// A readable, writable, page-aligned view of shared memory. It outlives its descriptor.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<c_void>,
    len: usize,
}

// SAFETY: a mapping belongs to the whole process, and only raw pointers into it are handed out.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

impl Mapping {
    /// Maps the first `len` bytes of memory from [`create`].
    pub(crate) fn new(memory: impl AsFd, len: usize) -> io::Result<Self> {
        let size = NonZeroUsize::new(len).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mman::mmap(None, size, READ_WRITE, MapFlags::MAP_SHARED, memory, 0)? };
        Ok(Self { start, len })
    }

    /// Maps `len` zeroed bytes that only this process sees.
    pub(crate) fn private(len: usize) -> io::Result<Self> {
        let size = NonZeroUsize::new(len).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mman::mmap_anonymous(None, size, READ_WRITE, MapFlags::MAP_PRIVATE)? };
        Ok(Self { start, len })
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr().cast()
    }

    /// Leaves the mapping out of forks, which then fault on it rather than write to it.
    pub(crate) fn hide_from_forks(&self) -> io::Result<()> {
        // SAFETY: the range is this mapping's own, and this process keeps it as it is.
        Ok(unsafe { mman::madvise(self.start, self.len, MmapAdvise::MADV_DONTFORK) }?)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own, and whoever points into it holds the mapping.
        let _ = unsafe { mman::munmap(self.start, self.len) };
    }
}
