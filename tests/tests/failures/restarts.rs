//! Restarts are bounded, and the state that they lose is never lost silently.

use crate::risky::*;
use procworker::{ErrorKind, Fd, Func, OnCrash, Restart, Supervisor};
use procworker_tests::*;
use std::time::{Duration, Instant};

fn up_to(count: u32) -> Restart {
    Restart::on_crash().limit(count, Duration::MAX).backoff(ms(1), ms(1))
}

#[test]
fn the_default_policy_restarts_five_times_with_growing_pauses() {
    let worker = RiskyProxy::new().restart(Restart::on_crash()).spawn().unwrap();
    for restarts in 0..5 {
        let start = Instant::now();
        worker.exit(3).unwrap_err();
        assert_eq!((worker.step().unwrap(), worker.handle().restarts()), (1, restarts + 1));
        assert!(start.elapsed() >= ms(10 << restarts));
    }
    worker.exit(4).unwrap_err();
    let error = worker.step().unwrap_err();
    assert_eq!(error.exit_code(), Some(4));
    assert_has(error.to_string(), "past its restart limit; the last crash: exit code 4");
    assert_has(error.to_string(), "`Restart::limit` can allow more");

    worker.handle().restart().unwrap();
    worker.exit(5).unwrap_err();
    assert_eq!((worker.step().unwrap(), worker.handle().restarts()), (1, 7));
    worker.handle().watch().unwrap();
}

#[test]
fn calls_behind_a_crash_never_run_on_the_fresh_worker() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new().restart(up_to(1).or_panic())).spawn().unwrap();
        let (_held, opener) = worker.held();
        let crash = worker.send().panic();
        let behind = worker.send().step();
        drop(opener);
        let error = crash.recv().unwrap_err();
        assert_eq!((error.kind(), error.state_lost()), (ErrorKind::Panicked, true));
        assert_has(stack(&error), "Risky::panic");
        assert!(!behind.recv().unwrap_err().may_have_run());
        assert_eq!(worker.step().unwrap(), 1);
    });
}

#[test]
fn an_overrun_is_a_crash_but_a_panic_is_none_unless_the_policy_says_so() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new().restart(up_to(1))).spawn().unwrap();
        worker.step().unwrap();
        worker.panic().unwrap_err();
        assert_eq!(worker.step().unwrap(), 2);
        worker.hang_briefly().unwrap_err();
        assert_eq!((worker.step().unwrap(), worker.handle().restarts()), (1, 1));
    });
}

#[test]
fn a_crash_that_nobody_heard_of_fails_the_next_call_only() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new().restart(up_to(1))).spawn().unwrap();
        worker.send().hang_briefly().detach();
        eventually("it is back", || worker.handle().restarts() == 1);
        let error = worker.step().unwrap_err();
        assert_eq!((error.kind(), error.method()), (ErrorKind::Timeout, Some("step")));
        assert_eq!((error.may_have_run(), error.state_lost()), (false, true));
        assert_eq!(worker.step().unwrap(), 1);
        worker.handle().watch().unwrap();
    });
}

#[test]
fn a_crash_that_watch_has_told_of_fails_no_call() {
    let worker = RiskyProxy::new().restart(up_to(1)).spawn().unwrap();
    worker.step().unwrap();
    kill(worker.pid());
    eventually("watch tells of it", || worker.handle().watch().is_err());
    worker.handle().watch().unwrap();
    assert_eq!(worker.step().unwrap(), 1);
}

#[test]
fn a_constructor_that_fails_on_every_restart_leaves_the_first_cause() {
    in_both_modes(|place| {
        let scratch = Scratch::new("every-restart");
        let tally = scratch.0.join("tally");
        let worker = place(RiskyProxy::flaky(tally.clone(), 1).restart(up_to(3))).spawn().unwrap();
        worker.hang_briefly().unwrap_err();
        for error in [worker.step().unwrap_err(), worker.handle().watch().unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::Timeout);
            assert_has(
                &error,
                "limit of 30ms; then 3 restarts failed, the first with: no licence on try 2",
            );
        }
        assert_eq!((std::fs::read(&tally).unwrap().len(), worker.handle().restarts()), (4, 0));

        assert_has(worker.handle().restart().unwrap_err(), "no licence on try 5");
        assert_has(worker.step().unwrap_err(), "no licence on try 5");
        std::fs::remove_file(tally).unwrap();
        worker.handle().restart().unwrap();
        assert_eq!(worker.step().unwrap(), 1);
    });
}

