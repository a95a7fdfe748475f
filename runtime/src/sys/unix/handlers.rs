//! The signal handlers of a worker process, which tell the parent where it crashed or is stuck.
//!
//! Nothing here allocates. Each report is one message on the control socket.

use super::Control;
use super::flavor::{self, Doorbell};
use super::fork::Generation;
use super::interrupted::Interrupted;
use super::lookup;
use super::signal::{self, HandlerStack, TRACE};
use super::thread::pthread_self;
use crate::sys::Verdicts;
use crate::sys::report::Tag;
use crate::sys::stack::StackText;
use nix::errno::Errno;
use nix::libc::{self, c_int, siginfo_t};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use std::fmt::Write;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering::SeqCst};

/// What the handlers need to reach the parent.
pub(super) struct Reporter {
    pub(super) control: Control,
    pub(super) doorbell: Arc<Doorbell>,
    pub(super) verdicts: Box<dyn Verdicts>,
}

/// What a worker knows of its own fatal signal.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Crash {
    pub(super) signal: Option<i32>,
    pub(super) overflow: bool,
    pub(super) panicking: bool,
    /// The last call to fail on the crashing thread failed for lack of memory.
    pub(super) out_of_memory: bool,
}

impl Crash {
    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let [signal, flags @ ..] = <[u8; 4]>::try_from(bytes).ok()?;
        let [overflow, panicking, out_of_memory] = flags.map(|flag| flag == 1);
        Some(Self { signal: Some(signal.into()), overflow, panicking, out_of_memory })
    }
}

struct Installed {
    reporter: Reporter,
    /// A fork inherits the handlers and the socket, but must not speak for the worker.
    generation: Generation,
    pid: Pid,
    main_thread: usize,
    /// A fault at one of these addresses is the main thread's stack running out.
    stack: Range<usize>,
}

/// It is null, or comes from a box that is never freed. A fork that becomes a worker stores another.
static INSTALLED: AtomicPtr<Installed> = AtomicPtr::new(ptr::null_mut());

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
pub(super) fn install(reporter: Reporter) {
    let inherited = latest_installed();
    let installed = Installed {
        reporter,
        generation: Generation::current(),
        pid: Pid::this(),
        main_thread: pthread_self(),
        stack: inherited.map_or_else(main_stack, |inherited| inherited.stack.clone()),
    };
    INSTALLED.store(Box::into_raw(installed.into()), SeqCst);
    // A fork has its origin's handlers, and the stack for them.
    if inherited.is_some() {
        return;
    }
    lookup::prepare();
    signal::use_alternate_stack();
    for fatal in FATAL {
        signal::handle_if_free(fatal, on_fatal, HandlerStack::Alternate);
    }
    signal::handle_if_free(TRACE, on_trace, HandlerStack::Alternate);
    signal::handle_if_free(libc::SIGTERM, on_terminate, HandlerStack::Alternate);
    let _ = SigSet::from(Signal::SIGTERM).thread_unblock();
}

/// The addresses that the stack of this thread can grow over, and the gap below them.
fn main_stack() -> Range<usize> {
    /// The kernel keeps this much unmapped below a stack.
    const GUARD: usize = 1 << 20;
    let size = getrlimit(Resource::RLIMIT_STACK).map_or(0, |(soft, _)| soft.min(1 << 30) as usize);
    let top = (&raw const size).addr();
    top.saturating_sub(size + GUARD)..top
}

/// That of this process, or of the one that it is a fork of.
fn latest_installed() -> Option<&'static Installed> {
    // SAFETY: it is null, or comes from a box that is never freed.
    unsafe { INSTALLED.load(SeqCst).as_ref() }
}

fn installed() -> Option<&'static Installed> {
    latest_installed().filter(|installed| installed.generation.is_current())
}

/// Sends `message` to the parent, if this is a worker process and there is room.
pub(crate) fn send_report(message: &[u8]) {
    if let Some(Installed { reporter, .. }) = installed() {
        let _ = reporter.control.send(message, &[]);
        reporter.doorbell.ring();
    }
}

/// The handler of SIGABRT will report it.
pub(crate) fn before_panic_aborts() {}

