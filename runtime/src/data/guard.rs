//! Access to a locked range of a [`Shared`](super::Shared).
#![allow(unsafe_code)]

use super::segment::Lock;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{fmt, thread};

/// A range of a [`Shared`](super::Shared) that nobody writes while this lives. Derefs to `[T]`.
///
/// Like the guards of std, it cannot be sent to another thread.
///
/// ```
/// let shared = procworker::Shared::from_slice(&[1, 2, 3])?;
/// let front = shared.read(..2)?;
/// let back = shared.read(1..)?;
/// assert_eq!((&*front, &*back), (&[1, 2][..], &[2, 3][..]));
/// assert!(!front.interrupted());
/// # Ok::<(), procworker::Error>(())
/// ```
#[must_use = "the range is unlocked as soon as the guard is dropped"]
pub struct ReadGuard<'a, T> {
    /// Not a reference, which would have to stay valid while the guard's drop unlocks it.
    values: *mut [T],
    /// `None` for an empty range, which needs no lock.
    lock: Option<Lock<'a>>,
    borrow: PhantomData<&'a [T]>,
}

// SAFETY: a shared reference to a guard gives only `&[T]`.
unsafe impl<T: Sync> Sync for ReadGuard<'_, T> {}

impl<'a, T> ReadGuard<'a, T> {
    /// # Safety
    /// `values` must be a valid slice for `'a`, and `lock` must cover all its bytes.
    #[inline]
    pub(super) unsafe fn new(values: *mut [T], lock: Option<Lock<'a>>) -> Self {
        Self { values, lock, borrow: PhantomData }
    }

    /// Whether some of the range may be half written, because its writer died or panicked.
    ///
    /// Every guard says so until a [`WriteGuard`] on that part has been dropped in the normal way.
    #[must_use]
    pub fn interrupted(&self) -> bool {
        self.lock.as_ref().is_some_and(|lock| lock.was_marked)
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the lock keeps out every other writer that takes it. No library could keep out a
        // stray write of another process, which the docs of `Shared` own up to.
        unsafe { &*self.values }
    }
}

impl<T: fmt::Debug> fmt::Debug for ReadGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// A range of a [`Shared`](super::Shared) that nobody else reads or writes while this lives.
/// Derefs to `[T]`, mutably.
///
/// Like the guards of std, it cannot be sent to another thread.
///
/// ```
/// let shared = procworker::Shared::<u8>::zeroed(4)?;
/// let half_done = std::panic::catch_unwind(|| {
///     let mut values = shared.write(..).unwrap();
///     values[0] = 1;
///     panic!("before the rest");
/// });
/// let mut values = shared.write(..)?;
/// assert!(half_done.is_err() && values.interrupted());
/// values.fill(2);
/// drop(values);
/// assert!(!shared.read(..)?.interrupted());
/// # Ok::<(), procworker::Error>(())
/// ```
#[must_use = "the range is unlocked as soon as the guard is dropped"]
pub struct WriteGuard<'a, T> {
    inner: ReadGuard<'a, T>,
    /// True if the guard was made during a panic, which therefore did not interrupt this write.
    was_panicking: bool,
}

impl<'a, T> WriteGuard<'a, T> {
    /// # Safety
    /// The lock of `inner` must be one for writing.
    #[inline]
    pub(super) unsafe fn new(inner: ReadGuard<'a, T>) -> Self {
        Self { inner, was_panicking: thread::panicking() }
    }

    /// Whether some of the range may be half written, because its last writer died or panicked.
    ///
    /// Dropping this guard, other than in a panic, declares the whole range sound again.
    #[must_use]
    pub fn interrupted(&self) -> bool {
        self.inner.interrupted()
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.inner
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the lock keeps everyone else out, under the same condition as for reading.
        unsafe { &mut *self.inner.values }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    fn drop(&mut self) {
        if let Some(lock) = &mut self.inner.lock {
            lock.leaves_mark = thread::panicking() && !self.was_panicking;
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for WriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
