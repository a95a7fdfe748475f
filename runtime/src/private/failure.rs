//! Turns the error of a constructor or a flattened method into `ErrorKind::Failed`.
//!
//! `Failure::new(error).to_error()` must find the causes of whichever kind of error it is given.
//! Each kind has a type here that derefs to the next, so method lookup takes the first that fits.

use crate::error::{Error, ErrorValue};
use serde::Serialize;
use std::error::Error as StdError;
use std::fmt::Display;
use std::ops::Deref;

/// An error that may implement `std::error::Error`.
#[derive(Debug)]
pub struct Failure<E>(Pointer<E>);

/// An error that may point to one that does, as `Box<dyn Error>` and `anyhow::Error` do.
#[derive(Debug)]
pub struct Pointer<E>(Text<E>);

/// An error that can only be printed.
#[derive(Debug)]
pub struct Text<E>(E);

impl<E> Failure<E> {
    /// Wraps `error`.
    pub fn new(error: E) -> Self {
        Self(Pointer(Text(error)))
    }
}

impl<E: StdError> Failure<E> {
    /// The message and the causes.
    pub fn to_error(&self) -> Error {
        let error = &self.0.0.0;
        Error::failed(error.to_string(), error.source())
    }
}

impl<E: Serialize> Failure<E> {
    /// Adds the value itself to `error`, for `Error::downcast_ref`.
    pub fn with_value(&self, error: Error) -> Error {
        error.with_value(ErrorValue::of(&self.0.0.0))
    }
}

impl<E> Pointer<E> {
    pub fn with_value(&self, error: Error) -> Error {
        error
    }
}

impl<E: Display + Deref<Target: StdError>> Pointer<E> {
    pub fn to_error(&self) -> Error {
        let error = &self.0.0;
        Error::failed(error.to_string(), error.source())
    }
}

impl<E> Text<E> {
    pub fn to_error(&self) -> Error
    where
        E: Reportable,
    {
        Error::failed(self.0.print(), None)
    }
}

impl<E> Deref for Failure<E> {
    type Target = Pointer<E>;

    fn deref(&self) -> &Pointer<E> {
        &self.0
    }
}

impl<E> Deref for Pointer<E> {
    type Target = Text<E>;

    fn deref(&self) -> &Text<E> {
        &self.0
    }
}

#[diagnostic::on_unimplemented(
    message = "the error `{Self}` does not implement `Display`",
    label = "this error reaches the caller as text",
    note = "implement `Display` for it, or return an error that has it, such as `String`"
)]
pub trait Reportable {
    fn print(&self) -> String;
}

#[diagnostic::do_not_recommend]
impl<E: Display> Reportable for E {
    fn print(&self) -> String {
        // Reports that keep their causes to themselves print them in the alternate form.
        format!("{self:#}")
    }
}

/// Finds the value of a `Result` behind an alias such as `fmt::Result`.
#[diagnostic::on_unimplemented(message = "`flatten` needs a `Result`, and `{Self}` is none")]
pub trait Outcome {
    /// The type in `Ok`.
    type Value;
}

impl<T, E> Outcome for Result<T, E> {
    type Value = T;
}
