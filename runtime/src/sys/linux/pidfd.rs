//! A descriptor for a process, which becomes readable when the process ends.

use crate::sys::unix::{move_above_stdio, retry};
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

#[derive(Debug)]
pub(super) struct Pidfd(OwnedFd);

/// Whether pidfds have been found not to work. It is remembered, because valgrind warns of each call that it
/// does not know.
static UNAVAILABLE: AtomicBool = AtomicBool::new(false);

impl Pidfd {
    /// `None` before Linux 5.4, under gVisor or valgrind, and where a seccomp profile forbids it.
    pub(super) fn open(child: Pid) -> io::Result<Option<Self>> {
        if UNAVAILABLE.load(Relaxed) {
            return Ok(None);
        }
        // SAFETY: the call takes two integers.
        let opened = unsafe { libc::syscall(libc::SYS_pidfd_open, child.as_raw(), 0) };
        let pidfd = match Errno::result(opened) {
            // SAFETY: the descriptor is new, so nobody else owns it.
            Ok(fd) => Some(Self(move_above_stdio(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })?)),
            Err(Errno::ESRCH) => return Err(io::Error::other("the process ended as it began")),
            Err(error @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM)) => {
                return Err(error.into());
            }
            Err(_) => None,
        };
        let pidfd = pidfd.filter(Self::can_be_waited_for);
        if pidfd.is_none() {
            UNAVAILABLE.store(true, Relaxed);
        }
        Ok(pidfd)
    }

    /// Linux 5.3 opens a pidfd, but cannot wait for it.
    fn can_be_waited_for(&self) -> bool {
        let peek = WaitPidFlag::WCONTINUED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        waitid(Id::PIDFd(self.as_fd()), peek) != Err(Errno::EINVAL)
    }

    pub(super) fn has_ended(&self) -> bool {
        let mut watched = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        retry(|| poll(&mut watched, PollTimeout::ZERO)).is_ok_and(|ready| ready > 0)
    }

    /// The status of a child that something else has reaped. Linux 6.15 and later keep it.
    pub(super) fn recorded_status(&self) -> Option<ExitStatus> {
        // The status is recorded a moment after the child stops being waitable.
        for _ in 0..100 {
            // SAFETY: zeroes are a valid `pidfd_info`.
            let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
            info.mask = libc::PIDFD_INFO_EXIT.into();
            // SAFETY: the request states the size of `info`, which is live and writable.
            if unsafe { libc::ioctl(self.0.as_raw_fd(), libc::PIDFD_GET_INFO, &mut info) } != 0 {
                break;
            }
            if info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0 {
                return Some(ExitStatus::from_raw(info.exit_code));
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        None
    }
}

impl AsFd for Pidfd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
