//! Random calls, streams, cancellations and faults against one queue: a pool's, or a lone worker's.

use crate::caller::HANG_LIMIT;
use crate::ledger::Ledger;
use crate::model::Tally;
use crate::streams::{self, Series};
use crate::victim::{Act, EXIT_CODE, Receipt, VictimProxy};
use futures_lite::future;
use procworker::{ErrorKind, Fd, Pending, Recycle, Restart, Result, TimeoutGuard};
use procworker_tests::*;
use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::time::Duration;

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Setting {
    is_pool: bool,
    in_thread: bool,
    /// Whether its queue is bounded, and deaf calls are killed.
    is_strict: bool,
    /// Whether the callers are in another process, which was given the proxy.
    is_passed: bool,
}

const POOL: Setting =
    Setting { is_pool: true, in_thread: false, is_strict: false, is_passed: false };

pub const SETTINGS: [(&str, Setting); 6] = [
    ("pool", POOL),
    ("strict pool", Setting { is_strict: true, ..POOL }),
    ("pool of threads", Setting { in_thread: true, is_strict: true, ..POOL }),
    ("strict lone worker", Setting { is_pool: false, is_strict: true, ..POOL }),
    ("passed pool", Setting { is_passed: true, ..POOL }),
    ("passed lone worker", Setting { is_passed: true, is_pool: false, ..POOL }),
];

pub const CALLERS: usize = 4;
const AFTER_CALLS: u64 = 150;

/// One call, and what its caller was told. There is no outcome if it was dropped.
struct Record {
    id: usize,
    act: Act,
    was_cancelled: bool,
    is_pinned: bool,
    outcome: Option<Result<()>>,
}

struct Caller<'a> {
    setting: Setting,
    proxy: &'a VictimProxy,
    ledger: &'a Ledger,
    ids: Range<usize>,
    faults: usize,
    random: fastrand::Rng,
    records: Vec<Record>,
}

/// Runs one queue, to which each caller sends `calls` with `faults` among them.
pub fn run(setting: Setting, calls: usize, faults: usize, random: &mut fastrand::Rng) -> Tally {
    let (_, file) = Ledger::create(CALLERS * calls);
    let policy = Restart::on_crash().limit(u32::MAX, Duration::ZERO).backoff(Duration::ZERO, ms(1));
    let mut spec = VictimProxy::new(0, Fd(file.try_clone().unwrap())).restart(policy.or_panic());
    if setting.is_pool {
        spec = spec.pool(2).grow_to(4, ms(2)).recycle(Recycle::new().after_calls(AFTER_CALLS));
    }
    if setting.is_strict {
        spec = spec.max_queue(40).queue_timeout(ms(5)).cancel_grace(ms(1));
    }
    let proxy = if setting.in_thread { spec.in_thread() } else { spec }.spawn().unwrap();
    let plan = (setting, proxy, Fd(file), [calls, faults], random.u64(..));
    match setting.is_passed {
        true => procworker::spawn(plan, drive).unwrap().join().unwrap(),
        false => drive(plan),
    }
}