#[test]
fn a_call_waits_out_failed_starts_at_whatever_moment_it_is_sent() {
    let scratch = Scratch::new("any-moment");
    let worker = RiskyProxy::flaky(scratch.0.join("tally"), 1).restart(up_to(20)).spawn().unwrap();
    worker.exit(9).unwrap_err();
    let mut calls = vec![worker.send().step()];
    while !calls[0].wait(Duration::from_micros(100)) {
        calls.push(worker.send().step());
    }
    for call in calls {
        assert_has(call.recv().unwrap_err(), "20 restarts failed");
    }
}

#[cfg_attr(windows, ignore = "Windows does not let a process's directory be removed")]
#[test]
fn a_process_that_can_no_longer_be_launched_leaves_the_first_cause() {
    let scratch = Scratch::new("vanishing");
    let worker = RiskyProxy::new().current_dir(&scratch.0).restart(up_to(3)).spawn().unwrap();
    drop(scratch);
    worker.exit(9).unwrap_err();
    for error in [worker.step().unwrap_err(), worker.handle().watch().unwrap_err()] {
        assert_eq!(error.exit_code(), Some(9), "{error:?}");
        assert_has(error, "then 3 restarts failed, the first with: its `current_dir`");
    }
}

#[cfg_attr(windows, ignore = "Windows does not let a process's directory be removed")]
#[test]
fn a_group_stops_when_one_of_its_workers_can_no_longer_be_launched() {
    for culprit in [0, 1] {
        let scratch = Scratch::new("vanishing-in-a-group");
        let spec = RiskyProxy::new().restart(up_to(1));
        let group = Supervisor::spawn([spec.clone().current_dir(&scratch.0), spec]).unwrap();
        let group = group.on_crash(OnCrash::RestartAll);
        drop(scratch);
        group[culprit].exit(9).unwrap_err();
        assert_has(group[0].step().unwrap_err(), "`current_dir`");
        assert_eq!(group[1].step().unwrap_err().kind(), ErrorKind::Stopped);
    }
}

#[test]
fn a_restart_on_request_drops_an_idle_worker_and_cuts_a_busy_one_off() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        let (dropped, pipe) = std::io::pipe().unwrap();
        let note = Func::with(Fd(pipe), |pipe, steps| {
            std::io::Write::write_all(&mut &pipe.0, format!("{steps} steps").as_bytes()).unwrap();
        });
        worker.on_drop(note).unwrap();
        worker.step().unwrap();
        worker.handle().restart().unwrap();
        assert_eq!(std::io::read_to_string(dropped).unwrap(), "1 steps");

        let call = worker.stuck();
        worker.handle().restart().unwrap();
        let error = call.recv().unwrap_err();
        assert_eq!((error.kind(), error.state_lost()), (ErrorKind::Stopped, true));

        worker.handle().shutdown(PATIENCE).unwrap();
        worker.handle().restart().unwrap();
        assert_eq!((worker.step().unwrap(), worker.handle().restarts()), (1, 3));
        worker.handle().watch().unwrap();
    });
}

#[test]
fn a_kill_ends_the_wait_for_a_restart() {
    let policy = Restart::on_crash().backoff(Duration::MAX, Duration::MAX);
    let worker = RiskyProxy::new().restart(policy).spawn().unwrap();
    worker.exit(1).unwrap_err();
    let waiting = worker.send().step();
    assert_eq!((worker.handle().pid(), waiting.is_ready()), (None, false));
    worker.handle().kill();
    let error = waiting.recv().unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Stopped, false));
}

#[test]
fn a_relative_directory_is_the_same_after_the_parent_has_moved() {
    isolated(|()| {
        let scratch = Scratch::new("relative");
        std::env::set_current_dir(&scratch.0).unwrap();
        for path in ["first/mark", "second"] {
            std::fs::create_dir_all(path).unwrap();
        }
        let worker = RiskyProxy::new().current_dir("first").restart(up_to(1)).spawn().unwrap();
        std::env::set_current_dir("second").unwrap();
        worker.exit(1).unwrap_err();
        worker.run(procworker::Func::new(|()| assert!(std::fs::exists("mark").unwrap()))).unwrap();
    });
}
