//! Run a struct's methods in a child process.
#![deny(unsafe_code)]

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
compile_error!("procworker runs only on Linux with glibc (a `*-linux-gnu` target)");

mod call;
mod data;
mod deadline;
mod error;
mod group;
mod guard;
mod launch;
mod line;
mod private;
mod serve;
mod sys;
mod task;
mod transport;
mod wire;

pub use call::{Handle, Pending, Proxy, Restart, Spec, Worker};
pub use data::{Fd, Func, ReadGuard, Receiver, Sender, Shared, Values, WriteGuard};
pub use data::{channel, self_describing_channel};
pub use error::{Error, ErrorKind, Result};
pub use group::{Batch, OnCrash, RecvAll, Reply, Supervisor, recv_all};
pub use guard::TimeoutGuard;
pub use launch::Output;
pub use line::{Line, OutputStream};
pub use procworker_macros::worker;
pub use task::{Task, join_all, spawn};
pub use wire::Message;

#[doc(hidden)]
pub mod __private {
    pub use crate::private::*;
}
