//! What joins a worker's life to its parent's: a lifeline, a pidfd and a doorbell.
//!
//! The lifeline is a pipe whose read end asks for SIGKILL in place of SIGIO, and to which nothing is
//! ever written. So the one event it can see is the close of the write end. That needs no help from
//! the worker, which may be frozen, stuck with signals blocked, or still loading. `PR_SET_PDEATHSIG`
//! would fire when the spawning thread ends, and would spare the worker's own children.

use super::fork::{close_in_new_workers, read_status};
use super::pidfd::Pidfd;
use super::procfs::status_of_zombie;
use crate::sys::unix::fork::{ClosedInForks, between_forks};
use crate::sys::unix::{Control, Resource, move_above_stdio};
use crate::sys::{Notifier, Setup};
use nix::errno::Errno;
use nix::libc;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::Pid;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::ExitStatus;
use std::sync::Arc;
use std::task::Poll;

/// The parent's side. The doorbell stays in the reactor for as long as the worker holds it open.
#[derive(Debug, Default)]
pub(in crate::sys) struct Tether {
    /// The write end. A fork that kept it open would keep the worker alive.
    lifeline: Option<ClosedInForks>,
    pidfd: Option<Pidfd>,
    /// Leads to the template whose child the worker is, while that may yet tell of its end.
    template: Option<Control>,
    /// Whether the worker has ended, and its template has been waited for in vain.
    has_given_up: bool,
}

/// The worker's side: an eventfd, which nobody needs to read.
#[derive(Debug)]
pub(crate) struct Doorbell(OwnedFd);

impl Tether {
    /// Takes both ends of the control socket, and also gives what the worker gets as its stdin.
    pub(in crate::sys) fn new(_ours: &OwnedFd, theirs: OwnedFd) -> io::Result<(Self, OwnedFd)> {
        Ok((Self::default(), theirs))
    }

    /// With a socket to its `template`, the `fork` is that template's child. A template reaps a fork at once, so
    /// only a pidfd tells the fork from a later process with its id.
    pub(in crate::sys) fn of_fork(fork: Pid, template: Option<Control>) -> io::Result<Self> {
        Ok(Self { pidfd: Pidfd::open(fork)?, template, ..Self::default() })
    }

    pub(in crate::sys) fn tie(
        &mut self,
        worker: Pid,
        control: &Control,
        Notifier { reactor, token }: &Notifier,
    ) -> io::Result<Vec<Resource>> {
        if self.pidfd.is_none() {
            self.pidfd = Pidfd::open(worker)?;
        }
        let (read, lifeline) = between_forks(|| {
            let (read, write) = io::pipe()?;
            io::Result::Ok((read, ClosedInForks::new(move_above_stdio(write)?.into())))
        })?;
        self.lifeline = Some(lifeline);
        let read = move_above_stdio(read)?;
        kill_on_hangup(&read, -worker.as_raw())?;
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let doorbell = move_above_stdio(EventFd::from_flags(flags)?)?;
        reactor.add(&doorbell, *token)?;
        if let Some(template) = &self.template {
            reactor.add(template, *token)?;
        }
        if let Some(pidfd) = &self.pidfd {
            reactor.add(pidfd, *token)?;
            reactor.add_hangup(control, *token)?;
        } else {
            // Older versions of gVisor report the end of a socket only as input.
            reactor.add(control, *token)?;
        }
        Ok(vec![doorbell, read])
    }

    /// Has the kernel kill the worker's group, with the rights that this process had at the start.
    pub(in crate::sys) fn cut(&mut self) {
        self.lifeline = None;
    }

    /// Always false, since on Linux the control socket tells of a hang-up.
    pub(in crate::sys) fn is_cut(&mut self) -> bool {
        false
    }

    /// The arguments with which `waitid` waits for the pidfd, if there is one.
    pub(in crate::sys) fn wait_target(&self) -> Option<(libc::idtype_t, libc::id_t)> {
        Some((libc::P_PIDFD, self.pidfd.as_ref()?.as_fd().as_raw_fd() as libc::id_t))
    }

    pub(in crate::sys) fn tells_of_exit(&self) -> bool {
        self.pidfd.is_some() && !self.has_given_up
    }

    /// Whether the worker is known not to have ended, whoever its parent is.
    pub(in crate::sys) fn is_running(&self) -> bool {
        self.pidfd.as_ref().is_some_and(|pidfd| !pidfd.has_ended())
    }

    /// The status of a `worker` that this process cannot wait for. `None` if nothing has kept it.
    pub(in crate::sys) fn status_from_elsewhere(
        &mut self,
        worker: Pid,
    ) -> Poll<Option<ExitStatus>> {
        match self.template.as_ref().map(read_status) {
            Some(Poll::Ready(None)) => self.template = None,
            Some(told) => return told,
            None => {}
        }
        if self.is_running() {
            return Poll::Pending;
        }
        Poll::Ready(status_of_zombie(worker).or_else(|| self.pidfd.as_ref()?.recorded_status()))
    }

    /// Takes note that the worker is to be killed. If it has ended already, its template may be frozen.
    pub(in crate::sys) fn on_kill(&mut self) {
        if self.template.is_some() && !self.is_running() {
            self.template = None;
            self.has_given_up = true;
        }
    }
}

/// Has `victim` killed when the other end of `pipe` is closed. A negative id is that of a group.
pub(super) fn kill_on_hangup(pipe: &OwnedFd, victim: libc::pid_t) -> io::Result<()> {
    /// The libc crate lacks this; it is 10 on every architecture that Rust supports.
    const F_SETSIG: libc::c_int = 10;
    let settings =
        [(libc::F_SETOWN, victim), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
    for (command, value) in settings {
        // SAFETY: each of these commands takes an integer.
        Errno::result(unsafe { libc::fcntl(pipe.as_raw_fd(), command, value) })?;
    }
    Ok(())
}

impl Doorbell {
    /// How many resources `Process::tie` gives.
    pub(crate) const RESOURCES: usize = 2;

    pub(in crate::sys) fn attach(_stdin: Arc<OwnedFd>, resources: Vec<Resource>) -> Arc<Self> {
        let [doorbell, lifeline] = resources.try_into().expect("all have arrived");
        close_in_new_workers(&doorbell);
        close_in_new_workers(&lifeline);
        // The lifeline has to stay open for as long as the process lives.
        std::mem::forget(lifeline);
        Arc::new(Self(doorbell))
    }

    /// Safe in a signal handler.
    pub(crate) fn ring(&self) {
        let _ = nix::unistd::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// In the worker: its end of the control socket.
pub(in crate::sys) fn control_socket(stdin: &Arc<OwnedFd>) -> io::Result<Arc<OwnedFd>> {
    Ok(stdin.clone())
}

/// In the worker: names the process for `ps`.
pub(in crate::sys) fn apply(setup: &Setup, _: &Arc<Doorbell>) -> io::Result<()> {
    if let Ok(name) = CString::new(&*setup.name) {
        let _ = nix::sys::prctl::set_name(&name);
    }
    Ok(())
}
