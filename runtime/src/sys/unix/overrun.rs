//! What a process does to itself when a timeout guard overruns.

use super::interrupted::Interrupted;
use super::signal::{self, HandlerStack};
use super::thread::pthread_self;
use super::{flavor, futex, retry};
use crate::deadline::Deadline;
use crate::sync::lock;
use crate::sys::stack::{Stack, StackText};
use nix::libc::{self, c_int, siginfo_t};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

/// What [`interrupt`] sends.
pub(crate) const INTERRUPT: &str = "SIGINT";
/// Why a thread may give no stack.
pub(crate) const NO_STACK: &str = "it may block signals";

/// A thread of this process. It holds the `pthread_t`, which must not be used once the thread has ended.
#[derive(Clone, Debug, Default)]
pub(crate) struct ThreadHandle(Arc<Mutex<Option<usize>>>);

/// Empties a thread's own handle as the thread ends.
struct Expiry(ThreadHandle);

static TRACED: Mutex<StackText> = Mutex::new(StackText::new());
/// The thread whose stack is in [`TRACED`], or zero.
static TRACED_BY: AtomicUsize = AtomicUsize::new(0);
/// How many stacks have been taken.
static TRACES: AtomicU32 = AtomicU32::new(0);

impl ThreadHandle {
    pub(crate) fn current() -> Self {
        thread_local! {
            static OWN: Expiry = Expiry(ThreadHandle(Mutex::new(Some(pthread_self())).into()));
        }
        super::lookup::prepare();
        OWN.try_with(|own| own.0.clone()).unwrap_or_default()
    }

    /// Where the thread is now. `None` if it blocks signals, or no spare signal is free.
    pub(crate) fn stack(&self, deadline: Deadline) -> Option<Stack> {
        static SIGNAL: OnceLock<Option<c_int>> = OnceLock::new();
        let signal = (*SIGNAL.get_or_init(|| {
            // On macOS a mutex allocates at its first use, which a handler must not do.
            drop(TRACED.try_lock());
            // The alternate stack that std gives a thread is too small to unwind on.
            let take = |&signal: &c_int| signal::handle_if_free(signal, on_ask, HandlerStack::Own);
            flavor::spare_signals().find(take)
        }))?;
        TRACED_BY.store(0, SeqCst);
        let handle = lock(&self.0);
        let thread = (*handle)?;
        // SAFETY: the thread cannot end while its handle is locked.
        if unsafe { libc::pthread_kill(thread as _, signal) } != 0 {
            return None;
        }
        drop(handle);
        loop {
            let traces = TRACES.load(SeqCst);
            if TRACED_BY.load(SeqCst) == thread {
                break;
            } else if deadline.has_passed() {
                return None;
            }
            futex::wait(&TRACES, traces, deadline.left());
        }
        let raw = TRACED.try_lock().ok()?;
        Some(Stack::Raw(String::from_utf8_lossy(raw.bytes()).into()))
    }
}

impl Drop for Expiry {
    fn drop(&mut self) {
        *lock(&self.0.0) = None;
    }
}

extern "C" fn on_ask(_: c_int, _: &siginfo_t, interrupted: &Interrupted) {
    let errno = nix::errno::Errno::last_raw();
    if let Ok(mut buffer) = TRACED.try_lock() {
        buffer.clear();
        interrupted.write_stack(&mut *buffer);
        drop(buffer);
        TRACED_BY.store(pthread_self(), SeqCst);
        TRACES.fetch_add(1, SeqCst);
        futex::wake(&TRACES);
    }
    nix::errno::Errno::set_raw(errno);
}

/// Writes to stderr past std's lock, which the stuck thread may hold. It may block.
pub(crate) fn write_stderr(text: &str) {
    let mut rest = text.as_bytes();
    while let Ok(written @ 1..) = retry(|| nix::unistd::write(std::io::stderr(), rest)) {
        rest = &rest[written..];
    }
}

/// Does what Ctrl-C does, to this process alone. `raise` would signal this thread, which blocks it.
pub(crate) fn interrupt() {
    let _ = kill(Pid::this(), Signal::SIGINT);
}

/// Exits without running exit handlers, which may need a lock that the stuck thread holds.
pub(crate) fn exit_now(code: i32) -> ! {
    // SAFETY: it ends the process.
    unsafe { libc::_exit(code) }
}
