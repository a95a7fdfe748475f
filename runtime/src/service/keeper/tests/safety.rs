//! What must hold at each step. The world calls these checks, and they keep their own records.

use super::super::tenant::{Reason, Stage};
use super::super::{Ending, LifeId, Milestone, Notice, Order, Role, State};
use super::world::{Life, Request, World};
use crate::deadline::Deadline;
use crate::service::Serial;
use std::time::Instant;

/// What the checks remember of one run.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// The situations that have come up.
    pub(super) seen: Vec<&'static str>,
    /// The keeper's latest answer.
    pub(super) orders: Vec<Order>,
    /// Whether the next start is that of a spawn or a restart, which no policy repeats.
    pub(super) is_start_requested: bool,
    /// Whether the next start is that of a planned replacement.
    is_start_planned: bool,
    is_resting: bool,
    /// When a lone worker was granted each restart that counts against its limit.
    restarts: Vec<Instant>,
}

/// What the checks remember of one life.
#[derive(Clone, Debug, Default)]
pub(super) struct Notes {
    /// The life may run this many calls whatever `after_calls` says, since a save has failed.
    excused_calls: u64,
    /// The latest call before the first reload that is to replace it.
    reloaded_after: Option<Serial>,
    /// Whether a reload that is still waited for is to replace it.
    holds_up_reload: bool,
    is_replaced: bool,
    is_loss_told: bool,
}

/// Why the keeper was consulted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Occasion {
    Decision,
    Wish(Request),
    /// A life has started or saved.
    Report,
    Exit,
}

impl Ledger {
    pub(super) fn see(&mut self, situation: &'static str) {
        self.seen.push(situation);
    }

    pub(super) fn on_worker_started(&mut self) {
        self.is_start_planned = false;
    }

    fn has(&self, is_wanted: impl Fn(&Order) -> bool) -> bool {
        self.orders.iter().any(is_wanted)
    }

    /// The user can start a worker whatever its limit says, and the count then begins anew.
    fn forget_restarts(&mut self) {
        self.restarts.clear();
        self.is_resting = false;
    }
}

pub(super) fn before_wish(world: &mut World, request: Request, only: Option<LifeId>) {
    let only = only.filter(|_| world.is_pool());
    if only.is_some() {
        world.ledger.see("a wish for one life");
    }
    match request {
        Request::Restart => {
            world.ledger.forget_restarts();
            world.ledger.is_start_requested = true;
            world.ledger.is_start_planned = false;
        }
        Request::Reload => {
            world.ledger.forget_restarts();
            world.ledger.is_start_planned = true;
            for (id, life) in &mut world.lives {
                // Whichever worker is reloaded, a standby from before must not take its place.
                if only.is_none_or(|only| only == *id) || life.role == Role::Standby {
                    life.notes.reloaded_after.get_or_insert(world.newest);
                    life.notes.holds_up_reload = true;
                }
            }
        }
        Request::Revive if world.keeper.why_dead().is_some() => {
            world.ledger.forget_restarts();
            world.ledger.see("a revival");
        }
        Request::FollowRestart => world.ledger.is_start_planned = false,
        _ => {}
    }
}

pub(super) fn on_failed_save(world: &mut World, id: LifeId) {
    world.ledger.see("a failed save");
    let life = world.life(id);
    life.notes.excused_calls = life.completed + 1;
}

pub(super) fn before_call(world: &mut World, id: LifeId) {
    let life = &world.lives[&id];
    assert!(life.role == Role::Worker && life.has_started, "only a started worker takes calls");
    assert!(life.end.is_none() && !life.is_saving, "a life on its way out takes no call");
    let earlier = life.completed + life.calls.len() as u64;
    if world.keeper.plan.recycle.calls.is_some_and(|most| earlier >= most) {
        let is_irreplaceable = life.is_in_use() && !world.is_pool();
        let is_excused = is_irreplaceable || earlier < life.notes.excused_calls;
        assert!(is_excused, "no life passes `after_calls`");
        world.ledger.see("a call past after_calls");
    }
}