fn send_stack(tag: Tag, interrupted: &Interrupted) {
    let mut message = StackText::new();
    let _ = message.write_char(char::from(tag as u8));
    match tag {
        Tag::LastStack => interrupted.write_last_stack(&mut message),
        _ => interrupted.write_stack(&mut message),
    }
    send_report(message.bytes());
}

extern "C" fn on_fatal(fatal: c_int, info: &siginfo_t, interrupted: &Interrupted) {
    let out_of_memory = Errno::last() == Errno::ENOMEM;
    if let Some(installed) = installed().filter(|_| is_first_to_crash()) {
        // SAFETY: these signals come with an address if their code is positive.
        let fault = (info.si_code > 0).then(|| unsafe { info.si_addr() }.addr());
        let is_overflow = |at| installed.stack.contains(&at) || interrupted.is_at_end_of_stack(at);
        let overflow =
            matches!(fatal, libc::SIGSEGV | libc::SIGBUS) && fault.is_some_and(is_overflow);
        let panicking = std::thread::panicking();
        let tag = Tag::Crash as u8;
        let signal = fatal as u8;
        send_report(&[tag, signal, overflow.into(), panicking.into(), out_of_memory.into()]);
        // Walking a damaged process can hang. The parent knows the true signal by now.
        signal::restore_default(libc::SIGALRM);
        nix::unistd::alarm::set(1);
        send_stack(Tag::LastStack, interrupted);
    }
    signal::restore_default(fatal);
    // SAFETY: `raise` is async-signal-safe.
    unsafe { libc::raise(fatal) };
}

/// The threads of a parallel loop often fault together. The later ones wait here, or they would end the
/// process before the first has reported. A fault in the report itself does not wait.
fn is_first_to_crash() -> bool {
    static FIRST: AtomicUsize = AtomicUsize::new(0);
    let Err(first) = FIRST.compare_exchange(0, pthread_self(), SeqCst, SeqCst) else { return true };
    if first != pthread_self() {
        // SAFETY: `sleep` is async-signal-safe.
        unsafe { libc::sleep(2) };
    }
    false
}

extern "C" fn on_trace(_: c_int, info: &siginfo_t, interrupted: &Interrupted) {
    let is_asked = |it: &&Installed| flavor::takes_stack_request(info, it.main_thread);
    let Some(installed) = installed().filter(is_asked) else { return };
    // The next request can come before this returns. Answering it there would nest without end.
    static UNANSWERED: AtomicU32 = AtomicU32::new(0);
    if UNANSWERED.fetch_add(1, SeqCst) > 0 {
        return;
    }
    let errno = Errno::last_raw();
    loop {
        if installed.reporter.verdicts.is_given_up() {
            send_stack(Tag::LastStack, interrupted);
            // Returning would make a blocked call fail with EINTR, and its method carry on.
            // SAFETY: `raise` is async-signal-safe.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        send_stack(Tag::Stack, interrupted);
        if UNANSWERED.fetch_sub(1, SeqCst) == 1 {
            return Errno::set_raw(errno);
        }
    }
}

/// Ends the worker if its parent's shutdown or the worker itself has sent the signal. It is a handler
/// because the programs that a worker runs would inherit `SIG_IGN`.
extern "C" fn on_terminate(_: c_int, info: &siginfo_t, _: &Interrupted) {
    // Tokio's handler, among others, calls the one that it has replaced. The signal is then the user's.
    if !signal::is_handled_by(libc::SIGTERM, on_terminate) {
        return;
    }
    // SAFETY: the field is an integer, whoever sent the signal.
    let sender = Pid::from_raw(unsafe { info.si_pid() });
    // A fork obeys anybody. One that a bare `clone` has made is known only by its id.
    let worker = latest_installed().filter(|installed| installed.pid == Pid::this());
    if worker.is_none_or(|worker| sender == worker.pid || worker.reporter.verdicts.is_terminated())
    {
        signal::restore_default(libc::SIGTERM);
        // SAFETY: `raise` is async-signal-safe.
        unsafe { libc::raise(libc::SIGTERM) };
    }
}
