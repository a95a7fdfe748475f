//! The caller's end of the transport, which never blocks.

use super::flag::{Flag, SLEEPING};
use super::pieces::{Cutter, Joiner};
use super::ring::Direction;
use super::{Bell, Damage, Region, Step};
use crate::sys::socket::Socket;
use crate::wire::Frame;
use std::collections::VecDeque;
use std::sync::Arc;

/// Writes requests and reads answers by turns, so that two full rings cannot deadlock.
#[derive(Debug)]
pub(crate) struct CallerEnd {
    region: Region,
    bell: Arc<Bell>,
    requests: Cutter,
    answers: Joiner,
    /// Requests that the ring has had no room for yet, each with its weight.
    backlog: VecDeque<(Frame, usize)>,
    unsent: usize,
    /// The first damage seen. Nothing is read or written after it.
    damage: Option<Damage>,
}

impl CallerEnd {
    pub(crate) fn new(region: Region, socket: Socket, max_message: usize) -> Self {
        let socket = Arc::new(socket);
        Self {
            bell: Bell::new(region.clone()),
            requests: Cutter::new(region.clone(), Direction::Requests, socket.clone()),
            answers: Joiner::new(region.clone(), Direction::Replies, socket, max_message),
            region,
            backlog: VecDeque::new(),
            unsent: 0,
            damage: None,
        }
    }

    pub(crate) fn bell(&self) -> &Arc<Bell> {
        &self.bell
    }

    /// Writes `frame`, or keeps it for [`Self::poll`] to write.
    #[inline]
    pub(crate) fn send(&mut self, mut frame: Frame) {
        if self.backlog.is_empty() && self.damage.is_none() {
            match self.requests.write(&mut frame) {
                Ok(Step::Done(())) => return self.announce_request(),
                Ok(_) => self.announce_request(),
                Err(damage) => self.damage = Some(damage),
            }
        }
        let weight = frame.weight();
        self.unsent += weight;
        self.backlog.push_back((frame, weight));
    }

    /// The memory that waits to be written.
    #[inline]
    pub(crate) fn unsent(&self) -> usize {
        self.unsent
    }

    /// Moves at most one chunk each way.
    #[inline]
    pub(crate) fn poll(&mut self) -> Step<Frame> {
        if self.damage.is_some() {
            return Step::Idle;
        }
        self.try_poll().unwrap_or_else(|damage| {
            self.damage = Some(damage);
            Step::Idle
        })
    }

    #[inline]
    fn try_poll(&mut self) -> Result<Step<Frame>, Damage> {
        let wrote = !self.backlog.is_empty() && self.write_backlog()?;
        let step = self.answers.read()?;
        // No fence is needed: a worker that sleeps for room has summoned a poll that comes later.
        if self.region.worker_awaits_room.get() & SLEEPING != 0 {
            self.region.worker_awaits_room.answer(SLEEPING);
        }
        Ok(if wrote && matches!(step, Step::Idle) { Step::Moved } else { step })
    }

    fn write_backlog(&mut self) -> Result<bool, Damage> {
        let (frame, weight) = &mut self.backlog[0];
        match self.requests.write(frame)? {
            Step::Idle => return Ok(false),
            Step::Moved => {}
            Step::Done(()) => {
                self.unsent -= *weight;
                self.backlog.pop_front();
                if self.backlog.is_empty() {
                    self.backlog.shrink_to(64);
                }
            }
        }
        self.announce_request();
        Ok(true)
    }

    #[inline]
    fn announce_request(&self) {
        self.region.worker_awaits_request.notify(SLEEPING);
    }

    #[inline]
    pub(crate) fn damage(&self) -> Option<Damage> {
        self.damage
    }

    /// Looks for damage that makes both sides wait instead of fail, and has the worker do so too.
    pub(crate) fn audit(&mut self) {
        let sound = self.region.audit().and_then(|()| self.answers.ring.audit());
        match sound.and_then(|()| self.requests.ring.is_drained()) {
            Ok(drained) => {
                self.region.worker_awaits_room.interrupt();
                if !drained || !self.backlog.is_empty() {
                    self.region.worker_awaits_request.interrupt();
                }
            }
            Err(damage) => self.damage = self.damage.or(Some(damage)),
        }
    }

    /// Keeps the worker from beginning another request. Its answers can still be read.
    pub(crate) fn close(&mut self) {
        self.region.close();
        (self.backlog, self.unsent) = (VecDeque::new(), 0);
        self.region.worker_awaits_request.interrupt();
        self.region.worker_awaits_room.interrupt();
    }

    /// How many requests the worker has begun, wrapping, if that can be trusted.
    pub(crate) fn taken(&self) -> Option<u32> {
        self.region.taken().filter(|_| self.damage.is_none())
    }

    /// Reads the socket. False once the worker has closed its end.
    pub(crate) fn fetch_reports(&mut self) -> bool {
        self.answers.mailbox.fetch_all();
        !self.answers.mailbox.hung_up
    }

    pub(crate) fn take_report(&mut self, tag: u8) -> Option<Vec<u8>> {
        self.answers.mailbox.take_report(tag)
    }
}
