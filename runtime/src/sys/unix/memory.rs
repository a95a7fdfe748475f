//! Memory that processes can share, with no name in any file system.

use super::{Resource, flavor};
use nix::libc;
use nix::sys::mman::{self, MapFlags, ProtFlags};
use nix::sys::resource::{self, getrlimit};
use std::ffi::{CStr, c_void};
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

/// Zeroed memory, whose pages take room once they are touched.
#[derive(Clone, Debug)]
pub(crate) struct SharedMemory {
    /// The same in every process, and different for all other memory.
    pub(crate) id: u64,
    pub(crate) resource: Arc<Resource>,
}

/// A readable, writable, page-aligned view of memory. It outlives its [`SharedMemory`].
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

impl SharedMemory {
    /// How far [`Self::growable`] memory can grow.
    pub(crate) const LARGEST: usize = flavor::LARGEST_MEMORY;

    /// Makes `len` bytes. Tools may show `name`.
    pub(crate) fn create(name: &CStr, len: usize) -> io::Result<Self> {
        let id = crate::sys::unique_number();
        let memory = Self { id, resource: flavor::create_memory(name, id)?.into() };
        memory.resize(len)?;
        Ok(memory)
    }

    /// Makes `len` bytes, to which any process can add with [`Self::grow`].
    pub(crate) fn growable(name: &CStr, len: usize) -> io::Result<Self> {
        Self::create(name, if flavor::MEMORY_GROWS { len } else { Self::LARGEST })
    }

    /// Makes it at least `len` bytes long. Only one process may do that at a time.
    pub(crate) fn grow(&self, len: usize) -> io::Result<()> {
        if self.len()? < len { self.resize(len) } else { Ok(()) }
    }

    /// Maps its first `len` bytes, which it must have.
    pub(crate) fn map(&self, len: usize) -> io::Result<Mapping> {
        self.map_unchecked(0..len)
    }

    /// Maps a range that begins at a multiple of 64 KiB. `InvalidData` if it has not grown so far.
    pub(crate) fn map_grown(&self, range: Range<usize>) -> io::Result<Mapping> {
        if self.len()? < range.end {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.map_unchecked(range)
    }

    fn map_unchecked(&self, range: Range<usize>) -> io::Result<Mapping> {
        let size = NonZeroUsize::new(range.len()).ok_or(io::ErrorKind::InvalidInput)?;
        let flags = MapFlags::MAP_SHARED;
        // `Footprint` has no other way there to tell this memory from the heap.
        #[cfg(target_os = "freebsd")]
        let flags = flags | MapFlags::from_bits_retain(libc::MAP_NOCORE);
        let offset = range.start as libc::off_t;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mman::mmap(None, size, READ_WRITE, flags, &self.resource, offset)? };
        #[cfg(target_vendor = "apple")]
        super::futex::shared::with_mappings(|all| all.insert(start.addr().get(), range.len()));
        Ok(Mapping { start, len: range.len() })
    }

    fn len(&self) -> io::Result<usize> {
        Ok(nix::sys::stat::fstat(&self.resource)?.st_size as usize)
    }

    fn resize(&self, len: usize) -> io::Result<()> {
        // Past this limit, the call would kill the process with SIGXFSZ.
        if len as libc::rlim_t > getrlimit(resource::Resource::RLIMIT_FSIZE)?.0 {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        super::retry(|| nix::unistd::ftruncate(&self.resource, len as libc::off_t))
    }
}

impl Mapping {
    /// Maps `len` zeroed bytes that only this process sees.
    pub(crate) fn private(len: usize) -> io::Result<Self> {
        let size = NonZeroUsize::new(len).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mman::mmap_anonymous(None, size, READ_WRITE, MapFlags::MAP_PRIVATE)? };
        Ok(Self { start, len })
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr().cast()
    }

    /// Offers the system the pages of `range`, until they are next written. What they hold
    /// meanwhile is arbitrary. Both ends must be multiples of 64 KiB.
    pub(crate) fn discard(&self, range: Range<usize>) {
        #[cfg(target_os = "linux")]
        const ADVICE: libc::c_int = libc::MADV_REMOVE;
        #[cfg(not(target_os = "linux"))]
        const ADVICE: libc::c_int = libc::MADV_FREE;
        assert!(range.end <= self.len);
        // SAFETY: the range is this mapping's own, and all who read it allow for any bytes.
        unsafe { libc::madvise(self.start().add(range.start).cast(), range.len(), ADVICE) };
    }

    /// Has forks fault on the mapping rather than write to it. A process may hide only one, and
    /// must keep that for good.
    pub(crate) fn hide_from_forks(&self) -> io::Result<()> {
        // SAFETY: the range is this mapping's own. Its one caller keeps it until the process ends.
        unsafe { flavor::hide_from_forks(self.start, self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        #[cfg(target_vendor = "apple")]
        super::futex::shared::with_mappings(|all| all.remove(&self.start.addr().get()));
        // SAFETY: the range is this mapping's own, and whoever points into it holds the mapping.
        let _ = unsafe { mman::munmap(self.start, self.len) };
    }
}
