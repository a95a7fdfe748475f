//! Recycling a lone worker, with its state.

use crate::account::*;
use procworker::ErrorKind::*;
use procworker::{EventKind, Recycle, Restart, recv_all};
use procworker_tests::*;
use std::time::Duration;

#[test]
fn a_life_takes_no_more_than_its_count_and_needs_no_policy_and_no_save_after_each_call() {
    with_account(|spec, panel| {
        let spec = spec.restart(Restart::never()).save_every(Duration::MAX);
        let (account, events) = observed(spec.recycle(Recycle::new().after_calls(3)));
        let visits = recv_all((0..20).map(|_| account.send().visit())).unwrap();
        assert!(visits.into_iter().eq((0..20).map(|n| (n % 3 + 1, u64::from(n) + 1))));
        assert_eq!((account.handle().restarts(), account.handle().stats().crashes), (6, 0));
        account.handle().watch().unwrap();
        drop(account);
        let recycled = events.rest().into_iter().filter(|kind| matches!(kind, EventKind::Recycled));
        assert_eq!((recycled.count(), panel.get(Word::Drops)), (6, 7));
    });
}

#[test]
fn calls_that_nobody_waits_for_go_on_through_recyclings() {
    let (spec, panel) = account();
    let account = spec.recycle(Recycle::new().after_calls(2)).spawn().unwrap();
    for _ in 0..9 {
        account.send().add(1).detach();
    }
    eventually("the fifth life is built", || panel.get(Word::Builds) == 5);
    assert_eq!(account.look().unwrap(), 9);
}

#[test]
fn a_worker_that_has_grown_too_large_is_replaced_after_its_call() {
    // The peak that POSIX tells of can be the parent's.
    isolated(|()| {
        let account = account().0.recycle(Recycle::new().above_memory(150 << 20)).spawn().unwrap();
        let hoards = recv_all((0..5).map(|_| account.send().hoard(90 << 20))).unwrap();
        assert_eq!(hoards, [(1, 1), (2, 2), (1, 3), (2, 4), (1, 5)]);
    });
}

#[test]
fn an_old_worker_is_replaced_while_idle_and_calls_get_through_however_short_its_age() {
    let (account, events) =
        observed(account().0.recycle(Recycle::new().after(Duration::from_nanos(1))));
    for total in 1..=3 {
        events.find("Account", |kind| matches!(kind, EventKind::Recycled));
        assert_eq!(account.add(1).unwrap(), total);
    }
}

#[test]
fn the_old_worker_stays_while_its_save_fails() {
    let (spec, panel) = account();
    let spec =
        spec.restart(RESTART).save_every(Duration::MAX).recycle(Recycle::new().after_calls(1));
    let account = spec.spawn().unwrap();
    panel.set(Word::OnSave, Trouble::Panic);
    assert_eq!([(); 3].map(|()| account.visit().unwrap()), [(1, 1), (2, 2), (3, 3)]);
    assert_says(&watched(&account), "could not be saved");

    panel.set(Word::OnSave, Trouble::None);
    account.look().unwrap();
    assert_eq!(account.visit().unwrap(), (1, 4));
}

#[test]
fn recycling_waits_for_a_pin_and_keeps_the_order_of_all_calls() {
    let account = account().0.recycle(Recycle::new().after_calls(2)).spawn().unwrap();
    let before = Vec::from_iter((0..3).map(|_| account.send().visit()));
    let pinned = account.handle().pinned().recv().unwrap();
    let mixed = [&pinned, &account, &pinned, &account].map(|proxy| proxy.send().visit());
    assert_eq!(recv_all(before).unwrap(), [(1, 1), (2, 2), (1, 3)]);
    assert_eq!(recv_all(mixed).unwrap(), [(2, 4), (3, 5), (4, 6), (5, 7)]);
    drop(pinned);
    assert_eq!(account.visit().unwrap(), (1, 8));
}

