//! A seeded property test, which drives the keeper through random plans, faults and wishes.
//!
//! | File | Job |
//! |---|---|
//! | `world` | stands in for the service: a queue, lives and a clock |
//! | `script` | draws the plan, and what happens next |
//! | `safety` | what must hold at each step |
//! | `liveness` | what must hold once the faults have stopped |
//! | `rare` | sequences that are seldom drawn, written out |
//!
//! A failure prints its seed and its history. `KEEPER_SEED=17` runs that seed alone, and
//! `KEEPER_RUNS=100000` runs more seeds.

mod liveness;
mod rare;
mod safety;
mod script;
mod world;

use fastrand::Rng;
use std::collections::BTreeMap;
use world::World;

const RUNS: u64 = 4000;
const STEPS: usize = 150;

/// What the runs must have met between them, or a check might pass only because it never applied.
const SITUATIONS: &[&str] = &[
    "a call past after_calls",
    "a failed planned start",
    "a failed reload",
    "a failed save",
    "a failed spawn",
    "a finished reload",
    "a finished restart",
    "a finished shutdown",
    "a finished task",
    "a forced end",
    "a growth",
    "a life that lingers",
    "a loss of state",
    "a pinned life ended by a wish",
    "a promotion",
    "a replacement for age",
    "a replacement for calls",
    "a replacement for memory",
    "a replacement in a pool of several",
    "a replacement in a reload of a grown pool with a spare",
    "a resent call",
    "a return from a rest",
    "a revival",
    "a shrinking",
    "a standby's end",
    "a wish for one life",
    "an idle keeper",
    "an undone panic",
];

#[test]
fn the_keeper_keeps_its_rules_through_random_plans_faults_and_wishes() {
    let seeds = match number_in("KEEPER_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number_in("KEEPER_RUNS").unwrap_or(RUNS),
    };
    let mut seen = BTreeMap::new();
    for seed in seeds.clone() {
        for situation in run(seed) {
            *seen.entry(situation).or_insert(0) += 1;
        }
    }
    println!("How often each situation came up: {seen:#?}");
    if seeds.count() as u64 >= RUNS {
        assert_eq!(Vec::from_iter(seen.into_keys()), SITUATIONS);
    }
}

/// Gives the situations that came up.
fn run(seed: u64) -> Vec<&'static str> {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new(seed, script::draw_plan(&mut rng));
    let weather = script::Weather::draw(&mut rng);
    for _ in 0..STEPS {
        if let Some(event) = weather.draw_event(&mut rng, &world) {
            world.apply(event);
        }
    }
    liveness::check(&mut world);
    std::mem::take(&mut world.ledger.seen)
}

fn number_in(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}
