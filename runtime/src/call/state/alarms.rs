//! What the monitor does for the workers behind one proxy, and how it is asked to.

use super::pool::Membership;
use super::{Awaited, State};
use crate::call::member::Member;
use crate::connection::Connection;
use crate::deadline::Deadline;
use crate::lifecycle::LifecycleEvent;
use crate::monitor::event_time;
use crate::transport::{ANSWER, NEEDS_REQUESTS};
use std::time::{Duration, Instant};

impl State {
    /// The monitor's round for one member of a pool, or for a lone worker and its standby. Gives the
    /// index of a member that may have a notice for the listener.
    pub(in crate::call) fn check(&mut self, index: usize) -> usize {
        // It goes first, so that one which has died does not take over.
        self.check_standby();
        let index = if self.pool.is_some() { index } else { 0 };
        self.check_member(index);
        self.rearm();
        index
    }

    /// Reads what has come, and acts on what has happened or is overdue.
    pub(super) fn check_member(&mut self, index: usize) {
        let (now, member) = (event_time(), &mut self.members[index]);
        member.clear_alarm();
        let connection = member.connection.as_mut();
        let has_exited = connection.is_some_and(|it| it.read_events(&mut self.slots));
        while self.pump_member(index) && has_exited {}
        self.excuse_throttling(index, now);
        let connection = self.members[index].connection.as_mut();
        if let Some(report) = connection.and_then(|it| it.check(&mut self.slots, now)) {
            self.step(index, LifecycleEvent::Connection(report));
        }
        if self.members[index].lifecycle.due() <= Deadline::At(now) {
            self.step(index, LifecycleEvent::Tick);
        }
    }

    /// The monitor's round for the queue and the pool.
    pub(in crate::call) fn check_queue(&mut self) {
        self.alarm = Deadline::Never;
        self.pump();
        self.expire_calls();
        self.pool.iter_mut().for_each(|pool| pool.unsettle());
        self.rearm();
    }

    /// Starts a limit afresh that has run out while the worker's output had to wait for a slow
    /// printer. From then on the output does not wait, or a flood of it would never time out.
    fn excuse_throttling(&mut self, index: usize, now: Instant) {
        let member = &mut self.members[index];
        let expired = member.timer().expired(now).zip(member.connection.as_mut());
        if expired.is_some_and(|(began, connection)| connection.unthrottle(began)) {
            member.watch.fire();
            self.postpone(index, Duration::MAX);
        }
    }

    /// Gives a member's limits `lost` time back.
    pub(in crate::call) fn postpone(&mut self, index: usize, lost: Duration) {
        self.members[index].connection.iter_mut().for_each(|it| it.postpone(lost, Instant::now()));
        self.step(index, LifecycleEvent::Lost(lost));
    }

    /// Gives the grace of a pool `lost` time back.
    pub(in crate::call) fn postpone_pool(&mut self, lost: Duration) {
        self.pool.iter_mut().for_each(|pool| pool.postpone(lost));
    }

    /// True if [`Self::rearm`] has nothing to do and nobody is to be woken, as between plain calls.
    #[inline]
    pub(in crate::call) fn is_armed(&self) -> bool {
        self.slots.has_nothing_pending()
            && self.awaited.is_empty()
            && if self.queue.is_plain { self.members[0].is_armed() } else { self.are_all_armed() }
    }

    fn are_all_armed(&self) -> bool {
        self.queue.is_empty()
            && self.alarm <= self.queue.next_expiry()
            && self.pool.as_ref().is_none_or(|pool| pool.is_settled())
            && self.members.iter().all(|member| member.is_armed())
            && (self.pool.is_some() || self.is_lone_settled())
    }

    /// True if a lone worker's options need nothing done.
    #[inline]
    fn is_lone_settled(&self) -> bool {
        let connection = self.members.first().and_then(|member| member.connection.as_ref());
        self.save_timer.as_ref().zip(connection).is_none_or(|(timer, it)| timer.is_settled(it))
            && self.standby.as_ref().is_none_or(|it| it.is_settled(&self.members[0].lifecycle))
            && (self.recycler.is_none() || self.is_recycling_settled())
    }

