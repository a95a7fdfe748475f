//! A buffer that several processes see at once.
#![allow(unsafe_code)]

use super::segment::{PAGE, Segment};
use super::{Access, ReadGuard, WriteGuard, cannot};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::{Attaches, portable_kind_of};
use bytemuck::Pod;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::Duration;
use std::{any, fmt, ptr};

/// A fixed number of `T`s in shared memory. It is a [`Message`](crate::Message) that is never
/// copied.
///
/// Clones, here and in other processes, are handles to one buffer, which lives as long as any of
/// them. Each range of it is locked like an `RwLock`; ranges that do not overlap are independent,
/// and a holder's death frees its locks. A `Shared` can be serialized only in a message to or from
/// a worker on this machine.
///
/// The locks bind only those who take them. A worker's stray write can change the data under a guard.
///
/// `T` is a number, an array of numbers, or any other [`bytemuck::Pod`].
///
/// A guard that need not wait makes no system call. There can be 1,024 guards at a time, and one more
/// for each of the first 65,536 elements; past that, asking gives `Config`. A newcomer lets an earlier
/// waiter go first for up to 100 ms, so a writer in a loop starves no reader. A holder's death is
/// noticed within 50 ms, unless it was in another pid namespace: then its locks stay. The locks lie in
/// the buffer's own memory, where a stray write can let two guards overlap.
///
/// The buffer is not in `/dev/shm`, and takes one descriptor in each process that has it. That crosses
/// only once: a worker keeps the last 64 buffers that its methods were given, each until the caller has
/// dropped it.
///
/// ```
/// use procworker::{Shared, worker};
///
/// #[worker]
/// struct Painter;
///
/// #[worker]
/// impl Painter {
///     pub fn new() -> Self { Self }
///     pub fn paint(&self, canvas: Shared<u8>, row: usize) {
///         canvas.write(row * 3..row * 3 + 3).unwrap().fill(9);
///     }
/// }
///
/// let canvas = Shared::zeroed(6)?;
/// PainterProxy::new().spawn()?.paint(canvas.clone(), 1)?;
/// assert_eq!(*canvas.read(..)?, [0, 0, 0, 9, 9, 9]);
/// # Ok::<(), procworker::Error>(())
/// ```
pub struct Shared<T> {
    segment: Arc<Segment>,
    elements: PhantomData<T>,
}

