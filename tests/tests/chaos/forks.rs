//! Calls to fresh forks and to branches of them, while their processes and their templates are killed.

use crate::model::Tally;
use procworker::{ErrorKind, Recycle, Restart, Result, Shared, TimeoutGuard, worker};
use procworker_tests::*;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

const CALLERS: usize = 3;

#[worker]
struct Cell {
    /// How often each call has run.
    runs: Shared<u8>,
    template: u32,
    seen: Vec<usize>,
}

/// What a call has found.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
struct Finding {
    template: u32,
    process: u32,
    seen: Vec<usize>,
}

#[worker]
impl Cell {
    pub fn new(runs: Shared<u8>) -> Self {
        Self { runs, template: std::process::id(), seen: Vec::new() }
    }

    pub fn see(&mut self, id: usize, exits: bool) -> Finding {
        self.runs.write(id..=id).unwrap()[0] += 1;
        if exits {
            std::process::exit(id as i32 % 100 + 1);
        }
        self.seen.push(id);
        Finding { template: self.template, process: std::process::id(), seen: self.seen.clone() }
    }
}

struct Caller<'a> {
    pool: &'a CellProxy,
    /// Whether each call that has had an outcome may have run.
    outcomes: &'a Mutex<Vec<(usize, bool)>>,
    ids: Range<usize>,
    /// The share of its steps that are faults.
    odds: f64,
    random: fastrand::Rng,
    processes: Vec<u32>,
    tally: Tally,
}

pub fn run(calls: usize, faults: usize, random: &mut fastrand::Rng) -> Tally {
    let runs = Shared::zeroed(calls).unwrap();
    let policy = Restart::on_crash().limit(u32::MAX, Duration::ZERO).backoff(Duration::ZERO, ms(1));
    let spec = CellProxy::new(runs.clone()).template().restart(policy).pool(2).grow_to(4, ms(2));
    let pool = spec.recycle(Recycle::new().after_calls(1)).spawn().unwrap();
    let outcomes = Mutex::default();
    let each = calls / CALLERS;
    let callers = std::thread::scope(|scope| {
        let threads = (0..CALLERS).map(|index| {
            let caller = Caller {
                pool: &pool,
                outcomes: &outcomes,
                ids: index * each..(index + 1) * each,
                odds: faults as f64 / calls as f64,
                random: random.fork(),
                processes: Vec::new(),
                tally: Tally::default(),
            };
            scope.spawn(|| caller.run())
        });
        Vec::from_iter(Vec::from_iter(threads).into_iter().map(|thread| thread.join().unwrap()))
    });
    drop(pool);

    let runs = runs.read(..).unwrap();
    for (id, may_have_run) in outcomes.into_inner().unwrap() {
        assert!(runs[id] <= u8::from(may_have_run), "call {id} ran {} times", runs[id]);
    }
    let mut total = Tally::default();
    for (tally, processes) in callers {
        total.add(&tally);
        // In a long run an id comes round again, and may then be another program's.
        assert!(processes.iter().rev().take(100).all(|process| ended(*process)));
    }
    total
}

impl Caller<'_> {
    fn run(mut self) -> (Tally, Vec<u32>) {
        while self.ids.len() > 3 {
            let _guard = TimeoutGuard::new(PATIENCE);
            let is_fault = self.random.f64() < self.odds;
            self.tally.count("faults", usize::from(is_fault));
            match self.random.u8(..8) {
                0 => self.branch(is_fault),
                1 | 2 if is_fault => self.exit(),
                3 if is_fault => self.pool.handle().reload().detach(),
                _ => self.call_fresh(is_fault),
            }
        }
        (self.tally, self.processes)
    }

    fn call(&mut self, cell: &CellProxy, exits: bool) -> (usize, Result<Finding>) {
        let id = self.ids.next().unwrap();
        let outcome = cell.see(id, exits);
        self.tally.count("calls", 1);
        self.processes.extend(outcome.as_ref().map(|finding| finding.process));
        let may_have_run = outcome.as_ref().err().is_none_or(|error| error.may_have_run());
        self.outcomes.lock().unwrap().push((id, may_have_run));
        (id, outcome)
    }

    /// No call may fail for the death of a template.
    fn call_fresh(&mut self, kills_template: bool) {
        let (id, outcome) = self.call(self.pool, false);
        let finding = outcome.unwrap();
        assert_eq!(finding.seen, [id]);
        if kills_template && let Some(template) = Target::open(finding.template) {
            template.kill();
        }
    }

    fn exit(&mut self) {
        let (id, outcome) = self.call(self.pool, true);
        let error = outcome.unwrap_err();
        // An older kernel keeps no status of a fork whose template has been killed.
        let is_explained = error.exit_code() == Some(id as i32 % 100 + 1)
            || error.to_string().contains("template");
        assert!(error.kind() == ErrorKind::Died && is_explained, "{error:?}");
    }

    /// Forks a pinned worker, and may kill that at any point of the fork.
    fn branch(&mut self, kills_origin: bool) {
        let origin = self.pool.handle().pinned().recv().unwrap();
        let (first, outcome) = self.call(&origin, false);
        let process = Target::open(outcome.unwrap().process).unwrap();
        let forked = origin.handle().fork();
        if kills_origin {
            forked.wait(Duration::from_micros(self.random.u64(..2000)));
            process.kill();
        }
        let branch = match forked.recv() {
            Ok(branch) => branch,
            Err(error) => return assert!(kills_origin, "{error:?}"),
        };
        drop(origin);
        self.tally.count("branches", 1);
        let (second, outcome) = self.call(&branch, false);
        assert_eq!(outcome.unwrap().seen, [first, second]);
    }
}
