//! Calls on their way to the worker, and answers on their way back.

use super::{Life, Request, State, Then};
use crate::call::queue::{Call, Role};
use crate::call::slots::{Key, Occasion};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind};
use crate::transport::{Bell, Interest, Step};
use crate::wire::{Fault, Frame, Kind, Packet};
use std::sync::Arc;
use std::time::Duration;

/// A send blocks while this much waits to be written to its worker.
const MOST_UNSENT: usize = 64 << 20;
/// The most steps of one pump: more than a ring holds, yet few enough to share the lock.
const PUMP_STEPS: usize = 512;
/// A pipelining sender reads answers after this many calls, so that the worker never lacks room.
const PUMP_EVERY: usize = 64;
const AUDIT_EVERY: Duration = Duration::from_secs(1);

impl State {
    /// Sends a call, holds it for a worker to come, or fails it.
    #[inline]
    pub(in crate::call) fn submit(&mut self, call: Call, packet: Packet) {
        let frame = Frame::call(call.method.id, packet);
        if !matches!(self.life, Life::Running) || self.lost.is_some() {
            return self.submit_in_trouble(call, frame);
        }
        self.transmit(call, frame);
        if self.queue.len().is_multiple_of(PUMP_EVERY) {
            self.pump();
        }
    }

    #[cold]
    fn submit_in_trouble(&mut self, call: Call, frame: Frame) {
        let refusal = match &self.life {
            Life::Stopped(error) | Life::Dead(error) => Some(error.clone()),
            // Behind a start that has failed, a call waits for the next one like those before it.
            Life::Ending(ending) if ending.request.is_none() && !self.is_constructing() => {
                return self.queue.push_unsent(call);
            }
            Life::Ending(ending) => ending.stop_cause().cloned(),
            _ => None,
        };
        match refusal.or_else(|| self.lost.take().filter(|crash| !crash.is_heard())) {
            Some(error) => self.fail_unsent(call, &error),
            None if matches!(self.life, Life::Running) => self.transmit(call, frame),
            None => self.queue.hold(call, frame),
        }
    }

    pub(super) fn fail_unsent(&mut self, call: Call, cause: &Error) {
        self.fail(call, cause, false, false);
    }

    /// A call that did not run is told so as a bystander, unless it is the `culprit`.
    pub(super) fn fail(&mut self, call: Call, cause: &Error, may_have_run: bool, culprit: bool) {
        let Some(key) = call.role.key() else { return };
        let may_have_run = may_have_run || matches!(call.role, Role::Job { has_run: true, .. });
        let error = if may_have_run || culprit {
            cause.clone().with_method(call.method.name).with_may_have_run(may_have_run)
        } else {
            cause.for_bystander(call.method.name)
        };
        self.slots.resolve(key, Err(error));
    }

    #[inline]
    pub(super) fn transmit(&mut self, call: Call, frame: Frame) {
        self.link.as_mut().expect("a live worker has a link").send(frame);
        self.queue.push(call);
    }

    pub(super) fn release_held(&mut self) {
        for (call, frame) in self.queue.take_held() {
            self.transmit(call, frame);
        }
    }

    #[inline]
    pub(in crate::call) fn has_room(&self) -> bool {
        self.unsent() + self.queue.held_weight() < MOST_UNSENT
    }

    #[inline]
    fn unsent(&self) -> usize {
        self.link.as_ref().map_or(0, |link| link.unsent())
    }

    /// Moves data both ways and hands out the answers. True if anything moved.
    #[inline]
    pub(in crate::call) fn pump(&mut self) -> bool {
        self.pump_while(|_| true) > 0
    }

    /// Pumps no further than to the outcome of `key`.
    #[inline]
    pub(in crate::call) fn pump_for(&mut self, key: Key) -> bool {
        self.pump_while(|state| !state.slots.is_done(key)) > 0
    }

    /// Pumps for someone who will not look again by themselves.
    pub(in crate::call) fn pump_or_come_back(&mut self) -> bool {
        let steps = self.pump_while(|_| true);
        if steps == PUMP_STEPS {
            self.watch.now();
        }
        steps > 0
    }

