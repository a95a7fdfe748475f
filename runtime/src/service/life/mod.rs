//! One process or thread, from its launch to its exit: its link, and the requests that it has in flight.
//!
//! A life knows nothing of what follows it. It holds the state, and four views do the work:
//! [`Sender`] writes requests, [`SentCall`] follows one of them up, [`Handler`] acts on the frames
//! that come back, and [`Round`] is what the monitor does.
//!
//! Most calls and answers need nothing but to be passed on. A life is *eager* while that is not so, as when
//! calls wait for it or its door is about to shut: each call and each answer then puts it on the agenda.
//! A life that is not eager and has no request is *quiet*, and only such a life takes a direct call.

mod clock;
mod door;
mod expiry;
mod flights;
mod gate;
mod handler;
mod health;
mod imports;
mod own;
mod round;
mod sender;
mod sent_call;
mod stacks;
mod trust;

pub(super) use clock::Alarm;
pub(super) use handler::{Handler, LifeEvent, Unlisted};
pub(super) use imports::Imports;
pub(crate) use own::SAVE;
pub(super) use round::{Needs, Round};
pub(super) use trust::Trust;

use super::keeper::{LifeId, Load, Plan, Role};
use super::queue::Queue;
use super::record::{CallId, Serial};
use super::records::Records;
use crate::deadline::{Deadline, Timer};
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use crate::launch::{LaunchConfig, Launcher, LazyLink, Peer, Port};
use crate::output::Transcript;
use crate::serve::OnPanic;
use crate::wire::{Audience, CallingThread, Codec, Fault, Frame, Method, Withdrawal};
use clock::{Backoff, Excuses};
use door::Door;
use expiry::ExpiryCursor;
use flights::{Flight, Flights, Purpose};
use gate::Gate;
use health::Health;
use own::OwnRequests;
use sender::Sender;
use sent_call::SentCall;
use stacks::StackRequests;
use std::cell::Cell;
use std::sync::Arc;

/// One process or thread. None of its methods blocks.
pub(super) struct Life {
    pub(super) id: LifeId,
    /// The keeper's number for it, from which its name and its console follow.
    pub(super) number: usize,
    pub(super) role: Role,
    pub(super) name: Arc<str>,
    pub(super) transcript: Option<Arc<Transcript>>,
    pub(super) link: LazyLink,
    /// The latest frame that has come.
    frame: Frame,
    gate: Gate,
    trust: Trust,
    flights: Flights,
    pub(super) own: OwnRequests,
    /// Whether it is still to be sent a `Stop`, which follows the calls in `queue`.
    owes_stop: bool,
    /// The waiting calls that only this life can take: those through a pin, or to its objects.
    pub(super) queue: Queue<CallId>,
    pub(super) door: Door,
    pub(super) imports: Imports,
    /// The audience of the messages that are sure to go to this life.
    pub(super) audience: Audience,
    /// The calls whose streams are open. Only the owner of a passed proxy sends several at a time.
    pub(super) streams: Vec<CallId>,
    health: Health,
    stacks: StackRequests,
    pub(super) alarm: Alarm,
    /// Whether this side enforces the time limits of its calls.
    keeps_limits: bool,
    excuses: Excuses,
    /// Whether the record of some call in flight still holds resources among its arguments.
    keeps_resources: bool,
    /// When to look again whether such a call has begun.
    backoff: Backoff,
    expiry: ExpiryCursor,
    /// Whether the dispatcher lists it as free.
    pub(super) is_offered: bool,
    /// Whether each call and each answer puts it on the agenda. [`Round::arm`] decides that.
    is_eager: bool,
    /// Whether the worker has said that it uses more memory than its recycling rule allows.
    is_oversize: bool,
    /// Whether the keeper may believe that it is lending, and so has to hear when that is over.
    seems_lending: Cell<bool>,
    codec: Codec,
    on_panic: OnPanic,
}

/// A call that a life had been sent when it ended.
pub(super) struct CutOff {
    pub(super) id: CallId,
    /// Whether it was running, or the next to begin.
    pub(super) is_first: bool,
}

/// All that makes a new life.
pub(super) struct Birth<'a> {
    pub(super) id: LifeId,
    pub(super) number: usize,
    pub(super) role: Role,
    pub(super) link: LazyLink,
    pub(super) alarm: Alarm,
    pub(super) imports: Imports,
    pub(super) audience: Audience,
    pub(super) launcher: &'a dyn Launcher,
    pub(super) transcript: Option<Arc<Transcript>>,
    pub(super) config: &'a LaunchConfig,
    pub(super) plan: &'a Plan,
}

