//! What a crash costs a worker that saves after every call.

use crate::account::*;
use procworker::ErrorKind::*;
use procworker::{Restart, channel, recv_all};
use procworker_tests::*;

#[test]
fn a_restore_takes_no_place_in_the_queue() {
    let (spec, panel) = account();
    let account = spec.max_queue(1).spawn().unwrap();
    panel.set(Word::OnBuild, Trouble::Hang);
    account.murder();
    eventually("it is being built", || panel.get(Word::Builds) == 2);
    assert_eq!(account.handle().stats().queued, 0);
    let waiting = account.send().add(1);
    expect_outcome(account.add(1), Busy, (false, false));
    account.handle().kill();
    expect_outcome(waiting.recv(), Stopped, (false, true));
}

#[test]
fn a_crash_costs_one_call_and_those_behind_it_go_on_in_order() {
    with_account(|spec, _| {
        let account = spec.spawn().unwrap();
        let before = account.send().add(5);
        let crash = account.send().add_and_panic(100);
        // These are more than a ring holds, and some are too long to be copied.
        let send = |n| {
            account.send().add_all(if n % 100 == 0 {
                [vec![0; 50_000], vec![1]].concat()
            } else {
                vec![1]
            })
        };
        let after = Vec::from_iter((0..1000).map(send));
        expect_outcome(crash.recv(), Panicked, (true, false));
        assert_eq!(before.recv().unwrap(), 5);
        assert!(recv_all(after).unwrap().into_iter().eq(6..1006));
        account.handle().watch().unwrap();
    });
}

#[test]
fn an_overrun_is_rolled_back_too() {
    with_account(|spec, _| {
        let account = spec.spawn().unwrap();
        account.add(5).unwrap();
        let (begun, _) = channel().unwrap();
        let (_go, wait) = channel().unwrap();
        let hung = account.with_timeout(ms(50)).send().add_and_hold(100, begun, wait);
        let next = account.send().add(1);
        let error = hung.recv().unwrap_err();
        assert_eq!((error.kind(), error.state_lost()), (Timeout, false));
        assert_eq!(next.recv().unwrap(), 6);
    });
}

#[test]
fn a_crash_while_idle_fails_no_call_and_is_left_to_watch() {
    let account = account().0.spawn().unwrap();
    for total in 1..=20 {
        assert_eq!(account.add(1).unwrap(), total);
        let pid = account.handle().pid().unwrap();
        kill(pid);
        // The call may come before the death is noticed, or after.
        eventually("it has ended", || ended(pid));
    }
    assert_eq!(account.balance().unwrap(), 20);
    let error = account.handle().watch().unwrap_err();
    assert_eq!((Death::of(&error), error.state_lost()), (Some(Death::Kill), false));
}

#[test]
fn the_state_after_an_error_is_saved() {
    let account = account().0.restart(RESTART).spawn().unwrap();
    expect_outcome(account.add_and_fail(1), Failed, (true, false));
    account.murder();
    assert_eq!(account.peek().unwrap(), 1);
}

#[test]
fn only_getters_and_read_only_methods_save_nothing() {
    with_account(|spec, panel| {
        let account = spec.spawn().unwrap();
        assert_eq!(panel.get(Word::Saves), 1, "the constructor's");
        _ = (account.look().unwrap(), account.balance().unwrap());
        assert_eq!(panel.get(Word::Saves), 1);
        _ = (account.add(1).unwrap(), account.peek().unwrap(), account.look().unwrap());
        assert_eq!(panel.get(Word::Saves), 3);
        expect_outcome(account.add_and_panic(1), Panicked, (true, false));
        assert_eq!((account.look().unwrap(), panel.get(Word::Saves)), (1, 3));
    });
}