pub(super) fn before_order(world: &mut World, order: &Order, occasion: Occasion) {
    let state = world.keeper.plan.state;
    match *order {
        Order::Launch { life, role, .. } => {
            assert!(!world.lives.contains_key(&life), "an id is given again only after a burial");
            if role == Role::Worker {
                before_new_worker(world);
            }
        }
        Order::Promote(id) => {
            let life = world.life(id);
            assert!(life.role == Role::Standby && life.end.is_none(), "only a standby is promoted");
            assert!(life.notes.reloaded_after.is_none(), "no standby outlasts a reload");
            world.ledger.see("a promotion");
            before_new_worker(world);
        }
        Order::Report { life: Some(id), .. } => {
            assert!(world.lives.contains_key(&id), "a report names only a life that exists");
        }
        Order::End(id, grace) if world.life(id).role == Role::Standby => {
            assert!(grace.is_none(), "a standby is never ended with a grace");
            world.ledger.see("a standby's end");
        }
        Order::End(id, _) => before_end(world, id, occasion),
        Order::StartAfresh if state == State::Saved => {
            assert_eq!(occasion, Occasion::Wish(Request::Restart), "only a restart drops a state");
        }
        Order::LoseState(_) => {
            world.ledger.see("a loss of state");
            for life in world.lives.values_mut() {
                life.notes.is_loss_told |= life.role == Role::Worker && life.has_started;
            }
        }
        Order::FailQueue(_) if occasion == Occasion::Decision => {
            // A rest may be over in the same decision.
            let is_down = world.keeper.why_dead().is_some() || world.ledger.is_resting;
            let refuses = world.is_closed() || is_down;
            assert!(refuses, "a decision fails calls only if the service is closed or down");
        }
        Order::Reach(milestone, ref outcome) if world.waits.contains(&milestone) => match outcome {
            Ok(()) => before_success(world, milestone),
            Err(_) => before_failure(world, milestone),
        },
        _ => {}
    }
}

fn before_new_worker(world: &mut World) {
    let has_worker = world.lives.values().any(|life| life.role == Role::Worker);
    assert!(world.is_pool() || !has_worker, "a lone worker's lives do not overlap");
    if std::mem::take(&mut world.ledger.is_resting) {
        assert!(world.keeper.plan.rests(), "a worker that was given up stays down");
        world.ledger.see("a return from a rest");
        count_restart(world);
    }
}

fn count_restart(world: &mut World) {
    let (count, window) = world.keeper.plan.policy.restart.allowance();
    world.ledger.restarts.retain(|then| world.now - *then < window);
    world.ledger.restarts.push(world.now);
    assert!(world.ledger.restarts.len() <= count as usize, "restarts stay within the limit");
}

fn before_end(world: &mut World, id: LifeId, occasion: Occasion) {
    let life = &world.lives[&id];
    let is_replaced =
        matches!(world.keeper.roster.tenants[id].stage, Stage::Ending(Reason::Replace, _));
    let is_wished = matches!(occasion, Occasion::Wish(_)) || (world.is_closed() && !is_replaced);
    if is_wished || life.end.is_some() {
        if life.is_pinned {
            world.ledger.see("a pinned life ended by a wish");
        }
        if world.keeper.plan.state == State::OneCall && life.completed == 1 {
            world.ledger.see("a finished task");
        }
        return;
    }
    assert!(!life.is_in_use(), "a life that is in use is ended only by a wish");
    assert!(life.calls.is_empty(), "a planned end cuts no call off");
    match world.keeper.plan.state {
        State::Saved => assert!(world.is_saved(), "a worker saves before it is replaced"),
        State::Unsaved if life.uses > 0 => {
            let last = life.notes.reloaded_after.expect("only a reload replaces an unsaved state");
            let has_earlier_call = world.queue.front().is_some_and(|oldest| *oldest <= last);
            assert!(!has_earlier_call, "the calls before a reload run on the old state");
        }
        _ => {}
    }
    world.life(id).notes.is_replaced = is_replaced;
}

fn before_success(world: &mut World, milestone: Milestone) {
    match milestone {
        Milestone::Started => {
            if std::mem::take(&mut world.ledger.is_start_requested) {
                world.ledger.see("a finished restart");
            }
        }
        Milestone::Reloaded => {
            let is_old = |life: &Life| life.is_open() && life.notes.holds_up_reload;
            assert!(!world.lives.values().any(is_old), "no old life serves after a reload");
            world.ledger.see("a finished reload");
        }
        Milestone::ShutDown if world.is_closed() => {
            assert!(world.lives.is_empty(), "a shutdown leaves no life");
            assert!(world.queue.is_empty(), "a shutdown leaves no call");
            world.ledger.see("a finished shutdown");
        }
        Milestone::ShutDown => {}
        Milestone::Ended(id) => assert!(!world.lives.contains_key(&id), "an ended life is gone"),
    }
}

