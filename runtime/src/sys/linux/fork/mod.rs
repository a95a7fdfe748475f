//! Makes new workers by forking one that has been built.
//!
//! Each is made by the C library's `fork`, so that the handlers of other libraries run. That makes it a
//! child of its origin, where the caller needs to know how it ends:
//!
//! - A *template* does nothing but fork. It reaps its forks, and tells the caller of each status.
//! - A *worker* goes on serving, and may end first. So it forks twice, and the caller [adopts](adopt) the
//!   grandchild.
//!
//! Either way the caller gets two sockets: the fork's `Control`, and one to the fork's parent.
//!
//! A fork stays in its origin's process group until the caller has taken charge of it. So if the origin dies
//! before the caller has heard of a fork, that is killed and reaped with the origin's other processes.

mod adoption;
mod huge_pages;
mod inheritance;
mod reaper;

pub(crate) use adoption::adopt;
pub(in crate::sys) use adoption::has_adopted;
pub(in crate::sys::linux) use inheritance::close_in_new_workers;
#[cfg(feature = "tokio")]
pub(crate) use inheritance::renewing_sockets;
pub(super) use reaper::read_status;

use super::descriptors::message_sockets;
use super::pidfd::Pidfd;
use crate::sys::unix::stream::wait_readable;
use crate::sys::unix::{Control, Resource, Takeover, retry};
use adoption::Birth;
use inheritance::Inheritance;
use nix::libc;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdout, fork, setpgid};
use reaper::Reaper;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::LazyLock;
use std::time::Duration;

/// Whether workers can fork here. Only a pidfd tells of the end of a process that is not our child.
pub(crate) fn is_possible() -> bool {
    // Any other failure than that of an old kernel is one that a launch will report.
    static HAS_PIDFD: LazyLock<bool> =
        LazyLock::new(|| !matches!(Pidfd::open(Pid::this()), Ok(None)));
    *HAS_PIDFD
}

/// This process, once it is known that a fork would share nothing with it by accident.
pub(crate) struct Origin {
    inheritance: Inheritance,
    /// Only a template has a reaper.
    reaper: Option<Reaper>,
    /// A worker's children. Dropping this waits for them, and so for the caller to adopt their forks.
    intermediates: Vec<Intermediate>,
}

/// Which side of a fork this process is.
pub(crate) enum Side {
    /// With the sockets for the caller: the fork's `Control`, and the one for [`adopt`].
    Origin([Control; 2]),
    /// It must call [`Origin::inherit`], and then waits for its first message as any new worker does.
    Fork(Takeover),
}

/// A process that is a fork's parent only until the caller takes that over.
struct Intermediate {
    pid: Pid,
    /// The caller sees this closed once the process has been reaped, and so has handed its child on.
    _socket: OwnedFd,
}

impl Origin {
    /// For a process that will do nothing but fork. An error says what a fork would break.
    pub(crate) fn template(checks_descriptors: bool) -> Result<Self, String> {
        let mut origin = Self::worker(checks_descriptors)?;
        huge_pages::collapse_heap();
        origin.reaper = Some(Reaper::start());
        Ok(origin)
    }

    /// For a process that forks before it does anything else, and then drops this.
    pub(crate) fn worker(checks_descriptors: bool) -> Result<Self, String> {
        // What is still buffered would be written by each fork too.
        flush_streams();
        let inheritance = Inheritance::survey(checks_descriptors)?;
        Ok(Self { inheritance, reaper: None, intermediates: Vec::new() })
    }

    pub(crate) fn fork(&mut self) -> io::Result<Side> {
        let [callers_control, control] = message_sockets()?;
        let [callers_socket, socket] = message_sockets()?;
        // A fork that ends would interrupt this call, and a sandbox lets a template try only so often.
        let reaper = self.reaper.as_ref().map(Reaper::hold_off);
        // Our printer takes these locks, and a fork has no thread that would release them.
        let printing = (io::stdout().lock(), io::stderr().lock());
        // SAFETY: the survey has found no thread but those of procworker, whose other state a fork never uses.
        let side = unsafe { fork() };
        drop(printing);
        match side? {
            ForkResult::Parent { child } => {
                match &reaper {
                    Some(reaper) => {
                        Birth::Reaped.send(Ok(child), &socket);
                        reaper.watch(child, socket);
                    }
                    None => self.intermediates.push(Intermediate { pid: child, _socket: socket }),
                }
                let sockets = [callers_control, callers_socket];
                Ok(Side::Origin(sockets.map(|socket| Control::unanchored(socket.into()))))
            }
            ForkResult::Child => {
                drop([callers_control, callers_socket]);
                let control =
                    if self.reaper.is_some() { control } else { fork_again(control, &socket) };
                Ok(Side::Fork(Takeover::of_fork(control)))
            }
        }
    }

    /// In a fork: lets go of what is the origin's, and takes its own copies of the rest.
    pub(crate) fn inherit(self) -> io::Result<()> {
        if let Some(reaper) = self.reaper {
            reaper.leave_to_origin();
        }
        self.inheritance.take()
    }
}

/// In an intermediate: returns in its child, and itself ends when the caller says so or is gone.
fn fork_again(control: OwnedFd, socket: &OwnedFd) -> OwnedFd {
    // SAFETY: a fork has only one thread.
    let child = match unsafe { fork() } {
        Ok(ForkResult::Child) => return control,
        Ok(ForkResult::Parent { child }) => Ok(child),
        Err(error) => Err(error),
    };
    drop(control);
    Birth::ForAdoption.send(child, socket);
    while !wait_readable(socket.as_fd(), Duration::MAX) {}
    // Once this process has ended, the origin may end too, and that must not take an adopted fork along.
    let is_adopted = nix::unistd::read(socket, &mut [0]) == Ok(1);
    if is_adopted && let Ok(child) = child {
        let _ = setpgid(child, child);
    }
    exit(0)
}

impl Drop for Intermediate {
    fn drop(&mut self) {
        let _ = retry(|| waitpid(self.pid, None));
    }
}

/// In a fork: makes these its stdout and stderr.
pub(crate) fn redirect_output([stdout, stderr]: [Resource; 2]) -> io::Result<()> {
    dup2_stdout(stdout)?;
    Ok(dup2_stderr(stderr)?)
}

/// Ends a fork. The handlers of `atexit` are its origin's to run.
pub(crate) fn exit(code: i32) -> ! {
    flush_streams();
    // SAFETY: the call takes an integer.
    unsafe { libc::_exit(code) }
}

fn flush_streams() {
    let _ = io::stdout().flush();
    // SAFETY: a null pointer stands for all of C's streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}
