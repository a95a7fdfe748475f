//! A run of plain numbers in an allocation that can become their `Vec`.
#![allow(unsafe_code)]

use super::bulk::Number;
use bytemuck::Pod;
use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::{fmt, slice};

/// A run that travels beside a packet's bytes. It is filled from the front.
pub(crate) struct Blob {
    number: Number,
    /// Owned, and allocated with `layout` unless that is empty.
    start: NonNull<u8>,
    layout: Layout,
    /// How many bytes at `start` are initialized.
    filled: usize,
}

/// From this size on, faulting fresh memory in page by page would cost more than filling it.
const HUGE: usize = 4 << 20;

// SAFETY: a blob owns its bytes, as a `Vec<u8>` does.
unsafe impl Send for Blob {}
// SAFETY: nothing changes through a shared reference.
unsafe impl Sync for Blob {}

impl Blob {
    /// Whether the tag is that of an element type, and `bytes` the size of whole elements.
    pub(crate) fn is_possible(number: u8, bytes: usize) -> bool {
        Number::from_tag(number).is_some_and(|number| bytes.is_multiple_of(number.layout().size()))
    }

    /// Room for exactly `bytes`. `None` if the tag or the size is wrong, or memory is short.
    #[inline]
    pub(crate) fn with_capacity(number: u8, bytes: usize) -> Option<Self> {
        let number = Number::from_tag(number)?;
        let element = number.layout();
        let layout = Layout::from_size_align(bytes, element.align()).ok()?;
        let start = match bytes {
            0 => NonNull::<u64>::dangling().cast(),
            _ if !bytes.is_multiple_of(element.size()) => return None,
            // SAFETY: the layout is not empty.
            _ => NonNull::new(unsafe { alloc::alloc(layout) })?,
        };
        if bytes >= HUGE {
            crate::sys::memory::prefer_huge_pages(start.as_ptr(), bytes);
        }
        Some(Self { number, start, layout, filled: 0 })
    }

    /// A full blob with these bytes. `None` as for [`Blob::with_capacity`].
    #[inline]
    pub(crate) fn copy_of(number: u8, bytes: &[u8]) -> Option<Self> {
        let mut blob = Self::with_capacity(number, bytes.len())?;
        // SAFETY: the pointer and the length are those of a slice.
        unsafe { blob.append(bytes.as_ptr(), bytes.len()) };
        Some(blob)
    }

    /// The tag of the element type.
    pub(crate) fn number(&self) -> u8 {
        self.number as u8
    }

    pub(super) fn element(&self) -> Number {
        self.number
    }

    /// The part that has been filled.
    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        // SAFETY: `filled` bytes are initialized, and only `&mut self` changes them.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.filled) }
    }

    /// How many bytes are still to be filled.
    #[inline]
    pub(crate) fn missing(&self) -> usize {
        self.layout.size() - self.filled
    }

    /// Fills `len` more bytes. Panics if fewer are missing.
    ///
    /// # Safety
    /// `from` must be valid for reading `len` initialized bytes.
    #[inline]
    pub(crate) unsafe fn append(&mut self, from: *const u8, len: usize) {
        assert!(len <= self.missing(), "more bytes than the blob has room for");
        // SAFETY: the room was just checked, and nobody has a pointer into the unfilled part.
        unsafe { self.start.as_ptr().add(self.filled).copy_from_nonoverlapping(from, len) };
        self.filled += len;
    }

    /// Fills the next bytes. Panics if fewer are missing.
    #[cfg(feature = "net")]
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        // SAFETY: the pointer and the length are those of a slice.
        unsafe { self.append(bytes.as_ptr(), bytes.len()) };
    }

    /// The allocation as a vector. Panics unless `T` is laid out as the elements are.
    #[inline]
    pub(super) fn into_vec<T: Pod>(self) -> Vec<T> {
        assert!(Layout::new::<T>() == self.number.layout());
        let blob = ManuallyDrop::new(self);
        let (len, capacity) = (blob.filled / size_of::<T>(), blob.layout.size() / size_of::<T>());
        // SAFETY: the global allocator gave exactly the layout of `capacity` elements, the first
        // `len` are initialized, and any bytes are a `T`.
        unsafe { Vec::from_raw_parts(blob.start.as_ptr().cast(), len, capacity) }
    }
}

impl Default for Blob {
    fn default() -> Self {
        Self {
            number: Number::U8,
            start: NonNull::dangling(),
            layout: Layout::new::<()>(),
            filled: 0,
        }
    }
}

impl Clone for Blob {
    fn clone(&self) -> Self {
        let mut blob = Self::with_capacity(self.number(), self.layout.size())
            .unwrap_or_else(|| alloc::handle_alloc_error(self.layout));
        // SAFETY: `filled` bytes are initialized.
        unsafe { blob.append(self.start.as_ptr(), self.filled) };
        blob
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        if self.layout.size() > 0 {
            // SAFETY: it was allocated with this layout, and `into_vec` skips this drop.
            unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
        }
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({:?}, {} of {} bytes)", self.number, self.filled, self.layout.size())
    }
}
