//! The ladder: the queue and `Drop` within the grace, then SIGTERM, then SIGKILL.

use crate::risky::*;
use procworker::{ErrorKind, Func, Restart};
use procworker_tests::*;
use std::time::Instant;

#[test]
fn dropping_the_last_proxy_finishes_the_queue_and_drops_the_struct() {
    in_both_modes(|place| {
        let scratch = Scratch::new("last-proxy");
        let path = scratch.0.join("steps");
        let worker = place(RiskyProxy::new()).grace(PATIENCE);
        let worker = worker.spawn().unwrap();
        let note = |path: &_, steps: u64| std::fs::write(path, steps.to_string()).unwrap();
        worker.on_drop(Func::with(path.clone(), note)).unwrap();
        drop(worker.clone());
        let calls: Vec<_> = (0..1000).map(|_| worker.send().step()).collect();
        let pid = worker.handle().pid();
        drop(worker);
        assert_eq!(std::fs::read_to_string(path).unwrap(), "1000");
        assert!(pid.is_none_or(reaped));
        assert_eq!(procworker::recv_all(calls).unwrap(), Vec::from_iter(1..=1000));
    });
}

#[test]
fn stop_does_not_block_and_refuses_later_calls() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        let (held, opener) = worker.held();
        let stops = [worker.handle().stop(PATIENCE), worker.handle().stop(PATIENCE)];
        let error = worker.step().unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Stopped, false));
        assert!(!stops[0].is_ready());
        drop(opener);
        held.recv().unwrap();
        procworker::recv_all(stops).unwrap();
        worker.handle().shutdown(PATIENCE).unwrap();
        worker.handle().watch().unwrap();
    });
}

#[test]
fn a_kill_is_no_failure_and_no_policy_undoes_it() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new().restart(Restart::on_crash())).spawn().unwrap();
        let pid = worker.handle().pid();
        let running = worker.stuck();
        let behind = worker.send().step();
        worker.send().step().detach();
        worker.handle().kill();
        assert!(pid.is_none_or(reaped) && !worker.handle().is_alive());
        let errors = [running.recv().err(), behind.recv().err(), worker.step().err()];
        let told = errors.map(|error| error.map(|error| (error.kind(), error.may_have_run())));
        assert_eq!(told, [true, false, false].map(|ran| Some((ErrorKind::Stopped, ran))));
        worker.handle().kill();
        worker.handle().watch().unwrap();
    });
}

#[test]
fn a_shutdown_that_had_to_be_forced_says_so_once() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        let call = worker.stuck();
        let start = Instant::now();
        let error = worker.handle().shutdown(ms(50)).unwrap_err();
        assert!(start.elapsed() >= ms(50));
        assert_eq!((error.kind(), error.state_lost()), (ErrorKind::Timeout, true));
        assert_eq!(call.recv().unwrap_err().kind(), ErrorKind::Stopped);
        worker.handle().watch().unwrap();
    });
}

#[cfg(target_os = "linux")]
#[test]
fn sigterm_comes_a_second_before_sigkill() {
    let worker = risky();
    let pid = worker.pid();
    let helper = worker.start_helper().unwrap();
    worker.run(Func::new(|()| block_all_signals())).unwrap();
    let _call = worker.stuck();
    let start = Instant::now();
    let stop = worker.handle().stop(ms(10));
    eventually("SIGTERM waits for it", || {
        let pending = u64::from_str_radix(&status_field(pid.to_string(), "ShdPnd"), 16).unwrap();
        pending >> (libc::SIGTERM - 1) & 1 == 1
    });
    assert_eq!(stop.recv().unwrap_err().kind(), ErrorKind::Timeout);
    assert!(start.elapsed() >= ms(1010) && reaped(pid));
    eventually("the helper ends", || ended(helper));
}

#[test]
fn a_frozen_worker_and_a_drop_that_hangs_are_forced_too() {
    let spec = RiskyProxy::new().grace(ms(20));
    let workers = [spec.spawn().unwrap(), spec.spawn().unwrap()];
    workers[0].freeze();
    workers[1].on_drop(Func::new(|_| stuck_in_the_simulator())).unwrap();
    let pids = workers.each_ref().map(RiskyProxy::pid);
    drop(workers);
    assert_eq!(pids.map(reaped), [true, true]);
}

#[test]
fn a_clean_shutdown_takes_the_workers_processes_and_threads_with_it() {
    let worker = risky();
    let helper = worker.start_helper().unwrap();
    worker.run(Func::new(|()| drop(std::thread::spawn(stuck_in_the_simulator)))).unwrap();
    worker.handle().shutdown(PATIENCE).unwrap();
    eventually("the helper ends", || ended(helper));
}

#[test]
fn a_failure_in_drop_is_the_outcome_of_the_shutdown() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        worker.on_drop(Func::new(|_| panic!("unsaved work"))).unwrap();
        assert_has(worker.handle().shutdown(PATIENCE).unwrap_err(), "panicked in `drop`: unsaved");
    });
    let worker = risky();
    worker.on_drop(Func::new(|_| writes_through_a_bad_pointer())).unwrap();
    assert_has(
        worker.handle().shutdown(PATIENCE).unwrap_err(),
        &format!("died in `drop`: {SEGFAULT}"),
    );
}

#[test]
fn a_crash_during_a_shutdown_is_told_and_brings_no_restart() {
    let worker = RiskyProxy::new().restart(Restart::on_crash()).spawn().unwrap();
    let (_held, opener) = worker.held();
    let crash = worker.send().exit(0);
    let stop = worker.handle().stop(PATIENCE);
    drop(opener);
    assert_eq!(stop.recv().unwrap_err().kind(), ErrorKind::Died);
    assert_eq!(crash.recv().unwrap_err().exit_code(), Some(0));
    assert_eq!(worker.step().unwrap_err().kind(), ErrorKind::Stopped);
}
