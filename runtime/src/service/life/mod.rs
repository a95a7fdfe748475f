//! One process or thread, from its launch to its exit: its link, and the requests that it has in flight.
//!
//! A life knows nothing of what follows it. [`Handler`] acts on the frames that it sends, and [`Round`]
//! is what the monitor does for it.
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
mod stacks;

pub(super) use clock::Alarm;
pub(super) use handler::{Handler, LifeEvent, Unlisted};
pub(super) use imports::Imports;
pub(crate) use own::SAVE;
pub(super) use round::{Needs, Round};

use super::keeper::{LifeId, Load, Plan, Role};
use super::queue::Queue;
use super::record::{CallId, Callback, Errand, Record, Serial, Stage};
use super::records::Records;
use crate::deadline::{Deadline, Timer};
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use crate::launch::{Heard, LaunchConfig, Launcher, LazyLink, Peer, Port};
use crate::output::Transcript;
use crate::serve::OnPanic;
use crate::wire::{
    Audience, CallNumber, CallingThread, Codec, Fault, Frame, Kind, Method, Object, Packet, Terms,
    Withdrawal,
};
use clock::{Excuses, Poll};
use door::Door;
use expiry::ExpiryCursor;
use flights::{Flight, Flights, Purpose};
use gate::Gate;
use health::Health;
use own::{OwnRequest, OwnRequests};
use stacks::StackRequests;
use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