impl<T: Pod> Shared<T> {
    /// Makes a buffer of `len` zeroed elements. Its pages take memory once they are touched.
    ///
    /// # Errors
    /// `TooLarge` if the size overflows or cannot be mapped. `Config` if no descriptor is left, or
    /// if `T` has no size or is aligned to more than 4,096 bytes.
    pub fn zeroed(len: usize) -> Result<Self> {
        let name = any::type_name::<T>();
        if size_of::<T>() == 0 || align_of::<T>() > PAGE {
            let cause =
                format!("`{name}` needs a size, and an alignment of at most {PAGE}, to be shared");
            return Err(Error::config(cause));
        }
        let Some(bytes) = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes < usize::MAX / 4)
        else {
            let cause = format!("the size of {len} elements of `{name}` overflows");
            return Err(Error::new(ErrorKind::TooLarge, cause));
        };
        let segment = Segment::create(len, size_of::<T>())
            .map_err(|error| cannot(&format!("share {bytes} bytes"), error))?;
        Ok(Self { segment: segment.into(), elements: PhantomData })
    }

    /// Makes a buffer that holds a copy of `values`.
    ///
    /// # Errors
    /// As for [`Shared::zeroed`].
    pub fn from_slice(values: &[T]) -> Result<Self> {
        let shared = Self::zeroed(values.len())?;
        // SAFETY: the buffer has just this length, and nobody else has a handle to it yet.
        unsafe { shared.as_ptr().copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        Ok(shared)
    }

    /// The number of elements.
    #[must_use]
    pub fn len(&self) -> usize {
        self.segment.len()
    }

    /// Whether there are no elements.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Waits until nobody writes `range`, and keeps writers out of it.
    ///
    /// # Errors
    /// `Config` if the range is out of bounds, or if this thread's own guard is in the way.
    ///
    /// # Examples
    /// ```
    /// let shared = procworker::Shared::from_slice(&[1.0, 2.0, 3.0])?;
    /// assert_eq!(*shared.read(1..)?, [2.0, 3.0]);
    /// assert!(shared.read(1..4).is_err());
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn read(&self, range: impl RangeBounds<usize>) -> Result<ReadGuard<'_, T>> {
        self.read_timeout(range, Duration::MAX)
    }

    /// Like [`Shared::read`], but waits for at most `limit`.
    ///
    /// # Errors
    /// `Timeout`, or as for [`Shared::read`].
    pub fn read_timeout(
        &self,
        range: impl RangeBounds<usize>,
        limit: Duration,
    ) -> Result<ReadGuard<'_, T>> {
        self.lock(self.resolve(range)?, Access::Read, limit)
    }

    /// Waits until nobody reads or writes `range`, and keeps everyone else out of it.
    ///
    /// # Errors
    /// `Config` if the range is out of bounds, or if this thread's own guard is in the way.
    ///
    /// # Examples
    /// ```
    /// let shared = procworker::Shared::from_slice(&[1, 2, 3, 4])?;
    /// let mut front = shared.write(..2)?;
    /// let mut back = shared.write(2..)?;
    /// front.swap_with_slice(&mut back);
    /// assert_eq!(*front, [3, 4]);
    /// assert!(shared.write(..).is_err());
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn write(&self, range: impl RangeBounds<usize>) -> Result<WriteGuard<'_, T>> {
        self.write_timeout(range, Duration::MAX)
    }

    /// Like [`Shared::write`], but waits for at most `limit`.
    ///
    /// # Errors
    /// `Timeout`, or as for [`Shared::write`].
    pub fn write_timeout(
        &self,
        range: impl RangeBounds<usize>,
        limit: Duration,
    ) -> Result<WriteGuard<'_, T>> {
        let guard = self.lock(self.resolve(range)?, Access::Write, limit)?;
        // SAFETY: the lock is one for writing.
        Ok(unsafe { WriteGuard::new(guard) })
    }

    /// The first element, for a caller that has its own way of keeping readers and writers apart.
    pub(crate) fn as_ptr(&self) -> *mut T {
        self.segment.data().cast()
    }

    /// Serializes it so that only a `K` can claim it. A buffer used without locks must not travel
    /// as a `Shared`, or any `Deserialize` in the same message could claim it and race on it.
    pub(super) fn attach<K: Attaches, S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.segment.attach::<K, S>(to)
    }

    /// Deserializes what a `K` attached. Each `K` must hold just one type of `Shared`.
    pub(super) fn claim<'de, K: Attaches, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self {
            segment: Segment::claim::<K, D>(from, size_of::<T>())?.into(),
            elements: PhantomData,
        })
    }

    fn resolve(&self, range: impl RangeBounds<usize>) -> Result<Range<usize>> {
        // No buffer has `usize::MAX` elements, so a bound that saturates is still out of range.
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => self.len(),
        };
        if start <= end && end <= self.len() {
            return Ok(start..end);
        }
        let cause =
            format!("{start}..{end} is out of bounds for a `Shared` of {} elements", self.len());
        Err(Error::config(cause))
    }

    fn lock(
        &self,
        range: Range<usize>,
        access: Access,
        limit: Duration,
    ) -> Result<ReadGuard<'_, T>> {
        let mut lock = None;
        if !range.is_empty() {
            lock = self.segment.lock(range.start as u64..range.end as u64, access, limit)?;
            if lock.is_none() {
                let cause = format!("{range:?} of a `Shared` was still locked after {limit:?}");
                return Err(Error::new(ErrorKind::Timeout, cause));
            }
        }
        let values =
            ptr::slice_from_raw_parts_mut(self.as_ptr().wrapping_add(range.start), range.len());
        // SAFETY: the range is in bounds and locked, the data is aligned, and any bytes are a `T`.
        Ok(unsafe { ReadGuard::new(values, lock) })
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self { segment: Arc::clone(&self.segment), elements: PhantomData }
    }
}

impl<T> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shared<[{}; {}]>", any::type_name::<T>(), self.segment.len())
    }
}

impl<T: Pod> Attaches for Shared<T> {
    fn kind() -> u64 {
        portable_kind_of::<T>("Shared")
    }
}

impl<T: Pod> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.attach::<Self, S>(serializer)
    }
}

impl<'de, T: Pod> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::claim::<Self, D>(deserializer)
    }
}
