//! Only the user drops a saved state.

use crate::account::*;
use procworker::ErrorKind::*;
use procworker::{EventKind, OnCrash, Recycle, Restart, Supervisor};
use procworker_tests::*;
use std::time::Duration;

/// The second crash is past its limit, for longer than a test takes.
const ONCE: Restart = FRAGILE.limit(1, PATIENCE.saturating_mul(10));

/// Leaves a worker under [`ONCE`] at rest, with a balance of 5.
fn exhaust(account: &AccountProxy) {
    account.add(5).unwrap();
    for _ in 0..2 {
        expect_outcome(account.add_and_panic(100), Panicked, (true, false));
    }
}

#[test]
fn past_the_limit_it_rests_and_calls_fail_at_once_with_the_state_kept() {
    with_account(|spec, panel| {
        let (account, events) = observed(spec.restart(ONCE));
        exhaust(&account);
        events.find("Account", |kind| matches!(kind, EventKind::GaveUp(_)));
        let call = account.send().add(1);
        assert!(call.is_ready());
        expect_outcome(call.recv(), Panicked, (false, false));
        assert_eq!(panel.get(Word::Builds), 2);
    });
}

#[test]
fn it_starts_again_by_itself_when_the_limit_has_room() {
    in_every_way(account().0.restart(FRAGILE.limit(1, ms(1000))), |account| {
        account.add(5).unwrap();
        // On a slow machine two crashes may not fall within one window.
        eventually("it rests", || {
            let error = account.add_and_panic(100).unwrap_err();
            assert!(!error.state_lost(), "{error}");
            !error.may_have_run()
        });
        eventually("it is back", || account.look().is_ok());
        assert_eq!(account.look().unwrap(), 5);
    });
}

#[test]
fn a_reload_ends_the_rest_with_the_state_and_a_restart_without() {
    in_every_way(account().0.restart(ONCE), |account| {
        exhaust(&account);
        account.handle().restart().unwrap();
        assert_eq!(account.look().unwrap(), 0);
        exhaust(&account);
        account.handle().reload().recv().unwrap();
        assert_eq!(account.look().unwrap(), 5);
    });
}

#[test]
fn a_worker_that_rests_with_changes_unsaved_has_lost_state() {
    with_account(|spec, _| {
        let account = spec.restart(ONCE).save_every(Duration::MAX).spawn().unwrap();
        account.add(5).unwrap();
        account.handle().save().recv().unwrap();
        expect_outcome(account.add_and_panic(100), Panicked, (true, false));
        account.add(10).unwrap();
        expect_outcome(account.add_and_panic(100), Panicked, (true, true));
        expect_outcome(account.look(), Panicked, (false, true));
        account.handle().reload().recv().unwrap();
        assert_eq!(account.look().unwrap(), 5);
    });
}

#[test]
fn a_state_whose_restore_has_failed_counts_as_lost_and_is_kept() {
    with_account(|spec, panel| {
        let (account, events) = observed(spec.restart(ONCE));
        account.add(5).unwrap();
        panel.set(Word::OnRestore, Trouble::Excess);
        account.add_and_panic(100).unwrap_err();
        events.find("Account", |kind| matches!(kind, EventKind::GaveUp(_)));
        assert!(account.look().unwrap_err().state_lost());
        panel.set(Word::OnRestore, Trouble::None);
        account.handle().reload().recv().unwrap();
        assert_eq!(account.look().unwrap(), 5);
    });
}

#[test]
fn constructors_that_fail_past_the_limit_lose_no_state() {
    with_account(|spec, panel| {
        let (account, events) = observed(spec.restart(ONCE));
        account.add(5).unwrap();
        panel.set(Word::OnBuild, Trouble::Panic);
        account.add_and_panic(100).unwrap_err();
        events.find("Account", |kind| matches!(kind, EventKind::GaveUp(_)));
        expect_outcome(account.look(), Panicked, (false, false));
        panel.set(Word::OnBuild, Trouble::None);
        account.handle().reload().recv().unwrap();
        assert_eq!(account.look().unwrap(), 5);
    });
}

#[test]
fn with_no_policy_it_stays_down_until_a_reload() {
    in_every_way(account().0.restart(Restart::never().or_panic()), |account| {
        account.add(5).unwrap();
        expect_outcome(account.add_and_panic(100), Panicked, (true, true));
        expect_outcome(account.look(), Panicked, (false, true));
        assert!(!account.handle().is_alive());
        account.handle().reload().recv().unwrap();
        assert_eq!(account.look().unwrap(), 5);
    });
}

#[test]
fn a_reload_brings_the_state_back_after_a_shutdown_or_a_kill() {
    in_every_way(account().0, |account| {
        account.add(5).unwrap();
        account.handle().shutdown(PATIENCE).unwrap();
        account.handle().reload().recv().unwrap();
        assert_eq!(account.add(1).unwrap(), 6);

        let (running, _go) = account.occupy(100);
        account.handle().kill();
        assert_eq!(running.recv().unwrap_err().kind(), Stopped);
        account.handle().reload().recv().unwrap();
        assert_eq!(account.look().unwrap(), 6);
    });
}

#[test]
fn the_state_outlasts_any_number_of_failed_starts_in_a_recycling() {
    for policy in [Restart::never(), ONCE] {
        for (word, trouble) in [(Word::OnBuild, Trouble::Panic), (Word::OnRestore, Trouble::Excess)]
        {
            with_account(|spec, panel| {
                let spec = spec.restart(policy).recycle(Recycle::new().after_calls(1));
                let account = spec.spawn().unwrap();
                panel.set(word, trouble);
                account.add(5).unwrap();
                eventually("three starts have failed", || account.handle().stats().crashes >= 3);
                panel.set(word, Trouble::None);
                let mut balance = None;
                eventually("it is back", || {
                    balance = account.look().ok();
                    balance.is_some()
                });
                assert_eq!(balance, Some(5));
            });
        }
    }
}

#[test]
fn in_a_group_that_restarts_as_one_nobody_rests() {
    let group = Supervisor::spawn(vec![account().0.restart(ONCE); 2]).unwrap();
    let group = group.on_crash(OnCrash::RestartAll);
    expect_outcome(group[0].add_and_panic(1), Panicked, (true, false));
    group.all().look().unwrap();
    expect_outcome(group[0].add_and_panic(1), Panicked, (true, true));
    expect_outcome(group[1].look(), Stopped, (false, true));
}

#[test]
fn a_crash_in_a_shutdown_is_its_error_and_the_calls_behind_go_to_another_life() {
    with_account(|spec, _| {
        let account = spec.spawn().unwrap();
        let (_held, go) = account.occupy(5);
        let crash = account.send().add_and_panic(100);
        let behind = account.send().add(1);
        let stop = account.handle().stop(PATIENCE);
        drop(go);
        assert_eq!(crash.recv().unwrap_err().kind(), Panicked);
        assert_eq!(behind.recv().unwrap(), 6);
        assert_eq!(stop.recv().unwrap_err().kind(), Panicked);
        assert!(!account.handle().is_alive());
    });
}
