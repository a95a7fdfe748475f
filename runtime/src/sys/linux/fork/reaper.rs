//! A template's part in the end of a fork: it kills what is left of the group, and sends the caller the status.
//!
//! This happens in the handler of SIGCHLD, since the template's loop sleeps on its ring.

use crate::sync::lock;
use crate::sys::linux::confine::is_confined;
use crate::sys::unix::control::NO_SIGPIPE;
use crate::sys::unix::{Control, retry};
use nix::errno::Errno;
use nix::libc::{self, c_int};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signal::{killpg, sigaction};
use nix::sys::socket;
use nix::unistd::Pid;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Mutex;
use std::task::Poll;
use std::{io, mem};

/// It has SIGCHLD until it is dropped. The drop kills and reaps the forks that are left.
pub(super) struct Reaper {
    /// The action and the mask that the constructor had left. Each fork gets them back.
    action: SigAction,
    mask: SigSet,
}

/// The reaper while its signal is blocked. Only then can it be told of a fork.
pub(super) struct HeldOff;

struct Child {
    pid: Pid,
    /// Leads to the caller.
    socket: OwnedFd,
}

/// Outside the handler it is locked only while the signal is blocked.
static CHILDREN: Mutex<Vec<Child>> = Mutex::new(Vec::new());

impl Reaper {
    pub(super) fn start() -> Self {
        let flags = SaFlags::SA_RESTART | SaFlags::SA_NOCLDSTOP;
        let ours = SigAction::new(SigHandler::Handler(on_child), flags, SigSet::empty());
        // SAFETY: the handler makes system calls, and takes a lock that its thread never holds meanwhile.
        let action = unsafe { sigaction(Signal::SIGCHLD, &ours) }.expect("SIGCHLD can be caught");
        let mask = SigSet::from(Signal::SIGCHLD).thread_swap_mask(SigmaskHow::SIG_UNBLOCK);
        Self { action, mask: mask.expect("the set is valid") }
    }

    pub(super) fn hold_off(&self) -> HeldOff {
        let _ = SigSet::from(Signal::SIGCHLD).thread_block();
        HeldOff
    }

    /// In a fork: closes the sockets of its siblings, so that the drop does not kill those.
    pub(super) fn leave_to_origin(self) {
        lock(&CHILDREN).clear();
    }
}

impl HeldOff {
    pub(super) fn watch(&self, pid: Pid, socket: OwnedFd) {
        lock(&CHILDREN).push(Child { pid, socket });
    }
}

impl Drop for HeldOff {
    fn drop(&mut self) {
        let _ = SigSet::from(Signal::SIGCHLD).thread_unblock();
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // SAFETY: this is what was installed before.
        let _ = unsafe { sigaction(Signal::SIGCHLD, &self.action) };
        let _ = self.mask.thread_set_mask();
        for child in lock(&CHILDREN).drain(..) {
            child.kill_group();
            child.reap(0);
        }
    }
}

extern "C" fn on_child(_: c_int) {
    let errno = Errno::last_raw();
    // Only the forks are waited for: the constructor may have started children, whose statuses are the user's.
    lock(&CHILDREN).retain(|child| !child.reap(libc::WNOHANG));
    Errno::set_raw(errno);
}

impl Child {
    /// A fork in a sandbox is alone in its group, and only its caller can kill it.
    fn kill_group(&self) {
        if !is_confined() {
            let _ = killpg(self.pid, Signal::SIGKILL);
        }
    }

    /// Reaps the fork and sends the caller its status. False if it has not ended.
    // This calls libc, because nix fails on a death by a real-time signal.
    fn reap(&self, flags: c_int) -> bool {
        // SAFETY: zeroes are a valid `siginfo_t`, and say "no child" if `waitid` leaves them.
        let mut info: libc::siginfo_t = unsafe { mem::zeroed() };
        let id = self.pid.as_raw() as libc::id_t;
        // Look without reaping first: the zombie keeps the group's number from being reused.
        let peek = libc::WEXITED | libc::WNOWAIT | flags;
        // SAFETY: `info` is live and writable.
        let _ = retry(|| Errno::result(unsafe { libc::waitid(libc::P_PID, id, &mut info, peek) }));
        // SAFETY: `waitid` sets this field, or leaves it zero.
        if unsafe { info.si_pid() } == 0 {
            return false;
        }
        self.kill_group();
        let mut status = 0;
        // SAFETY: `status` is live and writable.
        unsafe { libc::waitpid(self.pid.as_raw(), &mut status, libc::WNOHANG) };
        let _ = socket::send(self.socket.as_raw_fd(), &status.to_ne_bytes(), NO_SIGPIPE);
        true
    }
}

/// In the caller: the status that a `template` has sent. `None` if the template has ended first.
pub(in crate::sys::linux) fn read_status(template: &Control) -> Poll<Option<ExitStatus>> {
    let mut status = [0; size_of::<c_int>()];
    match template.receive(&mut status) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        Ok(received) if received.len == status.len() => {
            Poll::Ready(Some(ExitStatus::from_raw(c_int::from_ne_bytes(status))))
        }
        _ => Poll::Ready(None),
    }
}
