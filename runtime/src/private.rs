//! All that generated code names. None of it is public API: any release may change it.

mod failure;
mod sendable;
mod shown;
mod typed;

pub use crate::call::{Base, Dispatch, Fields, Handle, Mode, Pending, Proxy, Spec, Worker};
pub use crate::error::Result;
#[cfg(feature = "tokio")]
pub use crate::serve::Tokio;
pub use crate::serve::{Executor, Incoming, Plain};
pub use crate::wire::{Codec, Message, Method};
pub use failure::{Failure, Outcome};
pub use procworker_macros::{PlainData, the_struct_needs_worker_too};
pub use sendable::{Lend, argument, getter, has_impl, item, result, same_state, state};
pub use serde;
pub use shown::Shown;
pub use typed::{Callee, Caller, from_fn, unknown};
