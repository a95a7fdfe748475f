//! Sends a worker's state behind its answers.

use super::incoming::{Callee, Incoming};
use super::{OnPanic, panic};
use crate::deadline::Deadline;
use crate::error::ErrorKind;
use crate::transport::{Ended, Replies};
use crate::wire::{Audience, Fault, Kind, Method};
use std::mem;
use std::time::Duration;

/// Decides after which calls the state is saved, and saves it.
pub(super) struct Saver {
    /// The least time between two saves that nobody asked for.
    interval: Duration,
    /// When the interval since the latest save is over.
    next: Deadline,
    /// Whether a call may have changed the state since it was last saved.
    has_changed: bool,
    on_panic: OnPanic,
    /// Whether the second request has been served, which saves the first state or restores one.
    has_started: bool,
}

impl Saver {
    pub(super) fn new(interval: Duration, on_panic: OnPanic) -> Self {
        Self { interval, next: Deadline::now(), has_changed: false, on_panic, has_started: false }
    }

    /// Sends the answer in `call` to a request of this `kind` and `method`, with the state if that is
    /// due. False if the worker must take no further call.
    pub(super) fn answer(
        &mut self,
        kind: Kind,
        method: u16,
        callee: &mut dyn Callee,
        call: &mut Incoming<'_>,
        replies: &Replies,
    ) -> Result<bool, Ended> {
        let is_start = !mem::replace(&mut self.has_started, true);
        let has_run = kind.is_call() && call.begun;
        self.has_changed |= has_run && !Method::is_read_only(method);
        let is_due = kind == Kind::Save
            || (has_run && self.has_changed && (self.interval.is_zero() || self.next.has_passed()));
        let has_failed = call.frame.kind == Kind::Failure;
        let mut is_fatal = false;
        if is_due && let Err(fault) = save(callee, call, replies)? {
            is_fatal = self.on_panic == OnPanic::Crash && fault.kind == ErrorKind::Panicked;
            call.frame = fault.to_frame();
        }
        // After a failed start, the calls behind it would find a state that nobody expects.
        is_fatal |= is_start && call.frame.kind == Kind::Failure;
        // A save that has failed is tried again only after another change.
        if is_due {
            self.has_changed = false;
        }
        if !self.interval.is_zero() && (is_start || is_due) {
            self.next = Deadline::after(self.interval);
        }
        replies.send(&mut call.frame)?;
        if has_failed {
            replies.announce();
        }
        Ok(!is_fatal)
    }
}

/// Sends the answer in `call` ahead, and puts the state in its place.
fn save(
    callee: &mut dyn Callee,
    call: &mut Incoming<'_>,
    replies: &Replies,
) -> Result<Result<(), Box<Fault>>, Ended> {
    let has_failed = call.frame.kind == Kind::Failure;
    let own_cause = has_failed.then(|| Fault::from_bytes(&call.frame.packet.bytes).cause);
    call.frame.kind = if has_failed { Kind::HeldFailure } else { Kind::HeldReply };
    replies.send_held(&mut call.frame)?;
    call.frame.kind = Kind::Saved;
    call.frame.method = Method::SAVE;
    // A state outlasts this life, and so can hold none of its objects.
    call.format.audience = Audience::STORE;
    let outcome = panic::catch(|| callee.serve(call));
    call.format.audience = Audience::CALLER;
    let mut fault = match outcome {
        Ok(Ok(())) => return Ok(Ok(())),
        Ok(Err(error)) => Fault::from(error).of_save(),
        Err(fault) => fault.of_save(),
    };
    if let Some(cause) = own_cause {
        fault.cause += &format!("; the call itself had failed too: {cause}");
    }
    Ok(Err(fault.into()))
}