fn before_failure(world: &mut World, milestone: Milestone) {
    match milestone {
        Milestone::Started if !world.has_opened() => {
            world.ledger.is_start_requested = true;
            world.ledger.see("a failed spawn");
        }
        Milestone::Reloaded => {
            world.ledger.see("a failed reload");
            for life in world.lives.values_mut() {
                life.notes.holds_up_reload = false;
            }
        }
        _ => {}
    }
}

/// What must hold whenever the service has nothing left to do.
pub(super) fn at_rest(world: &mut World) {
    let keeper = &world.keeper;
    assert!(keeper.roster.lives().iter().eq(world.lives.keys()), "the keeper knows every life");
    // A closed pool is no longer resized.
    if !world.is_closed() {
        let open = world.lives.values().filter(|life| life.is_open()).count();
        assert!(open <= keeper.plan.max, "no more than `max` lives take calls");
    }
    let is_spare = |life: &&Life| life.role == Role::Standby && life.end.is_none();
    let spares = world.lives.values().filter(is_spare).count();
    assert!(spares <= usize::from(keeper.plan.has_spare), "there is at most one standby");
    if keeper.why_dead().is_some() {
        assert!(world.queue.is_empty(), "no call waits for a service that is down");
    }
    if !world.is_closed() && keeper.sizer.may_grow(&keeper.roster, &keeper.plan) {
        let coming = keeper.roster.seats.iter().filter(|seat| keeper.roster.expects_life(seat));
        assert!(world.queue.len() <= coming.count(), "a pool that may grow lets no call wait");
    }
}

/// How things stood before a decision.
pub(super) struct Decision {
    /// The workers that took calls, or were about to.
    serving: Vec<LifeId>,
    /// How many of them had nothing to do.
    free: usize,
    seats: usize,
    has_ready_spare: bool,
}

impl Decision {
    pub(super) fn before(world: &World) -> Self {
        let roster = &world.keeper.roster;
        let serving =
            Vec::from_iter(world.keeper.seated().filter(|id| roster.tenants[*id].is_serving()));
        let is_free = |id: &&LifeId| !world.lives[id].is_busy() && !world.lives[id].is_pinned;
        let is_ready_spare =
            |life: &Life| life.role == Role::Standby && life.has_started && life.end.is_none();
        Self {
            free: serving.iter().filter(is_free).count(),
            serving,
            seats: world.keeper.roster.seats.len(),
            has_ready_spare: world.lives.values().any(is_ready_spare),
        }
    }

    pub(super) fn check(self, world: &mut World) {
        // A pool that was resized shuts every life until enough have come free.
        if world.is_closed() || self.seats > world.keeper.plan.max {
            return;
        }
        if world.keeper.roster.seats.len() > self.seats.max(world.keeper.plan.min) {
            assert!(world.queue.len() > self.free, "a pool grows only if no free life is left");
            world.ledger.see("a growth");
        }
        for &id in &self.serving {
            match world.keeper.roster.tenants[id].stage {
                Stage::Serving => {}
                Stage::Lingering(Reason::Stop) | Stage::Ending(Reason::Stop, _) => {
                    self.check_shrinking(world);
                }
                _ => self.check_replacement(world, id),
            }
        }
    }

    fn check_shrinking(&self, world: &mut World) {
        let is_kept = |id: &LifeId| {
            let stage = &world.keeper.roster.tenants[*id].stage;
            !matches!(stage, Stage::Lingering(Reason::Stop) | Stage::Ending(Reason::Stop, _))
        };
        assert!(self.serving.iter().any(is_kept), "shrinking never takes the last serving worker");
        world.ledger.see("a shrinking");
    }

