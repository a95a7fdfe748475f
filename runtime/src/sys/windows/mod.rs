//! The contract on Windows 10 and later.

mod control;
mod entry;
pub(crate) mod futex;
mod handlers;
pub(super) mod image;
mod launch;
mod memory;
#[cfg(feature = "net")]
pub(crate) mod net;
mod object;
mod output;
pub(crate) mod overrun;
#[cfg(feature = "net")]
mod owner;
mod pipe;
mod port;
mod process;
mod reactor;
mod refusals;
#[cfg(feature = "net")]
mod secret;
mod status;
mod stream;
pub(crate) mod thread;
mod transfer;
mod unwind;
mod usage;

pub(crate) use control::{Control, is_congestion, is_over_quota, share};
pub(crate) use entry::{Entry, Takeover, entry_point};
pub(crate) use handlers::{Doorbell, before_panic_aborts, send_report};
pub(crate) use memory::{Mapping, SharedMemory, prefer_huge_pages};
pub(crate) use output::OutputPipe;
pub(crate) use port::Port;
pub(crate) use process::{Process, is_exiting, pid_namespace, start_time};
pub(crate) use reactor::Reactor;
pub(crate) use status::Status;
pub(crate) use stream::Stream;
pub(crate) use transfer::Transferable;
pub(crate) use usage::{Footprint, descendants, run_on, usage_of};

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::LazyLock;
use std::time::Duration;
use windows_sys::Win32::Foundation::{
    ERROR_COMMITMENT_LIMIT, ERROR_NO_SYSTEM_RESOURCES, ERROR_NOT_ENOUGH_MEMORY, ERROR_OUTOFMEMORY,
};
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};
use windows_sys::Win32::System::Threading::{FlsAlloc, FlsSetValue};

/// A handle.
pub(crate) type Resource = std::os::windows::io::OwnedHandle;

/// What to tell the user when a process has no room for another [`Resource`].
pub(crate) const OUT_OF_RESOURCES: &str = "no handles are left; close some or run fewer workers";

/// What to tell the user of a worker that has hung up and lived on.
pub(crate) const HUNG_UP: &str = "the worker closed the handles that connect it";

/// How long after others have seen a process's sockets close [`is_exiting`] may still be false.
pub(crate) const EXIT_LAG: Duration = Duration::ZERO;

/// Names the process that made a value. Windows has no fork, so that is always this one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Generation;

impl Generation {
    pub(crate) fn current() -> Self {
        Self
    }

    pub(crate) fn is_current(self) -> bool {
        true
    }
}

/// The text of `error`, with the way out when something has run short.
pub(crate) fn explain(error: &io::Error) -> String {
    let advice = match error.raw_os_error().map(i32::cast_unsigned) {
        Some(ERROR_NO_SYSTEM_RESOURCES) => OUT_OF_RESOURCES,
        Some(code) if is_lack_of_memory(code) => "no memory is left",
        _ => return error.to_string(),
    };
    format!("{error}: {advice}")
}

fn is_lack_of_memory(code: u32) -> bool {
    [ERROR_NOT_ENOUGH_MEMORY, ERROR_OUTOFMEMORY, ERROR_COMMITMENT_LIMIT].contains(&code)
}

/// Nanoseconds on a clock that all processes of this machine share.
pub(crate) fn clock() -> u64 {
    const SECOND: u64 = 1_000_000_000;
    fn query(call: unsafe extern "system" fn(*mut i64) -> i32) -> u64 {
        let mut value = 0;
        // SAFETY: both calls write one integer, and cannot fail.
        unsafe { call(&mut value) };
        value.cast_unsigned()
    }
    static RATE: LazyLock<u64> = LazyLock::new(|| query(QueryPerformanceFrequency));
    let ticks = query(QueryPerformanceCounter);
    let rate = *RATE;
    ticks / rate * SECOND + ticks % rate * SECOND / rate
}

/// Windows counts a thread's time too coarsely for a look at a process, which is always quick here.
pub(super) fn thread_time() -> Duration {
    Duration::ZERO
}

/// Has `handler` called if this thread exits the process, while its handles are still open. The
/// thread must not end in any other way.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    unsafe extern "system" fn call(handler: *const c_void) {
        // SAFETY: it is the value that is set below.
        unsafe { std::mem::transmute::<*const c_void, extern "C" fn()>(handler)() };
    }
    // SAFETY: `call` takes the value for what it is. Rust's `process::exit` skips C's `atexit`, but
    // not the callbacks of fiber-local storage.
    unsafe { FlsSetValue(FlsAlloc(Some(call)), handler as *const c_void) };
}

/// Ends the process as a return from `main` would, so that C flushes its files.
pub(crate) fn exit_normally() -> ! {
    unsafe extern "C" {
        safe fn exit(code: c_int) -> !;
    }
    let _ = io::Write::flush(&mut io::stdout());
    exit(0)
}

/// No shared library starts workers here.
pub(super) fn library_has_moved() -> bool {
    false
}
