//! Works the agenda off: it has the keeper decide, carries out its orders, feeds the lives, and asks the
//! monitor for whatever no caller is around to do.

use super::Service;
use super::agenda::Chore;
use super::deadlocks::{DEADLOCK, Prospects};
use super::keeper::{Keeper, LifeId, Order, Role, View};
use super::life::{Life, Needs, Round};
use super::news::News;
use super::record::Blame;
use super::relief::Relief;
use super::saved::SaveDue;
use super::waits::Situation;
use crate::deadline::Deadline;
use crate::error::ErrorKind;
use crate::launch::{Heard, Port};
use crate::monitor::event_time;

/// One pass over the agenda. It ends with nothing left but wakers.
pub(super) struct Upkeep<'a> {
    service: &'a mut Service,
    /// How many more times this pass may read a link, before it leaves the reading to the monitor.
    reads: usize,
}

/// Workers that keep answering must not keep one thread here, under the lock, for long.
const MOST_READS: usize = 64;

impl<'a> Upkeep<'a> {
    pub(super) fn new(service: &'a mut Service) -> Self {
        Self { service, reads: MOST_READS }
    }

    pub(super) fn run(mut self) {
        loop {
            let agenda = &mut self.service.calls.records.agenda;
            if agenda.take(Chore::Decide) {
                self.decide();
            } else if let Some(life) = agenda.next_touched() {
                self.attend(life);
            } else if agenda.take(Chore::Queue) {
                self.follow_queue();
            } else if agenda.take(Chore::Leftovers) {
                self.clear_leftovers();
            } else {
                return;
            }
        }
    }

