//! Waiting for many descriptors and one alarm at once, through mio and so through kqueue.

use crate::deadline::Deadline;
use crate::sync::lock;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token, Waker};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;
use std::time::Duration;
use std::{io, iter};

/// An edge-triggered poll with an alarm.
#[derive(Debug)]
pub(crate) struct Reactor {
    poll: Mutex<(Poll, Events)>,
    registry: Registry,
    alarm: Mutex<Deadline>,
    alarm_moved: Waker,
}

const ALARM_MOVED: Token = Token(usize::MAX);

impl Reactor {
    pub(crate) fn new() -> io::Result<Self> {
        // mio's descriptors cannot be moved, so keep them off any standard stream that is closed.
        let plug = || File::open("/dev/null").ok().filter(|file| file.as_raw_fd() <= 2);
        let _plugs: Vec<_> = iter::from_fn(plug).collect();
        let poll = Poll::new()?;
        let registry = poll.registry().try_clone()?;
        let alarm_moved = Waker::new(&registry, ALARM_MOVED)?;
        Ok(Self {
            poll: Mutex::new((poll, Events::with_capacity(64))),
            registry,
            alarm: Mutex::new(Deadline::Never),
            alarm_moved,
        })
    }

    /// Reports `token` each time `fd` gets input, until it is closed.
    pub(in crate::sys) fn add(&self, fd: impl AsFd, token: u64) -> io::Result<()> {
        let source = &mut SourceFd(&fd.as_fd().as_raw_fd());
        self.registry.register(source, Token(token as usize), Interest::READABLE)
    }

    /// Undoes [`Self::add`].
    pub(in crate::sys) fn remove(&self, fd: impl AsFd) {
        let _ = self.registry.deregister(&mut SourceFd(&fd.as_fd().as_raw_fd()));
    }

    /// Makes [`Self::wait`] return after `delay`, in place of any earlier alarm.
    pub(crate) fn set_alarm(&self, delay: Duration) {
        *lock(&self.alarm) = Deadline::after(delay);
        self.alarm_moved.wake().expect("the reactor is open");
    }

    /// Blocks until there is input or the alarm goes off, or for less. True if it did go off.
    pub(crate) fn wait(&self, tokens: &mut Vec<u64>) -> bool {
        let (poll, events) = &mut *lock(&self.poll);
        let limit = lock(&self.alarm).left();
        // kqueue refuses a limit of years.
        match poll.poll(events, limit.map(|limit| limit.min(Duration::from_secs(86_400)))) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => outcome.expect("the reactor is open"),
        }
        let ready = events.iter().map(|event| event.token()).filter(|token| *token != ALARM_MOVED);
        tokens.extend(ready.map(|token| token.0 as u64));
        let mut alarm = lock(&self.alarm);
        let has_passed = alarm.has_passed();
        if has_passed {
            *alarm = Deadline::Never;
        }
        has_passed
    }
}
