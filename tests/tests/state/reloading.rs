//! `Handle::reload`, for a worker that saves its state.

use crate::account::*;
use procworker::ErrorKind::*;
use procworker::{EventKind, Recycle, Restart, recv_all};
use procworker_tests::*;
use std::time::Duration;

#[test]
fn it_keeps_the_state_and_the_order_of_calls_and_needs_no_policy() {
    in_every_way(account().0.restart(Restart::never()), |account| {
        let mut calls = Vec::new();
        let mut reloads = Vec::new();
        for _ in 0..3 {
            calls.extend((0..20).map(|_| account.send().add(1)));
            reloads.push(account.handle().reload());
        }
        recv_all(reloads).unwrap();
        assert!(recv_all(calls).unwrap().into_iter().eq(1..=60));
        assert_eq!(account.handle().stats().crashes, 0);
        account.handle().watch().unwrap();
    });
}

#[test]
fn it_saves_first_and_lets_the_old_life_run_its_drop() {
    with_account(|spec, panel| {
        let account = spec.save_every(Duration::MAX).spawn().unwrap();
        assert_eq!(account.visit().unwrap(), (1, 1));
        account.handle().reload().recv().unwrap();
        assert_eq!(account.visit().unwrap(), (1, 2));
        assert_eq!(panel.get(Word::Drops), 1);
    });
}

#[test]
fn it_gives_the_error_of_a_restore_that_fails_and_that_is_tried_again() {
    with_account(|spec, panel| {
        let account = spec.spawn().unwrap();
        account.add(5).unwrap();
        panel.set(Word::OnRestore, Trouble::Excess);
        assert_says(&account.handle().reload().recv().unwrap_err(), "from another version");
        panel.set(Word::OnRestore, Trouble::None);
        eventually("it is back", || account.look().is_ok());
        assert_eq!(account.look().unwrap(), 5);
    });
}

#[test]
fn with_a_standby_calls_are_answered_while_the_new_worker_is_built() {
    with_account(|spec, panel| {
        let (account, events) = observed(spec.standby().start_timeout(PATIENCE * 10));
        events.find("Account standby", |kind| matches!(kind, EventKind::Started));
        panel.set(Word::OnBuild, Trouble::Wait);
        let reload = account.handle().reload();
        eventually("a new one is being built", || panel.get(Word::Builds) > 2);
        for balance in 1..=5 {
            assert_eq!(account.send().add(1).recv_timeout(PATIENCE).unwrap(), balance);
        }
        panel.set(Word::OnBuild, Trouble::None);
        reload.recv().unwrap();
        assert_eq!(account.look().unwrap(), 5);
    });
}

#[test]
fn it_leaves_no_life_from_before_not_even_the_standby() {
    let (account, events) = observed(account().0.standby());
    let standby = events.find("Account standby", |kind| matches!(kind, EventKind::Started));
    let old_pids = [account.handle().pid().unwrap(), standby.pid.unwrap()];
    account.handle().reload().recv().unwrap();
    assert!(!old_pids.contains(&account.handle().pid().unwrap()));
    eventually("both are gone", || old_pids.into_iter().all(reaped));
}

#[test]
fn an_owner_is_neither_reloaded_nor_recycled_while_its_worker_is_in_use() {
    let account = account().0.recycle(Recycle::new().after_calls(2)).spawn().unwrap();
    let owner = account.handle().pid().unwrap();
    let other = account.open_another().unwrap();
    for count in 1..=5 {
        assert_eq!(account.visit().unwrap(), (count, count.into()));
    }
    assert_eq!(account.handle().reload().recv().unwrap_err().kind(), Busy);
    assert_eq!(other.add(1).unwrap(), 1);

    drop(other);
    eventually("it is recycled", || reaped(owner));
    assert_eq!(account.visit().unwrap(), (1, 6));
}
