//! One failure on its way to the user, who is to be told of it at least once.

use crate::error::Error;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// An error, and whether it has been *reported*: returned to the user by any call or by `watch`.
///
/// One crash fails many calls, each with its own wording. All of them share the one flag.
///
/// It is one word, so that an outcome is passed in a register.
#[derive(Clone, Debug)]
pub(crate) struct Incident(Box<Wording>);

/// What an [`Incident`] holds: one of the ways in which a failure is told.
#[derive(Clone, Debug)]
pub(crate) struct Wording {
    pub(crate) error: Error,
    /// For a failure that came from the owner of a passed proxy, the number of its call. The owner
    /// waits to hear, under that number, whether the user has been told.
    pub(crate) receipt: Option<u64>,
    reported: Arc<AtomicBool>,
}

impl Incident {
    /// The same incident in other words. To report either is to report both.
    pub(crate) fn reworded(&self, reword: impl FnOnce(Error) -> Error) -> Self {
        let same = Wording::clone(self);
        Self(Box::new(Wording { error: reword(same.error), ..same }))
    }

    pub(crate) fn with_receipt(mut self, call: u64) -> Self {
        self.0.receipt = Some(call);
        self
    }

    pub(crate) fn into_error(self) -> Error {
        self.0.error
    }

    /// Marks the failure as reported, in all its wordings. True if it had not been reported before.
    pub(crate) fn mark_reported(&self) -> bool {
        !self.reported.swap(true, Relaxed)
    }

    pub(crate) fn is_reported(&self) -> bool {
        self.reported.load(Relaxed)
    }

    /// Whether the two are wordings of one failure.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.reported, &other.reported)
    }
}

impl From<Error> for Incident {
    #[cold]
    fn from(error: Error) -> Self {
        Self(Box::new(Wording { error, receipt: None, reported: Arc::default() }))
    }
}

impl Deref for Incident {
    type Target = Wording;

    fn deref(&self) -> &Wording {
        &self.0
    }
}