    /// Makes sure that the monitor will do whatever no caller is around to do. This runs when the
    /// lock is released, so nothing else has to think of it.
    pub(in crate::call) fn rearm(&mut self) {
        loop {
            self.settle_pool();
            self.settle_saving();
            (0..self.members.len()).for_each(|index| self.subscribe(index));
            let has_acted = self.settle_recycling() | self.settle_standby();
            if !has_acted && self.pool.as_ref().is_none_or(|pool| pool.is_settled()) {
                break;
            }
        }
        if let Some(session) = self.session.as_mut().filter(|_| self.slots.needs_monitor()) {
            session.subscribe(&self.info.watch.waker());
        }
        self.announce_progress();
        self.relieve_streams();
        // To close a span runs the user's subscriber, which may block.
        let console = self.info.console.as_ref();
        self.slots.left_spans.drain(..).for_each(|span| console.expect("it traces").close(span));
        self.keep_for_watch(None);
        self.members.iter_mut().for_each(|member| member.set_alarm());
        let due = self.pool.as_ref().map_or(Deadline::Never, |pool| pool.due);
        let due = due.min(self.queue.next_expiry());
        let due = self.save_timer.iter().fold(due, |due, timer| due.min(timer.due()));
        let due = self.recycler.iter().fold(due, |due, recycler| due.min(recycler.due()));
        if due < self.alarm {
            self.alarm = due;
            self.info.watch.fire_at(due);
        }
    }

    /// Keeps streams that nobody reads from holding up other calls for good.
    fn relieve_streams(&mut self) {
        let memberships = self.pool.as_ref().map_or(&[][..], |pool| &pool.memberships);
        let is_stuck = |(member, membership): (&Member, &Membership)| {
            membership.is_pinned
                || membership.down.is_some()
                || member.connection.as_ref().is_none_or(Connection::is_streaming)
        };
        let waits_for_any =
            |(awaited, _): &_| matches!(awaited, Awaited::Answers(_) | Awaited::Room(None));
        // While any worker of a pool will come free by itself, the queue waits for that one.
        let is_queued = (!self.queue.is_empty() || self.awaited.iter().any(waits_for_any))
            && self.members.iter().zip(memberships).all(is_stuck);
        for (index, member) in self.members.iter_mut().enumerate() {
            let is_wanted =
                match memberships.get(index).is_some_and(|membership| membership.is_pinned) {
                    true => self.awaited.iter().any(|it| it.0 == Awaited::Room(Some(index))),
                    false => is_queued,
                };
            member.connection.iter_mut().for_each(|it| it.relieve_stream(is_wanted));
        }
    }

    /// Has a member tell the monitor of whatever nobody else will look for.
    fn subscribe(&mut self, index: usize) {
        // What a pump finds can add to what is wanted, and the worker can clear a bit at any time.
        let mut subscribed = 0;
        while let Some(connection) = &self.members[index].connection {
            let is_awaited = match &self.pool {
                Some(_) if connection.len() == 0 => false,
                Some(pool) => {
                    self.slots.needs_monitor() || !self.queue.is_empty() || pool.is_shrinking()
                }
                None => {
                    let counts = |(awaited, _): &_| matches!(awaited, Awaited::Answers(_));
                    let moves_on = self.waits_to_recycle();
                    self.slots.needs_monitor() || self.awaited.iter().any(counts) || moves_on
                }
            };
            let answers = is_awaited
                || self.members[index].lifecycle.awaits_answer()
                || connection.has_limit_behind();
            let wanted = (u32::from(answers) * ANSWER)
                | (u32::from(connection.unsent() > 0) * NEEDS_REQUESTS);
            let signal = connection.signal().filter(|_| wanted & !subscribed != 0);
            if !signal.is_some_and(|signal| signal.subscribe_monitor(wanted)) {
                break;
            }
            subscribed |= wanted;
            self.pump_member(index);
        }
    }
}
