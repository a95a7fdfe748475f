//! A holder's side of a loan: the launcher and the link of its one life.

use super::pipe::{Arrival, Pipe, RETRY};
use crate::data::{AUDIT, Inbox, PacketQueue, WhenFull};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{Exit, Force, LaunchConfig, Launcher, Link, LinkEvent, Peer, Port};
use crate::monitor::Watch;
use crate::serve::lending;
use crate::transport::ReplySignal;
use crate::wait::Step;
use crate::wire::{self, CallNumber, Codec, Fault, Frame, Kind, Packet, WholeError};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

/// What a holder has of a loan, which is also the launcher of its service. It keeps the loan open
/// for as long as any call may need that.
pub(super) struct Borrowed {
    pub(super) loan: u64,
    pub(super) entrance: PacketQueue,
    pub(super) is_foreign: bool,
}

/// What a holder sends through the entrance: the far ends of its pipe.
#[derive(Serialize, Deserialize)]
pub(super) struct Opening {
    pub(super) requests: PacketQueue,
    pub(super) answers: PacketQueue,
    pub(super) is_foreign: bool,
}

/// The link from a holder to the owner.
struct Session {
    name: Arc<str>,
    pipe: Pipe,
    /// The answers that are made on this side, for calls that the owner never gets.
    answers: VecDeque<Frame>,
    watch: Watch,
    waker: Waker,
    /// Why the session has ended.
    end: Option<Error>,
}

/// Every life's first request is for its constructor.
const CONSTRUCTOR: CallNumber = 1;

impl Launcher for Borrowed {
    /// This succeeds even if the owner is gone. Each call then fails with that.
    fn launch(&self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        let forth = PacketQueue::pair(None)?;
        let [their_answers, answers] = PacketQueue::reverse(&forth)?;
        let [requests, their_requests] = forth;
        let opening = Opening {
            requests: their_requests,
            answers: their_answers,
            is_foreign: self.is_foreign,
        };
        let opening = wire::encode(Codec::Compact, &opening, usize::MAX)?;
        match self.entrance.push(&opening, WhenFull::Wait) {
            Err(error) if error.kind() != ErrorKind::Stopped => return Err(error),
            // Every holder can write to the entrance's memory, and may have undone the subscription.
            _ => self.entrance.wake_receivers(),
        }
        Ok(Box::new(Session {
            name: config.name.clone(),
            pipe: Pipe::new(Inbox::new(answers)?, requests),
            answers: VecDeque::new(),
            watch,
            waker: watch.waker(),
            end: None,
        }))
    }

    fn peer(&self) -> Peer {
        Peer::Owner
    }

    fn shares_logger(&self) -> bool {
        true
    }
}

impl Session {
    /// Makes up for a `request` that cannot be carried. A call gets a failure, which is added to
    /// `answers`. For the answer to a callback, this gives the frame that is to go in its place.
    fn make_up_for(
        request: &Frame,
        error: Error,
        name: &Arc<str>,
        answers: &mut VecDeque<Frame>,
    ) -> Option<Frame> {
        let error = explain_end(error).with_worker(name.clone());
        if request.kind.is_call() {
            answers.push_back(WholeError::frame(request.call, &error));
        }
        if request.kind != Kind::Return {
            return None;
        }
        Some(Fault::from(error).stand_in_for(Kind::Return).of_call(request.call))
    }
}

impl Port for Session {
    fn send(&mut self, frame: &mut Frame) -> usize {
        if frame.kind == Kind::Call && frame.call == CONSTRUCTOR {
            // The worker has been built already.
            self.answers.push_back(Frame::new(Kind::Reply, Packet::default()).of_call(CONSTRUCTOR));
            return 0;
        }
        lending::give_out(&frame.packet);
        self.pipe.send(frame, |request, error| {
            Self::make_up_for(request, error, &self.name, &mut self.answers)
        });
        self.unsent()
    }

    fn receive(&mut self, frame: &mut Frame) -> Step<()> {
        let has_sent = self.pipe.flush(|request, error| {
            Self::make_up_for(request, error, &self.name, &mut self.answers)
        });
        if let Some(answer) = self.answers.pop_front() {
            *frame = answer;
            return Step::Done(());
        } else if self.end.is_some() {
            return Step::Idle;
        }
        match self.pipe.receive(frame) {
            Ok(Arrival::Nothing) => return Step::moved_if(has_sent),
            Ok(Arrival::Whole) => {}
            Ok(Arrival::NoRoom(no_room)) => {
                let error = no_room.with_worker(self.name.clone()).with_may_have_run(true);
                *frame = WholeError::frame(frame.call, &error);
            }
            Err(error) => {
                self.end = Some(explain_end(error));
                self.watch.fire();
                return Step::Idle;
            }
        }
        Step::Done(())
    }

    fn unsent(&self) -> usize {
        self.pipe.unsent()
    }
}

impl Link for Session {
    fn signal(&self) -> Option<&Arc<ReplySignal>> {
        None
    }

    fn subscribe(&mut self, _: u32) -> bool {
        if self.pipe.unsent() > 0 {
            self.watch.fire_at(Deadline::after(RETRY));
        }
        !self.answers.is_empty() || (self.end.is_none() && self.pipe.inbox.subscribe(&self.waker))
    }

    fn pid(&self) -> Option<u32> {
        None
    }

    fn request_stack(&mut self) -> Result<Duration> {
        Err(Error::config("only the process that spawned a worker can ask for its stack"))
    }

    /// A holder can only hang up. It does so if the owner has broken the protocol.
    fn force(&mut self, _: Force) {
        self.end.get_or_insert(Error::new(
            ErrorKind::Protocol,
            "its owner has sent what makes no sense",
        ));
        self.watch.fire();
    }

    /// A stray write may have undone the subscription of either side.
    fn audit(&mut self) {
        self.pipe.wake_far_end();
        self.pipe.inbox.wake_by(Deadline::after(AUDIT));
    }

    fn next_event(&mut self) -> Option<LinkEvent> {
        Some(LinkEvent::Exit(Exit::new(Fault::from(self.end.clone()?), None)))
    }
}

impl fmt::Debug for Borrowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Borrowed").field("loan", &self.loan).finish_non_exhaustive()
    }
}

/// Rewords the error of a closed queue as the end of the owner.
fn explain_end(error: Error) -> Error {
    if error.kind() != ErrorKind::Stopped {
        return error;
    }
    let cause = "the process that spawned it is gone, or has no room for another caller";
    Error::new(ErrorKind::Died, cause).with_state_lost()
}