#[test]
fn a_stream_is_saved_when_it_ends_and_undone_if_it_crashes() {
    with_account(|spec, _| {
        let account = spec.spawn().unwrap();
        assert_eq!(account.count_up(3, 0).unwrap().count(), 3);
        let crashing = account.send().count_up(5, 6);
        let behind = account.send().count_up(2, 0);
        let mut items = crashing.recv().unwrap();
        assert_eq!([(); 2].map(|()| items.next().unwrap().unwrap()), [4, 5]);
        expect_outcome(items.next().unwrap(), Panicked, (true, false));
        assert_eq!(Vec::from_iter(behind.recv().unwrap().map(Result::unwrap)), [4, 5]);

        drop(account.count_up(usize::MAX, 0).unwrap());
        let total = account.look().unwrap();
        account.add_and_panic(1).unwrap_err();
        assert_eq!(account.look().unwrap(), total, "a stream that was dropped has ended too");
    });
}

#[test]
fn calls_that_were_withdrawn_do_not_come_back_after_a_crash() {
    let account = account().0.spawn().unwrap();
    let (running, _go) = account.occupy(100);
    let [cancelled, kept] = [10, 1].map(|amount| account.send().add(amount));
    cancelled.cancel();
    account.murder();
    expect_outcome(running.recv(), Died, (true, false));
    expect_outcome(cancelled.recv(), Cancelled, (false, false));
    assert_eq!(kept.recv().unwrap(), 1);
}

#[test]
fn a_call_that_waits_for_the_restart_still_has_its_queue_timeout() {
    let slow = Restart::on_crash().backoff(PATIENCE * 10, PATIENCE * 10);
    let account = account().0.restart(slow).queue_timeout(ms(1500)).grace(ms(0)).spawn().unwrap();
    let (_running, _go) = account.occupy(1);
    let waiting = account.send().add(1);
    account.murder();
    expect_outcome(waiting.recv_timeout(PATIENCE), Busy, (false, false));
}

#[test]
fn a_kill_for_a_cancelled_call_keeps_the_state_and_is_not_silent() {
    let account = account().0.cancel_grace(ms(1)).spawn().unwrap();
    account.add(5).unwrap();
    let (running, _go) = account.occupy(100);
    drop(running.cancel_on_drop());
    assert_eq!(account.add(1).unwrap(), 6);
    expect_outcome(account.handle().watch(), Cancelled, (true, false));
}

#[test]
fn a_pinned_proxy_still_ends_with_its_life() {
    with_account(|spec, _| {
        let account = spec.spawn().unwrap();
        let pinned = account.handle().pinned().recv().unwrap();
        let (_held, go) = pinned.occupy(5);
        let crash = pinned.send().add_and_panic(100);
        let behind = pinned.send().add(10);
        let free = account.send().add(1);
        drop(go);
        expect_outcome(crash.recv(), Panicked, (true, true));
        expect_outcome(behind.recv(), Panicked, (false, true));
        assert_eq!(free.recv().unwrap(), 6);
        expect_outcome(pinned.add(10), Panicked, (false, true));
    });
}

#[test]
fn without_a_restart_calls_fail_and_only_a_policy_keeps_the_state() {
    for (policy, is_lost) in [(Restart::never(), true), (RESTART.limit(0, PATIENCE), false)] {
        let account = account().0.restart(policy.or_panic()).spawn().unwrap();
        let crash = account.send().add_and_panic(1);
        let behind = account.send().add(1);
        expect_outcome(crash.recv(), Panicked, (true, is_lost));
        expect_outcome(behind.recv(), Panicked, (false, is_lost));
    }
}

#[test]
fn a_restart_on_request_starts_afresh_and_runs_no_call_of_before() {
    with_account(|spec, _| {
        let account = spec.spawn().unwrap();
        account.add(5).unwrap();
        account.handle().restart().unwrap();
        assert_eq!(account.add(1).unwrap(), 1);

        let (running, _go) = account.occupy(100);
        let behind = account.send().add(10);
        account.handle().restart().unwrap();
        expect_outcome(running.recv(), Stopped, (true, true));
        expect_outcome(behind.recv(), Stopped, (false, true));
        account.add_and_panic(100).unwrap_err();
        assert_eq!(account.add(0).unwrap(), 0);
    });
}
