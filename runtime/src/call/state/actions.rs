//! Steps a member's lifecycle, and carries out the actions that it gives.

use super::queue::Work;
use super::standby::Standby;
use super::{Awaited, State};
use crate::call::events::Event;
use crate::connection::{Call, Outcome, Purpose, RequestCopy, Serial};
use crate::deadline::Deadline;
use crate::error::Error;
use crate::incident::Incident;
use crate::launch::LazyLink;
use crate::lifecycle::{Action, EventKind, LifecycleEvent, Milestone};
use crate::wire::{Frame, Kind, Method, Packet};
use std::mem;
use std::time::Instant;

impl State {
    #[inline(never)]
    pub(in crate::call) fn step(&mut self, index: usize, event: LifecycleEvent) {
        let actions = self.members[index].lifecycle.step(event, Instant::now());
        if let Some(pool) = &mut self.pool {
            pool.unsettle();
            if !self.members[index].lifecycle.is_running() {
                self.queue.calls.withdraw(index);
            }
        }
        actions.into_iter().for_each(|action| self.perform(index, action));
    }

    fn perform(&mut self, index: usize, action: Action) {
        static DROP: Method = Method::named("drop");
        let is_standby = self.is_standby(index);
        let member = &mut self.members[index];
        match action {
            Action::Launch if is_standby => self.connect_standby(),
            Action::Launch => self.connect(index, LazyLink::offload),
            Action::SendStop => {
                let frame = &mut Frame::new(Kind::Stop, Packet::default());
                member.connection().send(Call::new(Purpose::Stop, Serial::MAX, &DROP, None), frame);
            }
            Action::Order(order) => member.connection().order(order),
            Action::Abandon => {
                let report = member.connection().abandon();
                self.step(index, LifecycleEvent::Connection(report));
            }
            Action::Notify(notice) => member.notice = Some(notice),
            Action::FailSent(cause) => self.close(index, &cause, self.pool.is_some()),
            Action::HoldUnbegun(cause) => self.close(index, &cause, true),
            Action::HoldSent(cause) => {
                let calls = self.disconnect(index, &cause).into_iter().map(|(call, _)| call);
                for call in calls.filter(|call| matches!(call.purpose, Purpose::Method(_))) {
                    self.queue.hold(
                        call,
                        Deadline::Never,
                        Work::Call(Frame::call(call.method.id, Packet::default())),
                    );
                }
            }
            action if is_standby => self.perform_for_standby(action),
            action => self.tell(index, action),
        }
    }

    /// Carries out an action that does not act on the connection, for a member that takes calls.
    fn tell(&mut self, index: usize, action: Action) {
        match action {
            Action::KeepForWatch(crash) => {
                self.keep_for_watch(None);
                self.unreported.keep(crash);
            }
            Action::Report(kind) => self.report(index, kind),
            // The rest are about all that is behind the proxy, and so for a pool to decide.
            Action::Reach(milestone, outcome) if self.pool.is_some() => {
                self.on_member_reached(index, milestone, outcome);
            }
            _ if self.pool.is_some() => {}
            Action::SendHeld => self.send_queue(),
            Action::FailHeld(cause) => self.fail_queue(&cause),
            Action::LoseState(crash) => {
                // Calls may wait there that were sent before, and count on the state.
                if self.info.options.saves() {
                    self.fail_queue(&crash);
                }
                self.unreported.lose_state(crash);
            }
            Action::Reach(milestone, outcome) => self.on_reached(milestone, outcome),
            _ => unreachable!("`perform` has carried it out"),
        }
    }

    /// Takes note of how far a lone worker has got.
    fn on_reached(&mut self, milestone: Milestone, outcome: Outcome) {
        match milestone {
            Milestone::Started if outcome.is_ok() => {
                self.standby.iter_mut().for_each(Standby::want);
            }
            Milestone::Over if !self.info.options.restartable => self.forget_args(),
            Milestone::Over if self.why_dead().is_none() => self.lone().saved = None,
            Milestone::ShutDown | Milestone::Gone
                if self.defer_until_standby_is_gone(milestone, &outcome) =>
            {
                return;
            }
            _ => {}
        }
        self.announce(Awaited::Milestone(milestone), &outcome);
    }

    /// Closes a member's connection, and fails its calls. If it `requeues`, that spares the unbegun.
    fn close(&mut self, index: usize, cause: &Incident, requeues: bool) {
        let lost = cause.reworded(Error::with_state_lost);
        for (place, (mut call, copy)) in self.disconnect(index, cause).into_iter().enumerate() {
            // The calls behind the first come back with every crash of another, which is not their doing.
            call.returns = call.returns.saturating_add((place == 0).into());
            if !copy.is_some_and(|copy| requeues && self.requeue(call, copy)) {
                let is_to_blame = place == 0 && cause.error.method().is_some();
                self.fail(call, if call.is_pinned { &lost } else { cause }, is_to_blame);
            }
        }
    }

    fn disconnect(&mut self, index: usize, cause: &Incident) -> Vec<(Call, Option<RequestCopy>)> {
        let member = &mut self.members[index];
        let mut connection = member.connection.take().expect("a life ends once");
        member.saved = connection.take_state();
        connection.answer_stack(&mut self.slots, &Err(cause.clone()));
        for grant in member.pins.drain(..).filter_map(|grant| grant.upgrade()) {
            grant.end.get_or_init(|| cause.reworded(Error::with_state_lost));
        }
        self.announce_progress();
        self.past.calls += connection.completed;
        let calls = connection.close();
        let was_running =
            |(call, _): &(Call, _)| call.may_have_run && matches!(call.purpose, Purpose::Method(_));
        self.past.calls += u64::from(calls.first().is_some_and(was_running));
        calls
    }

    pub(super) fn report(&mut self, index: usize, kind: EventKind) {
        self.past.crashes += u64::from(matches!(kind, EventKind::Crashed(_)));
        self.on_member_event(index, &kind);
        if let (EventKind::Started, Some(recycler)) =
            (&kind, self.recycler.as_mut().filter(|_| index == 0))
        {
            recycler.reset();
        }
        let member = &mut self.members[index];
        let was_recycled = mem::take(&mut member.is_recycling) && !member.lifecycle.is_over();
        let kind = if was_recycled && matches!(kind, EventKind::Stopped) {
            EventKind::Recycled
        } else {
            kind
        };
        if let Some(connection) = &member.connection {
            member.last_pid = connection.last_pid();
        }
        if let Some(events) = &self.info.events {
            events.push(Event { worker: member.name.to_string(), pid: member.last_pid, kind });
        }
    }
}
