//! Memory that processes can share: sections of the paging file, with no name.

use super::object::own;
use super::{Resource, futex, is_lack_of_memory};
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::os::windows::io::AsRawHandle;
use std::sync::Arc;
use std::{io, ptr};
use windows_sys::Win32::Foundation::{
    ERROR_INVALID_PARAMETER, ERROR_NO_SYSTEM_RESOURCES, INVALID_HANDLE_VALUE,
};
use windows_sys::Win32::System::Memory::{
    CreateFileMappingW, FILE_MAP_READ, FILE_MAP_WRITE, MEM_COMMIT, MEM_RELEASE, MEM_RESERVE,
    MEM_RESET, MEMORY_MAPPED_VIEW_ADDRESS, MapViewOfFile, PAGE_READWRITE, SEC_COMMIT, SEC_RESERVE,
    UnmapViewOfFile, VirtualAlloc, VirtualFree, VirtualUnlock,
};

/// Zeroed memory. Its pages take room once they are touched, but count against the system's commit
/// limit before.
#[derive(Clone, Debug)]
pub(crate) struct SharedMemory {
    /// The same in every process, and different for all other memory.
    pub(crate) id: u64,
    pub(crate) resource: Arc<Resource>,
}

/// A page-aligned view of memory, which can be written unless that is sealed. It outlives its [`SharedMemory`].
#[derive(Debug)]
pub(crate) struct Mapping {
    start: *mut c_void,
    len: usize,
    is_shared: bool,
}

// SAFETY: a mapping belongs to the whole process, and only raw pointers into it are handed out.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl SharedMemory {
    /// How far [`Self::growable`] memory can grow.
    pub(crate) const LARGEST: usize = 64 << 30;

    /// Makes `len` bytes.
    pub(crate) fn create(_name: &CStr, len: usize) -> io::Result<Self> {
        Self::section(SEC_COMMIT, len)
    }

    /// Reserves memory, of which each part is committed as it is mapped.
    pub(crate) fn growable(_name: &CStr, _len: usize) -> io::Result<Self> {
        Self::section(SEC_RESERVE, Self::LARGEST)
    }

    /// Makes memory that holds `content`, which must not be empty. Nobody maps it for writing again.
    pub(crate) fn sealed(content: &[u8]) -> io::Result<Self> {
        let memory = Self::section(SEC_COMMIT, content.len())?;
        let mapping = memory.map(content.len())?;
        // SAFETY: the mapping is as long as the content, and no other process has it yet.
        unsafe { mapping.start().copy_from_nonoverlapping(content.as_ptr(), content.len()) };
        Ok(memory)
    }

    fn section(kind: u32, len: usize) -> io::Result<Self> {
        let flags = PAGE_READWRITE | kind;
        let high = (len >> 32) as u32;
        let low = len as u32;
        // SAFETY: the call takes no pointer but null, and its handle is new.
        let section = unsafe {
            own(CreateFileMappingW(
                INVALID_HANDLE_VALUE,
                ptr::null(),
                flags,
                high,
                low,
                ptr::null(),
            ))
        };
        Ok(Self { id: crate::sys::unique_number(), resource: section.map_err(too_large)?.into() })
    }

    pub(crate) fn grow(&self, _len: usize) -> io::Result<()> {
        Ok(())
    }

    /// Maps its first `len` bytes, which it must have.
    pub(crate) fn map(&self, len: usize) -> io::Result<Mapping> {
        self.map_grown(0..len)
    }

    /// Maps the first `len` bytes of memory that is [sealed](Self::sealed), for reading.
    pub(crate) fn map_sealed(&self, len: usize) -> io::Result<Mapping> {
        let section = self.resource.as_raw_handle();
        // SAFETY: the system chooses the address, so nothing is replaced.
        let start = made(unsafe { MapViewOfFile(section, FILE_MAP_READ, 0, 0, len) }.Value)?;
        Ok(Mapping { start, len, is_shared: true })
    }

    /// Maps a range that begins at a multiple of 64 KiB.
    pub(crate) fn map_grown(&self, range: Range<usize>) -> io::Result<Mapping> {
        let section = self.resource.as_raw_handle();
        let len = range.len();
        let high = (range.start >> 32) as u32;
        let low = range.start as u32;
        // SAFETY: the system chooses the address, so nothing is replaced.
        let start = made(unsafe { MapViewOfFile(section, FILE_MAP_WRITE, high, low, len) }.Value)?;
        let mapping = Mapping { start, len, is_shared: true };
        // SAFETY: the range is the view's own, and pages that are committed already stay as they are.
        made(unsafe { VirtualAlloc(start, len, MEM_COMMIT, PAGE_READWRITE) })?;
        futex::add_view(start.addr(), self.id, range);
        Ok(mapping)
    }
}

impl Mapping {
    /// Maps `len` zeroed bytes that only this process sees.
    pub(crate) fn private(len: usize) -> io::Result<Self> {
        // SAFETY: the system chooses the address, so nothing is replaced.
        let start =
            unsafe { VirtualAlloc(ptr::null(), len, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) };
        Ok(Self { start: made(start)?, len, is_shared: false })
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.cast()
    }

    /// Offers the system the pages of `range`, until they are next written. What they hold
    /// meanwhile is arbitrary. Both ends must be multiples of 64 KiB.
    pub(crate) fn discard(&self, range: Range<usize>) {
        assert!(range.end <= self.len);
        let start = self.start.wrapping_byte_add(range.start);
        // SAFETY: the range is this mapping's own, and all who read it allow for any bytes. To unlock
        // pages that are not locked takes them out of the working set.
        unsafe {
            VirtualAlloc(start, range.len(), MEM_RESET, PAGE_READWRITE);
            VirtualUnlock(start, range.len());
        }
    }

    /// Windows has no fork.
    pub(crate) fn hide_from_forks(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        futex::remove_view(self.start.addr());
        // SAFETY: the range is this mapping's own, and whoever points into it holds the mapping.
        unsafe {
            if self.is_shared {
                UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: self.start })
            } else {
                VirtualFree(self.start, 0, MEM_RELEASE)
            }
        };
    }
}

/// Large pages need a privilege that programs seldom have.
pub(crate) fn prefer_huge_pages(_start: *mut u8, _len: usize) {}

fn made(start: *mut c_void) -> io::Result<*mut c_void> {
    if start.is_null() { Err(too_large(io::Error::last_os_error())) } else { Ok(start) }
}

/// Gives one kind to all the ways in which Windows says that memory is too large.
fn too_large(error: io::Error) -> io::Error {
    let code = error.raw_os_error().unwrap_or(0).cast_unsigned();
    if is_lack_of_memory(code)
        || [ERROR_INVALID_PARAMETER, ERROR_NO_SYSTEM_RESOURCES].contains(&code)
    {
        return io::Error::new(io::ErrorKind::OutOfMemory, format!("{error}: no memory is left"));
    }
    error
}
