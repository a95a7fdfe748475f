//! No reply from fresh state reaches the user's code before the news of the loss has.

use crate::clerk::*;
use futures_lite::future::block_on;
use procworker::{ErrorKind, OnCrash, Result, Spec, Supervisor};
use procworker_tests::*;

fn fragile() -> Spec<Clerk> {
    ClerkProxy::new().restart(FRAGILE.limit(1000, PATIENCE).backoff(ms(1), ms(1)))
}

/// Returns once the worker is back from a crash that nobody has heard of.
fn crash_unheard(clerk: &ClerkProxy) {
    let restarts = clerk.handle().restarts();
    clerk.send().echo(0, true).detach();
    eventually("it is back", || clerk.handle().restarts() > restarts);
}

/// Checks that `outcome` is the news, and tells whether its call may have run.
#[track_caller]
fn is_news<T>(outcome: Result<T>) -> bool {
    let error = outcome.err().expect("a reply came before the news");
    assert_eq!(error.kind(), ErrorKind::Panicked, "{error}");
    assert!(error.state_lost(), "{error}");
    error.may_have_run()
}

#[test]
fn an_error_that_nobody_takes_has_told_nobody() {
    in_every_way(fragile(), |clerk| {
        let ways_to_miss_it: [fn(&ClerkProxy); 4] = [
            |clerk| clerk.send().count().detach(),
            |clerk| drop(clerk.send().count()),
            |clerk| drop(clerk.send().count().cancel_on_drop()),
            |clerk| assert!(clerk.send().count().wait(PATIENCE)),
        ];
        for miss_it in ways_to_miss_it {
            crash_unheard(&clerk);
            miss_it(&clerk);
            assert!(!is_news(clerk.count()));
            assert_eq!(clerk.count().unwrap(), 1);
        }
    });
}

#[test]
fn a_map_that_runs_past_a_loss_has_told_nobody() {
    let clerks = Supervisor::spawn([fragile()]).unwrap();
    crash_unheard(&clerks[0]);
    let echoes = clerks.map(0..3, |clerk, number| clerk.send().echo(number, false));
    assert_eq!(echoes.collect::<Result<Vec<_>>>().unwrap(), [0, 1, 2]);
    assert!(!is_news(clerks[0].count()));
    assert_eq!(clerks[0].count().unwrap(), 1);
}

#[test]
fn the_crash_of_a_call_is_untold_for_as_long_as_its_error_is_not_taken() {
    in_every_way(fragile(), |clerk| {
        let crash = clerk.send().echo(0, true);
        assert!(crash.wait(PATIENCE));
        assert!(!is_news(clerk.count()));
        assert_eq!(clerk.count().unwrap(), 1);
        assert!(is_news(crash.recv()));
    });
}

#[test]
fn calls_that_nobody_waits_for_run_but_for_the_first() {
    in_every_way(fragile(), |clerk| {
        crash_unheard(&clerk);
        for _ in 0..5 {
            clerk.send().count().detach();
        }
        assert!(!is_news(clerk.count()));
        assert_eq!(clerk.count().unwrap(), 5);
    });
}

#[test]
fn a_reply_that_is_taken_before_the_news_is_replaced_by_it() {
    in_every_way(fragile(), |clerk| {
        for is_awaited in [false, true] {
            crash_unheard(&clerk);
            let first = clerk.send().count();
            let second = clerk.send().count();
            let outcome = if is_awaited { block_on(second) } else { second.recv() };
            assert!(is_news(outcome));
            assert_eq!(clerk.count().unwrap(), 2);
            assert!(!is_news(first.recv()));
        }
    });
}

#[test]
fn a_reply_that_is_taken_after_the_news_is_delivered_although_it_came_before() {
    in_both_modes(|place| {
        let clerk = place(fragile()).spawn().unwrap();
        crash_unheard(&clerk);
        let first = clerk.send().count();
        let second = clerk.send().count();
        assert!(second.wait(PATIENCE));
        assert!(!is_news(first.recv()));
        assert_eq!(second.recv().unwrap(), 1);
    });
}

#[test]
fn a_reply_from_before_the_crash_is_not_replaced() {
    in_every_way(fragile(), |clerk| {
        let earlier = clerk.send().count();
        crash_unheard(&clerk);
        assert_eq!(earlier.recv().unwrap(), 1);
        assert!(!is_news(clerk.count()));
    });
}

#[test]
fn watch_tells_the_news_that_a_detached_call_has_missed() {
    in_every_way(fragile(), |clerk| {
        crash_unheard(&clerk);
        clerk.send().count().detach();
        is_news(clerk.handle().watch());
        assert_eq!(clerk.count().unwrap(), 1);
    });
}

#[test]
fn an_error_that_all_passes_over_has_told_nobody() {
    in_both_modes(|place| {
        let group = Supervisor::spawn(vec![place(fragile()); 2]).unwrap();
        for clerk in &group {
            crash_unheard(clerk);
        }
        let error = group.all().count().unwrap_err();
        for clerk in &group {
            if error.worker() != Some(clerk.handle().name()) {
                assert!(!is_news(clerk.count()));
            }
        }
        assert_eq!(group.all().count().unwrap(), [1, 1]);
    });
}

#[test]
fn an_error_that_was_sent_to_a_holder_that_dies_has_told_nobody() {
    let clerk = fragile().spawn().unwrap();
    crash_unheard(&clerk);
    let holder = procworker::spawn(clerk.clone(), |clerk| {
        let call = clerk.send().count();
        assert!(call.wait(PATIENCE));
        kill(std::process::id());
    });
    assert_eq!(Death::of(&holder.unwrap().join().unwrap_err()), Some(Death::Kill));
    assert!(!is_news(clerk.count()));
    assert_eq!(clerk.count().unwrap(), 1);
}

#[test]
fn a_holder_that_hears_has_heard_for_the_owner() {
    let clerk = fragile().spawn().unwrap();
    crash_unheard(&clerk);
    let holder = procworker::spawn(clerk.clone(), |clerk| {
        is_news(clerk.count());
        clerk.count().unwrap()
    });
    assert_eq!(holder.unwrap().join().unwrap(), 1);
    assert_eq!(clerk.count().unwrap(), 2);
}

#[test]
fn to_hear_of_a_crash_that_restarts_a_group_is_to_hear_for_all_of_it() {
    in_both_modes(|place| {
        let group = Supervisor::spawn(vec![place(fragile()); 3]).unwrap();
        let group = group.on_crash(OnCrash::RestartAll);
        crash_unheard(&group[0]);
        eventually("all are back", || group.iter().all(|clerk| clerk.handle().restarts() == 1));
        group[1].send().echo(0, false).detach();
        assert!(group[2].count().unwrap_err().state_lost());
        assert_eq!(group.all().count().unwrap(), [1, 1, 1]);
    });
}

#[test]
fn a_pool_and_a_map_have_no_such_news() {
    in_every_way(fragile().pool(1), |pool| {
        crash_unheard(&pool);
        assert_eq!(pool.count().unwrap(), 1);
    });
    let group = Supervisor::spawn([fragile()]).unwrap();
    crash_unheard(&group[0]);
    let counts = group.map(0..3, |clerk, _| clerk.send().count());
    assert!(counts.map(Result::unwrap).eq(1..=3));
}
