//! `Handle::reload`, for workers that save no state.

use crate::clerk::*;
use procworker::{ErrorKind, Restart, Spec, recv_all};
use procworker_tests::*;

#[test]
fn calls_that_were_sent_before_it_run_on_the_old_life_and_none_fails() {
    in_every_way(ClerkProxy::new(), |clerk| {
        let held = clerk.occupy();
        let before = [(); 3].map(|()| clerk.send().count());
        let reload = clerk.handle().reload();
        let after = clerk.send().echo(7, false);
        assert!(!reload.is_ready());
        held.finish().unwrap();
        reload.recv().unwrap();
        assert_eq!(recv_all(before).unwrap(), [1, 2, 3]);
        assert_eq!(after.recv().unwrap(), 7);
        assert_eq!(clerk.count().unwrap(), 1);
        clerk.handle().watch().unwrap();
    });
}

#[test]
fn it_is_told_as_a_recycling_and_counts_against_no_limit() {
    with_one_worker(|spec| {
        let (clerk, events) = observed(spec.restart(Restart::on_crash().limit(1, PATIENCE)));
        for _ in 0..3 {
            clerk.handle().reload().recv().unwrap();
        }
        assert_eq!(clerk.handle().stats().recycled, 3);
        assert_eq!(clerk.handle().stats().crashes, 0);
        assert_eq!(clerk.handle().restarts(), 3);
        drop(clerk);
        let mut expected = ["started", "recycled"].repeat(3);
        expected.extend(["started", "stopped"]);
        assert_eq!(events.rest(), expected);
    });
}

#[test]
fn a_pool_under_load_has_each_worker_replaced_once() {
    let check = |pool: ClerkProxy| {
        let old_pids = pool.pids();
        assert_eq!(old_pids.len(), 3);
        let reload = pool.handle().reload();
        eventually("the reload is done", || {
            recv_all((0..50).map(|_| pool.send().count())).unwrap();
            reload.is_ready()
        });
        reload.recv().unwrap();
        let held = [(); 3].map(|()| pool.occupy());
        assert!(held.iter().all(|held| !old_pids.contains(&held.pid)));
        eventually("the old ones are gone", || old_pids.iter().copied().all(reaped));
        eventually("all are counted", || pool.handle().stats().recycled == 3);
        assert_eq!(pool.handle().stats().crashes, 0);
    };
    let spec = ClerkProxy::new().pool(3);
    check(spec.spawn().unwrap());
    in_a_holder(&spec, check);
}

#[test]
fn a_pool_keeps_one_serving_while_the_new_workers_are_slow_to_start() {
    in_both_modes(|place| {
        let switch = Switch::new();
        let pool = place(switch.holds_starts()).pool(2).spawn().unwrap();
        switch.turn_on();
        let reload = pool.handle().reload();
        for _ in 0..100 {
            pool.send().count().recv_timeout(PATIENCE).unwrap();
        }
        assert!(!reload.is_ready());
        switch.turn_off();
        reload.recv().unwrap();
    });
}

#[test]
fn a_pool_keeps_one_serving_while_the_new_workers_cannot_start() {
    in_both_modes(|place| {
        let switch = Switch::new();
        let pool = place(switch.fails_starts()).pool(2).spawn().unwrap();
        switch.turn_on();
        assert_eq!(pool.handle().reload().recv().unwrap_err().kind(), ErrorKind::Failed);
        eventually("it has been tried again", || {
            pool.count().unwrap();
            pool.handle().stats().crashes >= 3
        });
    });
}

#[test]
fn it_gives_the_error_of_a_start_that_fails_and_that_is_tried_again() {
    with_both_shapes(|shape| {
        let switch = Switch::new();
        let clerk = shape(switch.fails_starts()).spawn().unwrap();
        switch.turn_on();
        let error = clerk.handle().reload().recv().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Failed);
        assert!(error.to_string().contains("the licence is gone"), "{error}");
        switch.turn_off();
        eventually("it is back", || clerk.count().is_ok());
    });
}

#[test]
fn it_starts_a_worker_that_is_down() {
    let ends: [fn(&ClerkProxy); 3] = [
        |clerk| clerk.handle().kill(),
        |clerk| clerk.handle().shutdown(PATIENCE).unwrap(),
        |clerk| drop(clerk.echo(0, true).unwrap_err()),
    ];
    with_one_worker(|spec| {
        let clerk = spec.restart(Restart::never().or_panic()).spawn().unwrap();
        for end in ends {
            end(&clerk);
            clerk.handle().reload().recv().unwrap();
            assert!(clerk.handle().is_alive());
            assert_eq!(clerk.count().unwrap(), 1);
        }
    });
}

#[test]
fn a_lone_worker_that_is_pinned_refuses_it() {
    in_every_way(ClerkProxy::new(), |clerk| {
        let pinned = clerk.handle().pinned().recv().unwrap();
        assert_eq!(pinned.count().unwrap(), 1);
        assert_eq!(clerk.handle().reload().recv().unwrap_err().kind(), ErrorKind::Busy);
        assert_eq!(pinned.count().unwrap(), 2);
        drop(pinned);
        eventually("the pin is let go", || clerk.handle().reload().recv().is_ok());
        assert_eq!(clerk.count().unwrap(), 1);
    });
}

#[test]
fn a_pinned_worker_of_a_pool_lives_on_beside_its_replacement() {
    in_every_way(ClerkProxy::new().pool(1), |pool| {
        let pinned = pool.handle().pinned().recv().unwrap();
        assert_eq!(pinned.count().unwrap(), 1);
        pool.handle().reload().recv_timeout(PATIENCE).unwrap();
        assert_eq!(pool.count().unwrap(), 1);
        assert_eq!(pinned.count().unwrap(), 2);
        assert_eq!(pool.handle().workers().len(), 2);
        drop(pinned);
        eventually("the old life has ended", || pool.handle().workers().len() == 1);
        assert_eq!(pool.count().unwrap(), 2);
    });
}

#[test]
fn a_kill_resolves_a_reload_that_is_under_way() {
    with_both_shapes(|shape| {
        let switch = Switch::new();
        let clerk = shape(switch.holds_starts()).spawn().unwrap();
        switch.turn_on();
        let reload = clerk.handle().reload();
        clerk.handle().kill();
        assert_eq!(reload.recv_timeout(PATIENCE).unwrap_err().kind(), ErrorKind::Stopped);
        assert!(!clerk.handle().is_alive());
    });
}

/// Runs `check` with a way to make a lone worker or a pool of one, in a process or on a thread.
fn with_both_shapes(check: impl Fn(&dyn Fn(Spec<Clerk>) -> Spec<Clerk>)) {
    in_both_modes(|place| {
        check(&place);
        check(&|spec| place(spec).pool(1));
    });
}
