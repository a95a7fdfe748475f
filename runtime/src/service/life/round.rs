//! The monitor's round for one life, and how the monitor is asked for the next.

use super::Life;
use super::flights::{Flight, Purpose};
use super::health::{Cause, Failure};
use crate::deadline::{Deadline, Timer};
use crate::error::{Error, ErrorKind};
use crate::launch::{Exit, LinkEvent, Port};
use crate::service::keeper::Ending;
use crate::service::record::{CallId, Callback, Record};
use crate::service::records::Records;
use crate::transport::{ANSWER, NEEDS_REQUESTS};
use crate::wire::{self, CallNumber, Method};
use std::time::{Duration, Instant};

/// What is done for one life when no caller is around.
pub(in crate::service) struct Round<'a> {
    pub(in crate::service) life: &'a mut Life,
    pub(in crate::service) records: &'a mut Records,
}

/// What the rest of the service needs of a life.
#[derive(Clone, Copy, Debug)]
pub(in crate::service) struct Needs {
    /// Whether calls wait in the queue.
    pub(in crate::service) has_queue: bool,
    /// Whether callers are trusted to read the answers that the queue waits for.
    pub(in crate::service) is_leased: bool,
    /// Whether the life's answers must be read at once for any other reason.
    pub(in crate::service) wants_answers: bool,
    /// Whether each call and each answer has to be followed up in any case.
    pub(in crate::service) follows_calls: bool,
    /// When the monitor has to look at the life in any case.
    pub(in crate::service) due: Deadline,
}

