//! Runs the contenders of a case in turns, so that a slow spell of the machine hits them all.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use meter::{Result, Turn};
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

use crate::case::{Case, Cores};
use crate::figures::Figures;
use crate::steal::Ticks;
use crate::{program, turns};

/// What a case came to.
pub struct Outcome<'a> {
    pub case: &'a Case,
    pub figures: Vec<Figures>,
    /// A sentence on each contender that could not run.
    pub skipped: Vec<String>,
    /// The share of the CPU time that the host of this virtual machine took meanwhile.
    pub stolen: f64,
}

/// A run with a larger share of steal time measures the host more than the contenders.
pub const MOST_STOLEN: f64 = 0.03;
const MOST_RUNS: usize = 6;

/// Runs all `cases`, and then again those that the host has disturbed. Such a spell lasts for minutes, so no case
/// is repeated at once. Only steal time decides which run counts, and never its figures.
pub fn run_all(cases: &[Case]) -> Result<Vec<Outcome<'_>>> {
    let mut outcomes: Vec<_> = cases.iter().map(run).collect::<Result<_>>()?;
    for _ in 1..MOST_RUNS {
        for kept in outcomes.iter_mut().filter(|outcome| outcome.stolen > MOST_STOLEN) {
            let outcome = run(kept.case)?;
            if outcome.stolen < kept.stolen {
                *kept = outcome;
            }
        }
    }
    Ok(outcomes)
}

fn run(case: &Case) -> Result<Outcome<'_>> {
    eprintln!("running {}", case.name);
    let mut runners = Vec::new();
    let mut skipped = Vec::new();
    for contender in &case.contenders {
        match contender.lack() {
            Some(lack) => skipped.push(format!("Skipped {}: {lack}.", contender.name)),
            None => runners.push((contender, turns::command(case, contender)?, Vec::new())),
        }
    }
    let start = Ticks::now()?;
    with_cores(case.cores, || {
        for _ in 0..case.turns {
            for (_, command, turns) in &mut runners {
                turns.push(program::output(command)?.parse::<Turn>()?);
            }
        }
        Ok(())
    })?;
    let stolen = Ticks::now()?.stolen_since(start);
    let figures = runners.iter().map(|(contender, _, turns)| Figures::new(&contender.name, turns));
    Ok(Outcome { case, figures: figures.collect(), skipped, stolen })
}

fn with_cores(cores: Cores, work: impl FnOnce() -> Result) -> Result {
    match cores {
        Cores::All => work(),
        Cores::One => {
            let this_thread = Pid::from_raw(0);
            let all = sched_getaffinity(this_thread)?;
            let mut one = CpuSet::new();
            one.set(sched_getcpu()?)?;
            sched_setaffinity(this_thread, &one)?;
            work()?;
            Ok(sched_setaffinity(this_thread, &all)?)
        }
        Cores::Busy => {
            let count = thread::available_parallelism()?.get();
            let done = AtomicBool::new(false);
            thread::scope(|scope| {
                for _ in 0..count {
                    // This does not call `spin_loop`, since a hypervisor takes that as leave to pause the core.
                    scope.spawn(|| {
                        while !done.load(Relaxed) {
                            black_box(());
                        }
                    });
                }
                let outcome = work();
                done.store(true, Relaxed);
                outcome
            })
        }
    }
}