fn drive(plan: (Setting, VictimProxy, Fd<File>, [usize; 2], u64)) -> Tally {
    let (setting, ref proxy, file, [calls, faults], seed) = plan;
    let ledger = Ledger::open(&file.0);
    let mut random = fastrand::Rng::with_seed(seed);
    let records: Vec<_> = std::thread::scope(|scope| {
        let threads = (0..CALLERS).map(|index| {
            let ids = index * calls..(index + 1) * calls;
            let random = random.fork();
            let ledger = &ledger;
            let records = Vec::new();
            let caller = Caller { setting, proxy, ledger, ids, faults, random, records };
            scope.spawn(|| caller.run())
        });
        Vec::from_iter(threads).into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let _guard = TimeoutGuard::new(PATIENCE);
    // A call that was dropped may still crash a worker, so this may fail.
    let _ = proxy.handle().shutdown(PATIENCE / 2);
    let stats = proxy.handle().stats();
    assert_eq!((stats.workers, stats.busy, stats.queued), (0, 0, 0));
    check(setting, &ledger, &records)
}

impl Caller<'_> {
    fn run(mut self) -> Vec<Record> {
        while !self.ids.is_empty() {
            let _guard = TimeoutGuard::new(PATIENCE);
            let pinned = (self.random.u8(..16) == 0).then(|| self.proxy.handle().pinned().recv());
            let pinned = pinned.and_then(Result::ok);
            let count = self.random.usize(1..=16).min(self.ids.len());
            let calls = Vec::from_iter((0..count).map(|_| self.send(pinned.as_ref())));
            for (record, call) in calls {
                self.collect(record, call);
            }
            let proxy = pinned.as_ref().unwrap_or(self.proxy);
            if self.random.bool() && !self.ids.is_empty() {
                self.stream(proxy, pinned.is_some());
            }
            if self.random.u8(..64) == 0 {
                streams::lend_to_the_doomed(proxy, self.random.usize(..50));
            }
            if self.setting.is_pool && self.random.u8(..) == 0 && self.ids.len() < 200 {
                self.proxy.handle().resize(self.random.usize(1..5)).unwrap();
            }
        }
        self.records
    }

    /// The next call's id, and what it is to do. It is `odds` times as likely a fault as others are.
    fn plan(&mut self, odds: usize) -> (usize, Act) {
        const FAULTS: [Act; 5] = [Act::Panic, Act::Hang, Act::Exit, Act::Segfault, Act::Abort];
        let mut act = Act::Echo;
        if self.random.usize(..self.ids.len()) < odds * self.faults {
            act = FAULTS[self.random.usize(..if self.setting.in_thread { 2 } else { 5 })];
            self.faults -= 1;
        }
        (self.ids.next().unwrap(), act)
    }

    fn stream(&mut self, proxy: &VictimProxy, is_pinned: bool) {
        let (id, act) = self.plan(10);
        let series = Series::choose(&mut self.random);
        let proxy = if act == Act::Hang { &proxy.with_timeout(HANG_LIMIT) } else { proxy };
        let outcome = match proxy.stream(id, act, series) {
            Ok(items) => series.read((id, act), items, &mut self.random),
            Err(error) => Some(Err(error)),
        };
        self.ledger.release(id);
        self.records.push(Record { id, act, was_cancelled: false, is_pinned, outcome });
    }

    fn send(&mut self, pinned: Option<&VictimProxy>) -> (Record, Pending<Receipt>) {
        let (id, act) = self.plan(1);
        let proxy = pinned.unwrap_or(self.proxy);
        let proxy = if act == Act::Hang { &proxy.with_timeout(HANG_LIMIT) } else { proxy };
        let size = if self.random.u8(..) == 0 { 600_000 } else { 100 };
        let call = proxy.send().work(id, act, vec![id as u8; self.random.usize(..size)]);
        let was_cancelled = self.random.u8(..8) == 0;
        if was_cancelled {
            call.cancel();
        }
        (Record { id, act, was_cancelled, is_pinned: pinned.is_some(), outcome: None }, call)
    }

    fn collect(&mut self, mut record: Record, call: Pending<Receipt>) {
        let outcome = match self.random.u8(..10) {
            0 if record.act != Act::Hang => {
                drop(call.cancel_on_drop());
                return self.records.push(record);
            }
            1 => {
                record.was_cancelled = true;
                call.cancel();
                call.recv()
            }
            2 | 3 => future::block_on(call),
            _ => call.recv(),
        };
        self.ledger.release(record.id);
        record.outcome = Some(outcome.map(|receipt| {
            assert_eq!((receipt.id, Some(receipt.turn)), (record.id, self.ledger.turn(record.id)));
            assert!(receipt.payload.iter().all(|byte| *byte == record.id as u8));
        }));
        self.records.push(record);
    }
}

/// Checks each outcome against the ledger, once every worker is gone.
fn check(setting: Setting, ledger: &Ledger, records: &[Record]) -> Tally {
    assert_eq!(ledger.run_twice(), 0);
    let mut tally = Tally::default();
    let mut last_turns = HashMap::new();
    tally.count("starts", ledger.lives() as usize);
    for Record { id, act, was_cancelled, is_pinned, outcome } in records {
        tally.count("calls", 1);
        tally.count("faults", usize::from(*act != Act::Echo));
        let turn = ledger.turn(*id);
        if let Some(turn) = turn.filter(|_| setting.is_pool && !is_pinned) {
            assert!(turn.number <= AFTER_CALLS, "call {id} went to a worker that was worn out");
        }
        if let Some(turn) = turn.filter(|_| !setting.is_pool) {
            let caller = id / (records.len() / CALLERS);
            assert!(last_turns.insert(caller, turn) < Some(turn), "call {id} overtook another");
        }
        let Some(Err(error)) = outcome else {
            tally.count(if outcome.is_some() { "replies" } else { "dropped" }, 1);
            continue;
        };
        tally.count(&format!("errors {:?}", error.kind()), 1);
        assert!(error.may_have_run() || turn.is_none(), "call {id} did run: {error}");
        let is_own = match (error.kind(), Death::of(error), act) {
            (ErrorKind::Busy, ..) => setting.is_strict && !error.may_have_run(),
            (ErrorKind::Cancelled, ..) if !error.state_lost() => *was_cancelled && turn.is_none(),
            (ErrorKind::Cancelled, ..) => *was_cancelled && setting.is_strict,
            (ErrorKind::Timeout, _, Act::Hang) => true,
            (ErrorKind::Panicked, _, Act::Panic) => turn.is_some(),
            (ErrorKind::Died, None, Act::Exit) => error.exit_code() == Some(EXIT_CODE),
            (ErrorKind::Died, Some(Death::Segfault), Act::Segfault) => turn.is_some(),
            (ErrorKind::Died, Some(Death::Abort), Act::Abort) => turn.is_some(),
            _ => false,
        };
        // Only calls that wait behind one worker share its crash.
        // A cancelled call may return just as its grace runs out, and the next one is then cut short.
        let has_waited = turn.is_none() || error.kind() == ErrorKind::Cancelled;
        let is_shared = (*is_pinned || !setting.is_pool) && error.state_lost() && has_waited;
        // The news of a lone worker's crash may take the place of a reply from a later life.
        let is_news = !setting.is_pool && ledger.may_be_news(*id, error);
        assert!(
            is_own || is_shared || is_news,
            "call {id}, {act:?}, failed for another's fault: {error}"
        );
    }
    assert!(tally.get("replies") > tally.get("calls") / 20, "too little got through: {tally}");
    tally
}
