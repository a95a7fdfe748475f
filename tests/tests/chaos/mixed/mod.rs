//! Many short rounds, each against a worker or a pool whose options are mixed at random.
//!
//! Half of the rounds are calm: lives end only as planned, so a call may fail only if it is refused
//! or cancelled. In the others calls panic, exit and outlast their `cancel_grace` too.

mod caller;
mod options;
mod rules;
mod subject;

use crate::ledger::Ledger;
use crate::model::Tally;
use caller::Caller;
use options::Options;
use procworker::{Fd, TimeoutGuard};
use procworker_tests::*;
use serde::{Deserialize, Serialize};
use std::fs::File;
use subject::{Subject, either};

/// How many calls the callers of a round share.
const CALLS: usize = 240;

/// All that the callers of a round need, in whichever process they are.
#[derive(Serialize, Deserialize)]
struct Round {
    options: Options,
    subject: Subject,
    ledger: Fd<File>,
    seed: u64,
}

/// Runs enough rounds for so many `calls`, of which about the share `fault_rate` are faults.
pub fn run(calls: usize, fault_rate: f64, random: &mut fastrand::Rng) -> Tally {
    let mut tally = Tally::default();
    for _ in 0..calls.div_ceil(CALLS) {
        let options = Options::choose(fault_rate, random);
        let _report = ReportOnFailure(options);
        let (_, file) = Ledger::create(CALLS);
        let subject = options.spawn(Fd(file.try_clone().unwrap()));
        let round = Round { options, subject, ledger: Fd(file), seed: random.u64(..) };
        let outcome = match options.is_passed {
            true => procworker::spawn(round, play).unwrap().join().unwrap(),
            false => play(round),
        };
        tally.add(&outcome);
        tally.count("rounds", 1);
    }
    assert!(tally.get("replies") > tally.get("calls") / 10, "too little got through: {tally}");
    tally
}

fn play(round: Round) -> Tally {
    let ledger = Ledger::open(&round.ledger.0);
    let mut random = fastrand::Rng::with_seed(round.seed);
    let logs: Vec<_> = std::thread::scope(|scope| {
        let mut threads = Vec::new();
        let share = CALLS / round.options.callers;
        for index in 0..round.options.callers {
            let ids = index * share..(index + 1) * share;
            let caller = Caller::new(round.options, &round.subject, &ledger, ids, random.fork());
            threads.push(scope.spawn(|| caller.run()));
        }
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });

    let _guard = TimeoutGuard::new(PATIENCE * 2);
    let journal = round.subject.journal();
    let shutdown = either!(&round.subject, proxy => proxy.handle().shutdown(PATIENCE));
    let stats = either!(&round.subject, proxy => proxy.handle().stats());
    // In a round with faults, a call that was dropped may still crash a worker on the way.
    if round.options.is_calm() {
        shutdown.unwrap();
    }
    rules::check(round.options, &ledger, &logs, journal, stats)
}

/// Says which options a round had, if it fails.
struct ReportOnFailure(Options);

impl Drop for ReportOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the round had {:#?}", self.0);
        }
    }
}
