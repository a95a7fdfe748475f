//! One stream between a worker and its parent, whose end tells each that the other is gone.
//!
//! The worker gets it as its stdin, finds its control socket in it, and writes to it as its doorbell.
//! A thread of the worker waits on it, and kills the process group when it ends. A worker that is frozen then
//! gets SIGHUP and SIGCONT from the kernel, as any stopped process does whose group has lost its parent.

use super::Anchor;
use crate::sys::unix::fork::{ClosedInForks, between_forks};
use crate::sys::unix::thread::{self, Role};
use crate::sys::unix::{Control, OUT_OF_RESOURCES, Resource, Stream};
use crate::sys::{Notifier, QuotaWait, Setup};
use nix::libc;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::socket::{Shutdown, shutdown};
use nix::unistd::Pid;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::ExitStatus;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

/// The parent's side.
#[derive(Debug, Default)]
pub(in crate::sys::unix) struct Tether {
    /// A fork that kept the stream open would keep the worker alive.
    stream: Option<(ClosedInForks, Stream)>,
    /// The worker's end of the control socket. If that closed, a send might discard what the worker
    /// had sent before it died.
    _theirs: Option<(Anchor, OwnedFd)>,
}

/// The worker's side.
#[derive(Debug)]
pub(crate) struct Doorbell(Stream);

impl Tether {
    /// Takes both ends of the control socket, and also gives what the worker gets as its stdin.
    pub(in crate::sys::unix) fn new(
        ours: &OwnedFd,
        theirs: OwnedFd,
    ) -> io::Result<(Self, OwnedFd)> {
        let (closed_in_forks, [stream, stdin]) = between_forks(|| {
            let streams = Stream::pair()?;
            io::Result::Ok((ClosedInForks::new(streams[0].as_ref().clone()), streams))
        })?;
        let control = Control::unanchored(stream.as_ref().clone());
        QuotaWait::send(&control, &[0], &[&theirs])?;
        let stream = Some((closed_in_forks, stream));
        let _theirs = Some((Anchor::new(&[ours, &theirs]), theirs));
        Ok((Self { stream, _theirs }, stdin.as_ref().try_clone()?))
    }

    pub(in crate::sys::unix) fn tie(
        &mut self,
        _: Pid,
        _: &Control,
        notifier: &Notifier,
    ) -> io::Result<Vec<Resource>> {
        if let Some((_, stream)) = &self.stream {
            stream.watch(notifier)?;
        }
        Ok(Vec::new())
    }

    /// Has the worker kill its own group, unless it is frozen.
    pub(in crate::sys::unix) fn cut(&mut self) {
        if let Some((_, stream)) = &self.stream {
            let _ = shutdown(stream.as_ref().as_raw_fd(), Shutdown::Write);
        }
    }

    pub(in crate::sys::unix) fn is_cut(&mut self) -> bool {
        let Some((_, stream)) = &self.stream else { return false };
        std::iter::from_fn(|| stream.receive(&mut [0; 256])).any(|len| len == 0)
    }

    pub(in crate::sys::unix) fn wait_target(&self) -> Option<(libc::idtype_t, libc::id_t)> {
        None
    }

    pub(in crate::sys::unix) fn tells_of_exit(&self) -> bool {
        false
    }

    // Every worker is this process's child here, so only a host that reaps it hides its status.

    pub(in crate::sys::unix) fn is_running(&self) -> bool {
        false
    }

    pub(in crate::sys::unix) fn status_from_elsewhere(
        &mut self,
        _: Pid,
    ) -> Poll<Option<ExitStatus>> {
        Poll::Ready(None)
    }

    pub(in crate::sys::unix) fn on_kill(&mut self) {}
}

impl Doorbell {
    /// How many resources `Process::tie` gives.
    pub(crate) const RESOURCES: usize = 0;

    pub(in crate::sys::unix) fn attach(stdin: Arc<OwnedFd>, _: Vec<Resource>) -> Arc<Self> {
        Arc::new(Self(stdin.into()))
    }

    /// Safe in a signal handler.
    pub(crate) fn ring(&self) {
        self.0.send(&[0]);
    }

    fn watch(&self) {
        while self.0.receive(&mut [0]).is_none() {
            self.0.wait(Duration::MAX);
        }
        let _ = killpg(Pid::this(), Signal::SIGKILL);
        // This is reached only if the worker has moved to another group.
        let _ = kill(Pid::this(), Signal::SIGKILL);
    }
}

/// In the worker: its end of the control socket.
pub(in crate::sys::unix) fn control_socket(stdin: &Arc<OwnedFd>) -> io::Result<Arc<OwnedFd>> {
    let mut received = Control::unanchored(stdin.clone()).receive(&mut [0])?;
    Ok(received.resources.pop().ok_or_else(|| io::Error::other(OUT_OF_RESOURCES))?.into())
}

/// In the worker: starts the thread that watches the stream.
pub(in crate::sys::unix) fn apply(_: &Setup, doorbell: &Arc<Doorbell>) -> io::Result<()> {
    let doorbell = doorbell.clone();
    thread::spawn("procworker-tether", Role::Background, move || doorbell.watch()).map(drop)
}
