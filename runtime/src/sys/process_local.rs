//! A static of which each process has its own value, also a fork.

use super::Generation;
use std::marker::PhantomData;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// Holds what threads lock. A fork has none of its parent's threads, so a lock that one of them held
/// would stay held. The fork therefore begins with the default, and never touches its parent's value.
///
/// Four locked statics on Unix do without it. `TRACED` is only ever tried, only a template's one thread
/// takes `CHILDREN`, a fork takes `FORKING` itself, and on macOS `MAPPINGS` is taken only under `FORKING`.
pub(crate) struct ProcessLocal<T>(AtomicPtr<(Generation, T)>, PhantomData<T>);

impl<T: Default> ProcessLocal<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    /// The value, if this process has made one. Safe in a signal handler.
    #[inline]
    pub(crate) fn peek(&'static self) -> Option<&'static T> {
        // SAFETY: it is null or comes from a box, which is never freed once it has been stored.
        let (generation, value) = unsafe { self.0.load(Acquire).as_ref() }?;
        generation.is_current().then_some(value)
    }

    pub(crate) fn get(&'static self) -> &'static T {
        loop {
            let present = self.0.load(Acquire);
            // SAFETY: it is null or comes from a box, which is never freed once it has been stored.
            match unsafe { present.as_ref() } {
                Some((generation, value)) if generation.is_current() => return value,
                _ => {}
            }
            let fresh = Box::into_raw(Box::new((Generation::current(), T::default())));
            if self.0.compare_exchange(present, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: no other thread has seen this box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
