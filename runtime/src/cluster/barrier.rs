//! The members' barrier, whose state is in the parent because only the parent knows who has ended.

use crate::data::Identified;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Stream, explain};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::Duration;

/// One call of `barrier`. It has a stream of its own, so no answer can reach a later call.
#[derive(Serialize, Deserialize)]
pub(super) struct Arrival {
    pid: u32,
    answer: Identified<Stream>,
}

/// The answer that lets a member through. Any other is the reason why it cannot pass.
const PASS: &[u8] = b"\0";
/// A reason is cut to this many bytes, so that the member gets it in one read.
const LONGEST_ANSWER: usize = 512;

impl Arrival {
    /// Passes a new arrival to `announce`, which sends it to the parent, and waits for the answer.
    pub(super) fn wait(pid: u32, announce: impl FnOnce(Self) -> Result<()>) -> Result<()> {
        let failed =
            |error| Error::config(format!("cannot wait at the barrier: {}", explain(&error)));
        let [ours, theirs] = Stream::pair().map_err(failed)?;
        announce(Self { pid, answer: Identified::new(theirs) })?;
        let mut answer = [0; LONGEST_ANSWER];
        let len = loop {
            match ours.receive(&mut answer) {
                Some(len) => break len,
                None => ours.wait(Duration::MAX),
            }
        };
        let reason = match &answer[..len] {
            PASS => return Ok(()),
            [] => "the run is over".into(),
            reason => String::from_utf8_lossy(reason),
        };
        Err(Error::new(ErrorKind::Stopped, format!("the barrier cannot be passed: {reason}")))
    }

    fn answer(self, answer: &[u8]) {
        // A member that has died meanwhile needs no answer.
        self.answer.send(&answer[..answer.len().min(LONGEST_ANSWER)]);
    }
}

/// The waiting calls, by rank. If several threads of a member wait, each round releases one.
pub(super) struct Barrier(Vec<VecDeque<Arrival>>);

impl Barrier {
    pub(super) fn new(members: usize) -> Self {
        Self((0..members).map(|_| VecDeque::new()).collect())
    }

    /// Adds an arrival, and releases all members if it was the last. `pid` maps a rank to its pid.
    pub(super) fn arrive(
        &mut self,
        rank: usize,
        arrival: Arrival,
        pid: impl Fn(usize) -> Option<u32>,
    ) {
        let Some(waiting) = self.0.get_mut(rank) else { return };
        waiting.push_back(arrival);
        if self.is_complete() {
            // An arrival from a process that has since died must not count for its replacement.
            for (rank, waiting) in self.0.iter_mut().enumerate() {
                waiting.retain(|arrival| Some(arrival.pid) == pid(rank));
            }
        }
        if self.is_complete() {
            for arrival in self.0.iter_mut().filter_map(VecDeque::pop_front) {
                arrival.answer(PASS);
            }
        }
    }

    pub(super) fn reject_all(&mut self, reason: &str) {
        for arrival in self.0.iter_mut().flat_map(|waiting| waiting.drain(..)) {
            arrival.answer(reason.as_bytes());
        }
    }

    fn is_complete(&self) -> bool {
        self.0.iter().all(|waiting| !waiting.is_empty())
    }
}
