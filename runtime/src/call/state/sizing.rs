//! Starts, recycles and stops the workers of a pool.

use super::pool::{Closing, Membership};
use super::{Awaited, State};
use crate::connection::Outcome;
use crate::deadline::{Deadline, SuspensionDetector, Timer};
use crate::error::{Error, ErrorKind, Result};
use crate::incident::Incident;
use crate::launch::LazyLink;
use crate::lifecycle::{EventKind, LifecycleEvent, Milestone};
use crate::monitor::event_time;
use std::mem;
use std::time::{Duration, Instant};

/// No more workers are added while this many are starting, so that a size which the system cannot
/// give fails before it has used much up.
const MOST_STARTING: usize = 64;
/// A worker whose starts have been failing for this long counts as down, whatever its limit allows.
const DOWN_AFTER: Duration = Duration::from_secs(1);
/// The least time between two looks at whether a call has begun.
const POLL: Duration = Duration::from_millis(1);

impl State {
    /// Brings the pool in line with what has happened, and with the time.
    pub(super) fn settle_pool(&mut self) {
        while self.pool.as_mut().is_some_and(|pool| !mem::replace(&mut pool.is_settled, true)) {
            self.pool().due = Deadline::Never;
            self.dispatch();
            if let Some(cause) = self.pool().why_down().cloned() {
                self.fail_queue(&cause);
            }
            self.go_on_closing();
            if self.pool().refusal.is_none() {
                self.shrink();
                self.grow();
                self.recycle_by_age();
                self.announce_start();
            }
        }
    }

    fn settle_at(&mut self, due: Deadline) {
        let pool = self.pool();
        pool.due = pool.due.min(due);
    }

    fn grow(&mut self) {
        let has_refused = mem::take(&mut self.pool().has_refused);
        let demand = self.queue.calls.len() + usize::from(has_refused);
        loop {
            let Some(pool) = &self.pool else { return };
            let memberships = || pool.memberships.iter().zip(&self.members);
            let coming = memberships()
                .filter(|(membership, it)| membership.is_wanted && !it.lifecycle.is_running());
            let coming = coming.count();
            let is_failing = memberships()
                .any(|(membership, _)| membership.is_wanted && membership.down.is_some());
            let is_short = pool.wanted < pool.size;
            let is_needed = is_short || (pool.wanted < pool.most() && coming < demand);
            if !is_needed || is_failing || coming >= MOST_STARTING {
                return;
            } else if !is_short && !pool.next_growth.has_passed() {
                return self.settle_at(pool.next_growth);
            }
            let unused = memberships()
                .position(|(membership, it)| !membership.is_wanted && it.lifecycle.is_over());
            let Some(index) = unused else {
                self.add_member(LazyLink::offload);
                continue;
            };
            let pool = self.pool();
            (pool.memberships[index], pool.wanted) = (Membership::new(), pool.wanted + 1);
            self.end(index, LifecycleEvent::Restart, self.stopped("it is needed again"), None);
        }
    }

    /// Busy workers that are too many go when they have answered.
    fn shrink(&mut self) {
        for index in (0..self.members.len()).rev() {
            let is_running = self.members[index].lifecycle.is_running();
            let pool = self.pool();
            let membership = &pool.memberships[index];
            let is_spare =
                pool.is_shrinking() || (pool.wanted > pool.size && membership.down.is_some());
            if membership.is_wanted && !is_running && is_spare {
                pool.next_growth = Deadline::after(DOWN_AFTER);
                self.retire(index);
            }
        }
        while self.pool().wanted > self.pool().size {
            let longest_free = self.queue.calls.free().first().copied();
            let pool = self.pool();
            let idle = pool.growth.filter(|_| !pool.is_shrinking()).map(|growth| growth.idle);
            let due = match (longest_free, idle) {
                (Some(index), Some(idle)) => {
                    Deadline::counted_from(pool.memberships[index].since, idle)
                }
                (Some(_), None) => Deadline::now(),
                // One that comes free meanwhile is seen to in time, or nearly so.
                (None, Some(idle)) => Deadline::after(idle.max(Duration::from_millis(10))),
                (None, None) => Deadline::Never,
            };
            match longest_free.filter(|_| due.has_passed()) {
                Some(index) => self.retire(index),
                None => return self.settle_at(due),
            }
        }
    }

