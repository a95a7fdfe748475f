//! `restart`, `shutdown` and interrupted waits.

use crate::probe::*;
use procworker::__private::interrupt_when;
use procworker::vec_env::Autoreset;
use procworker::{ErrorKind, Restart};
use procworker_tests::{PATIENCE, ms, reaped};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

#[test]
fn a_restart_goes_on_past_the_limit_and_spares_the_other_processes() {
    for act in [Fail, Abort] {
        let mut envs = ready(probes(3, 2).restart(Restart::never()));
        let bystander = envs.pid(2);
        envs.step(&[act, Move(1), Move(1)]).unwrap_err();
        assert_refused(envs.restart(&[0, 3]), "no environment 3");
        envs.restart(&[0]).unwrap();
        envs.reset_some(&[0, 1], Some(1)).unwrap();
        envs.step(&moves(3)).unwrap();
        assert_eq!((places(&envs), envs.pid(2)), (vec![1, 1, 2], bystander));
    }
}

#[test]
fn after_a_restart_no_failure_asks_for_one() {
    let mut envs = ready(probes(2, 1).restart(Restart::never()).autoreset(Autoreset::SameStep));
    envs.step(&[Abort, Move(1)]).unwrap_err();
    envs.restart(&[0]).unwrap();
    envs.step(&moves(2)).unwrap();
    assert_eq!(failures(&envs), [(0, ErrorKind::Stopped), (1, ErrorKind::Stopped)]);
}

#[test]
fn a_restart_goes_on_after_an_action_has_panicked_while_it_was_encoded() {
    let mut envs = ready(probes(2, 1));
    catch_unwind(AssertUnwindSafe(|| envs.send(&[0, 1], &[Move(1), Explode(())]))).unwrap_err();
    envs.restart(&[0]).unwrap();
    assert!(envs.recv(2).unwrap().iter().all(|one| one.step.truncated));
    envs.reset(None).unwrap();
    envs.step(&moves(2)).unwrap();
    assert_eq!(places(&envs), [1, 1]);
}

#[test]
fn a_restart_never_ends_an_episode_silently() {
    let mut envs = ready(probes(2, 1));
    let before = envs.pid(0).unwrap();
    envs.restart(&[1]).unwrap();
    assert!(reaped(before) && envs.step(&moves(2)).unwrap().iter().all(|step| step.truncated));
    assert_eq!(failures(&envs), [(0, ErrorKind::Stopped), (1, ErrorKind::Stopped)]);
    envs.step(&moves(2)).unwrap();
    assert_eq!(envs.starts(), [true; 2]);
}

#[test]
fn a_restart_frees_a_send_that_hangs_and_keeps_what_was_answered() {
    for mode in [Autoreset::NextStep, Autoreset::SameStep] {
        let mut envs = ready(probes(3, 1).autoreset(mode));
        let (sign, signs) = procworker::channel().unwrap();
        envs.send(&[0, 1, 2], &[Move(5), HangAfter(sign), Move(1)]).unwrap();
        signs.recv().unwrap();
        envs.restart(&[1]).unwrap();
        let answers =
            envs.recv(3).unwrap().into_iter().map(|answer| (answer.row[2], answer.step.truncated));
        assert_eq!(Vec::from_iter(answers), [(5, false), (0, true), (0, true)]);
        envs.reset(None).unwrap();
        envs.step(&moves(3)).unwrap();
        assert_eq!(places(&envs), [1; 3]);
    }
}

#[test]
fn a_shutdown_finishes_what_was_sent_and_leaves_the_rows() {
    let mut envs = ready(probes(4, 2));
    let pids = [0, 2].map(|id| envs.pid(id).unwrap());
    envs.send(&[0, 1, 2], &moves(3)).unwrap();
    envs.shutdown(PATIENCE).unwrap();
    assert!(pids.into_iter().all(reaped));
    assert_eq!(envs.recv(3).unwrap().len(), 3);
    assert_eq!((places(&envs), failures(&envs)), (vec![1, 1, 1, 0], vec![]));
    assert_eq!(envs.reset(None).unwrap_err().kind(), ErrorKind::Stopped);
    envs.shutdown(PATIENCE).unwrap();

    envs.restart(&[0, 3]).unwrap();
    assert!(envs.step(&moves(4)).unwrap().iter().all(|step| step.truncated));
}

#[test]
fn a_shutdown_forces_a_process_that_hangs_and_says_so() {
    let mut envs = ready(probes(2, 1));
    let pid = envs.pid(0).unwrap();
    envs.send(&[0, 1], &[Hang, Move(1)]).unwrap();
    assert_eq!(envs.shutdown(ms(50)).unwrap_err().kind(), ErrorKind::Timeout);
    assert!(reaped(pid) && envs.recv(2).unwrap().iter().all(|one| one.step.truncated));
}

#[test]
fn dropping_ends_the_processes_of_an_unanswered_send() {
    let mut envs = ready(probes(4, 2));
    let pids = [0, 2].map(|id| envs.pid(id).unwrap());
    envs.send(&[0, 1, 2, 3], &moves(4)).unwrap();
    drop(envs);
    assert!(pids.into_iter().all(reaped));
}

#[test]
fn an_interrupted_step_replaces_the_process_that_hangs() {
    static IS_DUE: AtomicBool = AtomicBool::new(false);
    let mut envs = ready(interrupt_when(probes(1, 1), || IS_DUE.swap(false, Ordering::SeqCst)));
    let pid = envs.pid(0).unwrap();
    IS_DUE.store(true, Ordering::SeqCst);
    assert_eq!(envs.step(&[Hang]).unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(reaped(pid) && envs.steps()[0].truncated);
    envs.reset(Some(3)).unwrap();
    assert_eq!(envs.observations(), [0, 3, 0, 1]);
}
