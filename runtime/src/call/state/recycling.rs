//! Recycles a lone worker, which saves its state.
//!
//! A call that is in a ring cannot be kept from running. So such a worker has one at a time, as a
//! pool's does, unless it is pinned.

use super::State;
use crate::connection::Connection;
use crate::deadline::Deadline;
use crate::error::ErrorKind;
use crate::lifecycle::{AfterExit, LifecycleEvent};
use crate::pool::Recycle;

/// How near the present life is to its recycling.
pub(super) struct Recycler {
    rule: Recycle,
    /// When it is old enough, and whether that has been seen to pass.
    expiry: Deadline,
    is_old: bool,
    /// While it is saving for that: how many saves there had been before.
    saves_before: Option<u64>,
    /// How many calls it had completed when that last failed. It is tried again after the next.
    failed_at: Option<u64>,
}

impl Recycler {
    pub(super) fn new(rule: Recycle) -> Self {
        Self { rule, expiry: rule.expiry(), is_old: false, saves_before: None, failed_at: None }
    }

    /// Takes note that a life has started.
    pub(super) fn reset(&mut self) {
        *self = Self::new(self.rule);
    }

    /// When it is to be looked at, unless that time has come.
    pub(super) fn due(&self) -> Deadline {
        if self.is_old { Deadline::Never } else { self.expiry }
    }

    /// Whether the worker, which is idle, is to be recycled. Unless a call `waits`, its age is reason
    /// enough even if it has had none.
    fn is_due(&self, connection: &Connection, waits: bool) -> bool {
        self.failed_at != Some(connection.completed)
            && (self.rule.is_due(connection.completed, connection.is_oversize, self.expiry)
                || (!waits && self.expiry.has_passed()))
    }
}

impl State {
    /// The recycler and the connection, while the worker runs and is not pinned.
    fn recyclable(&self) -> Option<(&Recycler, &Connection)> {
        let (recycler, member) = (self.recycler.as_ref()?, &self.members[0]);
        let is_free = member.lifecycle.is_running() && member.pins.is_empty();
        Some((recycler, member.connection.as_ref().filter(|_| is_free)?))
    }

    /// Whether a lone worker that is running may be sent no call now.
    pub(super) fn holds_calls_back(&self) -> bool {
        self.recyclable().is_some_and(|(recycler, connection)| {
            connection.len() > 0
                || recycler.saves_before.is_some()
                || recycler.is_due(connection, true)
        })
    }

    /// Whether the next answer lets a queued call or the recycling go on, and so must be read.
    pub(super) fn waits_to_recycle(&self) -> bool {
        self.recyclable().is_some_and(|(recycler, connection)| {
            connection.len() > 0 && (self.has_queue() || recycler.saves_before.is_some())
        })
    }

    /// True if [`Self::settle_recycling`] has nothing to do, unless a call is queued.
    pub(super) fn is_recycling_settled(&self) -> bool {
        self.recyclable().is_none_or(|(recycler, connection)| {
            recycler.saves_before.is_none()
                && (connection.len() > 0 || !recycler.is_due(connection, false))
        })
    }

    /// Has an idle worker save, end or take its next call. True if it did any of these.
    pub(super) fn settle_recycling(&mut self) -> bool {
        self.recycler.iter_mut().for_each(|it| it.is_old = it.expiry.has_passed());
        let Some((recycler, connection)) = self.recyclable().filter(|(_, it)| it.len() == 0) else {
            return false;
        };
        let (saves, completed, waits) =
            (connection.saves(), connection.completed, self.has_queue());
        let is_due = recycler.is_due(connection, waits);
        let recycler = self.recycler.as_mut().expect("it was just seen");
        match recycler.saves_before.take() {
            Some(before) if before == saves => recycler.failed_at = Some(completed),
            Some(_) => {
                let cause = self.own_error(ErrorKind::Stopped, "it was recycled");
                self.lone().is_recycling = true;
                self.end_now(0, |it| LifecycleEvent::Follow(it, AfterExit::Restart), cause.into());
            }
            None if is_due => {
                recycler.saves_before = Some(saves);
                self.save_unasked();
            }
            None if waits => self.send_queue(),
            None => return false,
        }
        true
    }
}
