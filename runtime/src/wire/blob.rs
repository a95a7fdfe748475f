//! A run of plain numbers in an allocation that can become their `Vec`.
#![allow(unsafe_code)]

use super::token::Number;
use bytemuck::Pod;
use std::alloc::{self, Layout};
use std::marker::PhantomData;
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
            crate::sys::prefer_huge_pages(start.as_ptr(), bytes);
        }
        Some(Self { number, start, layout, filled: 0 })
    }

    /// A full blob with these bytes. `None` as for [`Blob::with_capacity`].
    #[inline]
    pub(crate) fn copy_of(number: u8, bytes: &[u8]) -> Option<Self> {
        let mut blob = Self::with_capacity(number, bytes.len())?;
        blob.append(bytes.into());
        Some(blob)
    }

    /// The tag of the element type.
    pub(crate) fn number(&self) -> u8 {
        self.number as u8
    }

    #[inline]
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

    /// Fills the next bytes. Panics if fewer are missing.
    #[inline]
    pub(crate) fn append(&mut self, RawBytes { start, len, .. }: RawBytes<'_>) {
        assert!(len <= self.missing(), "more bytes than the blob has room for");
        // SAFETY: the room was just checked, and nobody has a pointer into the unfilled part.
        unsafe { self.start.as_ptr().add(self.filled).copy_from_nonoverlapping(start, len) };
        self.filled += len;
    }

    /// Whether its allocation is one that a `Vec` of such `element`s could have.
    #[inline]
    pub(super) fn can_become(&self, element: Layout) -> bool {
        element.align() == self.layout.align() && self.layout.size().is_multiple_of(element.size())
    }

    /// The allocation as a vector. Panics unless it [can become](Self::can_become) one.
    #[inline]
    pub(super) fn into_vec<T: Pod>(self) -> Vec<T> {
        let (start, len, capacity) = self.into_raw_parts(const { Layout::new::<T>() });
        // SAFETY: the global allocator gave exactly the layout of `capacity` elements, the first
        // `len` are initialized, and any bytes are a `T`.
        unsafe { Vec::from_raw_parts(start.cast(), len, capacity) }
    }

    /// The part of [`Self::into_vec`] that need not be compiled for each type.
    #[inline]
    fn into_raw_parts(self, element: Layout) -> (*mut u8, usize, usize) {
        assert!(self.can_become(element));
        let blob = ManuallyDrop::new(self);
        (blob.start.as_ptr(), blob.filled / element.size(), blob.layout.size() / element.size())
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
        blob.append(self.as_bytes().into());
        blob
    }
}

impl Drop for Blob {
    #[inline]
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

/// Bytes that another process may be changing. They can be copied out, but not borrowed.
#[derive(Clone, Copy)]
pub(crate) struct RawBytes<'a> {
    start: *const u8,
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

impl RawBytes<'_> {
    /// # Safety
    /// `start` must be valid for reading `len` initialized bytes, for the lifetime of the result.
    #[inline]
    pub(crate) unsafe fn new(start: *const u8, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.len);
        // SAFETY: the room was just reserved, and the copy initializes it.
        unsafe {
            bytes.as_mut_ptr().add(bytes.len()).copy_from_nonoverlapping(self.start, self.len);
            bytes.set_len(bytes.len() + self.len);
        }
    }
}

impl<'a> From<&'a [u8]> for RawBytes<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len(), memory: PhantomData }
    }
}