    fn check_replacement(&self, world: &mut World, id: LifeId) {
        let World { keeper, lives, ledger, .. } = world;
        let life = &lives[&id];
        let tenant = &keeper.roster.tenants[id];
        let is_reloaded = life.notes.reloaded_after.is_some();
        assert!(is_reloaded || !life.is_pinned, "a pinned life is not recycled");
        if matches!(tenant.stage, Stage::Lingering(_)) {
            ledger.see("a life that lingers");
        }
        if life.completed >= tenant.most_calls {
            // This bound is hard, and so the rules below yield to it.
            return ledger.see("a replacement for calls");
        }
        if life.is_oversize {
            ledger.see("a replacement for memory");
        } else if tenant.expiry <= Deadline::At(world.now) {
            ledger.see("a replacement for age");
        } else {
            assert!(is_reloaded, "no life is replaced for nothing");
        }
        if keeper.plan.has_spare {
            assert!(self.has_ready_spare, "with a spare, the replacement is built first");
            if is_reloaded && self.seats > keeper.plan.min {
                ledger.see("a replacement in a reload of a grown pool with a spare");
            }
        }
        if keeper.roster.seats.len() > 1 {
            let keeps_one = lives.values().any(Life::is_open);
            assert!(keeps_one, "a planned replacement never takes the last serving worker");
            ledger.see("a replacement in a pool of several");
        }
    }
}

/// How things stood before the keeper heard of an exit.
pub(super) struct Exit {
    life: Life,
    ending: Ending,
    waiting: usize,
    is_saved: bool,
    /// Whether a reload was to replace this life anyway, so that its crash is not counted.
    persists: bool,
}

impl Exit {
    pub(super) fn before(world: &World, id: LifeId, ending: &Ending) -> Self {
        Self {
            life: world.lives[&id].clone(),
            ending: ending.clone(),
            waiting: world.queue.len(),
            is_saved: world.is_saved(),
            persists: world.keeper.roster.seats.iter().any(|seat| seat.persists),
        }
    }

    pub(super) fn check(self, world: &mut World) {
        let is_bystander = self.life.role == Role::Standby || self.life.notes.is_replaced;
        let is_planned = is_bystander && matches!(self.ending, Ending::Ordered(_));
        if is_planned || self.life.role == Role::Standby {
            assert_eq!(world.queue.len(), self.waiting, "a planned end or a standby fails no call");
        }
        if self.life.role == Role::Standby {
            return;
        }
        if world.is_pool() {
            return assert!(world.queue.len() >= self.waiting, "a pool's queue outlasts an exit");
        }
        if self.life.has_started {
            self.check_state(world);
        }
        self.check_successor(world);
    }

    fn check_state(&self, world: &World) {
        let is_lost = match world.keeper.plan.state {
            State::Saved => !self.is_saved && !world.saved.is_discarded,
            State::Unsaved => self.life.end.is_none(),
            State::Interchangeable | State::OneCall => false,
        };
        let is_told = world.ledger.has(|order| matches!(order, Order::LoseState(_)));
        if is_lost {
            assert!(is_told || self.life.notes.is_loss_told, "no loss of state is silent");
        }
        if is_told {
            assert!(!self.is_saved, "a state that is saved is not lost");
            // The news goes only to later calls, so these would run on other state unawares.
            assert!(world.queue.is_empty(), "the calls that wait fail with the state");
        }
    }

    fn check_successor(&self, world: &mut World) {
        if world.is_closed() {
            return;
        }
        let is_given_up = world.keeper.is_over(0);
        let has_failed_start = matches!(self.ending, Ending::Crashed(_)) && !self.life.has_started;
        if has_failed_start && world.ledger.is_start_planned {
            assert!(!is_given_up, "a planned start is tried again for ever");
            world.ledger.see("a failed planned start");
        }
        match self.ending {
            Ending::Undone(_) => {
                assert!(!is_given_up, "a panic that is undone counts against no limit");
                world.ledger.see("an undone panic");
            }
            Ending::Crashed(_) if self.life.end.is_none() => {
                world.ledger.is_start_planned &= has_failed_start;
                self.count_crash(world);
            }
            _ => {}
        }
        if self.life.notes.is_replaced && !world.saved.is_discarded {
            world.ledger.is_start_planned = true;
        }
    }

    fn count_crash(&self, world: &mut World) {
        let is_free = self.persists || world.keeper.plan.policy.always_replace;
        if world.ledger.has(|order| matches!(order, Order::Notify(Notice::GaveUp(_)))) {
            world.ledger.is_resting = true;
        } else if !is_free && world.keeper.why_dead().is_none() {
            count_restart(world);
        }
    }
}
