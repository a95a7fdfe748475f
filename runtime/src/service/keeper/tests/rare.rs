//! Sequences that the random runs meet too seldom. They pass through the same checks.

use super::super::{Plan, Policy, Recycle, Restart, State};
use super::liveness;
use super::world::Event::{self, *};
use super::world::Request::{Kill, Reload, Restart as Anew, Revive, Stop};
use super::world::World;
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_restart_that_overtakes_a_shutdown_lets_that_finish() {
    let restart = Wish(Anew, None);
    let stop = Wish(Stop(SECOND), None);
    play(lone(State::Unsaved), &[Start(0), restart, End(0), Call, stop, restart]);
}

#[test]
fn a_failed_reload_that_overtakes_a_shutdown_lets_that_finish() {
    let events = [
        Start(0),
        Call,
        Call,
        Wish(Stop(SECOND), None),
        Wish(Reload, None),
        Answer(0),
        FailToSave(0),
    ];
    play(Plan { depth: 1, ..lone(State::Saved) }, &events);
}

#[test]
fn a_reload_fails_with_the_restart_that_has_overtaken_it() {
    let restart = Wish(Anew, None);
    play(lone(State::Unsaved), &[Start(0), restart, End(0), Wish(Reload, None), restart, Crash(0)]);
}

#[test]
fn a_call_that_waits_for_a_reload_fails_if_the_stop_before_has_lost_state() {
    let events =
        [Start(0), Call, AnswerUnsaved(0), Wish(Kill, None), Wish(Reload, None), Call, End(0)];
    play(lone(State::Saved), &events);
}

#[test]
fn a_resting_worker_still_comes_back_after_its_revival_has_failed() {
    let events =
        [Start(0), Crash(0), Wait(SECOND), Start(0), Crash(0), Wish(Revive, None), Crash(0)];
    play(lone(State::Saved), &events);
}

#[test]
fn a_pin_cannot_restart_its_life_in_a_pool_that_is_closed() {
    let events = [Start(0), Start(1), Pin(0), Wish(Stop(SECOND), None), Wish(Anew, Some(0))];
    play(pool(2, 2), &events);
}

#[test]
fn an_old_worker_waits_while_a_spent_one_is_replaced() {
    let plan = Plan { recycle: Recycle::new().after_calls(1).after(SECOND), ..pool(2, 2) };
    play(plan, &[Call, Start(1), Start(0), AnswerWhenDue(1)]);
}

#[test]
fn an_idle_worker_stays_while_no_other_has_started() {
    let events = [Start(0), Call, Call, Start(1), Answer(1), Answer(0), Crash(0)];
    let mut world = World::new(0, pool(1, 2));
    for event in events {
        world.apply(event);
    }
    // The keeper is due several times in each idle period.
    for _ in 0..20 {
        world.apply(Wait(SECOND));
    }
    liveness::check(&mut world);
}

fn play(plan: Plan, events: &[Event]) {
    let mut world = World::new(0, plan);
    for event in events {
        world.apply(*event);
    }
    liveness::check(&mut world);
}

fn lone(state: State) -> Plan {
    Plan {
        min: 1,
        max: 1,
        idle: Duration::MAX,
        has_spare: false,
        depth: usize::MAX,
        starts_alike: true,
        recycle: Recycle::new(),
        policy: Policy { restart: Restart::on_crash().limit(1, SECOND), ..Policy::default() },
        state,
        grace: SECOND,
    }
}

fn pool(min: usize, max: usize) -> Plan {
    let plan = lone(State::Interchangeable);
    let policy = Policy { always_replace: true, ..plan.policy };
    Plan { min, max, idle: SECOND, depth: 1, policy, ..plan }
}
