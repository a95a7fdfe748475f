//! All that generated code names. None of it is public API: any release may change it.

mod failure;
mod sendable;
mod shown;
mod typed;

pub use crate::call::{Base, Declared, Fields, Handle, Mode, Pending, Proxy, Spec, Worker};
pub use crate::error::Result;
pub use crate::serve::Incoming;
pub use crate::wire::{Codec, Message, Method};
pub use failure::{Failure, Outcome};
pub use procworker_macros::PlainData;
pub use sendable::{Lend, argument, getter, has_impl, result};
pub use shown::Shown;
pub use typed::{Callee, Caller, from_fn, unknown};