/// Changes.
impl Life {
    pub(super) fn new(birth: Birth<'_>) -> Self {
        let Birth { launcher, config, .. } = birth;
        let trust = Trust::of(&config.settings);
        Self {
            id: birth.id,
            number: birth.number,
            role: birth.role,
            name: config.name.clone(),
            transcript: birth.transcript,
            link: birth.link,
            frame: Frame::default(),
            gate: Gate::new(launcher.peer(), trust, &config.settings),
            trust,
            flights: Flights::new(),
            own: OwnRequests::default(),
            owes_stop: false,
            queue: Queue::new(),
            door: Door::new(birth.plan),
            imports: birth.imports,
            audience: birth.audience,
            streams: Vec::new(),
            health: Health::new(),
            stacks: StackRequests::new(),
            alarm: birth.alarm,
            keeps_limits: launcher.keeps_limits(),
            excuses: Excuses::default(),
            backoff: Backoff::default(),
            keeps_resources: false,
            expiry: ExpiryCursor::default(),
            is_offered: false,
            is_eager: true,
            is_oversize: false,
            seems_lending: Cell::new(false),
            codec: config.settings.codec,
            on_panic: config.settings.on_panic,
        }
    }

    /// Ends the life after its calls and within `grace`. With no grace it is killed at once.
    pub(super) fn end(&mut self, grace: Option<Timer>) {
        self.owes_stop |= grace.is_some() && !self.health.is_ordered_to_end();
        self.health.order_end(grace, &mut self.link);
    }

    #[inline(always)]
    pub(super) fn sender(&mut self) -> Sender<'_> {
        Sender(self)
    }

    /// The call `id`, which must have been sent to this life.
    #[inline]
    pub(super) fn sent_call<'a>(
        &'a mut self,
        id: CallId,
        records: &'a mut Records,
    ) -> SentCall<'a> {
        SentCall { id, life: self, records }
    }

    /// Fails the call of the flight at `index`, which the worker is now sure to pass over.
    fn on_withdrawn(&mut self, index: usize, why: Withdrawal, records: &mut Records) {
        let flight = *self.flights.get(index);
        if let Some(id) = flight.call().filter(|id| records[*id].stream.is_none()) {
            self.flights.withdraw(index);
            let fault = why.fault().with_may_have_run(!self.trust.believes_withdrawals);
            records.resolve(id, Err(self.failure_of(flight.method, fault).into()));
        }
    }

    /// Asks the worker for its stack, which becomes the value of the record `id`.
    pub(super) fn request_stack(&mut self, id: CallId, records: &mut Records) {
        match self.link.request_stack() {
            Ok(limit) => self.stacks.add(id, limit),
            Err(error) => records.resolve(id, Err(error.with_worker(self.name.clone()).into())),
        }
        records.agenda.touch(self.id);
    }

    /// Tells the life's pins, objects, sleepers and requests for a stack that it has ended of
    /// `cause`. Gives its calls in flight, which the caller has to settle.
    pub(super) fn close(&mut self, cause: &Incident, records: &mut Records) -> Vec<CutOff> {
        self.stacks.answer(&Err(cause.clone()), records);
        let loss = cause.reworded(Error::with_state_lost);
        for grant in self.door.pins.drain(..) {
            grant.end.get_or_init(|| loss.clone());
        }
        self.imports.close(loss);
        // A thread that sleeps on this signal would never hear the next life's.
        if let Some(signal) = self.link.signal() {
            signal.interrupt();
        }
        let cut_off = |(index, flight): (usize, &Flight)| {
            Some(CutOff { id: flight.call()?, is_first: index == 0 })
        };
        self.flights.iter().enumerate().filter_map(cut_off).collect()
    }

    /// True if the keeper has to hear that it has begun or ceased to lend.
    pub(super) fn note_lending(&mut self) -> bool {
        let is_lending = self.is_lending();
        self.seems_lending.replace(is_lending) != is_lending
    }
}