    #[inline]
    fn pump_while(&mut self, wanted: impl Fn(&Self) -> bool) -> usize {
        for steps in 0..PUMP_STEPS {
            if !wanted(self) {
                return steps;
            }
            match self.link.as_mut().map_or(Step::Idle, |link| link.poll()) {
                Step::Idle => return steps,
                Step::Moved => {}
                Step::Done(frame) => self.on_frame(frame),
            }
        }
        PUMP_STEPS
    }

    #[inline]
    fn on_frame(&mut self, frame: Frame) {
        match (frame.kind, self.queue.first(), &self.life) {
            (Kind::Reply, Some(&Call { role: Role::Method(key), .. }), Life::Running) => {
                self.queue.pop();
                self.slots.resolve(key, Ok(frame.packet));
            }
            _ => self.on_rare_frame(frame),
        }
    }

    #[inline(never)]
    fn on_rare_frame(&mut self, frame: Frame) {
        if frame.kind == Kind::Log {
            return self
                .options
                .console
                .iter()
                .for_each(|console| console.log(&frame.packet.bytes));
        }
        // The moment of an overrun counts as the worker's death, whatever it still gets done.
        if matches!(&self.life, Life::Ending(ending) if ending.crash.is_some()) {
            return;
        }
        let (call, outcome) = match (self.queue.first().copied(), frame.kind) {
            (Some(call), Kind::Reply) => (call, Ok(frame.packet)),
            (Some(call), Kind::Failure) => {
                let error = self.named(Fault::from_bytes(&frame.packet.bytes).into());
                (call, Err(error.with_method(call.method.name)))
            }
            _ => {
                return self.doom(self.error(ErrorKind::Protocol, "it answered a call never made"));
            }
        };
        if let Err(error) = &outcome {
            let fatal_panic = error.kind() == ErrorKind::Panicked && self.options.restart.on_panic;
            if call.role == Role::Constructor || (fatal_panic && call.role != Role::Farewell) {
                return self.doom(error.clone());
            }
        }
        self.queue.pop();
        match call.role {
            Role::Constructor => self.on_started(),
            Role::Method(key) => self.slots.resolve(key, outcome),
            Role::Job { key, .. } => {
                self.slots.resolve(key, outcome);
                let cause = self.error(ErrorKind::Stopped, "it has finished");
                self.end(Request { cause, then: Then::Stop, grace: Some(self.options.grace) });
            }
            Role::Farewell => self.on_farewell(outcome),
        }
    }

    /// Makes sure that the monitor will do whatever no caller is around to do. This runs each time
    /// that the lock is released, so nothing else has to think of it.
    #[inline]
    pub(in crate::call) fn tend(&mut self) {
        // Between plain calls there is nothing to do: the alarm is set, and early enough.
        let calm = matches!(self.life, Life::Running)
            && self.slots.is_calm()
            && !self.queue.is_urgent()
            && self.next_audit != Deadline::Never
            && self.alarm < self.queue.due()
            && self.unsent() == 0;
        if !calm {
            self.arrange();
        }
    }

    #[inline(never)]
    fn arrange(&mut self) {
        let mut heard = Interest::default();
        loop {
            let answer = self.slots.has_eager_listeners() || self.queue.is_urgent();
            let wanted = Interest { answer, hunger: self.unsent() > 0 };
            if !wanted.exceeds(heard) || !self.bell().is_some_and(|bell| bell.listen(wanted)) {
                break;
            }
            heard =
                Interest { answer: heard.answer || answer, hunger: heard.hunger || wanted.hunger };
            self.pump_or_come_back();
        }
        if self.slots.is_awaited(Occasion::Room) && self.has_room() {
            self.slots.announce(Occasion::Room, &Ok(Packet::default()));
        }
        if self.next_audit == Deadline::Never && self.queue.len() > 0 {
            self.next_audit = Deadline::after(AUDIT_EVERY);
        }
        let due = self.next_due();
        if due < self.alarm {
            self.alarm = due;
            self.watch.at(due);
        }
    }

    #[inline]
    pub(in crate::call) fn bell(&self) -> Option<&Arc<Bell>> {
        self.link.as_ref().map(|link| link.bell())
    }
}
