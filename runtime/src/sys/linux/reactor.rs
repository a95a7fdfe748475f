//! Waiting for many descriptors and one timer at once.

use super::fork::close_in_new_workers;
use crate::sys::unix::{move_above_stdio, retry};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

/// An edge-triggered epoll with an alarm.
#[derive(Debug)]
pub(crate) struct Reactor {
    epoll: Epoll,
    alarm: TimerFd,
}

const ALARM: u64 = u64::MAX;

impl Reactor {
    /// A process has one, and keeps that for good.
    pub(crate) fn new() -> io::Result<Self> {
        let epoll = Epoll(move_above_stdio(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?.0)?);
        let alarm = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        // SAFETY: the duplicate, which lies above 2, is a timerfd too.
        let alarm = unsafe { TimerFd::from_owned_fd(alarm.as_fd().try_clone_to_owned()?) };
        let reactor = Self { epoll, alarm };
        reactor.add(&reactor.alarm, ALARM)?;
        close_in_new_workers(&reactor.epoll.0);
        close_in_new_workers(&reactor.alarm.as_fd());
        Ok(reactor)
    }

    /// Reports `token` each time `fd` gets input, until every copy of it, in any process, is closed.
    pub(in crate::sys) fn add(&self, fd: impl AsFd, token: u64) -> io::Result<()> {
        Ok(self.epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, token))?)
    }

    /// Undoes [`Self::add`].
    pub(in crate::sys) fn remove(&self, fd: impl AsFd) {
        let _ = self.epoll.delete(fd);
    }

    /// Reports `token` when the other end of `socket` is closed, but not when it sends.
    pub(super) fn add_hangup(&self, socket: impl AsFd, token: u64) -> io::Result<()> {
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

    /// Blocks until there is input or the alarm goes off, or for less. True if it did go off.
    pub(crate) fn wait(&self, tokens: &mut Vec<u64>) -> bool {
        let mut events = [EpollEvent::empty(); 64];
        let count = retry(|| self.epoll.wait(&mut events, EpollTimeout::NONE));
        let mut has_gone_off = false;
        for event in &events[..count.expect("the epoll descriptor is open")] {
            match event.data() {
                ALARM => has_gone_off = true,
                token => tokens.push(token),
            }
        }
        has_gone_off
    }
}
