//! Starts the other side of a floor or a peer as a copy of this process.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fs, mem, process};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid};

use crate::Result;

/// A child process, killed on drop.
#[derive(Debug)]
#[must_use]
pub struct Forked(Pid);

/// Runs `serve` in a child process. Call it before anything starts a thread.
pub fn fork(serve: impl FnOnce() -> Result) -> Result<Forked> {
    if fs::read_dir("/proc/self/task")?.count() > 1 {
        return Err("cannot fork once a thread has started: fork first".into());
    }
    // SAFETY: this is the only thread, so the child inherits no lock that another one holds.
    if let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }? {
        return Ok(Forked(child));
    }
    // Unwinding would drop the parent's values here, and kill its other children.
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        set_pdeathsig(Signal::SIGKILL)?;
        serve()
    }));
    if let Ok(Err(error)) = &outcome {
        eprintln!("the forked side failed: {error}");
    }
    process::exit(if matches!(outcome, Ok(Ok(()))) { 0 } else { 1 })
}

impl Forked {
    /// Waits for a child that has been told to end, and has to clean up.
    pub fn join(self) -> Result {
        let status = waitpid(self.0, None)?;
        mem::forget(self);
        match status {
            WaitStatus::Exited(_, 0) => Ok(()),
            other => Err(format!("the forked side ended with {other:?}").into()),
        }
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGKILL);
        let _ = waitpid(self.0, None);
    }
}
