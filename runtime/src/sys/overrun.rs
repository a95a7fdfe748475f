//! What a process does to itself when a timeout guard overruns.

use super::interrupted::Interrupted;
use super::signal::{self, HandlerStack};
use super::stack::{self, Buffer, Stack};
use super::{futex, retry};
use crate::deadline::Deadline;
use nix::libc::{self, c_int, siginfo_t};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, gettid};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

/// A thread of this process, as the kernel numbers it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tid(Pid);

static TRACED: Mutex<Buffer> = Mutex::new(Buffer::new());
/// The thread whose stack is in [`TRACED`], or zero.
static TRACED_BY: AtomicU32 = AtomicU32::new(0);

impl Tid {
    pub(crate) fn current() -> Self {
        Self(gettid())
    }

    /// Where the thread is now. `None` if it blocks signals, or no real-time signal is free.
    pub(crate) fn stack(self, deadline: Deadline) -> Option<Stack> {
        static SIGNAL: OnceLock<Option<c_int>> = OnceLock::new();
        let signal = (*SIGNAL.get_or_init(|| {
            // The alternate stack that std gives a thread is too small to unwind on.
            let take = |&signal: &c_int| signal::handle_if_free(signal, on_ask, HandlerStack::Own);
            // Programs take real-time signals from the lowest up, so start from the highest.
            (libc::SIGRTMIN()..=libc::SIGRTMAX()).rev().find(take)
        }))?;
        TRACED_BY.store(0, SeqCst);
        if !signal::send_to_thread(Pid::this(), self.0, signal) {
            return None;
        }
        loop {
            match TRACED_BY.load(SeqCst) {
                thread if thread == self.0.as_raw() as u32 => break,
                _ if deadline.has_passed() => return None,
                other => futex::wait(&TRACED_BY, other, deadline.left()),
            }
        }
        let raw = TRACED.try_lock().ok()?;
        Some(Stack::Raw(String::from_utf8_lossy(raw.bytes()).into()))
    }
}

extern "C" fn on_ask(_: c_int, _: &siginfo_t, interrupted: &Interrupted) {
    let errno = nix::errno::Errno::last_raw();
    if let Ok(mut buffer) = TRACED.try_lock() {
        buffer.clear();
        stack::write_interrupted(&mut *buffer, interrupted);
        drop(buffer);
        TRACED_BY.store(gettid().as_raw() as u32, SeqCst);
        futex::wake(&TRACED_BY);
    }
    nix::errno::Errno::set_raw(errno);
}

/// Writes to stderr past std's lock, which the stuck thread may hold.
pub(crate) fn write_stderr(text: &str) {
    let mut rest = text.as_bytes();
    while let Ok(written @ 1..) = retry(|| nix::unistd::write(std::io::stderr(), rest)) {
        rest = &rest[written..];
    }
}

/// Sends SIGINT to the process. `raise` would send it to this thread, which blocks it.
pub(crate) fn interrupt() {
    let _ = kill(Pid::this(), Signal::SIGINT);
}

/// Exits without running exit handlers, which may need a lock that the stuck thread holds.
pub(crate) fn exit_now(code: i32) -> ! {
    // SAFETY: it ends the process.
    unsafe { libc::_exit(code) }
}
