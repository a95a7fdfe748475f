//! What must hold once the faults have stopped, and enough time has passed.

use super::super::State;
use super::script::LONGEST;
use super::world::{Event, World};
use crate::deadline::Deadline;

/// More steps than this with no time passing mean that lives are started and ended in a circle.
const MOST_STEPS: usize = 2000;

pub(super) fn check(world: &mut World) {
    let in_use = world.lives.iter().filter(|(_, life)| life.is_in_use());
    for id in Vec::from_iter(in_use.map(|(id, _)| *id)) {
        world.apply(Event::LetGo(id));
    }
    // There is time for a grace, a rest and a shrinking, one after the other.
    let end = world.now + 3 * LONGEST;
    while world.now < end {
        finish_work(world);
        let kills = world.lives.values().filter_map(|life| life.end);
        let until = match kills.min() {
            Some(Deadline::At(kill)) => kill.min(end),
            _ => end,
        };
        world.apply(Event::Wait(until - world.now));
    }
    finish_work(world);

    assert!(world.queue.is_empty(), "every call ends");
    assert_eq!(world.waits, [], "every wish reaches its milestone");
    check_size(world);
    if world.keeper.plan.recycle.age.is_none() || world.lives.is_empty() {
        assert_eq!(world.keeper.due(), Deadline::Never, "an idle keeper asks for no wake-up");
        world.ledger.see("an idle keeper");
    }
}

/// Lets each life do what it has to do, with no time passing.
fn finish_work(world: &mut World) {
    for _ in 0..MOST_STEPS {
        let Some(step) = world.lives.keys().find_map(|id| world.next_step_of(*id)) else { return };
        world.apply(step);
    }
    panic!("the lives never come to rest");
}

fn check_size(world: &World) {
    let plan = &world.keeper.plan;
    if world.is_closed() {
        return assert!(world.lives.is_empty() && world.keeper.is_over(0), "a closed service ends");
    }
    if world.keeper.why_dead().is_some() {
        assert_ne!(plan.state, State::Interchangeable, "a pool comes back");
        assert!(!plan.rests() || world.ledger.is_start_requested, "a resting worker comes back");
        return assert!(world.lives.is_empty(), "a worker that is given up has no standby");
    }
    let serving = world.lives.values().filter(|life| life.is_open()).count();
    assert_eq!(serving, plan.min, "an idle service has `min` workers");
    assert!(world.lives.len() <= plan.min + usize::from(plan.has_spare), "no life is left over");
}
