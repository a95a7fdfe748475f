//! Passes the calls of another process on, and their answers back.
//!
//! A host forwards to the link of a child, and the owner of a passed proxy to its own service. Each of
//! the two only carries frames to and from its forwarder.

use super::link::{Heard, Port};
use crate::wait::Step;
use crate::wire::{CallNumber, Corruption, Frame, Kind, Withdrawal};
use std::collections::VecDeque;

/// Stands between one caller in another process and the `port` that answers it.
pub(crate) struct Forwarder<P> {
    pub(crate) port: P,
    /// The requests that the port has had no room for yet, in the order of their numbers.
    backlog: VecDeque<Frame>,
    /// The bytes of those requests.
    weight: usize,
}

/// The room that an empty backlog keeps.
const KEPT: usize = 64;

impl<P: Port> Forwarder<P> {
    pub(crate) fn new(port: P) -> Self {
        Self { port, backlog: VecDeque::new(), weight: 0 }
    }

    /// Takes a frame from the caller. Gives one that is to go back at once, if there is any.
    pub(crate) fn request(&mut self, frame: &mut Frame) -> Result<Option<Frame>, Corruption> {
        const DAMAGED: Corruption = Corruption("a request makes no sense");
        match frame.kind {
            Kind::Cancel => {
                let why = frame.withdrawal().ok_or(DAMAGED)?;
                if self.cancel(frame.call, why) {
                    return Ok(Some(Frame::with_number(Kind::Withdrawn, frame.call, why as u64)));
                }
            }
            Kind::Credit => self.port.credit(frame.call, frame.number().ok_or(DAMAGED)?),
            Kind::Release => {
                let has_heard = frame.number().ok_or(DAMAGED)? == Heard::Yes as u64;
                self.port.release(frame.call, if has_heard { Heard::Yes } else { Heard::No });
            }
            _ if self.backlog.is_empty() && self.port.unsent() == 0 => {
                self.port.send(frame);
            }
            _ => {
                self.weight += frame.weight();
                self.backlog.push_back(std::mem::take(frame));
            }
        }
        Ok(None)
    }

    /// Moves some data each way, and overwrites `frame` with the next for the caller, if that is whole.
    pub(crate) fn answer(&mut self, frame: &mut Frame) -> Step<()> {
        let step = self.port.receive(frame);
        let has_sent = self.send_backlog();
        if has_sent && matches!(step, Step::Idle) { Step::Moved } else { step }
    }

    /// The bytes of requests that wait here.
    #[cfg(feature = "net")]
    pub(crate) fn unsent(&self) -> usize {
        self.weight + self.port.unsent()
    }

    /// Withdraws a call, from the backlog or else from the port. True if it is sure never to run.
    fn cancel(&mut self, call: CallNumber, why: Withdrawal) -> bool {
        // The pieces of a call's blobs have its number too, and come before it.
        let after = self.backlog.partition_point(|waiting| waiting.call <= call);
        let waiting = after.checked_sub(1).map(|index| &mut self.backlog[index]);
        let Some(waiting) =
            waiting.filter(|waiting| waiting.call == call && waiting.kind.is_request())
        else {
            return self.port.cancel(call, why);
        };
        // The call is replaced by its failure, which the worker sends back as the answer. That
        // keeps the answers in the order of their numbers.
        self.weight -= waiting.weight();
        *waiting = why.fault().to_frame().of_call(call);
        self.weight += waiting.weight();
        true
    }

    fn send_backlog(&mut self) -> bool {
        let before = self.backlog.len();
        while self.port.unsent() == 0
            && let Some(mut frame) = self.backlog.pop_front()
        {
            self.weight -= frame.weight();
            self.port.send(&mut frame);
        }
        if before > 0 && self.backlog.is_empty() {
            self.backlog.shrink_to(KEPT);
        }
        self.backlog.len() < before
    }
}
