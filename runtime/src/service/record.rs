//! The one record of a call, and what its sender asks for.

use super::keeper::LifeId;
use super::queue::Place;
use super::stream::Stream;
use crate::deadline::Deadline;
use crate::incident::Incident;
use crate::output::Span;
use crate::wire::{Audience, CallNumber, Kind, Method, Object, Packet, Terms};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

/// Names a record. It is used again once the outcome is there and the caller has left.
pub(crate) type CallId = usize;
/// The number of a call, counted from 1 in the order in which calls were made. Unlike an id, it is
/// never reused.
pub(crate) type Serial = u64;
/// How a call has ended. The value of one that has succeeded is in a packet that is passed beside
/// this.
pub(crate) type Outcome = Result<(), Incident>;

/// One call, from when it is made until its outcome is taken.
#[derive(Debug)]
pub(super) struct Record {
    pub(super) serial: Serial,
    pub(super) stage: Stage,
    pub(super) method: &'static Method,
    pub(super) errand: Errand,
    pub(super) terms: Terms,
    /// The one life that may take the call. Without one, any life may.
    pub(super) target: Option<LifeId>,
    /// When it passes the `queue_timeout`.
    pub(super) expiry: Deadline,
    /// The arguments, for as long as they may have to be sent. Later, a callback's arguments or the
    /// reply.
    pub(super) packet: Packet,
    pub(super) failure: Option<Incident>,
    /// The call's stream, once that has opened.
    pub(super) stream: Option<Box<Stream>>,
    pub(super) waiter: Option<Waiter>,
    /// The tracing span in which the call was made, until its outcome comes.
    pub(super) span: Option<Arc<Span>>,
    /// The number of the life that had the call last, by which that life's console is found.
    pub(super) life_number: u32,
    pub(super) history: History,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    /// The record is not in use.
    Free,
    /// It waits for something other than a life's answer, such as a shutdown.
    Waiting,
    /// It is in the service's queue, or in that of its target.
    Queued(Place),
    Sent {
        life: LifeId,
        number: CallNumber,
    },
    Done,
}

/// What a call is for.
#[derive(Clone, Debug)]
pub(crate) enum Errand {
    /// To run a method of this object, or to have an owner act on a request for its handle.
    Call(Object),
    /// To have the worker do what a frame of this kind asks for: to save its state, to fork, or to run a
    /// method for a holder of another build.
    Order(Kind),
    /// To pin the life that takes it.
    Pin(Arc<Grant>),
    /// To wait for something other than an answer. Such a record is never sent.
    Wait,
}

/// What has happened to a call on its way.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History {
    /// Whether its caller has left.
    pub(super) is_abandoned: bool,
    /// Whether it was cancelled when it may have begun.
    pub(super) is_cancelled: bool,
    /// Whether its life has been told to skip it for a reason other than a cancel.
    pub(super) was_refused: bool,
    /// Whether some life that has ended may have begun it.
    pub(super) may_have_run: bool,
    /// Whether some life has been ended because its time limit ran out.
    pub(super) has_overrun: bool,
    /// How many lives have ended while it was the next to begin.
    pub(super) returns: u16,
    pub(super) callback: Callback,
}

/// Whose turn it is, in a call that has callbacks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Callback {
    /// It is the worker's turn.
    #[default]
    None,
    /// The callback with this index is to be run. Its arguments are in the record's packet.
    Asked(u16),
    /// The caller has taken the arguments, and owes the answer.
    Running,
}

/// A thread or a task that is to be woken when a call is ready.
#[derive(Debug)]
pub(crate) struct Waiter {
    pub(crate) waker: Waker,
    pub(crate) reading: Reading,
}

/// Who reads the link for a [`Waiter`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reading {
    /// The waiter reads the link itself, or can wait until some other caller does. A crash still
    /// wakes it at once, since the monitor sees that anyway.
    ByCallers,
    /// The monitor reads the link, and so has to wake for each answer.
    ByMonitor,
}

impl Waiter {
    #[inline]
    pub(super) fn needs_monitor(&self) -> bool {
        self.reading == Reading::ByMonitor
    }
}

/// All of a call but its arguments.
#[derive(Debug)]
pub(crate) struct Request<'a> {
    pub(crate) method: &'static Method,
    pub(crate) errand: Errand,
    pub(crate) terms: Terms,
    pub(crate) pin: Option<&'a Grant>,
    pub(crate) span: Option<Arc<Span>>,
    /// Whether its sender can be made to wait while too much is queued.
    pub(crate) waits_for_room: bool,
}

/// Ties calls to one life: those through a pin, or those to its objects. It changes only under the service's lock.
#[derive(Debug, Default)]
pub(crate) struct Grant {
    /// The call that asks for the pin.
    pub(super) request: OnceLock<(CallId, Serial)>,
    pub(super) life: OnceLock<LifeId>,
    /// The audience of the calls through a pin, once the pin has its life.
    pub(crate) audience: OnceLock<Audience>,
    /// What ended the life, once that has ended.
    pub(crate) end: OnceLock<Incident>,
}

impl Record {
    pub(super) fn unused() -> Self {
        static NONE: Method = Method::named("");
        Self {
            serial: 0,
            stage: Stage::Free,
            method: &NONE,
            errand: Errand::Wait,
            terms: Terms::default(),
            target: None,
            expiry: Deadline::Never,
            packet: Packet::default(),
            failure: None,
            stream: None,
            waiter: None,
            span: None,
            life_number: 0,
            history: History::default(),
        }
    }

    /// Whether there is an outcome, a part of a stream or a callback to be taken.
    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        matches!(self.stage, Stage::Done)
            || self.stream.as_ref().is_some_and(|stream| stream.is_ready())
            || matches!(self.history.callback, Callback::Asked(_))
    }

    /// Whether it waits in the service's queue, for any life.
    pub(super) fn is_in_queue(&self) -> bool {
        matches!(self.stage, Stage::Queued(_)) && self.target.is_none()
    }

    /// The failure of this call, which `cause` has cut off. Unless the call may have run or is the
    /// culprit, the wording says that its turn never came.
    pub(super) fn cut_off_by(&self, cause: &Incident, blame: Blame) -> Incident {
        let may_have_run = self.history.may_have_run;
        cause.reworded(|error| {
            if may_have_run || blame == Blame::Culprit {
                error.with_method(self.method.name).with_may_have_run(may_have_run)
            } else {
                error.before_turn_of(self.method.name)
            }
        })
    }
}

/// What a call has to do with the failure that cuts it off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Blame {
    /// The failure names this call's method.
    Culprit,
    Bystander,
}

impl Request<'_> {
    #[inline]
    pub(crate) fn new(method: &'static Method, errand: Errand) -> Self {
        Self {
            method,
            errand,
            terms: Terms::default(),
            pin: None,
            span: None,
            waits_for_room: false,
        }
    }
}

impl Errand {
    /// To run a method of the worker's own struct.
    pub(crate) const METHOD: Self = Self::Call(Object::Root);
}

impl Grant {
    /// The life that calls are tied to. `None` before a pin is granted, and once the life has
    /// ended.
    #[inline]
    pub(crate) fn living(&self) -> Option<LifeId> {
        self.life.get().copied().filter(|_| self.end.get().is_none())
    }

    /// A number that no other pin of the service has.
    pub(crate) fn serial(&self) -> Option<Serial> {
        self.request.get().map(|(_, serial)| *serial)
    }
}
