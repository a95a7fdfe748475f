//! How the workers of a group start and stop.

use crate::env::*;
use procworker::{ErrorKind, Fd, Supervisor};
use procworker_tests::*;
use std::time::Duration;

#[test]
fn an_empty_group_works() {
    let mut envs = group(0, |spec| spec);
    assert!(envs.all().step().unwrap().is_empty());
    assert!(envs.watch().is_ok() && envs.restart().is_ok() && envs.shutdown(ms(0)).is_ok());
    assert_eq!(envs.add(EnvProxy::new().name("late")).unwrap(), 0);
    assert_eq!((envs[0].handle().name(), envs.all().steps().unwrap()), ("late-0", vec![0]));
}

#[test]
fn workers_start_side_by_side() {
    in_both_modes(|place| {
        let (one, to_one) = gate();
        let (other, to_other) = gate();
        let specs =
            [EnvProxy::meeting(Fd(to_other), Fd(one)), EnvProxy::meeting(Fd(to_one), Fd(other))];
        assert_eq!(Supervisor::spawn(specs.map(place)).unwrap().len(), 2);
    });
}

#[test]
fn one_failed_start_leaves_no_worker_and_waits_for_none() {
    isolated(|()| {
        let specs = [EnvProxy::stuck().grace(Duration::MAX), EnvProxy::new(), EnvProxy::broken()];
        let error = Supervisor::spawn(specs).unwrap_err();
        assert_eq!((error.kind(), error.worker()), (ErrorKind::Failed, Some("Env-2")));
        assert!(is_childless());
    });
}

#[test]
fn workers_stop_side_by_side_on_shutdown_and_on_drop() {
    in_both_modes(|place| {
        let envs = Supervisor::spawn(vec![place(EnvProxy::new().grace(Duration::MAX)); 2]).unwrap();
        let entangle = || {
            let (one, to_one) = gate();
            let (other, to_other) = gate();
            envs[0].part_with(Fd(to_other), Fd(one)).unwrap();
            envs[1].part_with(Fd(to_one), Fd(other)).unwrap();
        };
        entangle();
        envs.shutdown(PATIENCE).unwrap();
        assert_eq!(envs.all().step().unwrap_err().kind(), ErrorKind::Stopped);
        envs.restart().unwrap();
        entangle();
    });
}

#[test]
fn a_cloned_proxy_outlives_its_supervisor() {
    let envs = group(2, |spec| spec);
    let kept = envs[0].clone();
    let other = envs[1].handle().pid().unwrap();
    drop(envs);
    assert!(reaped(other));
    assert_eq!(kept.step().unwrap(), 1);
}
