//! Draws a plan, and the events that befall it.

use super::super::{LifeId, Plan, Policy, Recycle, Restart, Role, State};
use super::world::{Event, Request, World};
use fastrand::Rng;
use std::time::Duration;

/// No time in a plan is longer than this.
pub(super) const LONGEST: Duration = Duration::from_secs(2);

/// Any plan that a spec or a group can give.
pub(super) fn draw_plan(rng: &mut Rng) -> Plan {
    let state = match rng.u8(0..12) {
        0 => State::OneCall,
        1..3 => State::Unsaved,
        3..7 => State::Saved,
        _ => State::Interchangeable,
    };
    let is_pool = state == State::Interchangeable;
    let min = if is_pool { pick(rng, &[1, 1, 2, 2, 3, 8]) } else { 1 };
    let max = if is_pool { min + pick(rng, &[0, 1, 3]) } else { 1 };
    let policy = draw_policy(rng, state);
    let may_recycle = is_pool || state == State::Saved;
    let recycle = if may_recycle { draw_recycle(rng) } else { Recycle::new() };
    Plan {
        min,
        max,
        idle: if max > min { millis(rng, &[20, 400]) } else { Duration::MAX },
        has_spare: policy.restart.on_crash && state != State::OneCall && rng.bool(),
        depth: if is_pool || recycle != Recycle::new() { 1 } else { usize::MAX },
        starts_alike: rng.bool(),
        recycle,
        policy,
        state,
        grace: millis(rng, &[30, 500]),
    }
}

fn draw_policy(rng: &mut Rng, state: State) -> Policy {
    let limited = Restart::on_crash().limit(rng.u32(1..4), millis(rng, &[100, 2000]));
    let restart = limited.backoff(millis(rng, &[0, 10]), millis(rng, &[20, 300]));
    let own = Policy { restart, ..Policy::default() };
    match rng.u8(0..8) {
        _ if state == State::Interchangeable => Policy { always_replace: true, ..own },
        0 => Policy::default(),
        1 if state != State::OneCall => Policy { always_replace: true, ..own },
        2 if state != State::OneCall => Policy { never_rests: true, ..own },
        _ => own,
    }
}

fn draw_recycle(rng: &mut Rng) -> Recycle {
    Recycle {
        calls: rng.bool().then(|| rng.u64(1..5)),
        memory: rng.bool().then_some(1),
        age: (rng.u8(0..3) == 0).then(|| millis(rng, &[300, 1500])),
    }
}

/// How often things go wrong in one run, in percent. Quiet runs get further into a recycling or a
/// reload, and rough ones further into the restart limit.
pub(super) struct Weather {
    crashes: u8,
    failed_starts: u8,
    wishes: u8,
}

impl Weather {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        Self {
            crashes: pick(rng, &[0, 4, 20]),
            failed_starts: pick(rng, &[0, 15, 60]),
            wishes: pick(rng, &[1, 5, 20]),
        }
    }

    /// `None` if what was drawn cannot happen now.
    pub(super) fn draw_event(&self, rng: &mut Rng, world: &World) -> Option<Event> {
        if chance(rng, self.wishes) {
            return draw_wish(rng, world);
        }
        match rng.u8(0..100) {
            0..20 => Some(Event::Call),
            20 => Some(Event::Cancel),
            21..33 => Some(Event::Wait(millis(rng, &[1, 15, 150, 1200]))),
            _ => {
                let life = rng.choice(world.lives.keys().copied())?;
                self.draw_for_life(rng, world, life)
            }
        }
    }

    fn draw_for_life(&self, rng: &mut Rng, world: &World, id: LifeId) -> Option<Event> {
        let life = &world.lives[&id];
        let plan = &world.keeper.plan;
        // Most spawns are to succeed, or little else would be tested.
        let failed_starts = if world.has_opened() { self.failed_starts } else { 2 };
        let faults = if life.has_started { self.crashes } else { failed_starts };
        if chance(rng, faults) {
            return Some(Event::Crash(id));
        }
        let is_at_work = life.has_started && life.role == Role::Worker;
        if !is_at_work || plan.state == State::OneCall {
            return world.next_step_of(id);
        }
        let has_call = !life.calls.is_empty();
        let saves = plan.state == State::Saved;
        match rng.u8(0..20) {
            0 if world.may_pin(id) => Some(Event::Pin(id)),
            1 | 2 if life.is_in_use() => Some(Event::LetGo(id)),
            3 if has_call => Some(Event::Lend(id)),
            4 | 5 if has_call && plan.recycle.memory.is_some() => Some(Event::Bloat(id)),
            6 | 7 if has_call && saves && plan.policy.restart.on_crash => Some(Event::Undo(id)),
            8..12 if has_call && saves => Some(Event::AnswerUnsaved(id)),
            12..16 if life.is_saving => Some(Event::FailToSave(id)),
            16 | 17 if life.end.is_some() => Some(Event::Hang(id)),
            // A life may answer a call just before a kill lands.
            18 if has_call => Some(Event::Answer(id)),
            19 if has_call => Some(Event::AnswerWhenDue(id)),
            _ => world.next_step_of(id),
        }
    }
}

fn draw_wish(rng: &mut Rng, world: &World) -> Option<Event> {
    let plan = &world.keeper.plan;
    let is_pool = plan.state == State::Interchangeable;
    let request = match rng.u8(0..16) {
        0 | 1 => Request::Stop(millis(rng, &[30, 2000])),
        2 => Request::Kill,
        // There is no handle before the spawn has succeeded, and a task's can only end it.
        _ if !world.has_opened() || plan.state == State::OneCall => return None,
        3..6 => Request::Restart,
        6..11 => Request::Reload,
        11..14 if is_pool => return Some(Event::Resize(rng.usize(1..5))),
        // A group takes no pool.
        _ if is_pool => return None,
        11 | 12 => Request::Revive,
        13 | 14 => Request::FollowRestart,
        _ => Request::FollowStop,
    };
    let pinned = world.lives.iter().filter(|(_, life)| life.is_pinned);
    let pinned = Vec::from_iter(pinned.map(|(id, _)| *id));
    let only = if request.is_awaited() && rng.bool() { rng.choice(pinned) } else { None };
    Some(Event::Wish(request, only))
}

fn chance(rng: &mut Rng, percent: u8) -> bool {
    rng.u8(0..100) < percent
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn millis(rng: &mut Rng, choices: &[u64]) -> Duration {
    Duration::from_millis(pick(rng, choices))
}
