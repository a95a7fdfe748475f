//! What one worker's crash means for the others.

use crate::env::*;
use procworker::{ErrorKind, Fd, OnCrash, Restart, Supervisor};
use procworker_tests::*;
use std::time::Duration;

fn crash(envs: &Supervisor<Env>, index: usize) -> procworker::Error {
    envs[index].exit_if(envs[index].handle().name()).unwrap_err()
}

#[test]
fn a_full_queue_or_a_restart_delays_nobody_else() {
    let policy = Restart::on_crash().backoff(Duration::MAX, Duration::MAX);
    let envs = Supervisor::spawn(vec![EnvProxy::new().restart(policy); 3]).unwrap();
    let (held, _release) = gate();
    envs[0].send().hold(Fd(held)).detach();
    crash(&envs, 1);
    let mut batch = envs.send_all().swallow(&vec![0; 8 << 20]);
    assert_eq!(
        batch.recv_any().map(|reply| (reply.worker, reply.result.unwrap())),
        Some((2, 8 << 20))
    );
}

#[test]
fn a_dead_worker_does_not_hide_the_failures_of_others() {
    let envs = group(2, |spec| spec);
    crash(&envs, 0);
    envs[1].send().panic().detach();
    envs[1].step().unwrap();
    let kinds = [(); 3].map(|()| envs.watch().unwrap_err().kind());
    assert_eq!(kinds, [ErrorKind::Panicked, ErrorKind::Died, ErrorKind::Died]);
}

#[test]
fn whoever_hears_of_a_crash_finds_the_whole_group_fresh() {
    let mut envs = group(2, |spec| spec).on_crash(OnCrash::RestartAll);
    envs.add(EnvProxy::new()).unwrap();
    for culprit in ["Env-2", "Env-0", "Env-1"] {
        assert_eq!(envs.all().step().unwrap(), [1, 1, 1]);
        let error = envs.all().exit_if(culprit).unwrap_err();
        assert_eq!((error.kind(), error.worker()), (ErrorKind::Died, Some(culprit)));
    }
    envs.watch().unwrap();
}

#[test]
fn a_group_restart_that_nobody_heard_of_fails_the_next_call() {
    let envs = group(2, |spec| spec).on_crash(OnCrash::RestartAll);
    kill(envs[0].handle().pid().unwrap());
    eventually("the other is restarted", || envs[1].handle().restarts() == 1);
    let error = envs[1].step().unwrap_err();
    assert!(
        error.state_lost() && !error.may_have_run() && error.to_string().contains("Env-0"),
        "{error}"
    );
    assert_eq!(envs.all().step().unwrap(), [1, 1]);
}

#[test]
fn a_group_that_keeps_crashing_stops_at_the_limit() {
    in_both_modes(|place| {
        let policy = Restart::on_crash().or_panic().limit(2, Duration::MAX).backoff(ms(0), ms(0));
        let specs = vec![place(EnvProxy::new().restart(policy)); 2];
        let envs = Supervisor::spawn(specs).unwrap().on_crash(OnCrash::RestartAll);
        for _ in 0..3 {
            assert_eq!(envs.all().step().unwrap(), [1, 1]);
            envs[0].panic().unwrap_err();
        }
        assert_eq!(envs[1].step().unwrap_err().kind(), ErrorKind::Stopped);
        assert_eq!(envs.watch().unwrap_err().kind(), ErrorKind::Panicked);
    });
}

#[test]
fn stop_all_outranks_a_restart_policy() {
    let specs = vec![EnvProxy::new().restart(Restart::on_crash()); 2];
    let envs = Supervisor::spawn(specs).unwrap().on_crash(OnCrash::StopAll);
    crash(&envs, 1);
    let kinds: Vec<_> = envs
        .send_all()
        .step()
        .recv_each()
        .into_iter()
        .map(|result| result.unwrap_err().kind())
        .collect();
    assert_eq!(kinds, [ErrorKind::Stopped, ErrorKind::Died]);
}