    /// Takes a member out of the pool. It has no call that could still be answered.
    pub(super) fn retire(&mut self, index: usize) {
        let pool = self.pool();
        (pool.memberships[index].is_wanted, pool.wanted) = (false, pool.wanted - 1);
        self.stop_member(index, self.stopped("its pool has shrunk"), Some(self.info.options.grace));
    }

    fn stop_member(&mut self, index: usize, cause: Incident, grace: Option<Duration>) {
        // A worker that has had no call has nothing to finish.
        let grace = grace.filter(|_| !self.members[index].lifecycle.is_starting());
        self.end(index, LifecycleEvent::Stop, cause, grace);
    }

    pub(super) fn recycle(&mut self, index: usize) {
        self.members[index].is_recycling = true;
        let (cause, grace) = (self.stopped("it was recycled"), Some(self.info.options.grace));
        self.end(index, LifecycleEvent::Restart, cause, grace);
    }

    /// Busy workers that are too old are recycled when they have answered.
    fn recycle_by_age(&mut self) {
        for index in 0..self.members.len() {
            let expiry = self.pool().memberships[index].expiry;
            if !expiry.has_passed() {
                self.settle_at(expiry);
            } else if self.queue.calls.free().contains(&index) {
                self.recycle(index);
            }
        }
    }

    pub(in crate::call) fn resize(&mut self, size: usize) -> Result<()> {
        let cause = match &mut self.pool {
            None => "`resize` needs a pool; add `pool` to its spec",
            Some(_) if size == 0 => {
                "`resize` needs at least one worker; to end them all, shut it down"
            }
            Some(pool) => {
                (pool.size, pool.growth, pool.is_settled) = (size, None, false);
                return Ok(());
            }
        };
        Err(self.own_error(ErrorKind::Config, cause))
    }

    pub(super) fn restart_pool(&mut self, cause: &Incident) {
        let pool = self.pool();
        (pool.refusal, pool.is_starting, pool.is_settled) = (None, true, false);
        // A shutdown that had not got to the members is over once these lives are.
        let was_draining = pool
            .closing
            .as_mut()
            .is_some_and(|it| !mem::replace(&mut it.has_stopped_members, true));
        for index in 0..self.members.len() {
            let member = &self.members[index];
            let is_running = member.lifecycle.is_running();
            // However a life ends that is there now, that is no failure of the restart.
            let has_old_life = member.connection.is_some() && !member.lifecycle.is_starting();
            let membership = &mut self.pool().memberships[index];
            if membership.is_wanted {
                (membership.is_awaited, membership.down) = (true, None);
                membership.trying_since = (!has_old_life).then(Instant::now);
                membership.is_leaving |= was_draining && is_running;
                self.end_now(index, LifecycleEvent::Restart, cause.clone());
            }
        }
    }

    fn announce_start(&mut self) {
        let pool = self.pool();
        let is_awaited = |membership: &Membership| membership.is_wanted && membership.is_awaited;
        if pool.is_starting && pool.wanted >= pool.size && !pool.memberships.iter().any(is_awaited)
        {
            (pool.is_starting, pool.has_opened) = (false, true);
            self.announce(Awaited::Milestone(Milestone::Started), &Ok(()));
        }
    }

    pub(super) fn close_pool(&mut self, cause: Incident, grace: Option<Duration>) {
        self.announce(Awaited::Milestone(Milestone::Started), &Err(cause.clone()));
        let pool = self.pool();
        (pool.refusal, pool.is_starting, pool.is_settled) = (Some(cause), false, false);
        let (timer, outcome) =
            pool.closing.take().map_or((Timer::NEVER, Ok(())), |it| (it.timer, it.outcome));
        let timer = timer.min(Timer::new(Instant::now(), grace.unwrap_or_default()));
        pool.closing = Some(Closing { timer, grace, has_stopped_members: false, outcome });
    }

