//! Saved state under a supervisor.

use crate::account::*;
use procworker::ErrorKind::*;
use procworker::{OnCrash, Restart, Supervisor, channel};
use std::time::Duration;

#[test]
fn a_group_that_restarts_as_one_comes_back_as_each_last_answered() {
    with_account(|spec, _| {
        for spec in [spec.clone(), spec.standby()] {
            let group = Supervisor::spawn(vec![spec; 3]).unwrap().on_crash(OnCrash::RestartAll);
            group.all().add(5).unwrap();
            let (running, _go) = group[1].occupy(100);
            let behind = group[1].send().add(1);
            expect_outcome(group[0].add_and_panic(100), Panicked, (true, false));
            expect_outcome(running.recv(), Stopped, (true, false));
            assert_eq!(behind.recv().unwrap(), 6);
            assert_eq!(group.all().add(1).unwrap(), [6, 7, 6]);
            assert!(group.iter().all(|account| account.handle().restarts() == 1));
        }
    });
}

#[test]
fn a_worker_that_loses_state_for_the_crash_of_one_that_does_not_says_so() {
    let specs = [account().0, account().0.save_every(Duration::MAX)];
    let group = Supervisor::spawn(specs).unwrap().on_crash(OnCrash::RestartAll);
    group.all().add(5).unwrap();
    expect_outcome(group[0].add_and_panic(100), Panicked, (true, false));
    expect_outcome(group[1].look(), Stopped, (false, true));
    assert_eq!(group.all().look().unwrap(), [5, 0]);
}

#[test]
fn to_hear_from_a_worker_that_keeps_its_state_is_not_to_hear_of_the_loss_of_another() {
    let specs = [account().0.save_every(Duration::MAX), account().0];
    let group = Supervisor::spawn(specs).unwrap().on_crash(OnCrash::RestartAll);
    group.all().add(5).unwrap();
    let (running, _go) = group[1].occupy(100);
    group[0].murder();
    expect_outcome(running.recv(), Stopped, (true, false));
    expect_outcome(group[0].look(), Died, (false, true));
    assert_eq!(group.all().look().unwrap(), [0, 5]);
}

#[test]
fn a_group_that_stops_as_one_has_lost_its_state() {
    let group = Supervisor::spawn(vec![account().0; 2]).unwrap().on_crash(OnCrash::StopAll);
    expect_outcome(group[0].add_and_panic(1), Panicked, (true, true));
    expect_outcome(group[1].look(), Stopped, (false, true));
}

#[test]
fn a_map_replaces_a_worker_with_its_state_even_one_that_was_dead() {
    let group = Supervisor::spawn([account().0.restart(Restart::never().or_panic())]).unwrap();
    group[0].add(5).unwrap();
    expect_outcome(group[0].add_and_panic(100), Panicked, (true, true));
    let totals = group.map([1, 0, 1], |account, amount| match amount {
        0 => account.send().add_and_panic(100).map(|()| 0),
        _ => account.send().add(amount),
    });
    assert_eq!(Vec::from_iter(totals.map(Result::ok)), [Some(6), None, Some(7)]);
}

#[test]
fn a_busy_worker_with_no_change_unsaved_loses_nothing() {
    let group = Supervisor::spawn(vec![account().0.save_every(Duration::MAX); 2])
        .unwrap()
        .on_crash(OnCrash::RestartAll);
    group[1].add(5).unwrap();
    group[1].handle().save().recv().unwrap();
    let (begun, has_begun) = channel().unwrap();
    let (_go, wait) = channel().unwrap();
    let running = group[1].send().look_and_hold(begun, wait);
    let behind = group[1].send().add(1);
    has_begun.recv().unwrap_err();
    group[0].add_and_panic(1).unwrap_err();
    expect_outcome(running.recv(), Stopped, (true, false));
    assert_eq!(behind.recv().unwrap(), 6);
}
