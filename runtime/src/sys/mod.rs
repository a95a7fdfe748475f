//! Wraps the system calls in safe functions, and is the only module that uses nix or libc.
#![allow(unsafe_code)]

pub(crate) mod child;
pub(crate) mod code;
pub(crate) mod control;
#[cfg(feature = "net")]
pub(crate) mod foreign;
pub(crate) mod fork;
pub(crate) mod futex;
mod held;
mod image;
mod interrupted;
pub(crate) mod lifeline;
pub(crate) mod locks;
pub(crate) mod memory;
pub(crate) mod overrun;
mod pidfd;
pub(crate) mod pipe;
pub(crate) mod poller;
pub(crate) mod port;
pub(crate) mod relaunch;
pub(crate) mod report;
pub(crate) mod signal;
pub(crate) mod socket;
pub(crate) mod spool;
pub(crate) mod stack;
pub(crate) mod startup;
mod symbols;
pub(crate) mod thread;

use crate::error::{Error, ErrorKind};
use nix::errno::Errno;
use nix::libc;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

/// Moves `fd` above 2. In a host that has closed its stdout, `println!` would write into it.
pub(crate) fn move_above_stdio(fd: OwnedFd) -> io::Result<OwnedFd> {
    // `try_clone` duplicates to 3 or higher.
    if fd.as_raw_fd() > libc::STDERR_FILENO { Ok(fd) } else { fd.try_clone() }
}

/// Repeats `call` for as long as a signal interrupts it.
fn retry<T>(mut call: impl FnMut() -> nix::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            outcome => return Ok(outcome?),
        }
    }
}

/// The text of `error`, with the way out when a resource has run short.
pub(crate) fn explain(error: &io::Error) -> String {
    let advice = match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE | libc::ETOOMANYREFS) => {
            "no descriptors are left; raise the limit (`ulimit -n`) or run fewer workers"
        }
        Some(libc::ENOMEM) => "no memory is left",
        Some(libc::EAGAIN) => "no more processes or threads can be made; see `ulimit -u` and `-v`",
        Some(libc::ENOSYS) => "Linux 3.17 or later is needed",
        _ => return error.to_string(),
    };
    format!("{error}: {advice}")
}

/// The error for a step of starting something that the system refused.
pub(crate) fn refused(step: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(ErrorKind::Spawn, format!("{step}: {}", explain(&error)))
}

/// Nanoseconds on a clock that all processes of this machine share.
pub(crate) fn clock() -> u64 {
    let now = nix::time::ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock");
    std::time::Duration::from(now).as_nanos() as u64
}
