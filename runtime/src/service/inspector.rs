//! What the monitor does for a service: it notices exits and deadlines, and reads for those who do not.

use super::Service;
use super::agenda::Chore;
use super::keeper::{Ending, LifeId, Notice, Order, Role};
use super::life::Round;
use super::upkeep::Upkeep;
use crate::deadline::Deadline;
use crate::error::Error;
use crate::monitor::event_time;
use std::time::{Duration, Instant};

/// The monitor's hold on a locked service.
pub(super) struct Inspector<'a>(pub(super) &'a mut Service);

impl Inspector<'_> {
    /// Reads what a life has sent, and acts on what is overdue. If the life has ended this gives
    /// its ending, which must then be passed to [`Self::on_exit`].
    pub(super) fn check_life(&mut self, id: LifeId) -> Option<Ending> {
        let now = event_time();
        let exit = self.round(id)?.read_events(now);
        let mut has_moved = self.0.pump_life(id, None);
        // A life that has exited sends no more, so its link can be read to the end.
        while has_moved && exit.is_some() {
            has_moved = self.0.pump_life(id, None);
        }
        let exit = exit.or_else(|| self.round(id)?.enforce(now));
        let Service { calls, lives, .. } = &mut *self.0;
        if calls.expire(Some(id), Deadline::At(now), lives) {
            lives[id].alarm.watch.fire();
        }
        let life = &mut lives[id];
        if life.note_lending() {
            calls.records.agenda.mark(Chore::Decide);
        }
        calls.records.agenda.touch(id);
        // The keeper hears of the last answers before it hears of the exit.
        Upkeep::new(self.0).run();
        let exit = exit?;
        let ending = self.round(id)?.conclude(exit);
        Some(self.account_for(id, ending))
    }

    /// Takes note of what an exit means for the saved state and the counts.
    fn account_for(&mut self, id: LifeId, ending: Ending) -> Ending {
        let Service { calls, lives, saved, tally, info, .. } = &mut *self.0;
        let life = &mut lives[id];
        calls.retract(life);
        let first = life.calls_in_flight().next();
        tally.on_exit(life, &ending, first.map(|id| &mut calls.records[id].history));
        match ending {
            Ending::Crashed(crash) if life.role == Role::Standby => {
                let title = info.title_of(life.number, life.role);
                Ending::Crashed(crash.reworded(|error: Error| error.with_worker(title)))
            }
            Ending::Crashed(crash) if life.is_restoring() => {
                saved.on_refused();
                Ending::Crashed(crash)
            }
            ending => ending,
        }
    }

    /// What the listener is to be told of an exit. The keeper is pure, so a copy of it can decide
    /// ahead of time with no effect.
    pub(super) fn foresee(&mut self, id: LifeId, ending: &Ending) -> Option<Notice> {
        let orders = self.0.with_view(|keeper, view| {
            let mut copy = keeper.clone();
            copy.on_exit(id, ending.clone(), view);
            copy.take_orders()
        });
        orders.into_iter().find_map(|order| match order {
            Order::Notify(notice) => Some(notice),
            _ => None,
        })
    }

    pub(super) fn on_exit(&mut self, id: LifeId, ending: Ending) {
        // The standbys are checked first. One that has died too, as when their host has, must not
        // take over.
        let standbys =
            self.0.lives.iter().filter(|life| life.role == Role::Standby && life.id != id);
        for standby in Vec::from_iter(standbys.map(|life| life.id)) {
            if let Some(ending) = self.check_life(standby) {
                Upkeep::new(self.0).consult(|keeper, view| keeper.on_exit(standby, ending, view));
            }
        }
        Upkeep::new(self.0).consult(|keeper, view| keeper.on_exit(id, ending, view));
    }

    /// Acts on the deadlines that belong to no one life: those of the lease, the queue and the
    /// keeper.
    pub(super) fn check_queue(&mut self) {
        let now = Deadline::At(event_time());
        if self.0.lease.due() <= now {
            self.0.end_lease();
        }
        let Service { calls, lives, keeper, alarm, watch, .. } = &mut *self.0;
        *alarm = Deadline::Never;
        if calls.expire(None, now, lives) {
            watch.fire();
        }
        if keeper.due() <= now {
            calls.records.agenda.mark(Chore::Decide);
        }
        calls.records.agenda.mark(Chore::Queue);
    }

    /// Gives `lost` time back to the limits of the life `id`, or without one to the grace of a
    /// shutdown.
    pub(super) fn postpone(&mut self, id: Option<LifeId>, lost: Duration) {
        let Some(id) = id else { return self.0.keeper.postpone(lost, Instant::now()) };
        if let Some(mut round) = self.round(id) {
            round.postpone(lost);
        }
    }

    fn round(&mut self, id: LifeId) -> Option<Round<'_>> {
        Some(Round { life: self.0.lives.get_mut(id)?, records: &mut self.0.calls.records })
    }
}
