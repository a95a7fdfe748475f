//! Random calls and faults from several threads, checked against what the workers really did.
//!
//! `CHAOS_CALLS`, `CHAOS_FAULTS` and `CHAOS_SEED` set the size and the seed, and workers that save their
//! state are killed that many times more (a tenth on Windows). Another quarter of the calls goes to
//! workers whose options are mixed at random, as many to objects and callbacks, and a sixteenth to forks.
//! The seed fixes what each thread does, but not how the threads interleave.
//! Pass `--nocapture` to see the figures.

mod caller;
mod forks;
mod ledger;
mod mixed;
mod model;
mod objects;
mod pool;
mod saved;
mod streams;
mod victim;

use caller::Caller;
use ledger::Ledger;
use model::Tally;
use procworker::{Fd, OnCrash, Restart, Supervisor, TimeoutGuard};
use procworker_tests::*;
use std::time::{Duration, Instant};
use victim::{Victim, VictimProxy};

const WORKERS: usize = 3;

#[derive(Clone, Copy, Debug)]
struct Setting {
    name: &'static str,
    callers: usize,
    on_crash: OnCrash,
    or_panic: bool,
    in_thread: bool,
    /// A limit on every call and start, so that a frozen worker can be left frozen.
    limit: Option<Duration>,
}

const BASE: Setting = Setting {
    name: "isolate",
    callers: 4,
    on_crash: OnCrash::Isolate,
    or_panic: false,
    in_thread: false,
    limit: None,
};

const SETTINGS: [Setting; 7] = [
    BASE,
    Setting { name: "restart all", on_crash: OnCrash::RestartAll, or_panic: true, ..BASE },
    Setting { name: "stop all", on_crash: OnCrash::StopAll, ..BASE },
    Setting { name: "limits", limit: Some(ms(250)), ..BASE },
    Setting { name: "threads", in_thread: true, or_panic: true, ..BASE },
    Setting { name: "one caller", callers: 1, ..BASE },
    Setting { name: "one, restart all", callers: 1, on_crash: OnCrash::RestartAll, ..BASE },
];

fn variable(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

#[test]
fn every_call_resolves_once_with_its_own_reply_or_a_truthful_error() {
    let calls = variable("CHAOS_CALLS", 44_000);
    let faults = variable("CHAOS_FAULTS", 440);
    let seed = variable("CHAOS_SEED", 1);
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let mut total = Tally::default();
    let begun = Instant::now();
    let share =
        |count: usize, callers| count.div_ceil((SETTINGS.len() + pool::SETTINGS.len()) * callers);
    let mut note = |name, tally: Tally| {
        println!("{name}: {tally}");
        total.add(&tally);
    };
    for setting in SETTINGS {
        let [calls, faults] = [calls, faults].map(|count| share(count, setting.callers));
        note(setting.name, run(setting, calls, faults, &mut random));
    }
    for (name, setting) in pool::SETTINGS {
        let [calls, faults] = [calls, faults].map(|count| share(count, pool::CALLERS));
        note(name, pool::run(setting, calls, faults, &mut random));
    }
    // Each kill costs a start or several, and under Wine a start is slow.
    let kills = faults.div_ceil(saved::SETTINGS.len() * if cfg!(windows) { 10 } else { 1 });
    for (name, setting) in saved::SETTINGS {
        note(name, saved::run(setting, kills, &mut random));
    }
    let mixed_calls = calls / if cfg!(windows) { 40 } else { 4 };
    note("mixed options", mixed::run(mixed_calls, faults as f64 / calls as f64, &mut random));
    for (name, setting) in objects::SETTINGS {
        let [calls, faults] =
            [mixed_calls, faults / 8].map(|count| count / objects::SETTINGS.len());
        note(name, objects::run(setting, calls, faults, &mut random));
    }
    if CAN_FORK {
        note("templates and forks", forks::run(mixed_calls / 4, faults / 4, &mut random));
    }
    println!("seed {seed}, in {:.1?}: {total}", begun.elapsed());
    // What has died with a worker is reaped in the background.
    eventually("no child is left", is_childless);
}

/// Runs one group, to which each caller sends `calls` with `faults` among them.
fn run(setting: Setting, calls: usize, faults: usize, random: &mut fastrand::Rng) -> Tally {
    let (ledger, file) = Ledger::create(setting.callers * calls);
    let policy = Restart::on_crash().limit(u32::MAX, Duration::ZERO).backoff(Duration::ZERO, ms(1));
    let specs = (0..WORKERS).map(|index| {
        let spec = VictimProxy::new(index, Fd(file.try_clone().unwrap())).grace(ms(100));
        let spec = spec.restart(if setting.or_panic { policy.or_panic() } else { policy });
        let spec = if setting.in_thread { spec.in_thread() } else { spec };
        let Some(limit) = setting.limit else { return spec };
        spec.timeout(limit).start_timeout(8 * limit)
    });
    let group = Supervisor::<Victim>::spawn(specs).unwrap().on_crash(setting.on_crash);
    let diaries: Vec<_> = std::thread::scope(|scope| {
        let threads = (0..setting.callers).map(|index| {
            let ids = index * calls..(index + 1) * calls;
            let caller = Caller::new(setting, &group, &ledger, ids, faults, random.fork());
            scope.spawn(|| caller.run())
        });
        threads.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let _guard = TimeoutGuard::new(PATIENCE);
    // A worker may be frozen, or have a fatal call left, so this may fail.
    let _ = group.shutdown(ms(100));
    model::check(setting, &ledger, &diaries)
}
