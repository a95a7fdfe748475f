//! `save_every` and `Handle::save`.

use crate::account::*;
use procworker::ErrorKind::*;
use procworker::recv_all;
use procworker_tests::*;
use std::time::Duration;

#[test]
fn a_crash_with_changes_unsaved_is_as_any_other_but_for_the_last_save() {
    with_account(|spec, panel| {
        let account = spec.save_every(Duration::MAX).spawn().unwrap();
        let added = account.send().add(5);
        let saved = account.handle().save();
        drop(added);
        saved.cancel();
        saved.recv().unwrap();
        let (_held, go) = account.occupy(1);
        let crash = account.send().add_and_panic(1);
        let behind = account.send().add(1);
        drop(go);
        expect_outcome(crash.recv(), Panicked, (true, true));
        expect_outcome(behind.recv(), Panicked, (false, true));
        assert_eq!((account.look().unwrap(), panel.get(Word::Saves)), (5, 2));

        expect_outcome(account.add_and_panic(1), Panicked, (true, false));
        assert_eq!(account.handle().stats().calls, 5, "a save is no call");
    });
}

#[test]
fn a_loss_that_nobody_has_heard_of_fails_the_next_call() {
    let account = account().0.save_every(Duration::MAX).spawn().unwrap();
    account.add(5).unwrap();
    account.murder();
    expect_outcome(account.add(1), Died, (false, true));
    assert_eq!(account.add(1).unwrap(), 1);
}

#[test]
fn a_worker_that_has_gone_idle_saves_once_even_if_nobody_waited_for_its_call() {
    let (spec, panel) = account();
    let account = spec.save_every(ms(200)).spawn().unwrap();
    for round in 1..=2 {
        account.send().add(5).detach();
        eventually("it saves", || panel.get(Word::Saves) > round);
        // The answer to this comes after the state.
        account.look().unwrap();
    }
    account.murder();
    assert_eq!((account.look().unwrap(), panel.get(Word::Saves)), (10, 3));
}

#[test]
fn a_worker_that_is_never_idle_saves_too() {
    let (spec, panel) = account();
    let account = spec.save_every(ms(20)).spawn().unwrap();
    let mut latest = account.send().add(1);
    while panel.get(Word::Saves) < 4 {
        let next = account.send().add(1);
        recv_all([std::mem::replace(&mut latest, next)]).unwrap();
    }
    let total = latest.recv().unwrap();
    account.murder();
    assert!((2..=total).contains(&account.look().or_else(|_| account.look()).unwrap()));
}

#[test]
fn a_save_that_fails_in_the_background_goes_to_watch() {
    let (spec, panel) = account();
    let account = spec.restart(RESTART).save_every(ms(300)).spawn().unwrap();
    panel.set(Word::OnSave, Trouble::Panic);
    account.send().add(1).detach();
    assert_says(&watched(&account), "could not be saved");
    expect_outcome(account.handle().save().recv(), Panicked, (true, false));
    assert_eq!(account.look().unwrap(), 1);
}

#[test]
fn a_holder_of_the_proxy_can_ask_for_a_save() {
    let holder = account().0.spawn().unwrap();
    let account = account().0.save_every(Duration::MAX).spawn().unwrap();
    account.add(5).unwrap();
    holder.have_saved(account.clone()).unwrap();
    account.murder();
    assert_eq!(account.look().unwrap(), 5);
}

#[test]
fn calls_that_change_nothing_do_not_put_off_the_save_of_one_that_did() {
    let (spec, panel) = account();
    let account = spec.save_every(ms(100)).spawn().unwrap();
    let mut latest = account.send().add(5);
    // The worker always has a call, so it is never idle.
    while panel.get(Word::Saves) < 2 {
        std::mem::replace(&mut latest, account.send().look()).recv().unwrap();
    }
    assert_eq!((latest.recv().unwrap(), account.look().unwrap()), (5, 5));
    account.murder();
    assert_eq!((account.look().unwrap(), panel.get(Word::Saves)), (5, 2));
}

#[test]
fn a_save_in_the_background_is_no_load() {
    let (spec, panel) = account();
    let account = spec.save_every(ms(1000)).max_queue(0).grace(ms(0)).spawn().unwrap();
    panel.set(Word::OnSave, Trouble::Hang);
    let change = account.send().add(1);
    eventually("it saves", || panel.get(Word::Saves) == 2);
    // On a slow machine the call itself has had to save.
    if change.is_ready() {
        assert_eq!(account.handle().stats().busy, 0);
        assert!(!account.send().look().is_ready());
    }
}
