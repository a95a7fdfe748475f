//! One system call that waits for the broker's answer.

use nix::errno::Errno;
use nix::libc;
use std::mem;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

/// A call that a thread is blocked in. An answer has no effect once a signal has interrupted the call.
#[derive(Debug)]
pub(super) struct Request {
    listener: Arc<OwnedFd>,
    id: u64,
    /// The id of the thread that makes the call.
    pub(super) thread: u32,
    pub(super) number: i32,
    pub(super) args: [u64; 6],
}

impl Request {
    /// `None` if the call has been interrupted meanwhile.
    pub(super) fn receive(listener: &Arc<OwnedFd>) -> Option<Self> {
        // SAFETY: the struct holds only integers, and the kernel wants them zero.
        let mut notice: libc::seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: the request writes one such struct.
        let code = unsafe {
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice)
        };
        let libc::seccomp_notif { id, pid: thread, data, .. } = notice;
        (code == 0).then(|| Self {
            listener: listener.clone(),
            id,
            thread,
            number: data.nr,
            args: data.args,
        })
    }

    /// Has the kernel carry the call out.
    pub(super) fn allow(self) {
        self.respond(0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    /// Has the call give zero, or fail.
    pub(super) fn finish(self, outcome: Result<(), Errno>) {
        self.respond(outcome.err().map_or(0, |errno| -(errno as i32)), 0);
    }

    /// Has the call give a duplicate of `file`. It blocks until the calling thread has run.
    pub(super) fn give(self, file: &OwnedFd) {
        let gift = libc::seccomp_notif_addfd {
            id: self.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: libc::O_CLOEXEC.cast_unsigned(),
        };
        // SAFETY: the request reads one such struct.
        let code = unsafe {
            libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &gift)
        };
        if let Err(errno) = Errno::result(code) {
            self.finish(Err(errno));
        }
    }

    fn respond(self, error: i32, flags: u32) {
        let mut response = libc::seccomp_notif_resp { id: self.id, val: 0, error, flags };
        // SAFETY: the request takes one such struct.
        unsafe {
            libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response)
        };
    }
}
