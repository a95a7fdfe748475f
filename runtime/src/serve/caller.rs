//! A worker's caller, as a running call sees it: what can be sent to it, and waited for, before the answer.

use super::home::{self, Local};
use super::{Pace, lending};
use crate::error::{Error, ErrorKind, Result};
use crate::transport::{CancelFlag, Ended, Replies, Requests};
use crate::wire::{CallNumber, Corruption, Exports, Extras, Fault, Frame, Kind};
use crate::wire::{ObjectId, Packet, WINDOW};
use std::sync::Arc;

pub(super) struct Caller {
    pub(super) requests: Requests,
    pub(super) replies: Arc<Replies>,
    /// Why the worker cannot go on, if a stream or a callback has found that.
    pub(super) ended: Option<Ended>,
    cancel: CancelFlag,
    /// The objects of the latest answer that had extras. The next objects are numbered from where these end.
    exports: Exports,
    /// The frame that tells the caller of `exports`. It is kept so that its memory is used again.
    announcement: Frame,
}

impl Caller {
    /// `life` is the caller's number for this life.
    pub(super) fn new(requests: Requests, replies: Arc<Replies>, life: u64) -> Self {
        Extras::reuse_on_this_thread();
        Self {
            cancel: requests.cancel_flag(),
            requests,
            replies,
            ended: None,
            exports: Exports { life, numbers: 0..0 },
            announcement: Frame::default(),
        }
    }

    pub(super) fn open_stream(&mut self, frame: &mut Frame, pace: Pace) -> Result<()> {
        frame.packet.clear();
        frame.packet.bytes.extend(first_credit(pace).to_le_bytes());
        self.send(Kind::Open, frame)
    }

    /// Waits until a stream that has `streamed` so much may go on. False if it is cancelled.
    #[inline]
    pub(super) fn wait_for_reader(
        &mut self,
        call: CallNumber,
        streamed: u64,
        pace: Pace,
    ) -> Result<bool> {
        let waited = self.replies.wait_for_reader(call, |credit| {
            streamed < credit.max(first_credit(pace)) || self.cancel.is_set()
        });
        self.check(waited)?;
        Ok(!self.cancel.is_set())
    }

    pub(super) fn check_not_cancelled(&self) -> Result<()> {
        if self.cancel.is_set() {
            return Err(Error::new(ErrorKind::Cancelled, "its caller withdrew the stream"));
        }
        Ok(())
    }

    /// Sends `frame` as a callback, and overwrites it with the answer. The caller sends nothing else until
    /// the call has ended, so that is the next frame to come.
    pub(super) fn call_back(&mut self, frame: &mut Frame) {
        let answered = self.send(Kind::Callback, frame).and_then(|()| {
            let read = self.requests.read_answer(frame).and(match frame.kind {
                Kind::Return | Kind::Unwind => Ok(()),
                _ => Err(Ended::Corrupted(Corruption("a callback was answered with a request"))),
            });
            self.check(read)
        });
        if let Err(error) = answered {
            *frame = Fault::from(error).stand_in_for(Kind::Return);
        }
    }

    /// Takes note of the proxies in an answer to `call`, and exports its objects.
    pub(super) fn give_out(&mut self, packet: &mut Packet, call: CallNumber) -> Result<()> {
        lending::give_out(packet);
        let Exports { life, numbers } = &mut self.exports;
        numbers.start = numbers.end;
        packet.take_objects(|object| {
            let object = object.downcast::<Local>().expect("a worker exports only its own");
            home::export(ObjectId { life: *life, number: numbers.end }, object);
            numbers.end += 1;
        });
        if numbers.is_empty() {
            return Ok(());
        }
        self.exports.write(&mut self.announcement);
        self.announcement.call = call;
        let sent = self.replies.send_held(&mut self.announcement);
        self.check(sent)
    }

    #[inline]
    pub(super) fn send(&mut self, kind: Kind, frame: &mut Frame) -> Result<()> {
        frame.kind = kind;
        let sent = self.replies.send(frame);
        frame.packet.clear();
        self.check(sent)
    }

    /// Turns the end of the link into an error for the running call, and remembers it for the loop.
    #[inline]
    fn check(&mut self, outcome: Result<(), Ended>) -> Result<()> {
        outcome.map_err(|ended| {
            self.ended = Some(ended);
            Error::new(ErrorKind::Stopped, "its caller is gone")
        })
    }
}

fn first_credit(pace: Pace) -> u64 {
    match pace {
        Pace::OnDemand => 0,
        Pace::Ahead => WINDOW,
    }
}