#[test]
fn calls_that_wait_their_turn_share_the_fate_of_the_state() {
    for (interval, is_lost) in [(Duration::ZERO, false), (Duration::MAX, true)] {
        let spec = account().0.save_every(interval).recycle(Recycle::new().after_calls(100));
        let account = spec.spawn().unwrap();
        let (_held, go) = account.occupy(5);
        let crash = account.send().add_and_panic(100);
        let behind = account.send().add(1);
        drop(go);
        expect_outcome(crash.recv(), Panicked, (true, is_lost));
        assert_eq!(behind.recv().ok(), (!is_lost).then_some(6));
    }
}

#[test]
fn a_shutdown_runs_the_calls_that_wait_for_a_recycling() {
    let account = account().0.recycle(Recycle::new().after_calls(1)).spawn().unwrap();
    account.add(1).unwrap();
    let calls = Vec::from_iter((0..3).map(|_| account.send().add(1)));
    account.handle().shutdown(PATIENCE).unwrap();
    assert_eq!(recv_all(calls).unwrap(), [2, 3, 4]);
}

#[test]
fn a_restore_that_fails_after_a_recycling_gives_no_fresh_state() {
    let (spec, panel) = account();
    let account =
        spec.restart(Restart::never()).recycle(Recycle::new().after_calls(1)).spawn().unwrap();
    panel.set(Word::OnRestore, Trouble::Excess);
    account.add(1).unwrap();
    assert_says(&expect_outcome(account.add(1), Failed, (false, true)), "from another version");
}

#[test]
fn a_worker_that_is_too_large_from_its_start_still_takes_a_call_in_each_life() {
    let account = account().0.recycle(Recycle::new().above_memory(1)).spawn().unwrap();
    assert_eq!([(); 3].map(|()| account.visit().unwrap()), [(1, 1), (1, 2), (1, 3)]);
}

#[test]
fn dropping_the_last_proxy_runs_the_calls_that_wait_for_the_next_life() {
    let (spec, panel) = account();
    let account = spec.grace(PATIENCE).recycle(Recycle::new().after_calls(1)).spawn().unwrap();
    let old = account.handle().pid().unwrap();
    panel.set(Word::OnDrop, Trouble::Hang);
    account.add(1).unwrap();
    let queued = account.send().add(1);
    eventually("the old life is ending", || panel.get(Word::Drops) == 1);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            panel.set(Word::OnDrop, Trouble::None);
            kill(old);
        });
        drop(account);
    });
    assert_eq!(queued.recv().unwrap(), 2);
}

#[test]
fn a_second_shutdown_does_not_lengthen_the_grace_of_one_that_waits_for_the_next_life() {
    let (spec, panel) = account();
    let account = spec.recycle(Recycle::new().after_calls(1)).spawn().unwrap();
    panel.set(Word::OnDrop, Trouble::Hang);
    panel.set(Word::OnBuild, Trouble::Hang);
    account.add(1).unwrap();
    let _queued = account.send().add(1);
    eventually("the old life is ending", || panel.get(Word::Drops) == 1);
    let [first, _second] = [ms(500), PATIENCE * 10].map(|grace| account.handle().stop(grace));
    assert_says(&first.recv_timeout(PATIENCE).unwrap_err(), "was forced to");
}

#[test]
fn a_shutdown_keeps_to_its_own_grace_while_the_old_life_hangs() {
    let (spec, panel) = account();
    let account = spec.grace(PATIENCE * 10).recycle(Recycle::new().after_calls(1)).spawn().unwrap();
    panel.set(Word::OnDrop, Trouble::Hang);
    account.add(1).unwrap();
    let _queued = account.send().add(1);
    eventually("the old life is ending", || panel.get(Word::Drops) == 1);
    assert_says(
        &account.handle().stop(ms(10)).recv_timeout(PATIENCE).unwrap_err(),
        "was forced to",
    );
}
