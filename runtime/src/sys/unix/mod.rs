//! The contract on Linux, macOS and FreeBSD.
//!
//! `flavor` has the parts that Linux does in a way of its own: it is `linux/` there, and `posix/`
//! everywhere else.

pub(super) mod control;
#[cfg(not(target_vendor = "apple"))]
pub(super) mod elf;
pub(super) mod entry;
#[cfg(target_os = "linux")]
mod exports;
mod footprint;
#[cfg(feature = "net")]
mod foreign;
pub(super) mod fork;
pub(crate) mod futex;
pub(super) mod handlers;
pub(super) mod interrupted;
mod loader;
#[cfg_attr(not(target_os = "linux"), path = "dladdr.rs")]
mod lookup;
#[cfg(target_vendor = "apple")]
pub(super) mod macho;
mod memory;
#[cfg(feature = "net")]
pub(crate) mod net;
mod orphans;
pub(crate) mod overrun;
#[cfg(all(feature = "net", target_os = "linux"))]
mod owner;
mod pipe;
mod port;
#[cfg(any(not(target_os = "linux"), procworker_posix))]
mod posix;
mod process;
mod sharing;
pub(super) mod signal;
#[cfg(feature = "net")]
mod socket_dir;
mod spawn;
pub(super) mod stream;
pub(crate) mod thread;
pub(super) mod usage;

#[cfg(all(target_os = "linux", not(procworker_posix)))]
use super::linux as flavor;
#[cfg(not(target_vendor = "apple"))]
pub(super) use elf as image;
#[cfg(target_vendor = "apple")]
pub(super) use macho as image;
#[cfg(any(not(target_os = "linux"), procworker_posix))]
use posix as flavor;

pub(crate) use control::{Control, is_congestion, is_over_quota};
pub(crate) use entry::{Entry, Takeover, entry_point};
pub(super) use flavor::library_has_moved;
pub(crate) use flavor::{
    Doorbell, EXIT_LAG, Reactor, is_exiting, pid_namespace, prefer_huge_pages, run_on, start_time,
};
pub(crate) use footprint::{Footprint, descendants};
pub(crate) use fork::Generation;
pub(crate) use handlers::{before_panic_aborts, send_report};
pub(crate) use memory::{Mapping, SharedMemory};
pub(crate) use pipe::OutputPipe;
pub(crate) use port::Port;
pub(crate) use process::{Process, Status};
pub(crate) use sharing::share;
pub(crate) use stream::Stream;
pub(crate) use usage::usage_of;

use nix::errno::Errno;
use nix::libc;
use nix::time::ClockId;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

/// A descriptor.
pub(crate) type Resource = OwnedFd;

/// What to tell the user when a process has no room for another [`Resource`].
pub(crate) const OUT_OF_RESOURCES: &str =
    "no descriptors are left; raise the limit (`ulimit -n`), close some or run fewer workers";

/// What to tell the user of a worker that has hung up and lived on.
pub(crate) const HUNG_UP: &str =
    "the worker closed the descriptors that connect it, or ran another program";

/// Moves `fd` above 2. In a host that has closed its stdout, `println!` would write into it.
pub(super) fn move_above_stdio(fd: impl Into<OwnedFd>) -> io::Result<OwnedFd> {
    let fd = fd.into();
    // `try_clone` duplicates to 3 or higher.
    if fd.as_raw_fd() > libc::STDERR_FILENO { Ok(fd) } else { fd.try_clone() }
}

/// Repeats `call` for as long as a signal interrupts it.
pub(super) fn retry<T>(mut call: impl FnMut() -> nix::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            outcome => return Ok(outcome?),
        }
    }
}

/// The text of `error`, with the way out when something has run short.
pub(crate) fn explain(error: &io::Error) -> String {
    let advice = match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => OUT_OF_RESOURCES,
        Some(libc::ETOOMANYREFS) => {
            "no descriptors are left for this user's unreceived messages, in all programs \
             together; receive some, or raise the limit (`ulimit -n`)"
        }
        Some(libc::ENOMEM) => "no memory is left",
        Some(libc::EAGAIN) => "no more processes or threads can be made; see `ulimit -u` and `-v`",
        Some(libc::EFBIG) => "shared memory counts as a file; raise the limit (`ulimit -f`)",
        Some(libc::EDQUOT) => "a worker in a sandbox can hold at most 64 buffers that it has made",
        Some(libc::ENOSYS) => "the kernel is too old, or a sandbox forbids the call",
        _ => return error.to_string(),
    };
    format!("{error}: {advice}")
}

/// Nanoseconds on a clock that all processes of this machine share. It stops while the machine sleeps.
pub(crate) fn clock() -> u64 {
    #[cfg(not(target_vendor = "apple"))]
    const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;
    #[cfg(target_vendor = "apple")]
    const CLOCK: ClockId = ClockId::from_raw(libc::CLOCK_UPTIME_RAW);
    Duration::from(CLOCK.now().expect("the system has this clock")).as_nanos() as u64
}

/// For how long the calling thread has run.
pub(super) fn thread_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

/// Has `handler` called by `exit`, while the process's descriptors are still open.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a safe function, and is called before its code is unloaded.
    unsafe { libc::atexit(handler) };
}

/// Ends the process as a return from `main` would.
pub(crate) fn exit_normally() -> ! {
    std::process::exit(0)
}
