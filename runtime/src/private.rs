//! All that generated code names. None of it is public API: any release may change it.

mod failure;
mod sendable;
mod shown;
mod typed;

pub use crate::call::{Base, Declared, Fields, Mode};
pub use crate::serve::Incoming;
pub use crate::wire::{Codec, Method};
pub use failure::{Failure, Outcome};
pub use procworker_macros::PlainData;
pub use sendable::{Lend, argument, getter, has_impl, result};
pub use shown::Shown;
pub use typed::{Callee, Caller, from_fn, unknown};