/// One process or thread. None of its methods blocks.
pub(super) struct Life {
    pub(super) id: LifeId,
    /// The keeper's number for it, from which its name and its console follow.
    pub(super) number: usize,
    pub(super) role: Role,
    pub(super) name: Arc<str>,
    pub(super) transcript: Option<Arc<Transcript>>,
    pub(super) link: LazyLink,
    /// The latest frame that has come, and the gate that it has to pass.
    frame: Frame,
    gate: Gate,
    flights: Flights,
    pub(super) own: OwnRequests,
    /// Whether it is to be told to stop, once it has been sent the calls that only it can take.
    owes_stop: bool,
    /// Those calls.
    pub(super) queue: Queue<CallId>,
    pub(super) door: Door,
    pub(super) imports: Imports,
    /// That of the messages which are sure to go to it.
    pub(super) audience: Audience,
    /// The calls whose streams are open. Only the owner of a passed proxy sends several at a time.
    pub(super) streams: Vec<CallId>,
    health: Health,
    stacks: StackRequests,
    pub(super) alarm: Alarm,
    keeps_limits: bool,
    excuses: Excuses,
    poll: Poll,
    /// Whether some call in flight keeps resources among its arguments.
    keeps_resources: bool,
    expiry: ExpiryCursor,
    /// Whether the dispatcher lists it as free.
    pub(super) is_offered: bool,
    /// [`Round::arm`] sets this.
    is_eager: bool,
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

/// Requests on their way in.
impl Life {
    pub(super) fn new(birth: Birth<'_>) -> Self {
        let Birth {
            id,
            number,
            role,
            link,
            alarm,
            imports,
            audience,
            launcher,
            transcript,
            config,
            plan,
        } = birth;
        Self {
            id,
            number,
            role,
            name: config.name.clone(),
            transcript,
            link,
            frame: Frame::default(),
            gate: Gate::new(launcher.peer(), &config.settings),
            flights: Flights::new(),
            own: OwnRequests::default(),
            owes_stop: false,
            queue: Queue::new(),
            door: Door::new(plan),
            imports,
            audience,
            streams: Vec::new(),
            health: Health::new(),
            stacks: StackRequests::new(),
            alarm,
            keeps_limits: launcher.keeps_limits(),
            excuses: Excuses::default(),
            poll: Poll::default(),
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

    /// Ends it after its calls and within `grace`, or with none at once.
    pub(super) fn end(&mut self, grace: Option<Timer>) {
        self.owes_stop |= grace.is_some() && !self.health.is_ordered_to_end();
        self.health.order_end(grace, &mut self.link);
    }

    #[inline]
    pub(super) fn send_own_requests(&mut self) {
        while self.has_room()
            && let Some(OwnRequest { purpose, method, limit, mut frame }) = self.own.pop()
        {
            frame.call = self.flights.push(purpose, method, Some(limit));
            self.link.send(&mut frame);
        }
    }

    /// Gives back the objects that no unsent call can name.
    #[inline]
    pub(super) fn send_releases(&mut self) {
        while self.imports.has_releases() && self.has_room() {
            let oldest = self.queue.first().map_or(Serial::MAX, |(serial, _)| serial);
            let Some(frame) = self.imports.next_release(oldest) else { return };
            frame.call = self.flights.next_number();
            self.link.send(frame);
        }
    }

    #[inline]
    pub(super) fn send_stop_if_due(&mut self) {
        static DROP: Method = Method::named("drop");
        if self.owes_stop && self.has_room() && self.queue.is_empty() {
            self.owes_stop = false;
            let call = self.flights.push(Purpose::Stop, &DROP, None);
            self.link.send(&mut Frame::new(Kind::Stop, Packet::default()).of_call(call));
        }
    }

    /// Sends a call whose arguments are in `frame`. It must have [room](Self::has_room). True if the call
    /// needs a sooner look from the monitor than others do.
    #[inline]
    pub(super) fn send(&mut self, id: CallId, record: &mut Record, frame: &mut Frame) -> bool {
        match record.errand {
            Errand::Call(object) => self.address(frame, object, record.method, record.terms),
            Errand::Order(kind) => {
                self.address(frame, Object::Root, record.method, record.terms);
                frame.kind = kind;
            }
            Errand::Pin(_) | Errand::Wait => unreachable!("these are never sent"),
        }
        self.list(id, record);
        self.link.send(frame);
        (record.packet.extras.is_some() || record.expiry != Deadline::Never)
            && self.note_special(record)
    }

    /// Sends a direct call. Either its reply is received, or it is [listed](Self::list), before the lock
    /// is released. False if the link has had to keep a part of it.
    #[inline(always)]
    pub(super) fn send_unlisted(
        &mut self,
        frame: &mut Frame,
        object: Object,
        method: &Method,
        terms: Terms,
    ) -> bool {
        self.address(frame, object, method, terms);
        self.link.send(frame) == 0
    }

    #[inline(always)]
    fn address(&mut self, frame: &mut Frame, object: Object, method: &Method, terms: Terms) {
        frame.kind =
            if matches!(object, Object::Exported(_)) { Kind::ObjectCall } else { Kind::Call };
        frame.object = object;
        frame.call = self.flights.next_number();
        frame.method = method.id;
        frame.terms = terms;
        self.door.uses += 1;
    }

    /// Notes that the call which was addressed last is in flight.
    #[inline(always)]
    pub(super) fn list(&mut self, id: CallId, record: &mut Record) {
        let limit = record.terms.limit.filter(|_| self.keeps_limits);
        let number = self.flights.push(Purpose::Call(id), record.method, limit);
        record.stage = Stage::Sent { life: self.id, number };
        record.life_number = self.number as u32;
        if record.terms.calls_back.is_some() && self.gate.peer == Peer::Worker {
            self.flights.bar();
        }
    }

    /// Sends `frame` as the answer to the callback that the call `id` has asked for.
    pub(super) fn answer_callback(&mut self, id: CallId, frame: &mut Frame, records: &mut Records) {
        let record = &mut records[id];
        record.history.callback = Callback::None;
        let Stage::Sent { number, .. } = record.stage else { return };
        if self.health.is_sound {
            frame.call = number;
            self.flights.resume();
            if self.link.send(frame) > 0 || self.needs_attention() {
                records.agenda.touch(self.id);
            }
        }
    }

    /// Answers that for a caller who has left.
    #[cold]
    pub(super) fn unwind(&mut self, id: CallId, records: &mut Records) {
        records[id].packet.clear();
        let fault = Fault::new(ErrorKind::Stopped, "its caller is gone");
        self.answer_callback(id, &mut fault.stand_in_for(Kind::Return), records);
    }

    /// Takes note of a call that keeps resources or can expire. True if that has to be followed up.
    #[inline(never)]
    fn note_special(&mut self, record: &Record) -> bool {
        self.keeps_resources |= record.packet.has_resources();
        if record.expiry != Deadline::Never {
            self.expiry.enable();
        }
        self.keeps_resources || record.expiry < self.alarm.at
    }

    /// Takes back the call with this number. If that may have begun, and is cancelled, it has `grace` to
    /// return.
    pub(super) fn withdraw(
        &mut self,
        number: CallNumber,
        why: Withdrawal,
        grace: Option<Duration>,
        records: &mut Records,
    ) {
        let Some(index) = self.flights.find(number) else { return };
        let Some(id) = self.flights.get(index).call() else { return };
        // A remote worker's host answers later, and is to be asked only once.
        let history = &mut records[id].history;
        if why != Withdrawal::Cancelled && std::mem::replace(&mut history.was_refused, true) {
            return;
        }
        records.agenda.touch(self.id);
        // A life that has failed runs nothing more, and its exit is about to settle the call.
        if self.health.answers_count && self.link.cancel(number, why) {
            return self.on_withdrawn(index, why, records);
        }
        let record = &mut records[id];
        if why != Withdrawal::Cancelled || std::mem::replace(&mut record.history.is_cancelled, true)
        {
            return;
        }
        if record.stream.as_ref().is_some_and(|stream| stream.is_out_of_credit()) {
            self.flights.time_next_item();
        }
        if let Some(grace) = grace {
            self.flights.limit_to(index, grace);
        }
    }

    fn on_withdrawn(&mut self, index: usize, why: Withdrawal, records: &mut Records) {
        let flight = *self.flights.get(index);
        if let Some(id) = flight.call().filter(|id| records[*id].stream.is_none()) {
            self.flights.withdraw(index);
            let fault = why.fault().with_may_have_run(self.gate.is_confined);
            records.resolve(id, Err(self.failure_of(flight.method, fault).into()));
        }
    }

    /// Leaves the call with this number to the owner of a passed proxy, and forgets it.
    pub(super) fn release(&mut self, id: CallId, number: CallNumber) {
        self.link.release(number, Heard::No);
        self.streams.retain(|streaming| *streaming != id);
        if let Some(index) = self.flights.find(number) {
            self.flights.remove(index);
        }
    }

    /// Lets the stream of the call `id` go on.
    pub(super) fn credit(&mut self, id: CallId, credit: u64, records: &mut Records) {
        let Record { stage: Stage::Sent { number, .. }, stream: Some(stream), .. } =
            &mut records[id]
        else {
            return;
        };
        match stream.unwanted_since {
            _ if !stream.is_out_of_credit() => {}
            Some(since) => self.flights.time_unwanted_item(since),
            None => self.flights.time_next_item(),
        }
        stream.set_credit(credit);
        self.link.credit(*number, credit);
        if self.needs_attention() || self.link.unsent() > 0 {
            records.agenda.touch(self.id);
        }
    }

    /// Asks where it is. The call `id` gets its stack.
    pub(super) fn request_stack(&mut self, id: CallId, records: &mut Records) {
        self.stacks.add(id);
        if let Err(error) = self.link.request_stack() {
            self.stacks.answer(&Err(error.with_worker(self.name.clone()).into()), records);
        }
        records.agenda.touch(self.id);
    }

    /// Tells all that waits on it of its end. Gives its calls in flight.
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

    /// The next call in flight that has passed the `queue_timeout`. Each is given once.
    pub(super) fn next_to_expire(&mut self, now: Deadline, records: &Records) -> Option<CallId> {
        self.expiry.pop_expired(now, &self.flights, records)
    }
}

/// Questions.
impl Life {
    /// Whether its link takes a request now.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.link.unsent() == 0 && self.health.is_sound && self.flights.barrier().is_none()
    }

    /// Whether it would take a call now that no other life can.
    #[inline]
    pub(super) fn takes_own_calls(&self) -> bool {
        self.has_room() && !self.is_ordered_to_end()
    }

    /// The thread whose callbacks it waits for, before it takes another call.
    pub(super) fn calling_thread(&self, records: &Records) -> Option<CallingThread> {
        records[self.flights.barrier()?.call()?].terms.calls_back
    }

    /// Whether anything waits that only it can be sent.
    fn has_unsent_requests(&self) -> bool {
        !self.queue.is_empty()
            || !self.own.is_empty()
            || self.imports.has_releases()
            || self.owes_stop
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

    /// False between plain calls, when the monitor has been asked for all that is needed.
    #[inline]
    pub(super) fn needs_attention(&self) -> bool {
        let is_limit_covered = !self.flights.has_limits()
            || (!self.flights.has_limit_behind() && self.alarm.tick < self.flights.timer.due());
        let is_audited = self.alarm.audit != Deadline::Never;
        self.is_eager || self.door.is_narrow() || !is_limit_covered || !is_audited
    }

    /// The bytes of a call that waits in the link, behind another.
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

    /// The same, or whether a release, which has no answer, is still to be written.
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

    /// Whether it was in its `restore`, or about to be.
    pub(super) fn is_restoring(&self) -> bool {
        self.flights.first().is_some_and(|flight| flight.method.id == Method::RESTORE)
    }

    /// Whether one of its calls may need another life: to be sent again, or to have a panic undone.
    pub(super) fn may_need_successor(&self) -> bool {
        let is_unbegun =
            |flight: &Flight| flight.call().is_some() && !self.has_begun(flight.number);
        self.flights.iter().any(is_unbegun) || (self.on_panic == OnPanic::Undo && self.calls() > 0)
    }

    pub(super) fn is_ordered_to_end(&self) -> bool {
        self.health.is_ordered_to_end()
    }

    pub(super) fn load(&self) -> Load {
        let is_for_user =
            |flight: &Flight| !matches!(flight.purpose, Purpose::Save | Purpose::Stop);
        // A loan may be over before the monitor has seen it.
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

    /// Its process, also once that is gone.
    pub(super) fn last_pid(&self) -> Option<u32> {
        self.link.get()?.pid()
    }

    fn has_begun(&self, number: CallNumber) -> bool {
        self.link.get().is_some_and(|link| link.has_begun(number))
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
