//! The worker's end of the transport, which blocks.

use super::bell::{ANSWER, HUNGER};
use super::flag::{Flag, SLEEPING};
use super::pieces::{Cutter, Joiner};
use super::ring::Direction;
use super::{Damage, Patience, Region, Step, patience};
use crate::sync::lock;
use crate::sys::poller::Doorbell;
use crate::sys::socket::Socket;
use crate::wire::{Frame, Kind};
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};

/// What a worker is given to reach its caller.
#[derive(Clone, Debug)]
pub(crate) struct WorkerEnd {
    pub(crate) region: Region,
    pub(crate) socket: Arc<Socket>,
    pub(crate) doorbell: Arc<Doorbell>,
}

/// Why a worker cannot go on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ended {
    /// The caller has given up on it.
    Closed,
    Damaged(Damage),
}

/// The requests, for the thread that serves them.
#[derive(Debug)]
pub(crate) struct Requests {
    end: WorkerEnd,
    joiner: Joiner,
    taken: u32,
}

/// The way back, which any thread may use to log.
#[derive(Debug)]
pub(crate) struct Replies {
    end: WorkerEnd,
    cutter: Mutex<Cutter>,
}

impl WorkerEnd {
    pub(crate) fn split(self, max_message: usize) -> (Requests, Replies) {
        let (region, socket) = (&self.region, &self.socket);
        let joiner = Joiner::new(region.clone(), Direction::Requests, socket.clone(), max_message);
        let cutter = Mutex::new(Cutter::new(region.clone(), Direction::Replies, socket.clone()));
        (Requests { end: self.clone(), joiner, taken: 0 }, Replies { end: self, cutter })
    }

    /// Repeats `step` until it is done, and sleeps on `flag` when it stays idle. `step` is told
    /// when it is the last look before a sleep.
    #[inline]
    fn drive<T>(
        &self,
        flag: &AtomicU32,
        mut step: impl FnMut(bool) -> Result<Step<T>, Damage>,
    ) -> Result<T, Ended> {
        let (mut patience, mut raised) = (Patience::default(), None);
        loop {
            let outcome = step(raised.is_some()).map_err(Ended::Damaged)?;
            if let Some(seen) = raised.take() {
                if matches!(outcome, Step::Idle) {
                    if self.region.is_closed() {
                        return Err(Ended::Closed);
                    }
                    patience::share_ban(&self.region.yield_ban);
                    flag.sleep(seen, None);
                    continue;
                }
                flag.lower(SLEEPING);
            }
            match outcome {
                Step::Done(value) => return Ok(value),
                Step::Moved => patience = Patience::default(),
                Step::Idle if patience.pause() => {}
                Step::Idle => raised = Some(flag.raise(SLEEPING)),
            }
        }
    }

    /// Gets a thread of the caller's to move data: one that sleeps on the bell, or the monitor.
    fn summon(&self) {
        if self.region.caller_flag.notify(SLEEPING) == 0 {
            self.region.caller_flag.answer(HUNGER);
            self.doorbell.ring();
        }
    }
}

impl Requests {
    /// Waits for the next request, and counts it as begun.
    #[inline]
    pub(crate) fn next(&mut self) -> Result<Frame, Ended> {
        let Self { end, joiner, taken } = self;
        let frame = end.drive(&end.region.worker_awaits_request, |last_look| {
            let step = joiner.read()?;
            if last_look && matches!(step, Step::Idle) {
                joiner.ring.audit()?;
                if end.region.caller_flag.look() & HUNGER != 0 {
                    end.summon();
                }
            }
            Ok(step)
        })?;
        *taken = taken.wrapping_add(1);
        if end.region.begin(*taken) { Ok(frame) } else { Err(Ended::Closed) }
    }
}

impl Replies {
    /// Returns once all of `frame` is in the ring, where it outlasts this process.
    #[inline]
    pub(crate) fn send(&self, mut frame: Frame) -> Result<(), Ended> {
        self.write(|cutter| cutter.write(&mut frame))?;
        let told = self.end.region.caller_flag.notify(SLEEPING | ANSWER);
        // Failures and records are always announced: they matter even if nobody waits for them.
        if told & ANSWER != 0 || frame.kind != Kind::Reply {
            self.end.doorbell.ring();
        }
        Ok(())
    }

    /// Sends a blob of the next answer straight from the user's value.
    pub(crate) fn send_blob(&self, number: u8, bytes: &[u8]) -> Result<(), Ended> {
        self.write(|cutter| cutter.write_blob(number, bytes))
    }

    #[inline]
    fn write(
        &self,
        mut step: impl FnMut(&mut Cutter) -> Result<Step<()>, Damage>,
    ) -> Result<(), Ended> {
        let mut cutter = lock(&self.cutter);
        self.end.drive(&self.end.region.worker_awaits_room, |last_look| {
            let step = step(&mut cutter)?;
            match step {
                Step::Idle if last_look => self.end.summon(),
                Step::Moved => _ = self.end.region.caller_flag.notify(SLEEPING),
                _ => {}
            }
            Ok(step)
        })
    }
}
