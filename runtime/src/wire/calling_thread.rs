//! Names the thread that runs a call's callbacks, also to another process.

use crate::sys::{Generation, unique_number};
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::num::NonZeroU32;

/// A random number for a thread. If two threads had the same, a callback's call could fail for a deadlock that is
/// not there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallingThread(NonZeroU32);

thread_local! {
    /// This thread's number. It is kept with its generation, since a fork's thread must not pass for its origin's.
    static THIS: Cell<Option<(CallingThread, Generation)>> = const { Cell::new(None) };
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

impl CallingThread {
    pub(crate) fn this() -> Self {
        match THIS.get() {
            Some((this, generation)) if generation.is_current() => this,
            _ => Self::name_this(),
        }
    }

    #[cold]
    fn name_this() -> Self {
        let this = Self(NonZeroU32::new(unique_number() as u32).unwrap_or(NonZeroU32::MIN));
        THIS.set(Some((this, Generation::current())));
        this
    }

    /// This thread, if it is in the midst of a callback.
    #[inline]
    pub(crate) fn in_callback() -> Option<Self> {
        IS_IN_CALLBACK.get().then(Self::this)
    }

    /// Runs a `callback`, which must not unwind.
    #[inline]
    pub(crate) fn run<T>(callback: impl FnOnce() -> T) -> T {
        let was_in_one = IS_IN_CALLBACK.replace(true);
        let outcome = callback();
        IS_IN_CALLBACK.set(was_in_one);
        outcome
    }
}
