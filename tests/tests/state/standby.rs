//! A second worker that is kept ready.

use crate::account::*;
use procworker::ErrorKind::*;
use procworker::{EventKind, Recycle, Restart, Spec, worker};
use procworker_tests::*;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

const STANDBY: &str = "Account standby";
/// A restart that had to wait this out would fail the test.
const SLOW: Restart = FRAGILE.backoff(PATIENCE.saturating_mul(10), PATIENCE.saturating_mul(10));

/// Waits until the next standby is ready, and gives its process.
fn ready(events: &Events) -> Option<u32> {
    events.find(STANDBY, |kind| matches!(kind, EventKind::Started)).pid
}

#[test]
fn a_standby_takes_over_with_the_state_and_no_pause_and_the_next_is_built() {
    with_account(|spec, panel| {
        let (account, events) = observed(spec.restart(SLOW).standby());
        for total in 1..=5 {
            let pid = ready(&events);
            assert_eq!(
                (panel.get(Word::Builds), account.handle().stats().workers),
                (total as u32 + 1, 1)
            );
            let crash = account.send().add_and_panic(100);
            let behind = account.send().add(1);
            expect_outcome(crash.recv(), Panicked, (true, false));
            assert_eq!(
                (behind.recv_timeout(PATIENCE).unwrap(), account.handle().pid()),
                (total, pid)
            );
        }
        assert_eq!(account.handle().restarts(), 5);
    });
}

#[worker]
struct Counter(u32);

#[worker]
impl Counter {
    pub fn count(&mut self, is_fatal: bool) -> u32 {
        assert!(!is_fatal);
        self.0 += 1;
        self.0
    }
}

#[test]
fn a_worker_that_saves_nothing_can_have_one_too_even_if_it_crashes_before_that_is_ready() {
    in_both_modes(|place| {
        let counter = place(Spec::from_fn(0, Counter)).restart(SLOW).standby().spawn().unwrap();
        for _ in 0..5 {
            assert_eq!(counter.send().count(false).recv_timeout(PATIENCE).unwrap(), 1);
            expect_outcome(counter.count(true), Panicked, (true, true));
        }
    });
}

#[test]
fn its_own_death_fails_no_call_and_it_is_replaced() {
    let (account, events) = observed(account().0.standby());
    account.add(5).unwrap();
    kill(ready(&events).unwrap());
    let next = ready(&events);
    assert_eq!(account.add(1).unwrap(), 6);
    let error = expect_outcome(account.handle().watch(), Died, (false, false));
    assert_eq!(error.worker(), Some(STANDBY));
    account.murder();
    assert_eq!((account.add(1).unwrap(), account.handle().pid()), (7, next));
}

#[test]
fn a_worker_and_its_standby_that_die_together_are_restarted() {
    let (account, events) = observed(account().0.standby());
    account.add(5).unwrap();
    let standby = ready(&events).unwrap();
    let pid = account.handle().pid().unwrap();
    freeze(standby);
    kill(pid);
    eventually("it has taken over", || account.handle().pid() == Some(standby));
    let call = account.send().add(1);
    kill(standby);
    assert_eq!(call.recv().unwrap(), 6);
}

#[test]
fn one_that_cannot_start_is_told_of_and_leaves_an_ordinary_restart() {
    let (spec, panel) = account();
    let (account, events) = observed(spec.restart(FRAGILE.limit(3, PATIENCE)).standby());
    account.add(5).unwrap();
    let pid = ready(&events).unwrap();
    panel.set(Word::OnBuild, Trouble::Panic);
    kill(pid);
    events.find(STANDBY, |kind| matches!(kind, EventKind::GaveUp(_)));
    expect_outcome(account.handle().watch(), Died, (false, false));
    let error = account.handle().watch().unwrap_err();
    assert_says(&error, "on purpose");
    assert_says(&error, "no standby until the next restart");
    account.handle().watch().unwrap();

    panel.set(Word::OnBuild, Trouble::None);
    account.add_and_panic(100).unwrap_err();
    assert_eq!(account.add(1).unwrap(), 6);
    ready(&events);
}

