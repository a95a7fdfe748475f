//! Waiting for many calls at once.

use crate::env::*;
use procworker::{Batch, ErrorKind, Fd, recv_all};
use procworker_tests::*;
use std::time::Duration;

#[test]
fn replies_come_as_they_finish_from_workers_of_any_group() {
    in_both_modes(|place| {
        let left = group(20, place);
        let right = group(20, place);
        let mut batch = Batch::new();
        let mut gates = Vec::new();
        for env in left.iter().chain(&right) {
            let (held, release) = gate();
            gates.push((batch.push(env.send().hold(Fd(held))), release));
        }
        fastrand::Rng::with_seed(2).shuffle(&mut gates);
        for (slot, release) in gates {
            drop(release);
            let reply = batch.recv_any().unwrap();
            assert_eq!((reply.slot, reply.worker, reply.method), (slot, slot % 20, "hold"));
        }
        assert!(batch.is_empty() && batch.recv_any().is_none());
    });
}

#[test]
fn recv_all_fails_at_once_and_recv_each_waits_for_all() {
    in_both_modes(|place| {
        let envs = group(2, place);
        let (held, release) = gate();
        let error = recv_all([envs[0].send().hold(Fd(held)), envs[1].send().panic()]).unwrap_err();
        assert_eq!((error.kind(), error.worker()), (ErrorKind::Panicked, Some("Env-1")));
        let batch = Batch::from_iter([envs[0].send().step(), envs[1].send().panic()]);
        drop(release);
        assert!(matches!(batch.recv_each()[..], [Ok(1), Err(_)]));
    });
}

#[test]
fn a_deadline_stops_the_wait_and_kills_nobody() {
    in_both_modes(|place| {
        let envs = group(2, place);
        let (held, release) = gate();
        let quick = envs[1].send().step();
        assert!(quick.wait(PATIENCE));
        let outcomes =
            Batch::from_iter([envs[0].send().hold(Fd(held)), quick]).timeout(ms(20)).recv_each();
        let [Err(late), Ok(1)] = &outcomes[..] else { panic!("{outcomes:?}") };
        assert_eq!(
            (late.kind(), late.state_lost(), late.worker()),
            (ErrorKind::Timeout, false, Some("Env-0"))
        );
        drop(release);
        assert_eq!(envs.send_all().step().timeout(Duration::MAX).recv_all().unwrap(), [1, 2]);
    });
}

#[test]
fn a_batch_of_very_many_calls_keeps_their_order() {
    let envs = group(3, |spec| spec);
    let batch: Batch<u64> = (0..90_000).map(|call| envs[call % 3].send().step()).collect();
    let outcomes = batch.recv_each_with(|_, _| ());
    assert!(outcomes.into_iter().map(Result::unwrap).eq((0..90_000).map(|call| call / 3 + 1)));
}
