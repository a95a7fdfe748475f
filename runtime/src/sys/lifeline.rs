//! A pipe through which the kernel kills a worker's process group when its parent is gone.
//!
//! The read end asks for SIGKILL in place of SIGIO, and nothing is ever written. So the one event it
//! can see is the close of the write end. That needs no help from the worker, which may be frozen,
//! stuck with signals blocked, or still loading. `PR_SET_PDEATHSIG` would fire when the spawning
//! thread ends, and would spare the worker's own children.

use super::fork::ClosedInForks;
use super::move_above_stdio;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

/// The parent's end. A fork that kept it open would keep the workers alive.
#[derive(Debug)]
pub(crate) struct Lifeline {
    _write: ClosedInForks,
}

/// The libc crate lacks this; it is 10 on every architecture that Rust supports.
const F_SETSIG: libc::c_int = 10;

impl Lifeline {
    /// Ties `group` to this process. The worker must keep the second descriptor open.
    pub(crate) fn tie(group: u32) -> io::Result<(Self, OwnedFd)> {
        let (read, write) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        let read = move_above_stdio(read)?;
        let lifeline = Self { _write: ClosedInForks::new(move_above_stdio(write)?) };
        let settings = [
            (libc::F_SETOWN, -(group as libc::c_int)),
            (F_SETSIG, libc::SIGKILL),
            (libc::F_SETFL, libc::O_ASYNC),
        ];
        for (command, value) in settings {
            // SAFETY: each of these commands takes an integer.
            Errno::result(unsafe { libc::fcntl(read.as_raw_fd(), command, value) })?;
        }
        Ok((lifeline, read))
    }
}