    /// Lets `ask` use the keeper, and carries out the orders that this leaves.
    pub(super) fn consult<T>(&mut self, ask: impl FnOnce(&mut Keeper, &View<'_>) -> T) -> T {
        let answer = self.service.with_view(ask);
        for order in self.service.keeper.take_orders() {
            self.carry_out(order);
        }
        self.service.calls.records.agenda.mark(Chore::Decide);
        answer
    }

    fn decide(&mut self) {
        self.service.queue_seen = self.service.calls.dispatcher.queue.len();
        self.service.outlook = self.consult(Keeper::decide);
        let agenda = &mut self.service.calls.records.agenda;
        // `consult` has asked for another decision, but this one has just been made.
        agenda.take(Chore::Decide);
        agenda.mark(Chore::Queue);
    }

    fn carry_out(&mut self, order: Order) {
        let Service {
            calls,
            lives,
            keeper,
            info,
            factory,
            saved,
            news,
            watch_log,
            waits,
            tally,
            ..
        } = &mut *self.service;
        let agenda = &mut calls.records.agenda;
        match order {
            Order::Launch { life: id, number, role } => {
                let mut life = factory.launch(id, number, role, &keeper.plan);
                if role == Role::Worker {
                    factory.begin_work(&mut life, saved.for_new_life());
                }
                lives.insert(life);
                agenda.touch(id);
            }
            Order::Promote(id) => {
                factory.begin_work(&mut lives[id], saved.for_new_life());
                agenda.touch(id);
            }
            Order::SetIntake(id, intake) => {
                lives[id].door.intake = intake;
                agenda.touch(id);
            }
            Order::Save(id) => {
                lives[id].own.save(info.options.save_limit());
                agenda.touch(id);
            }
            Order::End(id, grace) => {
                lives[id].end(grace);
                agenda.touch(id);
            }
            Order::Bury { life, cause, resend } => {
                calls.bury(&mut lives.remove(life), &cause, resend, lives);
            }
            Order::FailQueue(cause) => calls.fail_queue(&cause),
            Order::LoseState(loss) => news.add(calls.records.serial, loss),
            Order::StartAfresh => {
                saved.discard();
                *news = News::default();
            }
            Order::KeepForWatch(crash) => watch_log.keep(crash),
            Order::Report { number, role, life, kind } => {
                tally.on_event(&kind);
                let pid = life.and_then(|life| lives[life].last_pid());
                info.report(number, role, pid, kind);
            }
            // The listener must not run under the lock, so `Core::check` has told it ahead of time.
            Order::Notify(_) => {}
            Order::Reach(milestone, outcome) => {
                waits.reach(milestone, &outcome, &mut calls.records)
            }
        }
    }

    /// Sends a life the requests that it takes, and has the monitor look after it.
    fn attend(&mut self, id: LifeId) {
        let next_save = self.time_save(id);
        let Service { calls, lives, waits, are_all_eager, lease, .. } = &mut *self.service;
        let Some(life) = lives.get_mut(id) else { return };
        calls.feed(life);
        // The keeper waits for a life with a shut door to become idle.
        if life.door.is_shut() && !life.is_ordered_to_end() && !life.load().is_busy {
            calls.records.agenda.mark(Chore::Decide);
        }
        let has_queue = !calls.dispatcher.queue.is_empty();
        let wants_turn = waits.wants_turn();
        let needs = Needs {
            has_queue,
            is_leased: lease.is_held(),
            wants_answers: wants_turn || calls.records.needs_monitor(),
            follows_calls: wants_turn || next_save.is_none(),
            due: next_save.unwrap_or(Deadline::Never),
        };
        if !waits.is_empty() || !life.streams.is_empty() {
            calls.records.agenda.mark(Chore::Queue);
        }
        // If nothing waits, this life may cease to be eager below.
        *are_all_eager &= has_queue || wants_turn;
        let may_have_unseen_frames = Round { life, records: &mut calls.records }.arm(needs);
        if !may_have_unseen_frames {
            return;
        }
        if self.reads > 0 {
            self.reads -= 1;
            self.service.pump_life(id, None);
        } else {
            life.alarm.watch.fire();
        }
    }

    /// Has an idle worker with `save_every` save when that is due. Gives when to look again, or `None` if
    /// that depends on the next call.
    fn time_save(&mut self, id: LifeId) -> Option<Deadline> {
        let Service { lives, saved, save_timer: Some(timer), info, .. } = &mut *self.service else {
            return Some(Deadline::Never);
        };
        let is_at_work = |life: &&mut Life| {
            life.role == Role::Worker && !life.own.is_starting() && !life.is_ordered_to_end()
        };
        let life = lives.get_mut(id).filter(is_at_work)?;
        match timer.look(saved, life.door.completed, !life.has_flights()) {
            SaveDue::At(due) => return Some(due),
            SaveDue::AfterChange => {}
            SaveDue::Now => life.own.save(info.options.save_limit()),
        }
        None
    }

    /// Fails a call that a callback would wait for in vain.
    fn break_deadlock(&mut self) {
        let Service { calls, lives, waits, callback_waits, outlook, info, .. } = &mut *self.service;
        let prospects = Prospects { calls, lives, waits, expects_life: outlook.expects_life };
        if let Some(id) = callback_waits.find_deadlock(&prospects) {
            calls.dequeue(id, lives);
            waits.remove(id);
            calls.fail(id, &info.error(ErrorKind::Config, DEADLOCK).into(), Blame::Bystander);
        }
    }

    /// Does all that follows from a change in the queue, or in what is waited for.
    fn follow_queue(&mut self) {
        if !self.service.callback_waits.is_empty() {
            self.break_deadlock();
        }
        let waiting = self.service.calls.dispatcher.queue.len();
        if self.service.outlook.follows_queue && waiting != self.service.queue_seen {
            self.service.calls.records.agenda.mark(Chore::Decide);
        }
        self.rouse_lives();
        self.resolve_waits();

        let service = &*self.service;
        let due = service.keeper.due().min(service.calls.next_expiry()).min(service.lease.due());
        let due = due.min(self.relieve_streams());

        let service = &mut *self.service;
        if !service.info.options.restartable && service.keeper.is_over(waiting) {
            service.factory.forget_args();
        }
        if due < service.alarm {
            service.alarm = due;
            service.watch.fire_at(due);
        }
    }

    /// While calls wait, each life has to be fed as soon as it answers. So this puts all lives on the
    /// agenda when the waiting begins, which makes them eager, and later only those that are free.
    fn rouse_lives(&mut self) {
        let Service { calls, lives, waits, are_all_eager, .. } = &mut *self.service;
        let has_queue = !calls.dispatcher.queue.is_empty();
        if !has_queue && !waits.wants_turn() {
            return;
        }
        if *are_all_eager && calls.dispatcher.next_free().is_none() {
            return;
        }
        let is_first_time = !std::mem::replace(are_all_eager, true);
        for life in lives.iter() {
            if is_first_time || (has_queue && life.is_offered) {
                calls.records.agenda.touch(life.id);
            }
        }
    }

    /// Resolves the waits whose condition holds now.
    fn resolve_waits(&mut self) {
        let Service { calls, lives, keeper, outlook, waits, .. } = &mut *self.service;
        if waits.is_empty() {
            return;
        }
        let situation = Situation { calls, lives, keeper, refusal: outlook.refusal.as_ref() };
        for (id, outcome) in waits.take_met(&situation) {
            calls.records.resolve(id, outcome);
        }
    }

    /// Deals with the calls that wait behind streams. Gives the time at which to do so again.
    fn relieve_streams(&mut self) -> Deadline {
        let Service { calls, lives, outlook, waits, callback_waits, may_stream, .. } =
            &mut *self.service;
        *may_stream = *may_stream && lives.iter().any(|life| !life.streams.is_empty());
        if !*may_stream {
            return Deadline::Never;
        }
        let expects_life = outlook.expects_life;
        Relief { calls, lives, waits, callback_waits, expects_life }.run(event_time())
    }

    /// Passes on the spans and the failures of calls whose callers had left.
    fn clear_leftovers(&mut self) {
        let Service { calls, lives, info, watch_log, .. } = &mut *self.service;
        let agenda = &mut calls.records.agenda;
        for span in agenda.spans.drain(..) {
            // Closing a span runs the user's subscriber, which may block, so the console does it
            // later.
            info.console.as_ref().expect("only a console traces").close(span);
        }
        for failure in std::mem::take(&mut agenda.unclaimed) {
            match failure.receipt.zip(lives.owner()) {
                // The owner of a passed proxy keeps it for `watch`.
                Some((number, life)) => life.link.release(number, Heard::No),
                None => watch_log.keep_unless_wanted(failure),
            }
        }
    }
}
