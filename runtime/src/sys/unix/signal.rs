//! Signal dispositions, masks and names.

use super::interrupted::Interrupted;
use super::memory::Mapping;
use nix::libc::{self, c_int, siginfo_t};
use nix::sys::signal::{SigSet, Signal};
use std::ptr;

/// Asks a worker for its stack. A process with no handler for it ignores it.
pub(in crate::sys) const TRACE: c_int = libc::SIGURG;

pub(in crate::sys) type Handler = extern "C" fn(c_int, &siginfo_t, &Interrupted);

/// Where a handler runs.
#[derive(Clone, Copy)]
pub(in crate::sys) enum HandlerStack {
    Own = 0,
    Alternate = libc::SA_ONSTACK as isize,
}

fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`, and a null new action only reads the present one.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// Installs `handler`, unless the signal is handled or ignored already. True if it did.
pub(in crate::sys) fn handle_if_free(signal: c_int, handler: Handler, stack: HandlerStack) -> bool {
    let mut new = action(signal);
    if new.sa_sigaction != libc::SIG_DFL {
        return false;
    }
    new.sa_sigaction = handler as usize;
    new.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NODEFER | stack as c_int;
    // SAFETY: under `SA_SIGINFO` the kernel passes the handler two pointers that are valid for it.
    unsafe { libc::sigaction(signal, &new, ptr::null_mut()) == 0 }
}

/// Whether `handler` is the one that is installed. Safe in a signal handler.
pub(super) fn is_handled_by(signal: c_int, handler: Handler) -> bool {
    action(signal).sa_sigaction == handler as usize
}

/// Gives `signal` its default effect, and unblocks it on this thread. Safe in a signal handler.
pub(in crate::sys) fn restore_default(signal: c_int) {
    // SAFETY: the default disposition runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    if let Ok(signal) = Signal::try_from(signal) {
        let _ = SigSet::from(signal).thread_unblock();
    }
}

/// Undoes what a new process inherited, and ignores SIGPIPE as Rust does before `main`. SIGTERM
/// stays blocked until it has its handler.
pub(super) fn reset_inherited() {
    // No system has more signals, and `sigaction` refuses a number that is none.
    for signal in 1..=128 {
        if action(signal).sa_sigaction == libc::SIG_IGN {
            // SAFETY: the default disposition runs no code of ours.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
    }
    // A worker is a background job, which SIGTTIN would freeze for reading the terminal, and SIGTTOU
    // for printing under `stty tostop`.
    for ignored in [libc::SIGPIPE, libc::SIGTTIN, libc::SIGTTOU] {
        // SAFETY: ignoring a signal runs no code of ours.
        unsafe { libc::signal(ignored, libc::SIG_IGN) };
    }
    let _ = SigSet::from(Signal::SIGTERM).thread_set_mask();
}

/// Gives this thread a second stack, for good, so that a handler can run when the first is full.
pub(super) fn use_alternate_stack() {
    const SIZE: usize = 256 << 10;
    if let Ok(memory) = Mapping::private(SIZE) {
        let stack = libc::stack_t { ss_sp: memory.start().cast(), ss_flags: 0, ss_size: SIZE };
        std::mem::forget(memory);
        // SAFETY: the memory is never unmapped, and has no other use.
        unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
    }
}

pub(super) fn name(number: i32) -> String {
    match Signal::try_from(number) {
        Ok(signal) => signal.as_str().into(),
        Err(_) => format!("signal {number}"),
    }
}

/// A signal's name and meaning, as in `SIGSEGV (invalid memory access)`.
pub(super) fn describe(number: i32) -> String {
    let Ok(signal) = Signal::try_from(number) else { return name(number) };
    let meaning = match signal {
        Signal::SIGSEGV => "invalid memory access",
        Signal::SIGBUS => "access to memory that is not backed",
        Signal::SIGILL => "illegal instruction",
        Signal::SIGFPE => "arithmetic fault",
        Signal::SIGABRT => "aborted",
        Signal::SIGKILL => "killed from outside, or by the kernel for lack of memory",
        Signal::SIGTERM => "told to end",
        Signal::SIGINT => "interrupted",
        Signal::SIGSYS => "forbidden system call",
        _ => return name(number),
    };
    format!("{signal} ({meaning})")
}
