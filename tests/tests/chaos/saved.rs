//! Kills a worker that saves its state at random moments, and checks that the state holds exactly the
//! calls that were answered.

use crate::model::Tally;
use procworker::{ErrorKind, EventKind, Recycle, Restart, Result, TimeoutGuard, worker};
use procworker_tests::*;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Setting {
    has_standby: bool,
    is_recycled: bool,
}

pub const SETTINGS: [(&str, Setting); 3] = [
    ("saved state", Setting { has_standby: false, is_recycled: false }),
    ("saved state, standby", Setting { has_standby: true, is_recycled: false }),
    ("saved state, standby, recycled", Setting { has_standby: true, is_recycled: true }),
];

const CALLERS: u64 = 3;

/// How many entries there have been, and a digest of them that depends on their order.
type Chain = (u64, u64);

fn extended((len, digest): Chain, entry: u64) -> Chain {
    (len + 1, (digest.rotate_left(5) ^ entry).wrapping_mul(0x9E37_79B9_7F4A_7C15))
}

#[worker]
struct Journal {
    #[worker(get)]
    chain: Chain,
    /// It makes some states larger than a ring, so that a kill can land in the middle of one.
    ballast: Vec<u8>,
}

#[worker]
impl Journal {
    pub fn new() -> Self {
        Self { chain: (0, 0), ballast: Vec::new() }
    }

    pub fn append(&mut self, entry: u64, ballast: Vec<u8>) -> (Chain, Vec<u8>) {
        self.chain = extended(self.chain, entry);
        self.ballast = ballast;
        (self.chain, self.ballast.clone())
    }

    pub fn append_thrice(&mut self, entry: u64) -> impl Iterator<Item = Chain> {
        (0..3).map(move |_| self.append(entry, Vec::new()).0)
    }

    #[worker(save)]
    fn save(&self) -> (Chain, Vec<u8>) {
        (self.chain, self.ballast.clone())
    }

    #[worker(restore)]
    fn restore(&mut self, state: (Chain, Vec<u8>)) {
        (self.chain, self.ballast) = state;
    }
}

/// Has the callers go on until there have been this many `kills`.
pub fn run(setting: Setting, kills: usize, random: &mut fastrand::Rng) -> Tally {
    let policy = Restart::on_crash().limit(u32::MAX, Duration::ZERO).backoff(Duration::ZERO, ms(1));
    let standby = Arc::new(Mutex::new(None));
    let noted = standby.clone();
    let spec = JournalProxy::new().restart(policy).on_event(move |event| {
        if event.worker.ends_with("standby") && matches!(event.kind, EventKind::Started) {
            *noted.lock().unwrap() = event.pid.and_then(Target::open);
        }
    });
    let spec = if setting.has_standby { spec.standby() } else { spec };
    let spec =
        if setting.is_recycled { spec.recycle(Recycle::new().after_calls(20)) } else { spec };
    let journal = spec.spawn().unwrap();
    let is_over = AtomicBool::new(false);

    let mut tally = Tally::default();
    let mut answered = Vec::new();
    std::thread::scope(|scope| {
        let journal = &journal;
        let is_over = &is_over;
        let callers = (0..CALLERS).map(|index| {
            let random = random.fork();
            scope.spawn(move || call(journal, index << 48, is_over, random))
        });
        let callers = Vec::from_iter(callers);
        while journal.handle().stats().crashes < kills as u64 {
            // Half of the kills may hit a start or a restore, and the others wait for it to be over.
            if random.bool() {
                let _guard = TimeoutGuard::new(PATIENCE);
                _ = journal.chain();
            }
            std::thread::sleep(Duration::from_micros(random.u64(..2000)));
            let victim = standby.lock().unwrap().take_if(|_| random.u8(..8) == 0);
            if let Some(victim) = victim.or_else(|| Target::open(journal.handle().pid()?)) {
                victim.kill();
            }
        }
        is_over.store(true, SeqCst);
        for caller in callers {
            let (entries, failures) = caller.join().unwrap();
            assert!(entries.is_sorted(), "a caller's calls ran out of order");
            tally.count("calls", entries.len() + failures);
            tally.count("undone", failures);
            answered.extend(entries);
        }
    });
    answered.sort_unstable();
    let replayed = answered.iter().fold((0, 0), |chain, &(told, entry)| {
        assert_eq!(
            told,
            extended(chain, entry),
            "a reply came from a state that no replies led to"
        );
        told
    });
    // The last kill may still be on its way.
    assert_eq!(journal.chain().or_else(|_| journal.chain()).unwrap(), replayed);
    tally.count("faults", journal.handle().stats().crashes as usize);
    tally
}

/// Gives each entry that was answered behind the chain that it led to, and how many calls failed.
fn call(
    journal: &JournalProxy,
    mut entry: u64,
    is_over: &AtomicBool,
    mut random: fastrand::Rng,
) -> (Vec<(Chain, u64)>, usize) {
    let mut answered = Vec::new();
    let mut failures = 0;
    let mut note = |entry, outcome: Result<Vec<Chain>>| match outcome {
        Ok(chains) => answered.extend(chains.into_iter().map(|chain| (chain, entry))),
        Err(error) => {
            let told = (error.kind(), error.may_have_run(), error.state_lost());
            assert_eq!(told, (ErrorKind::Died, true, false), "{error}");
            failures += 1;
        }
    };
    while !is_over.load(SeqCst) {
        let _guard = TimeoutGuard::new(PATIENCE);
        let calls = Vec::from_iter((0..random.usize(1..20)).map(|_| {
            entry += 1;
            let ballast = vec![7; if random.u8(..16) == 0 { random.usize(..400_000) } else { 0 }];
            (entry, ballast.len(), journal.send().append(entry, ballast))
        }));
        for (entry, len, call) in calls {
            let reply = call.recv();
            if let Ok((_, ballast)) = &reply {
                assert_eq!(ballast.len(), len);
            }
            note(entry, reply.map(|(chain, _)| vec![chain]));
        }
        entry += 1;
        note(entry, journal.append_thrice(entry).and_then(Iterator::collect));
    }
    (answered, failures)
}
