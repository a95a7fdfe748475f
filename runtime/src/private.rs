//! All that generated code and `procworker-python` name. None of it is public API: any release may change it.

mod failure;
mod lending;
mod sendable;
mod shown;
mod typed;

pub use crate::api::in_interpreter;
pub use crate::api::{Base, Dispatch, Fields, Handle, Mode, Pending, Proxy, Spec, Worker};
pub use crate::error::Result;
#[cfg(feature = "tokio")]
pub use crate::serve::Tokio;
pub use crate::serve::{
    AfterFork, Executor, Generator, Incoming, Pace, Plain, serve_in_interpreter,
};
pub use crate::sys::InterpreterStack;
#[cfg(feature = "vec-env")]
pub use crate::vec_env::{
    builder::{envs_in_interpreter, interrupt_when},
    exception::Exception,
};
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
