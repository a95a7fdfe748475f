//! A `save` or a `restore` that goes wrong, and options that do not fit.

use crate::account::*;
use procworker::ErrorKind::*;
use procworker::{Recycle, Restart, Spec, Task, worker};
use procworker_tests::*;

#[test]
fn a_save_that_fails_fails_its_call_and_the_next_crash_has_lost_state() {
    for (trouble, kind, words) in
        [(Trouble::Panic, Panicked, "on purpose"), (Trouble::Excess, TooLarge, "max_message")]
    {
        let (spec, panel) = account();
        let account = spec.restart(RESTART).max_message(1 << 19).spawn().unwrap();
        account.add(5).unwrap();
        panel.set(Word::OnSave, trouble);
        let error = expect_outcome(account.add(1), kind, (true, false));
        assert_says(&error, "in `add`: its state could not be saved");
        assert_says(&error, words);
        assert_says(
            &account.add_and_fail(1).unwrap_err(),
            "the call itself had failed too: overdrawn",
        );
        assert_eq!(account.look().unwrap(), 7);

        panel.set(Word::OnSave, Trouble::None);
        account.murder();
        expect_outcome(account.look(), Died, (false, true));
        assert_eq!(account.look().unwrap(), 5);
    }
}

#[test]
fn a_later_save_makes_up_for_one_that_failed() {
    let (spec, panel) = account();
    let account = spec.restart(RESTART).spawn().unwrap();
    panel.set(Word::OnSave, Trouble::Panic);
    account.add(1).unwrap_err();
    panel.set(Word::OnSave, Trouble::None);
    account.add(1).unwrap();
    account.murder();
    assert_eq!(account.look().unwrap(), 2);
}

#[test]
fn a_reply_whose_save_ends_the_worker_is_not_delivered() {
    for (trouble, kind) in
        [(Trouble::Panic, Panicked), (Trouble::Exit, Died), (Trouble::Hang, Timeout)]
    {
        let (spec, panel) = account();
        let account = spec.spawn().unwrap();
        account.add(5).unwrap();
        panel.set(Word::OnSave, trouble);
        let limit = if kind == Timeout { ms(1000) } else { PATIENCE };
        let call = account.with_timeout(limit).send().add(100);
        let behind = account.send().look();
        let error = call.recv().unwrap_err();
        assert_eq!((error.kind(), error.state_lost()), (kind, false), "{error}");
        if kind == Timeout && panel.get(Word::Saves) == 3 {
            assert_says(&error, "still saving its state");
        }
        assert_eq!(behind.recv().unwrap(), 5);
    }
}

#[test]
fn a_first_save_that_fails_fails_the_spawn() {
    with_account(|spec, panel| {
        panel.set(Word::OnSave, Trouble::Excess);
        assert_says(
            &expect_outcome(spec.max_message(1000).spawn(), TooLarge, (true, false)),
            "could not be saved",
        );
    });
}

#[test]
fn a_restore_that_fails_is_a_failed_start_and_runs_no_call() {
    let troubles = [
        (Trouble::Excess, "from another version"),
        (Trouble::Panic, "on purpose"),
        (Trouble::Exit, "exit code 9"),
        (Trouble::Hang, "`start_timeout`"),
    ];
    for (trouble, words) in troubles {
        let (spec, panel) = account();
        let limit = if matches!(trouble, Trouble::Hang) { ms(3000) } else { PATIENCE };
        let account =
            spec.restart(FRAGILE.limit(1, PATIENCE)).start_timeout(limit).spawn().unwrap();
        account.add(5).unwrap();
        panel.set(Word::OnRestore, trouble);
        let crash = account.send().add_and_panic(1);
        let behind = account.send().add(1);
        crash.recv().unwrap_err();
        let error = expect_outcome(behind.recv(), Panicked, (false, true));
        assert_says(&error, "its restart failed");
        assert_says(&error, words);
        assert_eq!(panel.get(Word::Saves), 2);

        account.handle().restart().unwrap();
        assert_eq!(account.add(1).unwrap(), 1);
    }
}

#[test]
fn calls_that_a_shutdown_sends_behind_a_failing_restore_do_not_run() {
    let (spec, panel) = account();
    let account = spec.restart(FRAGILE.backoff(PATIENCE, PATIENCE)).spawn().unwrap();
    panel.set(Word::OnRestore, Trouble::Excess);
    account.add_and_panic(1).unwrap_err();
    let held = account.send().add(1);
    assert_says(&account.handle().shutdown(PATIENCE).unwrap_err(), "in `restore`");
    expect_outcome(held.recv(), Failed, (false, true));
    assert_eq!(panel.get(Word::Saves), 1);
}

#[test]
fn a_restart_on_request_is_the_way_out_of_a_restore_that_hangs() {
    with_account(|spec, panel| {
        let account = spec.spawn().unwrap();
        account.add(5).unwrap();
        panel.set(Word::OnRestore, Trouble::Hang);
        account.add_and_panic(1).unwrap_err();
        let held = account.send().add(10);
        eventually("it is being rebuilt", || panel.get(Word::Builds) == 2);
        account.handle().restart().unwrap();
        expect_outcome(held.recv(), Stopped, (false, true));
        assert_eq!(account.add(1).unwrap(), 1);
    });
}

#[worker]
struct Forgetful;

#[worker]
impl Forgetful {
    pub fn new() -> Self {
        Self
    }
}

#[worker]
struct Halved;

#[worker]
impl Halved {
    pub fn new() -> Self {
        Self
    }

    #[worker(save)]
    fn save(&self) -> u8 {
        0
    }

    #[cfg(any())]
    #[worker(restore)]
    fn restore(&mut self, _: u8) {}
}

#[test]
fn options_that_do_not_fit_say_why() {
    fn refuses<W: procworker::Worker>(spec: Spec<W>, words: &str) {
        assert_says(&expect_outcome(spec.spawn(), Config, (false, false)), words);
    }
    refuses(ForgetfulProxy::new().save_every(ms(1)), "`#[worker(save)]`");
    refuses(ForgetfulProxy::new().recycle(Recycle::new().after_calls(1)), "`#[worker(save)]`");
    refuses(ForgetfulProxy::new().standby(), "Restart::on_crash()");
    refuses(HalvedProxy::new(), "`cfg`");
    refuses(account().0.pool(2), "interchangeable");
    let task = Task::new((), |()| ()).restart(Restart::on_crash()).standby();
    assert_says(&expect_outcome(task.spawn(), Config, (false, false)), "`standby`");
    let saved = ForgetfulProxy::new().spawn().unwrap().handle().save().recv();
    assert_says(&expect_outcome(saved, Config, (false, false)), "`#[worker(restore)]`");
}
