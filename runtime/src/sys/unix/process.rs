//! A child process that leads a process group of its own.

use super::entry::{Entry, MARKER};
use super::flavor::{self, Tether};
use super::handlers::Crash;
use super::orphans::Groups;
use super::spawn::spawn;
use super::thread::{self, Role};
use super::{Control, Resource, retry, signal};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::command::{PROGRAM_MARKER, Program, not_run};
use crate::sys::{Cause, Command, Ending, Notifier, VERSION, refused};
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getegid, geteuid, getgid, getuid};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::task::Poll;
use std::{io, mem};

/// A worker's process. Dropping it kills it.
#[derive(Debug)]
pub(crate) struct Process {
    pid: Pid,
    tether: Tether,
    groups: Groups,
    /// Once the child is reaped, its pid may be reused by another process.
    reaped: bool,
}

/// How a child ended. Both are `None` if something else reaped it and the kernel kept no record.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Status {
    signal: Option<i32>,
    code: Option<i32>,
}

impl Process {
    /// Starts this program for `entry` to take over, or another, and blocks until it runs. It then waits
    /// for a first message from the `Control`.
    pub(crate) fn spawn(entry: &'static Entry, wanted: Command<'_>) -> Result<(Self, Control)> {
        if (getuid(), getgid()) != (geteuid(), getegid()) {
            let cause = "this program's real and effective user or group differ, as under setuid; \
                         make them the same first, or use `in_thread()`";
            return Err(Error::new(ErrorKind::Spawn, cause));
        }
        let [ours, theirs] = flavor::message_sockets().map_err(refused("making its socket"))?;
        let (tether, stdin) = Tether::new(&ours, theirs).map_err(refused("making its socket"))?;
        let mut program = program_for(entry, &wanted)?;
        let pid = spawn(&mut program, &wanted, &stdin)
            .map_err(|error| not_run(&program.path, wanted.current_dir, &error))?;
        let process = Self { pid, tether, groups: Groups::of(pid), reaped: false };
        Ok((process, Control::unanchored(ours.into())))
    }

    #[cfg(all(target_os = "linux", not(procworker_posix)))]
    pub(in crate::sys) fn of_fork(pid: Pid, tether: Tether) -> Self {
        Self { pid, tether, groups: Groups::of(pid), reaped: false }
    }

    /// Ties its life to this process, and has `notifier` told of its doorbell and its end. The
    /// first message must carry the resources, for `Takeover::set_up`.
    pub(crate) fn tie(
        &mut self,
        control: &Control,
        notifier: &Notifier,
    ) -> io::Result<Vec<Resource>> {
        self.tether.tie(self.pid, control, notifier)
    }

    /// Has the system keep the process to so many bytes. False, since no limit here counts what is used.
    pub(crate) fn limit_memory(&mut self, _bytes: u64) -> io::Result<bool> {
        Ok(false)
    }

    pub(crate) fn id(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// Takes note of the doorbell. True if the process has let go of what ties it to this one, as
    /// it does a moment before it ends. The end of its `Control` means the same.
    pub(crate) fn has_hung_up(&mut self) -> bool {
        self.tether.is_cut()
    }

    /// Whether the notifier is told of the end itself. If not, look for that after a hang-up.
    pub(crate) fn tells_of_exit(&self) -> bool {
        self.tether.tells_of_exit()
    }

    /// Asks the process and its children to end.
    pub(crate) fn terminate(&self) {
        self.signal(Signal::SIGTERM);
    }

    pub(crate) fn kill(&mut self) {
        self.tether.on_kill();
        self.signal(Signal::SIGKILL);
        // This process may have given up the rights with which it started the child.
        if !self.reaped && kill(self.pid, None) == Err(Errno::EPERM) {
            self.tether.cut();
        }
    }

    /// Signals the group, and the child on its own if it has moved to another.
    fn signal(&self, signal: Signal) {
        // A group keeps its number from being reused, so with no such process the group is ours.
        if self.holds_its_pid() || (!self.reaped && kill(self.pid, None) == Err(Errno::ESRCH)) {
            let _ = killpg(self.pid, signal);
            if nix::unistd::getpgid(Some(self.pid)).is_ok_and(|group| group != self.pid) {
                let _ = kill(self.pid, signal);
            }
        }
    }

    /// False once the child is reaped. A host that ignores SIGCHLD, or reaps every child, does that unseen.
    fn holds_its_pid(&self) -> bool {
        !self.reaped
            && (self.wait(libc::WNOHANG | libc::WNOWAIT).is_ok() || self.tether.is_running())
    }

    /// Has the main thread's stack reported. An error says why it is known that it will not be.
    pub(crate) fn request_stack(&self) -> Result<(), &'static str> {
        if self.holds_its_pid() && flavor::request_stack(self.pid) {
            Ok(())
        } else {
            Err("it is frozen, still loading, or blocks SIGURG")
        }
    }

    /// If the child has ended, kills what is left of its group and reaps it.
    pub(crate) fn try_reap(&mut self) -> Option<Status> {
        // Look without reaping first: the zombie keeps the group's number from being reused.
        let status = match self.wait(libc::WNOHANG | libc::WNOWAIT) {
            Ok(status) => status?,
            // It is a template's child, or the host ignores SIGCHLD or reaps everything.
            Err(_) => match self.tether.status_from_elsewhere(self.pid) {
                Poll::Ready(status) => status.map(Status::from).unwrap_or_default(),
                Poll::Pending => return None,
            },
        };
        self.kill();
        let _ = self.wait(libc::WNOHANG);
        self.reaped = true;
        Some(status)
    }

