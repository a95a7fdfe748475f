//! Run a struct's methods in a child process.
#![deny(unsafe_code)]

mod deadline;
mod error;
mod line;
mod wire;

pub use error::{Error, ErrorKind, Result};
pub use line::{Line, OutputStream};
pub use wire::Message;
