//! A pipe through which the kernel kills a worker's process group when its parent is gone.
//!
//! The read end asks for SIGKILL in place of SIGIO, and nothing is ever written. So the one event it
//! can see is the close of the write end. That needs no help from the worker, which may be frozen,
//! stuck with signals blocked, or still loading. `PR_SET_PDEATHSIG` would fire when the spawning
//! thread ends, and would spare the worker's own children.

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// The parent's end.
#[derive(Debug)]
pub(crate) struct Lifeline(OwnedFd);

/// The libc crate lacks this; it is 10 on every architecture that Rust supports.
const F_SETSIG: libc::c_int = 10;

/// One bit for each descriptor that is a lifeline. A fork of the host must not keep them open.
static OPEN: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

impl Lifeline {
    /// Ties `group` to this process. The worker must keep the second descriptor open.
    pub(crate) fn tie(group: u32) -> io::Result<(Self, OwnedFd)> {
        static AT_FORK: Once = Once::new();
        AT_FORK.call_once(|| {
            // SAFETY: the handler uses only atomics and `close`, as the child of a fork must.
            unsafe { libc::pthread_atfork(None, None, Some(close_all)) };
        });
        let (read, write) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        let (read, lifeline) = (super::lift(read)?, Self(super::lift(write)?));
        if let Some((word, bit)) = lifeline.bit() {
            word.fetch_or(bit, SeqCst);
        }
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

    fn bit(&self) -> Option<(&'static AtomicU64, u64)> {
        let fd = self.0.as_raw_fd() as usize;
        Some((OPEN.get(fd / 64)?, 1 << (fd % 64)))
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        if let Some((word, bit)) = self.bit() {
            word.fetch_and(!bit, SeqCst);
        }
    }
}

extern "C" fn close_all() {
    for (index, word) in OPEN.iter().enumerate().filter(|(_, word)| word.load(SeqCst) != 0) {
        let bits = word.swap(0, SeqCst);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: a fork never drops the workers it inherited, so this is the only close.
            unsafe { libc::close((index * 64 + bit) as libc::c_int) };
        }
    }
}