/// Questions.
impl Life {
    /// Whether its link takes a request now.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.link.unsent() == 0 && self.health.is_sound && self.flights.barrier().is_none()
    }

    /// Whether it would now take a call that is tied to it.
    #[inline]
    pub(super) fn takes_own_calls(&self) -> bool {
        self.has_room() && !self.is_ordered_to_end()
    }

    /// The thread whose callbacks it waits for, before it takes another call.
    pub(super) fn calling_thread(&self, records: &Records) -> Option<CallingThread> {
        records[self.flights.barrier()?.call()?].terms.calls_back
    }

    /// Whether others hold one of its objects, or use a worker that it has spawned.
    fn is_lending(&self) -> bool {
        self.imports.is_any_held() || self.link.get().is_some_and(|link| link.is_lending())
    }

    #[inline]
    pub(super) fn is_below_depth(&self) -> bool {
        self.flights.len() < self.door.depth
    }

    /// Whether it would take a new call from the queue now.
    #[inline]
    pub(super) fn takes_next_call(&self) -> bool {
        self.is_below_depth() && self.has_room() && self.door.admits(Serial::MAX)
    }

    /// Whether the life has to go on the agenda after a call or an answer. That is not so between
    /// plain calls, once the monitor is sure to come in time for the running limit and for an
    /// audit.
    #[inline]
    pub(super) fn needs_attention(&self) -> bool {
        let is_limit_covered = !self.flights.has_limits()
            || (!self.flights.has_limit_behind() && self.alarm.tick < self.flights.timer.due());
        let is_audited = self.alarm.audit != Deadline::Never;
        self.is_eager || self.door.is_narrow() || !is_limit_covered || !is_audited
    }

    /// The bytes of a call that waits in the link behind another call. They count as queued.
    pub(super) fn unsent(&self) -> usize {
        if self.flights.len() > 1 && !self.own.is_starting() { self.link.unsent() } else { 0 }
    }

    /// Whether it has no request, and one more call would need nothing but its reply.
    #[inline(always)]
    pub(super) fn is_quiet(&self) -> bool {
        !self.has_flights() && !self.is_eager && !self.door.is_narrow()
    }

    /// Whether any request is unanswered.
    #[inline]
    pub(super) fn has_flights(&self) -> bool {
        self.flights.len() > 0
    }

    /// Whether the link has anything to move: an answer that is owed, or the rest of a frame that
    /// gets none.
    #[inline]
    pub(super) fn has_traffic(&self) -> bool {
        self.has_flights() || self.link.unsent() > 0
    }

    /// How many of its calls are running, or are still to be run.
    pub(super) fn calls(&self) -> usize {
        self.flights.calls() + self.queue.len()
    }

    /// Its calls in flight, oldest first.
    pub(super) fn calls_in_flight(&self) -> impl Iterator<Item = CallId> {
        self.flights.iter().filter_map(Flight::call)
    }

    /// Whether any request waits for the first to be answered.
    pub(super) fn has_any_behind(&self) -> bool {
        let is_wanted = |flight: &Flight| flight.purpose != Purpose::Withdrawn;
        self.flights.iter().skip(1).any(is_wanted) || !self.queue.is_empty() || self.owes_stop
    }

    /// Whether its oldest unanswered request is the `restore`.
    pub(super) fn is_restoring(&self) -> bool {
        self.flights.first().is_some_and(|flight| flight.method.id == Method::RESTORE)
    }

    /// Whether one of its calls may need another life: to be sent again, or to have a panic undone.
    pub(super) fn may_need_successor(&self) -> bool {
        let is_unbegun =
            |flight: &Flight| flight.call().is_some() && !self.link.has_begun(flight.number);
        self.flights.iter().any(is_unbegun) || (self.on_panic == OnPanic::Undo && self.calls() > 0)
    }

    pub(super) fn is_ordered_to_end(&self) -> bool {
        self.health.is_ordered_to_end()
    }

    /// What the keeper needs to know of it.
    pub(super) fn load(&self) -> Load {
        let is_for_user =
            |flight: &Flight| !matches!(flight.purpose, Purpose::Save | Purpose::Stop);
        // The keeper may see a loan here that is over before the monitor sees it. It must still
        // hear of that end.
        let is_lending = self.is_lending();
        self.seems_lending.set(self.seems_lending.get() || is_lending);
        Load {
            is_busy: self.own.is_starting()
                || !self.queue.is_empty()
                || self.flights.iter().any(is_for_user),
            completed: self.door.completed,
            uses: self.door.uses,
            is_pinned: !self.door.pins.is_empty(),
            is_lending,
            is_oversize: self.is_oversize,
        }
    }

    pub(super) fn peer(&self) -> Peer {
        self.gate.peer
    }

    /// The id of its process, also once that has ended.
    pub(super) fn last_pid(&self) -> Option<u32> {
        self.link.get()?.pid()
    }

    /// The error of a call of `method` that was answered with `fault`.
    fn failure_of(&self, method: &'static Method, fault: Fault) -> Error {
        let is_refused =
            matches!(fault.kind, ErrorKind::Busy | ErrorKind::Cancelled) && !fault.may_have_run;
        let error = Error::from(fault).with_worker(self.name.clone());
        if is_refused {
            error.before_turn_of(method.name)
        } else {
            error.with_method(method.name).with_pid(self.last_pid())
        }
    }

    fn error(&self, kind: ErrorKind, cause: impl Into<String>) -> Error {
        Error::new(kind, cause).with_worker(self.name.clone())
    }
}
