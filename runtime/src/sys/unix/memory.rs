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

/// A page-aligned view of memory, which can be written unless that is sealed. It outlives its [`SharedMemory`].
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

    /// Makes memory that holds `content`, which must not be empty. The system lets nobody change it.
    #[cfg(all(target_os = "linux", not(procworker_posix)))]
    pub(crate) fn sealed(content: &[u8]) -> io::Result<Self> {
        check_file_size(content.len())?;
        let resource = flavor::create_sealed_memory(content)?.into();
        Ok(Self { id: crate::sys::unique_number(), resource })
    }

    /// Makes memory that holds `content`, which must not be empty. Nobody maps it for writing again.
    #[cfg(any(not(target_os = "linux"), procworker_posix))]
    pub(crate) fn sealed(content: &[u8]) -> io::Result<Self> {
        let memory = Self::create(c"procworker-data", content.len())?;
        let mapping = memory.map(content.len())?;
        // SAFETY: the mapping is as long as the content, and no other process has it yet.
        unsafe { mapping.start().copy_from_nonoverlapping(content.as_ptr(), content.len()) };
        Ok(memory)
    }

    /// Makes it at least `len` bytes long. Only one process may do that at a time.
    pub(crate) fn grow(&self, len: usize) -> io::Result<()> {
        if self.len()? < len { self.resize(len) } else { Ok(()) }
    }

    /// Maps its first `len` bytes, which it must have.
    pub(crate) fn map(&self, len: usize) -> io::Result<Mapping> {
        self.map_unchecked(0..len, READ_WRITE, MapFlags::MAP_SHARED)
    }

    /// Maps the first `len` bytes of memory that is [sealed](Self::sealed), for reading.
    pub(crate) fn map_sealed(&self, len: usize) -> io::Result<Mapping> {
        // Before 6.7, Linux refuses any shared mapping of sealed memory. macOS refuses a private one.
        let is_linux = cfg!(target_os = "linux");
        let flags = if is_linux { MapFlags::MAP_PRIVATE } else { MapFlags::MAP_SHARED };
        self.map_unchecked(0..len, ProtFlags::PROT_READ, flags)
    }

    /// Maps a range that begins at a multiple of 64 KiB. `InvalidData` if it has not grown so far.
    pub(crate) fn map_grown(&self, range: Range<usize>) -> io::Result<Mapping> {
        if self.len()? < range.end {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.map_unchecked(range, READ_WRITE, MapFlags::MAP_SHARED)
    }

    fn map_unchecked(
        &self,
        range: Range<usize>,
        access: ProtFlags,
        flags: MapFlags,
    ) -> io::Result<Mapping> {
        let size = NonZeroUsize::new(range.len()).ok_or(io::ErrorKind::InvalidInput)?;
        // On FreeBSD, `Footprint` has no other way to tell this memory from the heap.
        #[cfg(target_os = "freebsd")]
        let flags = flags | MapFlags::from_bits_retain(libc::MAP_NOCORE);
        let offset = range.start as libc::off_t;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mman::mmap(None, size, access, flags, &self.resource, offset)? };
        #[cfg(target_vendor = "apple")]
        super::futex::shared::with_mappings(|all| all.insert(start.addr().get(), range.len()));
        Ok(Mapping { start, len: range.len() })
    }

    fn len(&self) -> io::Result<usize> {
        Ok(nix::sys::stat::fstat(&self.resource)?.st_size as usize)
    }

    fn resize(&self, len: usize) -> io::Result<()> {
        check_file_size(len)?;
        super::retry(|| nix::unistd::ftruncate(&self.resource, len as libc::off_t))
    }
}

/// To grow a file past this process's limit would kill it with SIGXFSZ.
fn check_file_size(len: usize) -> io::Result<()> {
    if len as libc::rlim_t > getrlimit(resource::Resource::RLIMIT_FSIZE)?.0 {
        return Err(io::Error::from_raw_os_error(libc::EFBIG));
    }
    Ok(())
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
