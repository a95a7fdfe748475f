//! The owner's side of a loan: a thread that carries each holder's frames to and from its forwarder.
//!
//! It never waits for one holder or one call, so a frozen holder delays no other.

use super::borrower::Borrower;
use super::lent::Lent;
use super::passing::WorkerType;
use super::pipe::{Arrival, Pipe, RETRY};
use super::session::Opening;
use crate::controller::Target;
use crate::data::Inbox;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind};
use crate::launch::Forwarder;
use crate::service::Awaits;
use crate::transport::WaitPermit;
use crate::wait::{self, SpinPolicy, Step, Wait};
use crate::wire::{self, Codec, Frame, WholeError};
use std::rc::Rc;
use std::task::Waker;

/// Serves all holders of one loan.
pub(super) struct Lender {
    holders: Vec<Holder>,
    entrance: Inbox,
    lent: Rc<Lent>,
    /// The latest request, or the latest answer.
    frame: Frame,
}

struct Holder {
    pipe: Pipe,
    forwarder: Forwarder<Borrower>,
}

/// The most frames that are moved for one holder, each way, before the others have their turn.
const BATCH: usize = 64;

impl Lender {
    pub(super) fn new(target: Target, worker_type: WorkerType, entrance: Inbox) -> Self {
        let lent = Rc::new(Lent::new(target, worker_type));
        Self { holders: Vec::new(), entrance, lent, frame: Frame::default() }
    }

    /// Returns once the loan has no holder left.
    pub(super) fn run(mut self) {
        wait::block(&mut self, SpinPolicy::NEVER, Deadline::Never);
        // The holders' last frames may say that a failure was not heard, which leaves it to
        // `watch`.
        for mut holder in std::mem::take(&mut self.holders) {
            while let Step::Moved = holder.listen(&mut self.frame) {}
        }
    }

    /// Takes in a session that has come through the entrance. One that cannot be set up is dropped,
    /// which its holder sees as a closed pipe. `Done` once nobody has the entrance any more.
    fn admit(&mut self) -> Step<()> {
        let packet = &mut self.frame.packet;
        packet.clear();
        let opening = match self.entrance.try_pop(packet) {
            Ok(false) => return Step::Idle,
            Err(error) if error.kind() == ErrorKind::Stopped => return Step::Done(()),
            popped => popped.and_then(|_| wire::decode_from(Codec::Compact, packet)),
        };
        if let Ok(Opening { requests, answers, is_foreign }) = opening
            && let Ok(requests) = Inbox::new(requests)
        {
            let forwarder = Forwarder::new(Borrower::new(self.lent.clone(), is_foreign));
            self.holders.push(Holder { pipe: Pipe::new(requests, answers), forwarder });
        }
        Step::Moved
    }
}

impl Holder {
    /// Acts on some of the holder's requests. `Done` if the holder is gone, or has sent what makes
    /// no sense.
    fn listen(&mut self, frame: &mut Frame) -> Step<()> {
        for count in 0..BATCH {
            match self.pipe.receive(frame) {
                Ok(Arrival::Nothing) => return Step::moved_if(count > 0),
                Ok(Arrival::NoRoom(no_room)) => self.forwarder.port.refuse(frame, no_room),
                Ok(Arrival::Whole) if self.forwarder.request(frame).is_ok() => {}
                _ => return Step::Done(()),
            }
        }
        Step::Moved
    }

    /// Sends some of the holder's answers. True if there were any.
    fn answer(&mut self, frame: &mut Frame) -> bool {
        // An answer that cannot be carried is replaced by an error. If that cuts a stream off, the
        // stream is dropped when the holder says what became of the error.
        let stand_in = |answer: &Frame, error: Error| {
            Some(WholeError::frame(answer.call, &error.with_may_have_run(true)))
        };
        let mut has_moved = self.pipe.flush(stand_in);
        for _ in 0..BATCH {
            match self.forwarder.answer(frame) {
                Step::Idle => break,
                Step::Moved => {}
                Step::Done(()) => self.pipe.send(frame, stand_in),
            }
            has_moved = true;
        }
        frame.packet.clear();
        has_moved
    }
}

impl Wait for Lender {
    type Output = ();

    fn look(&mut self) -> Step<()> {
        let mut has_moved = match self.admit() {
            Step::Done(()) => return Step::Done(()),
            step => matches!(step, Step::Moved),
        };
        let Self { holders, frame, lent, .. } = self;
        holders.retain_mut(|holder| {
            let step = holder.listen(frame);
            has_moved |= !matches!(step, Step::Idle);
            !matches!(step, Step::Done(()))
        });
        // The result of this pump is ignored, since answers to the owner's own calls are no reason
        // to stay awake.
        if holders.iter().any(|holder| holder.forwarder.port.awaited().next().is_some()) {
            lent.target.core().admin().pump();
        }
        for holder in holders {
            has_moved |= holder.answer(frame);
        }
        Step::moved_if(has_moved)
    }

    fn sleep(&mut self, _: Deadline) -> Step<()> {
        let is_held_up = self.holders.iter().any(|holder| holder.pipe.unsent() > 0);
        let deadline = if is_held_up { Deadline::after(RETRY) } else { Deadline::Never };
        let (inboxes, borrowers): (Vec<_>, Vec<_>) = self
            .holders
            .iter_mut()
            .map(|holder| (&mut holder.pipe.inbox, &holder.forwarder.port))
            .unzip();
        // This gives false if something has come already, so that there is no need to sleep.
        let subscribe = |waker: Waker| {
            let mut inboxes = inboxes.into_iter().chain([&mut self.entrance]);
            let has_request = inboxes.any(|inbox| inbox.subscribe(&waker));
            !has_request && borrowers.iter().all(|borrower| borrower.ready.subscribe(waker.clone()))
        };
        let mut awaited = borrowers.iter().flat_map(|borrower| borrower.awaited());
        if let Some(ticket) = awaited.next() {
            let awaits = if awaited.next().is_some() { Awaits::AnyCall } else { Awaits::ThisCall };
            ticket.sleeper().sleep_once(deadline, awaits, subscribe);
        } else {
            let permit = WaitPermit::detached();
            if subscribe(permit.waker()) {
                permit.sleep(deadline);
            }
        }
        Step::Idle
    }
}
