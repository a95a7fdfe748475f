//! A child process that leads a process group of its own.

use super::pidfd::Pidfd;
use super::retry;
use super::signal::{TRACE, send_to_thread};
use super::thread::{self, Role};
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

/// A running child.
#[derive(Debug)]
pub(crate) struct Child {
    pid: Pid,
    pidfd: Option<Pidfd>,
    /// Once the child is reaped, its pid may be reused by another process.
    reaped: bool,
}

/// How a child ended. Both are `None` if the host reaped it and the kernel kept no record.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Status {
    pub(crate) signal: Option<i32>,
    pub(crate) code: Option<i32>,
}

impl Child {
    /// Starts `command`. With no `pre_exec` hook that is a `posix_spawn`, quick in a large parent.
    pub(crate) fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut child = command.process_group(0).spawn()?;
        let pid = Pid::from_raw(child.id() as i32);
        match Pidfd::open(pid) {
            Ok(pidfd) => Ok(Self { pid, pidfd, reaped: false }),
            Err(error) => {
                let _ = (child.kill(), child.wait());
                Err(error)
            }
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// Becomes readable when the child ends, whoever holds its sockets. Some systems have none.
    pub(crate) fn exit_event(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    pub(crate) fn terminate(&self) {
        self.signal(Signal::SIGTERM);
    }

    pub(crate) fn kill(&self) {
        self.signal(Signal::SIGKILL);
    }

    /// Signals the group, and the child on its own if it has moved to another.
    fn signal(&self, signal: Signal) {
        if !self.reaped {
            let _ = killpg(self.pid, signal);
            if nix::unistd::getpgid(Some(self.pid)).is_ok_and(|group| group != self.pid) {
                let _ = kill(self.pid, signal);
            }
        }
    }

    /// Asks the main thread for its stack. False if it is frozen, or cannot get the signal.
    pub(crate) fn request_trace(&self) -> bool {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid));
        let status = status.unwrap_or_default();
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let in_mask = |name| {
            let mask = field(name).and_then(|hex| u128::from_str_radix(hex, 16).ok());
            mask.map(|mask| mask >> (TRACE - 1) & 1 == 1)
        };
        let frozen = field("State:").is_some_and(|state| state.starts_with(['T', 't']));
        // valgrind blocks signals while it runs the program, and looks for them now and then.
        let blocked = in_mask("SigBlk:") == Some(true) && !super::image::is_under_valgrind();
        if self.reaped || frozen || blocked {
            return false;
        }
        in_mask("SigCgt:") != Some(false) && send_to_thread(self.pid, self.pid, TRACE)
    }

    /// If the child has ended, kills what is left of its group and reaps it.
    pub(crate) fn try_reap(&mut self) -> Option<Status> {
        // Look without reaping first: the zombie keeps the group's number from being reused.
        let status = match self.wait(libc::WNOHANG | libc::WNOWAIT) {
            Ok(status) => status?,
            Err(_) => self.status_after_foreign_reap().unwrap_or_default(),
        };
        self.kill();
        let _ = self.wait(libc::WNOHANG);
        self.reaped = true;
        Some(status)
    }

    /// Kills the child and waits for it.
    pub(crate) fn abort(mut self) {
        self.kill();
        let _ = self.wait(0);
        self.reaped = true;
    }

    // Not through nix, which fails on a death by a real-time signal.
    fn wait(&self, flags: libc::c_int) -> io::Result<Option<Status>> {
        // SAFETY: zeroes are a valid `siginfo_t`, and say "no child" if `waitid` leaves them.
        let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
        let (kind, id) = match self.exit_event() {
            Some(pidfd) => (libc::P_PIDFD, pidfd.as_raw_fd() as libc::id_t),
            None => (libc::P_PID, self.id()),
        };
        let flags = libc::WEXITED | flags;
        // SAFETY: `info` is live and writable.
        retry(|| Errno::result(unsafe { libc::waitid(kind, id, &mut info, flags) }))?;
        // SAFETY: these are the fields that `waitid` sets.
        let (pid, status) = unsafe { (info.si_pid(), Some(info.si_status())) };
        Ok((pid != 0).then_some(match info.si_code {
            libc::CLD_EXITED => Status { signal: None, code: status },
            _ => Status { signal: status, code: None },
        }))
    }

    /// For a host that ignores SIGCHLD or reaps everything.
    fn status_after_foreign_reap(&self) -> Option<Status> {
        let status = self.pidfd.as_ref()?.recorded_status()?;
        Some(Status { signal: status.signal(), code: status.code() })
    }
}

impl Drop for Child {
    /// A child that was given up on may take any time to die, so a thread of its own reaps it.
    fn drop(&mut self) {
        self.kill();
        if !self.reaped {
            let child = Self { pid: self.pid, pidfd: self.pidfd.take(), reaped: true };
            let _ = thread::spawn("procworker-reap", Role::Background, move || drop(child.wait(0)));
        }
    }
}

/// Whether the kernel has begun to take the process apart, or has done so.
pub(crate) fn is_exiting(pid: u32) -> bool {
    const PF_EXITING: u32 = 4;
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let flags =
        stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(6)?.parse().ok());
    flags.is_none_or(|flags: u32| flags & PF_EXITING != 0)
}

#[test]
fn a_child_that_is_dropped_is_killed_and_reaped() {
    let entry = format!("/proc/{}", Child::spawn(Command::new("sleep").arg("600")).unwrap().id());
    let deadline = crate::deadline::Deadline::after(std::time::Duration::from_secs(60));
    while std::fs::exists(&entry).unwrap() {
        assert!(!deadline.has_passed(), "{entry} is still there");
        std::thread::yield_now();
    }
}
