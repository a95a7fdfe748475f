//! Carries the exception of an environment that is written in another language.

use crate::error::{Error, ErrorValue};
use serde::{Deserialize, Serialize};
use std::fmt;

/// An environment's error that its caller can have again, by [`Error::downcast_ref`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Exception {
    /// What it is shown as.
    pub text: String,
    /// What its own language makes it anew from.
    pub bytes: Vec<u8>,
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Exception {}

/// The error for any that an environment has returned.
#[cold]
pub(super) fn failed(error: &(dyn std::error::Error + 'static)) -> Error {
    let value = error.downcast_ref::<Exception>().and_then(ErrorValue::of);
    Error::failed(error.to_string(), error.source()).with_value(value)
}
