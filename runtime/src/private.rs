//! All that generated code and `procworker-python` name. None of it is public API: any release may change it.

mod failure;
mod lending;
mod sendable;
mod shown;
mod typed;

pub use crate::api::{Base, Dispatch, Fields, Handle, Mode, Pending, Proxy, Spec, Worker};
pub use crate::error::Result;
#[cfg(feature = "tokio")]
pub use crate::serve::Tokio;
pub use crate::serve::{AfterFork, Executor, Generator, Incoming, Pace, Plain};
pub use crate::wire::{Codec, Message, Method};
pub use failure::{Failure, Outcome};
pub use lending::{Arena, Link, once, put_back};
pub use procworker_macros::{PlainData, the_struct_needs_worker_too};
pub use sendable::{
    CannotWait, Lend, argument, callback_argument, callback_result, getter, has_impl, item, result,
    same_state, state,
};
pub use serde;
pub use shown::Shown;
pub use typed::{Callee, Caller, from_fn, unknown};

#[cfg(feature = "vec-env")]
use crate::vec_env::{Builder, Environment};

/// Has each long wait of these environments end with `Cancelled` once `is_due` says so.
#[cfg(feature = "vec-env")]
pub fn interrupt_when<E: Environment>(builder: Builder<E>, is_due: fn() -> bool) -> Builder<E> {
    builder.interrupt_when(is_due)
}
