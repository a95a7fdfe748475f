//! Starts the library's threads, each with the signal mask that its job needs.

use nix::sys::signal::{SigSet, SigmaskHow};
use std::io;
use std::thread::{Builder, JoinHandle};

/// How much stack this thread is taken to have: std's default, which a main thread exceeds.
pub(crate) fn stack_size() -> usize {
    2 << 20
}

/// Whose code a thread runs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    /// The library's. It blocks every signal, so that it takes none that the host waits for.
    Background,
    /// The user's, with this signal mask and as much stack as a main thread has.
    User(SigSet),
}

impl Role {
    /// For the user's code, with the signal mask of the calling thread.
    pub(crate) fn like_this_thread() -> Self {
        Self::User(SigSet::thread_get_mask().unwrap_or(SigSet::empty()))
    }
}

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    role: Role,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    super::loader::keep_loaded();
    let mut builder = Builder::new().name(name.replace('\0', ""));
    if let Role::User(_) = role {
        builder = builder.stack_size(8 << 20);
    }
    // A new thread inherits the mask, so no signal can reach it before it has its own.
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = builder.spawn(move || {
        if let Role::User(mask) = role {
            let _ = mask.thread_set_mask();
        }
        body()
    });
    let _ = before.thread_set_mask();
    thread
}

/// The calling thread's `pthread_t`, which is a pointer on some systems. Safe in a signal handler.
pub(super) fn pthread_self() -> usize {
    // SAFETY: the call takes nothing, and cannot fail.
    unsafe { nix::libc::pthread_self() as usize }
}
