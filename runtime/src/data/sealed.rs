//! A buffer that several processes see, and none can change.
#![allow(unsafe_code)]

use super::cannot;
use super::segment::PAGE;
use crate::error::{Error, Result};
use crate::sys::SharedMemory;
use crate::wire::{Attachment, Buffer, Cargo, SealedMark, Words, portable_kind_of};
use bytemuck::Pod;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::{any, fmt, slice};

/// A slice of `T`s in shared memory that nobody can change. It is a [`Message`](crate::Message) that is
/// never copied.
///
/// Unlike a [`Shared`](crate::Shared) it needs no lock, and it can go to and from a worker in a sandbox. Clones,
/// here and in other processes, are handles to one buffer, which lives as long as any of them. It can be
/// serialized only in a message to or from a worker on this machine.
///
/// `T` is a number, an array of numbers, or any other [`bytemuck::Pod`].
///
/// ```
/// use procworker::{Sealed, worker};
///
/// #[worker]
/// struct Filter;
///
/// #[worker]
/// impl Filter {
///     pub fn new() -> Self { Self }
///     pub fn invert(&self, image: Sealed<u8>) -> Sealed<u8> {
///         Sealed::from_slice(&Vec::from_iter(image.iter().map(|pixel| !pixel))).unwrap()
///     }
/// }
///
/// let image = Sealed::from_slice(&[0, 255])?;
/// assert_eq!(*FilterProxy::new().spawn()?.invert(image)?, [255, 0]);
/// # Ok::<(), procworker::Error>(())
/// ```
pub struct Sealed<T> {
    /// `None` for an empty slice, which needs no memory.
    bytes: Option<Bytes>,
    elements: PhantomData<T>,
}

/// A buffer that has been mapped.
#[derive(Clone)]
struct Bytes {
    buffer: Arc<Buffer>,
    start: usize,
    len: usize,
}

impl<T: Pod> Sealed<T> {
    /// Makes a buffer that holds a copy of `values`.
    ///
    /// # Errors
    /// `TooLarge` if there is no memory for it. `Config` if no descriptors are left, or if `T` has no size or
    /// an alignment above 4096.
    pub fn from_slice(values: &[T]) -> Result<Self> {
        check_layout::<T>().map_err(Error::config)?;
        let content: &[u8] = bytemuck::cast_slice(values);
        if content.is_empty() {
            return Ok(Self { bytes: None, elements: PhantomData });
        }
        let bytes = SharedMemory::sealed(content)
            .and_then(|memory| Bytes::map(Buffer::of(memory), content.len()))
            .map_err(|error| cannot(&format!("seal {} bytes", content.len()), error))?;
        Ok(Self { bytes: Some(bytes), elements: PhantomData })
    }
}

fn check_layout<T>() -> Result<(), String> {
    if size_of::<T>() > 0 && align_of::<T>() <= PAGE {
        return Ok(());
    }
    let name = any::type_name::<T>();
    Err(format!("`{name}` needs a size, and an alignment of at most {PAGE}, to be sealed"))
}

impl Bytes {
    fn map(buffer: Arc<Buffer>, len: usize) -> std::io::Result<Self> {
        let start = buffer.map_sealed(len)?.start().expose_provenance();
        Ok(Self { buffer, start, len })
    }
}

impl<T> Deref for Sealed<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let Some(Bytes { start, len, .. }) = self.bytes else { return &[] };
        // SAFETY: the buffer keeps so many bytes mapped, which nobody writes. They are made only for a `T`
        // that is `Pod`, has a size, and is aligned to at most a page.
        unsafe {
            slice::from_raw_parts(std::ptr::with_exposed_provenance(start), len / size_of::<T>())
        }
    }
}

impl<T> AsRef<[T]> for Sealed<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> Clone for Sealed<T> {
    fn clone(&self) -> Self {
        Self { bytes: self.bytes.clone(), elements: PhantomData }
    }
}

impl<T> fmt::Debug for Sealed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sealed<[{}; {}]>", any::type_name::<T>(), self.len())
    }
}

// The attachments of all element types have one kind, by which a sandbox knows them. So the type goes beside
// the attachment.
impl<T: Pod> Serialize for Sealed<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (Words([portable_kind_of::<T>("Sealed")]), &self.bytes).serialize(to)
    }
}

impl<'de, T: Pod> Deserialize<'de> for Sealed<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        check_layout::<T>().map_err(de::Error::custom)?;
        let (Words([kind]), bytes) = <(Words<1>, Option<Bytes>)>::deserialize(from)?;
        let is_whole = bytes.as_ref().is_none_or(|bytes| bytes.len % size_of::<T>() == 0);
        if kind != portable_kind_of::<T>("Sealed") || !is_whole {
            let name = any::type_name::<T>();
            return Err(de::Error::custom(format_args!("it is no `Sealed<{name}>`")));
        }
        Ok(Self { bytes, elements: PhantomData })
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let words = [self.buffer.memory.id, self.len as u64];
        Attachment::attach::<SealedMark, S>(words, Cargo::Buffer(self.buffer.clone()), to)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Attachment { words: [_, len], cargo: Cargo::Buffer(buffer), .. } =
            Attachment::claim::<SealedMark, D>(from)?
        else {
            return Err(de::Error::custom("a buffer in it did not arrive"));
        };
        Self::map(buffer, len as usize)
            .map_err(|error| de::Error::custom(cannot("map shared memory", error)))
    }
}
