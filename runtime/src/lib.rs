//! Run a struct's methods in a child process.
//!
//! ```
//! use procworker::worker;
//!
//! #[worker]
//! pub struct Env { #[worker(get)] steps: u64 }
//!
//! #[worker]
//! impl Env {
//!     pub fn new(steps: u64) -> Self { Self { steps } }
//!     pub fn step(&mut self, action: &str) -> u64 { self.steps += action.len() as u64; self.steps }
//! }
//!
//! let env = EnvProxy::new(40).spawn()?; // Env is built in a child process
//! assert_eq!(env.step("up")?, 42);      // and step runs there
//! assert_eq!(env.steps()?, 42);
//! # Ok::<(), procworker::Error>(())
//! ```
//!
//! A worker is this same executable, started again and taken over before `main`. So nothing that
//! `main` sets up is there: pass what a worker needs to its constructor.
//!
//! | To | See |
//! |---|---|
//! | declare a worker | [`#[worker]`](macro@worker), [`Proxy`] |
//! | start one, with limits and a restart policy | [`Spec`], [`Restart`] |
//! | call without blocking, or from async code | [`Pending`], [`Batch`] |
//! | read a long result item by item | [`Items`] |
//! | watch, restart or stop one | [`Handle`], [`Error`] |
//! | serve requests from a pool, with a bounded queue | [`Spec::pool`], [`Recycle`], [`Event`] |
//! | keep a worker's state through a crash | [`Spec::save_every`], [`Spec::standby`] |
//! | drive many as one, or map over items | [`Supervisor`] |
//! | build a worker once and fork it, or run another program as one | [`Spec::template`], [`Handle::fork`], [`Spec::program`] |
//! | run a parser on hostile input | `Spec::sandbox`, with the feature `sandbox` |
//! | run one function | [`spawn`], [`Task`] |
//! | test a system of several processes | [`Cluster`] |
//! | pass more than values | [`Shared`], [`Sealed`], [`Fd`], [`Func`], [`channel`], [`sync_channel`] |
//! | step reinforcement-learning environments | [`vec_env`] |
//! | bound a stretch of code in any process | [`TimeoutGuard`] |
//!
//! # Guarantees
//!
//! - Every call resolves exactly once, with its own reply or an error. A worker's death ends its
//!   calls. One that hangs is ended if the call has a time limit; by default it has none.
//! - Calls to one worker run one at a time, in the order sent, at most once.
//! - State that a crash has lost is never lost silently.
//! - Workers end with their parent, even after `kill -9`. So do the processes that they start,
//!   unless those leave the worker's process group.
//! - A worker that overwrites its memory cannot crash the parent, although it can change the values
//!   in a message, a [`Shared`] or a channel. That walls off accidents. Hostile code needs
//!   a sandbox.
//!
//! The repository's `docs/failures.md` lists the exceptions, such as a parent that forks during a
//! start. The crate is written for Linux, Windows, macOS and FreeBSD, and `docs/platforms.md` says
//! how well each is tested, and what differs.
//!
//! # Features
//!
//! - `cluster` and `vec-env`, which are on by default: [`Cluster`], and the module [`vec_env`].
//! - `net`: the module `net`, with workers on other machines and a bus between nodes.
//! - `sandbox`: `Spec::sandbox`, which confines a worker on Linux.
//! - `tokio`: `#[worker(runtime = "tokio")]`, for async methods that need a Tokio runtime.
//! - `tracing`: a worker's `tracing` events reach the parent, as its `log` records always do.
#![deny(unsafe_code)]
#![cfg_attr(
    not(all(feature = "cluster", feature = "vec-env")),
    allow(
        dead_code,
        unused_imports,
        reason = "the lower layers do not ask which features use them"
    )
)]

#[cfg(not(all(
    any(
        all(target_os = "linux", any(target_env = "gnu", target_env = "musl")),
        target_os = "macos",
        target_os = "freebsd",
        windows
    ),
    target_pointer_width = "64",
    target_endian = "little"
)))]
compile_error!("procworker needs Linux, macOS, FreeBSD or Windows, 64-bit and little-endian");

// Generated code names the crate.
#[cfg(any(test, fuzzing))]
extern crate self as procworker;

mod api;
#[cfg(feature = "cluster")]
mod cluster;
mod controller;
mod data;
mod deadline;
mod error;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod group;
mod guard;
mod helpers;
mod incident;
mod launch;
mod line;
mod loan;
mod monitor;
#[cfg(feature = "net")]
pub mod net;
mod output;
mod private;
mod serve;
mod service;
mod sync;
mod sys;
mod task;
mod text;
mod transport;
#[cfg(feature = "vec-env")]
pub mod vec_env;
mod wait;
mod wire;

#[cfg(feature = "sandbox")]
pub use api::Sandbox;
pub use api::{Handle, ItemStream, Items, Pending, Proxy, Spec, Worker};
pub use api::{object, serve, trait_object, with_object};
#[cfg(feature = "cluster")]
pub use cluster::{Cluster, Member, Report, Run, Value};
pub use data::{Fd, Func, IntoIter, Iter, ReadGuard, Receiver, Sealed, Sender, Shared, WriteGuard};
pub use data::{channel, self_describing_channel, sync_channel};
pub use error::{Error, ErrorKind, Result};
pub use group::{Batch, OnCrash, RecvAll, Reply, Supervisor, recv_all};
pub use guard::TimeoutGuard;
pub use line::{Line, OutputStream};
pub use output::Output;
pub use procworker_macros::worker;
pub use serve::is_cancelled;
pub use service::{Event, EventKind, Recycle, Restart, Stats, WorkerStats};
pub use task::{Task, join_all, spawn};
pub use wire::Message;

#[doc(hidden)]
pub mod __private {
    pub use crate::private::*;
}