    fn go_on_closing(&mut self) {
        if self.pool().closing.is_none() {
            return;
        }
        let (has_queue, must_wait) = (!self.queue.is_empty(), self.has_unbegun_calls());
        let pool = self.pool();
        let Some(closing) = &mut pool.closing else { return };
        let refusal = pool.refusal.clone();
        if let Some(cause) = refusal.as_ref().filter(|_| !closing.has_stopped_members) {
            let (due, grace) = (closing.timer.due(), closing.grace);
            if must_wait && grace.is_some() && closing.timer.expired(event_time()).is_none() {
                // Nothing tells that a call has begun.
                let look = if has_queue { due } else { due.min(Deadline::after(POLL)) };
                return self.settle_at(SuspensionDetector::tick(Instant::now(), look));
            }
            closing.has_stopped_members = true;
            if has_queue {
                self.note_shutdown(Err(self.own_error(ErrorKind::Timeout, "").into()));
                self.fail_queue(cause);
            }
            let left = grace.map(|grace| due.left().unwrap_or(grace));
            for index in 0..self.members.len() {
                self.pool().memberships[index].is_leaving = true;
                self.stop_member(index, cause.clone(), left);
            }
        }
        // A member that ends may hand back a call which it had not begun.
        if let Some(cause) = refusal.filter(|_| !self.queue.is_empty()) {
            self.note_shutdown(Err(self.own_error(ErrorKind::Timeout, "").into()));
            self.fail_queue(&cause);
        }
        let pool = self.pool();
        if let Some(closing) =
            pool.closing.take_if(|_| !pool.memberships.iter().any(|it| it.is_leaving))
        {
            self.announce(Awaited::Milestone(Milestone::ShutDown), &closing.outcome);
            self.announce(Awaited::Milestone(Milestone::Gone), &Ok(()));
        }
    }

    /// Keeps the first failure of a shutdown. That one was forced is told with the pool's own grace.
    fn note_shutdown(&mut self, outcome: Outcome) {
        let closing = self.pool().closing.as_mut().filter(|closing| closing.outcome.is_ok());
        let (Some(closing), Err(failure)) = (closing, outcome) else { return };
        let was_forced =
            failure.error.kind() == ErrorKind::Timeout && failure.error.method().is_none();
        closing.outcome = match closing.grace {
            Some(grace) if was_forced => {
                let cause = format!("it had not shut down after {grace:?}, and was forced to");
                Err(failure.reworded(|error| error.with_cause(cause).with_state_lost()))
            }
            None if was_forced => Ok(()),
            _ => Err(failure),
        };
    }

    pub(super) fn on_member_reached(
        &mut self,
        index: usize,
        milestone: Milestone,
        outcome: Outcome,
    ) {
        let pool = self.pool();
        let membership = &mut pool.memberships[index];
        match milestone {
            Milestone::Started if outcome.is_ok() => {
                (
                    membership.is_awaited,
                    membership.is_pinned,
                    membership.trying_since,
                    membership.down,
                ) = (false, false, None, None);
                membership.expiry = pool.recycle.expiry();
                pool.restarts += u32::from(!mem::take(&mut membership.is_new));
                self.release(index);
            }
            Milestone::ShutDown if membership.is_leaving => self.note_shutdown(outcome),
            Milestone::Gone => {
                membership.has_job = false;
                (membership.is_leaving, membership.is_pinned, membership.expiry) =
                    (false, false, Deadline::Never);
                membership.trying_since.get_or_insert_with(Instant::now);
            }
            _ => {}
        }
    }

    /// Takes note of what has happened to a member of a pool.
    pub(super) fn on_member_event(&mut self, index: usize, kind: &EventKind) {
        let Some(pool) = &mut self.pool else { return };
        let membership = &mut pool.memberships[index];
        let (error, is_down) = match (kind, membership.trying_since) {
            (EventKind::Crashed(error), Some(since)) => (error, since.elapsed() >= DOWN_AFTER),
            (EventKind::GaveUp(error), _) => (error, true),
            _ => return,
        };
        if is_down || membership.down.is_some() {
            let cause = format!("no worker of its pool can start: {}", error.cause());
            membership.down = Some(error.clone().with_cause(cause).into());
        }
        if membership.is_awaited && membership.is_wanted && mem::take(&mut pool.is_starting) {
            let failure = Incident::from(error.clone());
            if pool.has_opened {
                self.announce(Awaited::Milestone(Milestone::Started), &Err(failure));
            } else {
                self.close_pool(failure, None);
            }
        }
    }

    pub(in crate::call) fn stopped(&self, cause: &str) -> Incident {
        Error::with_state_lost(self.own_error(ErrorKind::Stopped, cause)).into()
    }
}
