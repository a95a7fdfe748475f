//! Both sides of the barrier. The parent keeps it, since only the parent knows who is gone.

use crate::data::Fd;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::explain;
use crate::sys::socket::{Socket, Wait};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// One call of `barrier`. It has a socket of its own, so no answer can reach a later call.
#[derive(Serialize, Deserialize)]
pub(super) struct Arrival {
    pid: u32,
    answer: Fd<Socket>,
}

/// The answer that lets a member through. Any other is the reason why it cannot pass.
const PASS: &[u8] = b"\0";

impl Arrival {
    /// Has `announce` send an arrival to the parent, and waits for the answer.
    pub(super) fn wait(pid: u32, announce: impl FnOnce(Self) -> Result<()>) -> Result<()> {
        let failed =
            |error| Error::config(format!("cannot wait at the barrier: {}", explain(&error)));
        let (ours, theirs) = Socket::pair().map_err(failed)?;
        announce(Self { pid, answer: Fd(theirs) })?;
        let mut answer = [0; 512];
        let len = ours.receive(&mut answer, Wait::Yes).map_err(failed)?.len;
        let reason = match &answer[..len] {
            PASS => return Ok(()),
            [] => "the run is over".into(),
            reason => String::from_utf8_lossy(reason),
        };
        Err(Error::new(ErrorKind::Stopped, format!("the barrier cannot be passed: {reason}")))
    }

    fn answer(self, answer: &[u8]) {
        // A member that has died meanwhile needs no answer.
        let _ = self.answer.send(answer, &[], Wait::No);
    }
}

/// Who waits, by place. Several threads of one member are let through one round at a time.
pub(super) struct Barrier(Vec<VecDeque<Arrival>>);

impl Barrier {
    pub(super) fn new(members: usize) -> Self {
        Self((0..members).map(|_| VecDeque::new()).collect())
    }

    /// Lets everyone through if this was the last to come. `pid` gives the process of a place.
    pub(super) fn arrive(
        &mut self,
        place: usize,
        arrival: Arrival,
        pid: impl Fn(usize) -> Option<u32>,
    ) {
        let Some(waiting) = self.0.get_mut(place) else { return };
        waiting.push_back(arrival);
        if self.is_complete() {
            // A process that has died since it came does not stand in for its successor.
            for (place, waiting) in self.0.iter_mut().enumerate() {
                waiting.retain(|arrival| Some(arrival.pid) == pid(place));
            }
        }
        if self.is_complete() {
            self.0.iter_mut().filter_map(VecDeque::pop_front).for_each(|it| it.answer(PASS));
        }
    }

    pub(super) fn turn_away(&mut self, reason: &str) {
        self.0
            .iter_mut()
            .flat_map(|waiting| waiting.drain(..))
            .for_each(|it| it.answer(reason.as_bytes()));
    }

    fn is_complete(&self) -> bool {
        self.0.iter().all(|waiting| !waiting.is_empty())
    }
}
