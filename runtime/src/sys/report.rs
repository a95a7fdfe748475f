//! The signal handlers of a worker process, which tell the parent where it crashed or is stuck.
//!
//! Nothing here allocates. Each report is one message on the control socket.

use super::control::Tag;
use super::fork::Generation;
use super::interrupted::Interrupted;
use super::poller::Doorbell;
use super::signal::{self, HandlerStack, TRACE};
use super::socket::{Socket, Wait};
use super::stack::{self, Buffer};
use nix::errno::Errno;
use nix::libc::{self, c_int, siginfo_t};
use nix::sys::resource::{Resource, getrlimit};
use std::fmt::Write;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// What the handlers need to reach the parent.
pub(crate) struct Reporter {
    pub(crate) socket: Arc<Socket>,
    pub(crate) doorbell: Arc<Doorbell>,
    /// Whether the parent has given up on the worker. It is called in a signal handler.
    pub(crate) is_closed: Box<dyn Fn() -> bool + Send + Sync>,
}

/// What a worker knows of its own fatal signal.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Crash {
    pub(crate) signal: Option<i32>,
    pub(crate) overflow: bool,
    pub(crate) panicking: bool,
    /// The last call to fail on the crashing thread failed for lack of memory.
    pub(crate) out_of_memory: bool,
}

impl Crash {
    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let [signal, flags @ ..] = <[u8; 4]>::try_from(bytes).ok()?;
        let [overflow, panicking, out_of_memory] = flags.map(|flag| flag == 1);
        Some(Self { signal: Some(signal.into()), overflow, panicking, out_of_memory })
    }
}

struct Installed {
    reporter: Reporter,
    /// A fork inherits the handlers and the socket, but must not speak for the worker.
    generation: Generation,
    /// A fault at one of these addresses is the main thread's stack running out.
    stack: Range<usize>,
}

static INSTALLED: OnceLock<Installed> = OnceLock::new();

const FATAL: [c_int; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGABRT,
    libc::SIGTRAP,
    libc::SIGSYS,
];

/// Takes the signals that no library has taken. It must run on the main thread, near its start.
pub(crate) fn install(reporter: Reporter) {
    /// The kernel keeps this much unmapped below a stack.
    const GUARD: usize = 1 << 20;
    let top = (&raw const reporter).addr();
    let size = getrlimit(Resource::RLIMIT_STACK).map_or(0, |(soft, _)| soft.min(1 << 30) as usize);
    let stack = top.saturating_sub(size + GUARD)..top;
    INSTALLED.get_or_init(|| Installed { reporter, generation: Generation::current(), stack });
    signal::use_alternate_stack();
    for fatal in FATAL {
        signal::handle_if_free(fatal, on_fatal, HandlerStack::Alternate);
    }
    signal::handle_if_free(TRACE, on_trace, HandlerStack::Alternate);
}

fn installed() -> Option<&'static Installed> {
    INSTALLED.get().filter(|installed| installed.generation.is_current())
}

/// Sends `message` to the parent, if this is a worker process and there is room.
pub(crate) fn send(message: &[u8]) {
    if let Some(Installed { reporter, .. }) = installed() {
        let _ = reporter.socket.send(message, &[], Wait::No);
        reporter.doorbell.ring();
    }
}

fn send_stack(tag: Tag, interrupted: &Interrupted) {
    let mut message = Buffer::new();
    let _ = message.write_char(char::from(tag as u8));
    stack::write_interrupted(&mut message, interrupted);
    send(message.bytes());
}

extern "C" fn on_fatal(fatal: c_int, info: &siginfo_t, interrupted: &Interrupted) {
    let out_of_memory = Errno::last() == Errno::ENOMEM;
    signal::restore_default(fatal);
    if let Some(installed) = installed() {
        // SAFETY: these signals come with an address if their code is positive.
        let fault = (info.si_code > 0).then(|| unsafe { info.si_addr() }.addr());
        let overflow =
            fatal == libc::SIGSEGV && fault.is_some_and(|at| installed.stack.contains(&at));
        let panicking = std::thread::panicking();
        let (tag, signal) = (Tag::Crash as u8, fatal as u8);
        send(&[tag, signal, overflow.into(), panicking.into(), out_of_memory.into()]);
        // Walking a damaged process can hang. The parent knows the true signal by now.
        signal::restore_default(libc::SIGALRM);
        nix::unistd::alarm::set(1);
        send_stack(Tag::LastStack, interrupted);
    }
    // SAFETY: `raise` is async-signal-safe.
    unsafe { libc::raise(fatal) };
}

extern "C" fn on_trace(_: c_int, info: &siginfo_t, interrupted: &Interrupted) {
    let asked = info.si_code == libc::SI_TKILL;
    let Some(installed) = installed().filter(|_| asked) else { return };
    let errno = Errno::last_raw();
    if (installed.reporter.is_closed)() {
        send_stack(Tag::LastStack, interrupted);
        // Returning would make a blocked call fail with EINTR, and its method carry on.
        // SAFETY: `raise` is async-signal-safe.
        unsafe { libc::raise(libc::SIGKILL) };
    }
    send_stack(Tag::Stack, interrupted);
    Errno::set_raw(errno);
}
