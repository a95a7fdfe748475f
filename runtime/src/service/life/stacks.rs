//! The requests for a life's stack.

use crate::deadline::Deadline;
use crate::incident::Incident;
use crate::service::CallId;
use crate::service::records::Records;
use crate::wire::Packet;
use std::time::Duration;

/// The calls that wait for a stack, and when they give up.
#[derive(Debug)]
pub(super) struct StackRequests {
    calls: Vec<CallId>,
    pub(super) due: Deadline,
    /// The time that the link has asked for.
    pub(super) limit: Duration,
}

impl StackRequests {
    pub(super) fn new() -> Self {
        Self { calls: Vec::new(), due: Deadline::Never, limit: Duration::ZERO }
    }

    pub(super) fn add(&mut self, call: CallId, limit: Duration) {
        self.calls.push(call);
        self.limit = limit;
        self.due = self.due.min(Deadline::after(limit));
    }

    /// Gives each waiting call the encoded `stack`, or the reason why there is none.
    pub(super) fn answer(&mut self, stack: &Result<Packet, Incident>, records: &mut Records) {
        self.due = Deadline::Never;
        for id in self.calls.drain(..) {
            match stack.clone() {
                Ok(mut packet) => records.reply(id, &mut packet),
                Err(failure) => records.resolve(id, Err(failure)),
            }
        }
    }
}
