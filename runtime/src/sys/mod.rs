//! The contract with the operating system. Nothing outside this module names one, but for the
//! bounds of the public `Fd`.
//!
//! `unix/` and `windows/` each supply everything that is listed here. `unix/` is made of POSIX
//! calls, and on Linux it takes the parts that `linux/` does better. `--cfg procworker_posix` leaves
//! those out, so that Linux can run what macOS and FreeBSD do.
//!
//! Nothing here is inherited by a program that this one starts, unless it is passed on by name.
//! The exception is Windows, where a worker's pipes are inheritable while it is being launched.
//! Nothing blocks, unless its documentation says so: it fails with `WouldBlock` instead.
//!
//! | Item | What it must do |
//! |---|---|
//! | [`Resource`] | Own a file, a socket or the like. It can be duplicated, and sent to another process. |
//! | [`share`] | Let the messages that hold one thing share a resource, if resources are scarce. |
//! | [`SharedMemory`], [`Mapping`] | Give zeroed memory that any process with its resource can map. It has no name that outlives them. |
//! | [`futex`] | Put threads to sleep on a word, also one in a `Mapping`, and wake them from any process. |
//! | [`Control`] | Carry whole messages, with resources. What was sent outlives its sender. |
//! | [`Stream`] | Carry a few bytes, and tell when no process has the other end any more. |
//! | [`OutputPipe`] | Carry what a child prints. |
//! | [`Reactor`] | Let one thread sleep until any of the above has input, or an alarm goes off. |
//! | [`Process`], [`Status`] | Run this program again or another one, and tell of its end and the cause. It ends with this process, whatever becomes of that, and its own children end with it. |
//! | [`Entry`], [`entry_point`], [`Takeover`] | Take that process over before `main`, and report its crashes with their stacks. |
//! | [`own_library`] | Tell a child how to load the shared library that holds procworker, where one can start workers. |
//! | [`fork`] | Make a new worker as a copy of one that has been built, where that is safe. |
//! | [`Confinement`], [`confine`] | Keep a process to what a [`Policy`] grants, or refuse to. |
//! | [`Doorbell`] | Let it get the attention of its parent's reactor. |
//! | `image` | Say where the executable and its libraries are loaded. |
//! | [`thread`], [`overrun`] | Start threads; get one's stack, and interrupt or end the process. |
//! | [`Scheduling`] | Pass one thread's CPUs and priority to another, where a new process takes them from a thread. |
//! | [`run_on`] | Keep this process or thread to some CPUs. |
//! | [`Footprint`], [`descendants`] | Tell how much memory a process has filled for itself, and which processes are below it. |
//! | [`CpuAlarm`] | Tell when another process has run, if the system can. |
//! | [`usage_of`], [`Usage`] | Tell the private memory and the CPU time of a child, as far as the system does. |
//! | [`Generation`] | Notice a fork. |
//! | `start_time`, `pid_namespace`, [`is_exiting`] | Tell whether any process is still there. |
//! | [`clock`] | Count nanoseconds, alike in every process. |
//! | [`Port`], `net` | Keep a TCP port free; give Zenoh what it needs from the file system, and tell who owns the other end of a local connection. |
#![allow(unsafe_code)]

mod build;
mod code;
mod command;
#[cfg(any(not(target_os = "linux"), procworker_posix))]
mod cpu_alarm;
mod cpus;
#[cfg(any(not(target_os = "linux"), procworker_posix))]
#[path = "no_fork.rs"]
pub(crate) mod fork;
mod heap;
mod identity;
#[cfg(all(target_os = "linux", not(procworker_posix)))]
mod linux;
#[cfg(not(all(
    feature = "sandbox",
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(procworker_posix)
)))]
mod no_sandbox;
mod policy;
mod process_local;
#[cfg(any(not(target_os = "linux"), procworker_posix))]
mod program;
mod quota;
pub(crate) mod report;
#[cfg(any(not(target_os = "linux"), procworker_posix))]
mod scheduling;
mod stack;
pub(crate) mod symbolizer;
mod symbols;
#[cfg(unix)]
mod unix;
mod unwinder;
mod usage;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
use unix as imp;
#[cfg(windows)]
use windows as imp;

pub(crate) use build::Build;
pub(crate) use code::Code;
pub(crate) use command::{
    Cause, Command, Ending, Executable, Library, Purpose, Setup, Streams, Verdicts,
};
#[cfg(any(not(target_os = "linux"), procworker_posix))]
pub(crate) use cpu_alarm::CpuAlarm;
pub(crate) use cpus::Cpus;
pub(crate) use heap::{could_hold, expect_messages_of, note_memory_limit};
pub(crate) use identity::{Identity, unique_number};
#[cfg(windows)]
pub(crate) use imp::Transferable;
#[cfg(feature = "net")]
pub(crate) use imp::net;
pub(crate) use imp::{Control, OutputPipe, Port, Reactor, Resource, Stream, is_congestion};
pub(crate) use imp::{Doorbell, Entry, Generation, Process, Status, Takeover, entry_point};
pub(crate) use imp::{EXIT_LAG, HUNG_UP, OUT_OF_RESOURCES};
pub(crate) use imp::{Footprint, descendants, run_on, usage_of};
pub(crate) use imp::{Mapping, SharedMemory, futex, overrun, prefer_huge_pages, thread};
pub(crate) use imp::{
    at_exit, before_panic_aborts, clock, exit_normally, explain, is_exiting, send_report,
};
pub(crate) use imp::{is_over_quota, share};
#[cfg(all(
    feature = "sandbox",
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(procworker_posix)
))]
pub(crate) use linux::sandbox::Confinement;
#[cfg(all(target_os = "linux", not(procworker_posix)))]
pub(crate) use linux::{CpuAlarm, Scheduling, confine, fork, own_library};
#[cfg(not(all(
    feature = "sandbox",
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(procworker_posix)
)))]
pub(crate) use no_sandbox::Confinement;
pub(crate) use policy::{Descent, Orders, Policy};
pub(crate) use process_local::ProcessLocal;
pub(crate) use quota::QuotaWait;
#[cfg(any(not(target_os = "linux"), procworker_posix))]
pub(crate) use scheduling::Scheduling;
pub use stack::InterpreterStack;
pub(crate) use stack::{Stack, note_interpreter};
pub(crate) use usage::{Usage, paced};

use crate::error::{Error, ErrorKind};
use std::io;
use std::sync::Arc;

#[cfg(any(not(target_os = "linux"), procworker_posix))]
pub(crate) fn own_library() -> Result<Library, String> {
    Err("a shared library can start processes only on Linux".into())
}

/// Releases that differ only in their patch number use the same protocol.
pub(crate) const VERSION: &str =
    concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"));

/// Whom to tell of input: `reactor` is to report `token`.
#[derive(Clone, Debug)]
pub(crate) struct Notifier {
    pub(crate) reactor: Arc<Reactor>,
    pub(crate) token: u64,
}

/// A count that goes up at least once a nanosecond, and is quicker to read than [`clock`]. It may jump
/// when the thread moves to another core.
#[inline]
pub(crate) fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    clock()
}

/// No parent orders a sandbox here.
#[cfg(any(not(target_os = "linux"), procworker_posix))]
pub(crate) fn confine(
    _: Orders,
    _: Vec<Resource>,
    _: &Control,
    _: &Doorbell,
) -> Result<(), String> {
    Err("this system has no sandbox".into())
}

/// The error for a step of starting something that the system refused.
pub(crate) fn refused(step: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(ErrorKind::Spawn, format!("{step}: {}", explain(&error)))
}