impl Round<'_> {
    /// Takes in the link's events, and gives the exit if there is one. After an exit, all frames
    /// must be received before [`Self::conclude`], so that no complete answer is lost.
    pub(in crate::service) fn read_events(&mut self, now: Instant) -> Option<Exit> {
        let first = self.first_number();
        let life = &mut *self.life;
        if life.alarm.ring(now) {
            life.link.audit();
            self.records.shrink();
        }
        life.imports.release_dropped(self.records.serial);
        // The request whose output was let through has ended, so the printer may hold the worker up
        // again.
        if life.excuses.unthrottled.take_if(|request| *request != first).is_some()
            && let Some(transcript) = &life.transcript
        {
            transcript.console.throttle();
        }
        while let Some(event) = life.link.next_event() {
            match event {
                LinkEvent::Stack(stack) => {
                    let packet = wire::encode(life.codec, &stack, usize::MAX);
                    life.stacks.answer(&packet.map_err(Into::into), self.records);
                }
                LinkEvent::NoStack(fault) => {
                    let failure = life.error(fault.kind, fault.cause).into();
                    life.stacks.answer(&Err(failure), self.records);
                }
                LinkEvent::Exit(exit) => {
                    life.health.is_sound = false;
                    return Some(exit);
                }
            }
        }
        // A wait for the system to take descriptors is not the worker's fault, so its limit starts
        // afresh.
        let was_held_up = life.link.get().is_some_and(|link| link.was_held_up());
        if was_held_up
            && life.excuses.believes_quota_wait(first)
            && self.limit().due() != Deadline::Never
        {
            self.life.flights.start_clock();
        }
        None
    }

    /// Acts on what is overdue. The answers that had come by `now` must have been received. Gives an
    /// exit for a life that cannot be ended.
    pub(in crate::service) fn enforce(&mut self, now: Instant) -> Option<Exit> {
        self.excuse_throttling(now);
        if self.life.stacks.due <= Deadline::At(now) {
            let limit = self.life.stacks.limit;
            let cause =
                format!("it gave no stack within {limit:?}; it may be frozen, or block signals");
            let failure = self.life.error(ErrorKind::Timeout, cause).into();
            self.life.stacks.answer(&Err(failure), self.records);
        }
        if self.limit().expired(now).is_some()
            && let Some(flight) = self.life.flights.first()
        {
            let overrun = Failure::Overrun(self.explain_overrun(flight));
            self.life.health.fail(overrun, &mut self.life.link);
        }
        self.life.health.advance(now, &mut self.life.link)
    }

    /// Starts a limit afresh that has run out while the worker's output had to wait for a slow
    /// printer. From then on the output does not wait, or a flood of it would never time out. A
    /// worker in a sandbox gets no such time.
    fn excuse_throttling(&mut self, now: Instant) {
        let expired = self.limit().min(self.life.health.grace()).expired(now);
        let Some(began) = expired.filter(|_| self.life.trust.excuses_slow_output) else { return };
        let Some(transcript) = &self.life.transcript else { return };
        if transcript.console.unthrottle(began) {
            self.life.excuses.unthrottled = Some(self.first_number());
            self.life.alarm.watch.fire();
            self.postpone(Duration::MAX);
        }
    }

    /// Gives the life's limits `lost` time back.
    pub(in crate::service) fn postpone(&mut self, lost: Duration) {
        let now = Instant::now();
        self.life.flights.timer.postpone(lost, now);
        self.life.link.postpone(lost, now);
        self.life.health.postpone(lost, now);
    }

    fn explain_overrun(&self, flight: &Flight) -> Error {
        let limit = flight.limit.unwrap_or_default();
        let cause = if flight.purpose == Purpose::Start {
            let why = self.life.link.get().and_then(|link| link.explain_slow_start());
            let why = why.map(|why| format!(": {why}")).unwrap_or_default();
            format!("it was not ready within its `start_timeout` of {limit:?}{why}")
        } else if flight.is_on_grace {
            format!("the call had not returned within the `cancel_grace` of {limit:?}")
        } else if self.life.gate.is_saving() {
            format!("it was still saving its state when the limit of {limit:?} ran out")
        } else if !self.life.streams.is_empty() {
            format!("the stream's next item overran its limit of {limit:?}")
        } else {
            format!("the call overran its limit of {limit:?}")
        };
        let kind = if flight.is_on_grace { ErrorKind::Cancelled } else { ErrorKind::Timeout };
        self.life.error(kind, cause).with_method(flight.method.name)
    }

    /// Notes which calls may have run, and decides how the life has ended.
    pub(in crate::service) fn conclude(&mut self, mut exit: Exit) -> Ending {
        let begun = exit.begun;
        // The count wraps, so a flight has begun if its number is at most half the range behind the
        // count.
        let has_begun = |flight: &Flight| {
            begun.is_none_or(|begun| begun.wrapping_sub(flight.number as u32) < 1 << 31)
        };
        for flight in self.life.flights.iter() {
            if has_begun(flight)
                && let Some(id) = flight.call()
            {
                self.records[id].history.may_have_run = true;
            }
        }
        let first = self.life.flights.first();
        let may_have_run =
            first.is_some_and(|flight| flight.purpose != Purpose::Withdrawn && has_begun(flight));
        let culprit = self.culprit(may_have_run);
        let life = &mut *self.life;
        let failed_launch = exit.failed_launch.take();
        let cause = life.health.explain(exit);
        let complete = |error: Error| {
            let mut error = error.with_worker(life.name.clone()).with_pid(life.last_pid());
            if let Some(method) = culprit {
                error = error.with_method(method.name);
            }
            if let Some(transcript) = &life.transcript {
                error = transcript.annotate_exit(error);
            }
            error.with_may_have_run(culprit.is_some()).into()
        };
        match cause {
            Cause::Ordered(outcome) => Ending::Ordered(
                outcome.map_err(|error| error.with_worker(life.name.clone()).into()),
            ),
            Cause::Crashed(error) => Ending::Crashed(match failed_launch {
                // The failure names a worker already: the template, or the worker that was to fork.
                Some(failure) if failure.error.worker().is_some() => failure,
                _ => complete(error),
            }),
            Cause::Undone(error) => Ending::Undone(complete(error)),
        }
    }

    /// The method that the life was running when it ended. Whatever ends a worker between its
    /// launch and its first answer is blamed on the constructor.
    fn culprit(&self, has_begun_first: bool) -> Option<&'static Method> {
        // A life whose launch has failed has run nothing.
        self.life.link.get()?;
        match self.life.flights.first() {
            Some(flight) => {
                (has_begun_first || flight.purpose == Purpose::Start).then_some(flight.method)
            }
            None => self.life.own.next_of_start(),
        }
    }

    /// Makes sure that the monitor does whatever no caller is around to do. True if frames may have
    /// come already, of which the monitor will not be told.
    pub(in crate::service) fn arm(&mut self, needs: Needs) -> bool {
        self.set_alarm(needs.due);
        let wants_answer = self.wants_answer(needs);
        let life = &mut *self.life;
        // The rest of a long request has to be written when the worker has read what is there.
        let is_stalled = life.link.unsent() > 0 && life.link.get().is_some();
        life.is_eager = wants_answer
            || is_stalled
            || needs.has_queue
            || needs.follows_calls
            || life.door.is_narrow()
            || life.keeps_resources;
        let mut bits = 0;
        if wants_answer {
            bits |= ANSWER;
        }
        if is_stalled {
            bits |= NEEDS_REQUESTS;
        }
        bits != 0 && life.link.subscribe(bits)
    }

    /// Has the monitor come by `due`, and in time for all of the life's own deadlines.
    fn set_alarm(&mut self, due: Deadline) {
        let due = due.min(self.drop_begun_arguments()).min(self.next_expiry());
        let limit = self.limit().min(self.life.health.grace()).due();
        let life = &mut *self.life;
        let is_busy = life.has_flights();
        life.alarm.set(due.min(life.stacks.due).min(life.health.due()), limit, is_busy);
    }

    /// Whether the next answer has to be read at once, even if no caller asks for it.
    fn wants_answer(&self, needs: Needs) -> bool {
        let life = &*self.life;
        let Some(first) = life.flights.first() else { return false };
        let makes_room_for_queue = needs.has_queue && !needs.is_leased && !life.is_below_depth();
        let has_no_caller = first.call().is_none();
        let may_shut_door = life.door.is_narrow();
        let starts_a_clock = life.flights.has_limit_behind();
        let lifts_barrier = life.flights.barrier().is_some_and(|barrier| {
            let has_caller =
                barrier.call().is_some_and(|id| !self.records[id].history.is_abandoned);
            !has_caller || needs.has_queue || has_unsent_requests(life)
        });
        needs.wants_answers
            || lifts_barrier
            || makes_room_for_queue
            || has_no_caller
            || may_shut_door
            || starts_a_clock
    }

    /// The next call in flight that has passed the `queue_timeout` by `now`. Each is given only once.
    pub(in crate::service) fn next_expired(&mut self, now: Deadline) -> Option<CallId> {
        self.life.expiry.pop_expired(now, &self.life.flights, self.records)
    }

    /// When the next of the life's calls passes the `queue_timeout`.
    fn next_expiry(&self) -> Deadline {
        let sent = self.life.expiry.peek(&self.life.flights, self.records);
        let queued = self.life.queue.first().map(|(_, id)| *id);
        sent.or(queued).map_or(Deadline::Never, |id| self.records[id].expiry)
    }

    /// Drops the kept arguments of the calls that have begun, and gives the time at which to look
    /// again.
    ///
    /// A record keeps its arguments for another life. Among them may be a pipe or a channel, whose
    /// other end waits for the worker to close it. Nothing tells us when a call begins, so we have
    /// to look.
    fn drop_begun_arguments(&mut self) -> Deadline {
        if !std::mem::take(&mut self.life.keeps_resources) {
            return Deadline::Never;
        }
        for flight in self.life.flights.iter() {
            // Once a callback has been asked for, the packet holds that callback's arguments.
            let keeps_any = |record: &Record| {
                record.history.callback == Callback::None && record.packet.has_resources()
            };
            let Some(id) = flight.call().filter(|id| keeps_any(&self.records[*id])) else {
                continue;
            };
            if self.life.link.has_begun(flight.number) {
                self.records[id].packet.clear();
                self.records[id].history.may_have_run = true;
            } else {
                self.life.keeps_resources = true;
            }
        }
        let first = self.first_number();
        if self.life.keeps_resources { self.life.backoff.next(first) } else { Deadline::Never }
    }

    /// The limit of the present request. None runs once the life is being ended by force.
    fn limit(&self) -> Timer {
        if self.life.health.is_sound { self.life.flights.timer } else { Timer::NEVER }
    }

    fn first_number(&self) -> Option<CallNumber> {
        self.life.flights.first().map(|flight| flight.number)
    }
}

/// Whether anything waits that only `life` can be sent.
fn has_unsent_requests(life: &Life) -> bool {
    !life.queue.is_empty() || !life.own.is_empty() || life.imports.has_releases() || life.owes_stop
}