#[worker]
struct Exclusive(#[expect(dead_code, reason = "it holds the lock")] std::fs::File);

#[worker]
impl Exclusive {
    pub fn new(path: std::path::PathBuf) -> std::io::Result<Self> {
        std::fs::File::create_new(path).map(Self)
    }

    pub fn ping(&self) {}
}

#[test]
fn a_first_standby_that_needs_what_the_worker_holds_is_told_of() {
    let folder = tempfile::tempdir().unwrap();
    let worker =
        ExclusiveProxy::new(folder.path().join("lock")).restart(SLOW).standby().spawn().unwrap();
    let mut told = Ok(());
    eventually("`watch` fails", || {
        told = worker.handle().watch();
        told.is_err()
    });
    assert_says(&expect_outcome(told, Failed, (true, false)), "Exclusive standby failed in `new`");
    worker.ping().unwrap();
}

#[test]
fn it_ends_with_its_worker_however_that_ends_and_runs_no_drop() {
    let ends: [(fn(AccountProxy), u32); 3] = [
        (drop, 1),
        (|account| account.handle().shutdown(PATIENCE).unwrap(), 1),
        (|account| account.handle().kill(), 0),
    ];
    for (end, drops) in ends {
        let (spec, panel) = account();
        let (account, events) = observed(spec.standby().grace(PATIENCE));
        let pid = ready(&events).unwrap();
        end(account);
        assert_eq!((reaped(pid), panel.get(Word::Drops)), (true, drops));
    }
    let crashes: [fn(&AccountProxy); 2] = [
        |account| drop(expect_outcome(account.add_and_panic(1), Panicked, (true, false))),
        |account| kill(account.handle().pid().unwrap()),
    ];
    for crash in crashes {
        let (account, events) = observed(account().0.restart(FRAGILE.limit(0, PATIENCE)).standby());
        let pid = ready(&events).unwrap();
        crash(&account);
        eventually("it is gone", || reaped(pid));
    }
}

#[test]
fn a_constructor_that_hangs_in_it_holds_no_shutdown_up() {
    let (spec, panel) = account();
    let (account, events) = observed(spec.standby());
    let pid = ready(&events).unwrap();
    panel.set(Word::OnBuild, Trouble::Hang);
    kill(pid);
    eventually("the next is being built", || panel.get(Word::Builds) == 3);
    account.handle().stop(PATIENCE * 10).recv_timeout(PATIENCE).unwrap();
}

#[test]
fn a_restart_on_request_builds_both_anew() {
    let (account, events) = observed(account().0.standby());
    account.add(5).unwrap();
    let old = ready(&events).unwrap();
    account.handle().restart().unwrap();
    assert_ne!(account.handle().pid(), Some(old));
    let new = ready(&events);
    assert!(reaped(old));
    account.murder();
    assert_eq!((account.add(1).unwrap(), account.handle().pid()), (1, new));
}

#[test]
fn it_takes_over_at_a_recycling() {
    let (account, events) = observed(account().0.standby().recycle(Recycle::new().after_calls(2)));
    let pid = ready(&events);
    assert_eq!([(); 3].map(|()| account.visit().unwrap()), [(1, 1), (2, 2), (1, 3)]);
    assert_eq!(account.handle().pid(), pid);
}

static DROPS: AtomicU32 = AtomicU32::new(0);
static ENDED_THREADS: AtomicU32 = AtomicU32::new(0);

/// Counts its thread's end, after which that can drop nothing.
struct LastWord;

impl Drop for LastWord {
    fn drop(&mut self) {
        ENDED_THREADS.fetch_add(1, SeqCst);
    }
}

#[worker]
struct Store;

#[worker]
impl Store {
    pub fn new() -> Self {
        thread_local!(static LAST_WORD: LastWord = const { LastWord });
        LAST_WORD.with(|_| ());
        Self
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        DROPS.fetch_add(1, SeqCst);
    }
}

#[test]
fn on_a_thread_it_runs_no_drop_either() {
    let lone = StoreProxy::new().restart(RESTART).standby().in_thread().grace(PATIENCE);
    for (spec, serving) in [(lone.clone(), 1), (lone.pool(2), 2)] {
        let (sender, starts) = std::sync::mpsc::channel();
        let spec = spec.on_event(move |event| {
            if matches!(event.kind, EventKind::Started) {
                _ = sender.send(());
            }
        });
        let store = spec.spawn().unwrap();
        for _ in 0..=serving {
            starts.recv_timeout(PATIENCE).unwrap();
        }
        drop(store);
        eventually("every thread has ended", || ENDED_THREADS.load(SeqCst) == serving + 1);
        assert_eq!(DROPS.swap(0, SeqCst), serving);
        ENDED_THREADS.store(0, SeqCst);
    }
}

#[test]
fn one_that_has_taken_over_runs_its_drop() {
    with_account(|spec, panel| {
        let (account, events) = observed(spec.standby().recycle(Recycle::new().after_calls(2)));
        ready(&events);
        assert_eq!([(); 3].map(|()| account.add(1).unwrap()), [1, 2, 3]);
        account.handle().shutdown(PATIENCE).unwrap();
        assert_eq!(panel.get(Word::Drops), 2);
    });
}
