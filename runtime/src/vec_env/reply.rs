//! The reply to one request for ops, which comes whole or in parts.

use super::columns::{OpResult, OpResults};
use crate::api::{Items, Pending};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::service::{ItemBuffer, Ticket};
use crate::wait::Step;
use crate::wire::{Message, SpareFrame};

pub(super) enum Reply<I> {
    Whole(Pending<OpResults<I>>),
    /// A stream that has not opened yet.
    Opening(Pending<Items<OpResult<I>>>),
    /// An open stream, and the items that have been taken from it already.
    Parts(Items<OpResult<I>>, ItemBuffer),
}

/// What a [`Reply`] gives. After a part it gives more.
pub(super) enum Piece<I> {
    Part(OpResult<I>),
    /// All results that did not come as parts.
    Rest(OpResults<I>),
}

impl<I: Message + Default> Reply<I> {
    /// Takes the next piece, without waiting for the worker. What the worker has printed before that piece
    /// gets until `deadline` to come out.
    #[inline]
    pub(super) fn try_next(&mut self, deadline: Deadline) -> Step<Result<Piece<I>>> {
        match self {
            Self::Whole(pending) => {
                try_take(pending, deadline).map(|results| results.map(Piece::Rest))
            }
            Self::Opening(pending) => match try_take(pending, deadline) {
                Step::Done(Ok(items)) => {
                    *self = Self::Parts(items, ItemBuffer::default());
                    Step::Moved
                }
                Step::Done(Err(error)) => Step::Done(Err(error)),
                Step::Moved => Step::Moved,
                Step::Idle => Step::Idle,
            },
            Self::Parts(items, ahead) => items.try_next(ahead, deadline).map(|item| match item {
                Some(part) => part.map(Piece::Part),
                None => Ok(Piece::Rest(OpResults::none())),
            }),
        }
    }

    /// What to sleep on for the next piece.
    pub(super) fn ticket(&self) -> &Ticket {
        match self {
            Self::Whole(pending) => &pending.ticket,
            Self::Opening(pending) => &pending.ticket,
            Self::Parts(items, _) => items.ticket().expect("a reply is dropped when it ends"),
        }
    }
}

#[inline]
fn try_take<T>(pending: &mut Pending<T>, deadline: Deadline) -> Step<Result<T>> {
    let packet = &mut SpareFrame::take().packet;
    pending.ticket.try_take(packet).map(|outcome| {
        pending.ticket.flush_output(deadline);
        pending.finish(outcome, packet)
    })
}
