//! Bounds on how many calls wait, and for how long.

use crate::clerk::*;
use procworker::{ErrorKind, recv_all};
use procworker_tests::*;
use std::time::{Duration, Instant};

#[test]
fn a_full_queue_refuses_at_once_and_a_cancelled_call_makes_room() {
    with_one_worker(|spec| {
        let clerk = spec.max_queue(2).spawn().unwrap();
        let held = clerk.occupy();
        let first = clerk.send().count();
        let second = clerk.send().count();
        let error = never_ran(clerk.count(), ErrorKind::Busy);
        let expected = "Clerk was busy before `count` ran: its `max_queue` of 2 is reached";
        assert!(error.to_string().starts_with(expected), "{error}");
        assert_eq!(clerk.load(), (1, 1, 2));
        first.cancel();
        let third = clerk.send().count();
        drop(held);
        assert_eq!(recv_all([second, third]).unwrap(), [1, 2]);
    });
}

#[test]
fn with_no_queue_at_all_a_free_worker_still_takes_calls() {
    with_one_worker(|spec| {
        for spec in [spec.clone().max_queue(0), spec.queue_timeout(Duration::ZERO)] {
            let clerk = spec.spawn().unwrap();
            assert!((1..100).all(|count| clerk.count().unwrap() == count));
            let _held = clerk.occupy();
            never_ran(clerk.count(), ErrorKind::Busy);
        }
    });
}

#[cfg(unix)]
#[test]
fn with_no_time_to_wait_a_call_that_comes_back_from_a_dead_worker_does_not_wait() {
    let slow = FRAGILE.backoff(PATIENCE * 10, PATIENCE * 10);
    let pool =
        ClerkProxy::new().pool(1).restart(slow).queue_timeout(Duration::ZERO).spawn().unwrap();
    let pid = pool.pid().unwrap();
    freeze(pid);
    let unbegun = pool.send().count();
    kill(pid);
    never_ran(unbegun.recv_timeout(PATIENCE), ErrorKind::Busy);
}

#[test]
fn too_many_unsent_bytes_give_busy_instead_of_blocking() {
    with_one_worker(|spec| {
        let clerk = spec.max_queue(100).spawn().unwrap();
        let held = clerk.occupy();
        let calls = [(); 2].map(|()| clerk.send().measure(vec![0; 33 << 20]));
        assert!(never_ran(clerk.count(), ErrorKind::Busy).to_string().contains("64 MiB"));
        drop(held);
        assert_eq!(recv_all(calls).unwrap(), [33 << 20; 2]);
    });
}

#[test]
fn a_call_that_waits_too_long_never_runs_and_one_that_has_begun_goes_on() {
    with_one_worker(|spec| {
        let clerk = spec.queue_timeout(ms(1000)).spawn().unwrap();
        let held = clerk.occupy();
        let sent = Instant::now();
        clerk.send().count().detach();
        never_ran(clerk.count(), ErrorKind::Busy);
        assert!(sent.elapsed() >= ms(1000));
        assert_eq!(clerk.handle().watch().unwrap_err().kind(), ErrorKind::Busy);
        held.finish().unwrap();
        assert_eq!(clerk.count().unwrap(), 1);
    });
}

#[test]
fn waiting_for_a_restart_is_queueing() {
    let slow = FRAGILE.backoff(PATIENCE, PATIENCE);
    let clerk =
        ClerkProxy::new().restart(slow).max_queue(1).queue_timeout(ms(1000)).spawn().unwrap();
    assert!(clerk.echo(0, true).unwrap_err().state_lost());
    let waiting = clerk.send().count();
    assert!(never_ran(clerk.count(), ErrorKind::Busy).to_string().contains("max_queue"));
    assert!(never_ran(waiting.recv(), ErrorKind::Busy).to_string().contains("queue_timeout"));
}
