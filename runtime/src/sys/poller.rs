//! Waiting for many descriptors and one timer at once.

use super::{move_above_stdio, retry};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

/// An edge-triggered epoll with an alarm.
#[derive(Debug)]
pub(crate) struct Poller {
    epoll: Epoll,
    alarm: TimerFd,
}

const ALARM: u64 = u64::MAX;

impl Poller {
    pub(crate) fn new() -> io::Result<Self> {
        let epoll = Epoll(move_above_stdio(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?.0)?);
        let alarm = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        // SAFETY: the duplicate, which lies above 2, is a timerfd too.
        let alarm = unsafe { TimerFd::from_owned_fd(alarm.as_fd().try_clone_to_owned()?) };
        let poller = Self { epoll, alarm };
        poller.add(&poller.alarm, ALARM)?;
        Ok(poller)
    }

    /// Reports `token` each time `fd` gets input, until every copy of it, in any process, is closed.
    pub(crate) fn add(&self, fd: impl AsFd, token: u64) -> io::Result<()> {
        Ok(self.epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, token))?)
    }

    /// Reports `token` when the other end of `socket` is closed, but not when it sends.
    pub(crate) fn add_hangup(&self, socket: impl AsFd, token: u64) -> io::Result<()> {
        let event = EpollEvent::new(EpollFlags::EPOLLRDHUP | EpollFlags::EPOLLET, token);
        Ok(self.epoll.add(socket, event)?)
    }

    /// Makes [`Self::wait`] return after `delay`, in place of any earlier alarm.
    pub(crate) fn set_alarm(&self, delay: Duration) {
        // Zero would switch the timer off.
        let delay = TimeSpec::from_duration(delay.max(Duration::from_nanos(1)));
        let set = self.alarm.set(Expiration::OneShot(delay), TimerSetTimeFlags::empty());
        set.expect("a timerfd takes any delay of under a century");
    }

    /// Sleeps until there is input or the alarm goes off. True if it did.
    pub(crate) fn wait(&self, tokens: &mut Vec<u64>) -> bool {
        let mut events = [EpollEvent::empty(); 64];
        let count = retry(|| self.epoll.wait(&mut events, EpollTimeout::NONE));
        let ready =
            events[..count.expect("the epoll descriptor is open")].iter().map(EpollEvent::data);
        tokens.extend(ready.clone().filter(|&token| token != ALARM));
        ready.into_iter().any(|token| token == ALARM)
    }
}

/// A descriptor that gets the attention of a [`Poller`]. Nobody needs to read it.
#[derive(Debug)]
pub(crate) struct Doorbell(pub(crate) OwnedFd);

impl Doorbell {
    pub(crate) fn new() -> io::Result<Self> {
        let eventfd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self(move_above_stdio(eventfd.into())?))
    }

    /// Safe in a signal handler.
    pub(crate) fn ring(&self) {
        let _ = nix::unistd::write(&self.0, &1u64.to_ne_bytes());
    }
}
