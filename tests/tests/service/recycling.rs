//! Replacing healthy workers between calls.

use crate::clerk::*;
use procworker::{Recycle, Restart, recv_all};
use procworker_tests::*;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

#[test]
fn a_worker_takes_no_more_than_its_count_and_that_is_against_no_limit() {
    in_both_modes(|place| {
        let spec = ClerkProxy::new().pool(1).restart(Restart::on_crash().limit(1, PATIENCE));
        let (pool, events) = observed(place(spec).recycle(Recycle::new().after_calls(3)));
        let counts = recv_all((0..20).map(|_| pool.send().count())).unwrap();
        assert!(counts.into_iter().eq((0..20).map(|n| n % 3 + 1)));
        assert_eq!((pool.handle().restarts(), pool.handle().stats().crashes), (6, 0));
        drop(pool);
        let expected =
            [["started", "recycled"]; 6].concat().into_iter().chain(["started", "stopped"]);
        assert_eq!(events.rest(), Vec::from_iter(expected));
    });
}

#[test]
fn a_worker_that_has_grown_too_large_is_replaced_after_its_call() {
    let spec = ClerkProxy::new().pool(1).recycle(Recycle::new().above_memory(150 << 20));
    let pool = spec.spawn().unwrap();
    assert_eq!([(); 5].map(|()| pool.hoard(90 << 20).unwrap()), [1, 2, 1, 2, 1]);
}

#[test]
fn an_old_worker_is_replaced_when_it_is_idle_and_not_before() {
    let (pool, events) = observed(ClerkProxy::new().pool(1).recycle(Recycle::new().after(ms(30))));
    events.skip_to("recycled");
    let held = pool.occupy();
    assert!(!held.call.wait(ms(100)));
    let pid = held.pid;
    held.finish().unwrap();
    assert_ne!(pool.pid().unwrap(), pid);
}

#[test]
fn recycling_and_shrinking_wait_for_a_pin() {
    let pool = ClerkProxy::new().pool(2).recycle(Recycle::new().after_calls(1)).spawn().unwrap();
    let pins = [(); 2].map(|()| pool.handle().pinned().recv().unwrap());
    pool.handle().resize(1).unwrap();
    assert!(pins.iter().all(|pinned| (1..5).all(|count| pinned.count().unwrap() == count)));
    drop(pins);
    assert_eq!((pool.count().unwrap(), pool.load().0), (1, 1));
}

#[test]
fn a_worker_that_grew_old_while_it_was_pinned_and_unused_is_replaced() {
    let pool = ClerkProxy::new().pool(1).recycle(Recycle::new().after(ms(300))).spawn().unwrap();
    let pinned = pool.handle().pinned().recv().unwrap();
    let pid = pinned.handle().pid().unwrap();
    std::thread::sleep(ms(400));
    drop(pinned);
    eventually("it is gone", || reaped(pid));
}

#[test]
fn dropping_the_last_proxy_works_off_the_queue_through_recyclings() {
    let spec = ClerkProxy::new().pool(1).grace(PATIENCE).recycle(Recycle::new().after_calls(1));
    let pool = spec.spawn().unwrap();
    let calls = [(); 5].map(|()| pool.send().count());
    drop(pool);
    assert_eq!(recv_all(calls).unwrap(), [1; 5]);
}

#[test]
fn a_pool_whose_workers_all_grow_old_at_once_keeps_one_serving() {
    const AGE: Duration = ms(100);
    in_both_modes(|place| {
        let switch = Switch::new();
        let spec = place(switch.holds_starts()).pool(3).recycle(Recycle::new().after(AGE));
        let pool = spec.spawn().unwrap();
        switch.turn_on();
        for _ in 0..3 {
            // Time has to pass here: every worker becomes due, and no new one gets ready.
            std::thread::sleep(AGE);
            pool.send().count().recv_timeout(PATIENCE).unwrap();
        }
        switch.turn_off();
        eventually("the recycling goes on", || pool.handle().stats().recycled >= 6);
    });
}

#[test]
fn first_lives_are_uneven_and_no_life_exceeds_its_count() {
    const COUNT: u32 = 40;
    let rule = Recycle::new().after_calls(COUNT.into());
    let pool = ClerkProxy::new().pool(4).recycle(rule).spawn().unwrap();
    let first_pids = pool.pids();
    let mut lengths = HashMap::new();
    eventually("every first life has ended", || {
        for (pid, count) in recv_all((0..32).map(|_| pool.send().visit())).unwrap() {
            assert!(count <= COUNT);
            lengths.insert(pid, count);
        }
        pool.pids().iter().all(|pid| !first_pids.contains(pid))
    });
    let first_lengths: HashSet<_> = first_pids.iter().map(|pid| lengths[pid]).collect();
    assert!(first_lengths.len() > 1, "{first_lengths:?}");
    assert_eq!(pool.handle().stats().crashes, 0);
}

#[test]
fn a_replacement_that_fails_to_start_is_tried_past_any_limit() {
    in_both_modes(|place| {
        let switch = Switch::new();
        let policy = Restart::on_crash().limit(1, PATIENCE * 10).backoff(ms(1), ms(10));
        let spec = place(switch.fails_starts()).pool(1).restart(policy);
        let pool = spec.recycle(Recycle::new().after_calls(1)).spawn().unwrap();
        switch.turn_on();
        assert_eq!(pool.count().unwrap(), 1);
        eventually("three starts have failed", || pool.handle().stats().crashes >= 3);
        switch.turn_off();
        eventually("it is back", || pool.count().is_ok());
    });
}

#[test]
fn a_pools_standby_takes_over_at_a_recycling_and_at_a_crash() {
    let ends: [fn(&ClerkProxy); 2] = [
        |pool| assert_eq!([pool.count().unwrap(), pool.count().unwrap()], [1, 2]),
        |pool| drop(pool.echo(0, true).unwrap_err()),
    ];
    in_both_modes(|place| {
        for end_a_life in ends {
            let switch = Switch::new();
            let spec = place(switch.holds_starts()).pool(1).restart(FRAGILE).standby();
            let (pool, events) = observed(spec.recycle(Recycle::new().after_calls(2)));
            events.skip_to("started");
            events.skip_to("started");
            switch.turn_on();
            end_a_life(&pool);
            assert_eq!(pool.send().count().recv_timeout(PATIENCE).unwrap(), 1);
            switch.turn_off();
            events.skip_to("started");
        }
    });
}
