//! A panic is undone, for a worker that saves after each call and has a restart policy.

use crate::account::*;
use procworker::ErrorKind::*;
use procworker::{EventKind, Restart, recv_all};
use procworker_tests::*;
use std::time::Duration;

#[test]
fn what_a_call_changed_before_it_panicked_is_undone_and_those_behind_it_go_on() {
    in_every_way(account().0.restart(RESTART), |account| {
        let (_held, go) = account.occupy(5);
        let panic = account.send().add_and_panic(100);
        let behind = [(); 3].map(|()| account.send().visit());
        drop(go);
        assert_says(&expect_outcome(panic.recv(), Panicked, (true, false)), "half done");
        assert_eq!(recv_all(behind).unwrap(), [(1, 6), (2, 7), (3, 8)]);
        account.handle().watch().unwrap();
    });
}

#[test]
fn it_is_a_recycling_and_counts_against_no_limit() {
    with_account(|spec, _| {
        // A restart that waited out this pause would fail the test.
        let policy = RESTART.limit(1, PATIENCE * 10).backoff(PATIENCE * 10, PATIENCE * 10);
        let (account, events) = observed(spec.restart(policy));
        for balance in 1..=4 {
            expect_outcome(account.add_and_panic(100), Panicked, (true, false));
            assert_eq!(account.send().visit().recv_timeout(PATIENCE).unwrap(), (1, balance));
        }
        assert_eq!(account.handle().stats().recycled, 4);
        assert_eq!(account.handle().stats().crashes, 0);
        assert_eq!(account.handle().restarts(), 4);
        drop(account);
        let events = events.rest();
        assert_eq!(events.iter().filter(|kind| matches!(kind, EventKind::Recycled)).count(), 4);
        assert!(!events.iter().any(|kind| matches!(kind, EventKind::Crashed(_))));
    });
}

#[test]
fn the_error_has_the_stack_and_the_process_of_the_old_life() {
    let account = account().0.restart(RESTART).spawn().unwrap();
    let old_pid = account.handle().pid();
    let error = account.add_and_panic(1).unwrap_err();
    assert!(error.backtrace().unwrap().contains("add_and_panic"), "{error:?}");
    assert_eq!(error.pid(), old_pid);
    account.look().unwrap();
    assert_ne!(account.handle().pid(), old_pid);
}

#[test]
fn a_stream_that_panics_is_undone_whole() {
    in_every_way(account().0.restart(RESTART), |account| {
        let mut items = account.count_up(5, 3).unwrap();
        assert_eq!([(); 2].map(|()| items.next().unwrap().unwrap()), [1, 2]);
        expect_outcome(items.next().unwrap(), Panicked, (true, false));
        assert_eq!(account.look().unwrap(), 0);
    });
}

#[test]
fn the_panic_of_a_detached_call_fails_no_other_and_is_left_to_watch() {
    in_every_way(account().0.restart(RESTART), |account| {
        account.send().add_and_panic(100).detach();
        assert_eq!(account.add(1).unwrap(), 1);
        assert_eq!(watched(&account).kind(), Panicked);
    });
}

#[test]
fn it_ends_a_pin() {
    in_every_way(account().0.restart(RESTART), |account| {
        let pinned = account.handle().pinned().recv().unwrap();
        pinned.add(5).unwrap();
        assert_eq!(pinned.add_and_panic(100).unwrap_err().kind(), Panicked);
        let error = pinned.add(1).unwrap_err();
        assert!(error.state_lost() && !error.may_have_run(), "{error}");
        assert_eq!(account.look().unwrap(), 5);
    });
}

#[test]
fn a_read_only_method_has_nothing_to_undo() {
    in_every_way(account().0.restart(RESTART), |account| {
        account.visit().unwrap();
        expect_outcome(account.look_and_panic(), Panicked, (true, false));
        assert_eq!(account.visit().unwrap(), (2, 2));
        assert_eq!(account.handle().restarts(), 0);
    });
}

#[test]
fn it_is_not_undone_without_a_policy_or_without_a_save_after_each_call() {
    let without_policy = account().0.restart(Restart::never());
    let saving_seldom = account().0.restart(RESTART).save_every(Duration::MAX);
    for spec in [without_policy, saving_seldom] {
        in_every_way(spec, |account| {
            expect_outcome(account.add_and_panic(100), Panicked, (true, false));
            assert_eq!(account.look().unwrap(), 100);
            assert_eq!(account.handle().restarts(), 0);
        });
    }
}

#[test]
fn under_or_panic_it_is_still_a_crash() {
    in_every_way(account().0.restart(FRAGILE), |account| {
        expect_outcome(account.add_and_panic(100), Panicked, (true, false));
        assert_eq!(account.look().unwrap(), 0);
        assert_eq!(account.handle().stats().crashes, 1);
        assert_eq!(account.handle().stats().recycled, 0);
    });
}