    /// Takes in the body of its `Tag::Groups`, which may be empty. Once the child is reaped, this has
    /// the same done for all that died with it.
    pub(crate) fn follow_groups(&mut self, report: &[u8]) {
        self.groups.follow(report);
        if self.reaped {
            self.groups.end();
        }
    }

    /// Kills the child, and blocks until it has ended.
    pub(crate) fn abort(mut self) {
        self.kill();
        let _ = self.wait(0);
        self.reaped = true;
    }

    // This calls libc, because nix fails on a death by a real-time signal.
    fn wait(&self, flags: libc::c_int) -> io::Result<Option<Status>> {
        // SAFETY: zeroes are a valid `siginfo_t`, and say "no child" if `waitid` leaves them.
        let mut info: libc::siginfo_t = unsafe { mem::zeroed() };
        let (kind, id) = self.tether.wait_target().unwrap_or((libc::P_PID, self.pid.as_raw() as _));
        let flags = libc::WEXITED | flags;
        // SAFETY: `info` is live and writable.
        retry(|| Errno::result(unsafe { libc::waitid(kind, id, &mut info, flags) }))?;
        // SAFETY: `waitid` sets this field, or leaves it zero.
        if unsafe { info.si_pid() } == 0 {
            return Ok(None);
        }
        // SAFETY: `waitid` has found a child, and so has set this field.
        let status = Some(unsafe { info.si_status() });
        Ok(match info.si_code {
            libc::CLD_EXITED => Some(Status { signal: None, code: status }),
            libc::CLD_KILLED | libc::CLD_DUMPED => Some(Status { signal: status, code: None }),
            // macOS also reports a child that has only stopped.
            _ => None,
        })
    }
}

fn program_for(entry: &'static Entry, wanted: &Command<'_>) -> Result<Program> {
    let Some(executable) = wanted.executable else {
        let mut program =
            flavor::relaunch(wanted).map_err(|cause| Error::new(ErrorKind::Spawn, cause))?;
        program.variables.insert(MARKER.into(), entry.marker().into());
        return Ok(program);
    };
    let mut program = Program::new(&executable.path, wanted);
    program.variables.insert(PROGRAM_MARKER.into(), VERSION.into());
    Ok(program)
}

impl Drop for Process {
    /// A child that was given up on may take any time to die, so a thread of its own reaps it.
    fn drop(&mut self) {
        self.kill();
        let mut groups = mem::take(&mut self.groups);
        if self.reaped {
            return groups.end();
        }
        let tether = mem::take(&mut self.tether);
        let child = Self { pid: self.pid, tether, groups: Groups::default(), reaped: true };
        let _ = thread::spawn("procworker-reap", Role::Background, move || {
            let _ = child.wait(0);
            groups.end();
        });
    }
}

impl From<ExitStatus> for Status {
    fn from(status: ExitStatus) -> Self {
        Self { signal: status.signal(), code: status.code() }
    }
}

impl Status {
    /// `crash` is the body of the worker's `Tag::Crash`, if it sent one.
    pub(crate) fn explain(self, crash: Option<&[u8]>) -> Ending {
        let crash = crash.filter(|_| self.code.is_none()).and_then(Crash::from_bytes);
        let Crash { signal, overflow, panicking, out_of_memory } = crash.unwrap_or_default();
        // The worker's own report counts first: the status may be that of its handler failing.
        let signal = signal.or(self.signal);
        let text = match (signal, self.code) {
            (Some(signal), _) if overflow => format!("stack overflow ({})", signal::name(signal)),
            (Some(signal), _) => signal::describe(signal),
            (None, Some(code)) => format!("exit code {code}"),
            (None, None) => {
                "it ended, and the status was lost to this program's SIGCHLD setting or with its template".into()
            }
        };
        let cause = match signal {
            _ if overflow => Cause::StackOverflow,
            Some(libc::SIGABRT) => Cause::Abort,
            Some(libc::SIGKILL) => Cause::Kill,
            _ => Cause::Other,
        };
        let is_unreported_fault =
            crash.is_none() && matches!(signal, Some(libc::SIGSEGV | libc::SIGBUS));
        let may_be_overflow = signal == Some(libc::SIGSEGV)
            || (cfg!(target_os = "macos") && signal == Some(libc::SIGBUS));
        Ending {
            text,
            cause,
            signal,
            exit_code: self.code,
            panicking,
            out_of_memory,
            is_unreported_fault,
            may_be_overflow,
        }
    }
}

#[test]
fn a_child_that_is_dropped_is_killed_and_reaped() {
    use std::os::unix::process::CommandExt;
    #[expect(clippy::zombie_processes, reason = "the drop reaps it")]
    let child = std::process::Command::new("sleep").arg("600").process_group(0).spawn().unwrap();
    let pid = Pid::from_raw(child.id() as i32);
    drop(Process { pid, tether: Tether::default(), groups: Groups::default(), reaped: false });
    let deadline = crate::deadline::Deadline::after(std::time::Duration::from_secs(60));
    while kill(pid, None).is_ok() {
        assert!(!deadline.has_passed(), "{pid} is still there");
        std::thread::yield_now();
    }
}
