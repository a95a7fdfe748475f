//! Carries the exception of an environment that is written in another language.

use crate::error::{Error, ErrorValue};
use serde::{Deserialize, Serialize};
use std::fmt;

/// An environment's error that its caller can have again, by [`Error::downcast_ref`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Exception {
    /// The text that the exception is shown as.
    pub text: String,
    /// The bytes from which its own language makes the exception anew.
    pub bytes: Vec<u8>,
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Exception {}

/// Turns the error that an environment has returned into ours, and keeps an [`Exception`] as its value.
#[cold]
pub(super) fn failed(error: &(dyn std::error::Error + 'static)) -> Error {
    let value = error.downcast_ref::<Exception>().and_then(ErrorValue::of);
    Error::failed(error.to_string(), error.source()).with_value(value)
}
