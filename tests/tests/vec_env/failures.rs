//! Errors, crashes and the restart limit.

use crate::probe::*;
use procworker::vec_env::{Environment, Fallible, Space, Step, VecEnv};
use procworker::{ErrorKind, Restart, Shared};
use procworker_tests::{Death, PATIENCE, ms};

#[test]
fn an_error_or_a_panic_costs_only_its_own_environment() {
    let mut envs = ready(probes(3, 1));
    let steps = envs.step(&[Fail, Move(1), Panic]).unwrap();
    assert_eq!(steps[0], Step { truncated: true, ..Step::default() });
    assert_eq!(envs.observations(), [0, 10, 0, 1, 1, 11, 1, 1, 2, 12, 0, 1]);
    let [(0, failed), (2, panicked)] = envs.failures() else { panic!("{:?}", envs.failures()) };
    let words = "Probe-0 failed in `step`: environment 0: cannot save: disk full";
    assert_eq!((failed.to_string().as_str(), failed.state_lost()), (words, true));
    assert!(panicked.to_string().contains("panicked in `step`: environment 2: diverged"));
    let stack = panicked.backtrace().unwrap();
    assert!(stack.contains("Probe") && !stack.contains("EnvWorker"), "{stack}");

    envs.step(&moves(3)).unwrap();
    assert_eq!((envs.starts(), failures(&envs)), (&[true, false, true][..], vec![]));
    assert_eq!([0, 1, 2].map(|id| envs.row(id)[3]), [1, 1, 1], "each was reset once since built");
}

#[test]
fn a_step_that_is_cut_short_leaves_the_last_row_that_came_with_a_result() {
    for failure in [|| Fail, || Panic, || Abort] {
        let mut envs = ready(probes(3, 1));
        // The counts of the copies wrap at 256.
        for _ in 0..255 {
            envs.step(&moves(3)).unwrap();
        }
        envs.step(&[Move(1), failure(), Move(1)]).unwrap();
        // In a crash the first has stepped in vain, and the last has not begun.
        let others = if matches!(failure(), Abort) { 255 } else { 256 };
        assert_eq!(envs.observations(), [0, 10, others, 1, 1, 11, 255, 1, 2, 12, others, 1]);

        envs.call(&[1], (), |env, ()| env.bad_reset = Some(false)).unwrap();
        assert!(envs.step(&moves(3)).unwrap()[1].truncated);
        assert_eq!(envs.row(1), [1, 11, 255, 1]);
    }
}

#[test]
fn each_rebuild_gets_a_new_seed_that_follows_from_the_last() {
    let seeds = |failure: fn() -> Act| {
        let mut envs = ready(probes(2, 2));
        let mut seeds = vec![10, 11];
        for _ in 0..3 {
            envs.step(&[failure(), failure()]).unwrap();
            envs.step(&moves(2)).unwrap();
            seeds.extend([envs.row(0)[1], envs.row(1)[1]]);
        }
        envs.step(&[failure(), Move(1)]).unwrap();
        envs.reset(Some(5)).unwrap();
        assert_eq!(envs.row(0), [0, 5, 0, 1], "a seed that is given outranks a derived one");
        seeds
    };
    let mut derived = seeds(|| Fail);
    assert_eq!(seeds(|| Abort), derived);
    derived.sort_unstable();
    derived.dedup();
    assert!(derived.len() == 8 && !derived.contains(&UNSEEDED));
}

#[test]
fn a_crash_or_an_overrun_costs_only_its_own_process() {
    for (act, kind) in [(Abort, ErrorKind::Died), (Hang, ErrorKind::Timeout)] {
        let mut envs = ready(probes(4, 2).timeout(ms(1500)));
        let bystander = envs.pid(2);
        envs.step(&[Move(1), act, Move(1), Move(1)]).unwrap();
        assert_eq!(failures(&envs), [(0, kind), (1, kind)]);
        assert_eq!(envs.observations()[..8], [0, 10, 0, 1, 1, 11, 0, 1]);
        envs.step(&moves(4)).unwrap();
        envs.step(&moves(4)).unwrap();
        assert_eq!((places(&envs), envs.pid(2)), (vec![1, 1, 3, 3], bystander));
    }
}

#[test]
fn a_crash_between_steps_is_reported_by_the_next() {
    let mut envs = ready(probes(3, 2));
    kill(&envs, 2);
    assert!(envs.step(&moves(3)).unwrap()[2].truncated);
    assert_eq!(Death::of(&envs.failures()[0].1), Some(Death::Kill));
    envs.step(&moves(3)).unwrap();
    assert_eq!((places(&envs), envs.starts()), (vec![2, 2, 0], &[false, false, true][..]));
}

#[test]
fn crashes_past_the_limit_fail_the_step_and_spare_the_other_processes() {
    let mut envs = ready(probes(2, 2).restart(Restart::on_crash().limit(1, PATIENCE * 10)));
    envs.step(&[Abort, Move(1)]).unwrap();
    envs.step(&moves(2)).unwrap();
    let error = envs.step(&[Abort, Move(1)]).unwrap_err();
    assert!(error.kind() == ErrorKind::Died && error.to_string().contains("restart policy"));
    assert_eq!(envs.reset(None).unwrap_err().to_string(), error.to_string());
    envs.send(&[1], &moves(1)).unwrap();
    assert_eq!(envs.recv(1).unwrap()[0].row[2], 4);
}

#[test]
fn only_rebuilds_that_fail_in_a_row_use_up_the_limit() {
    let jinx = Shared::zeroed(1).unwrap();
    let mut envs = ready(jinxed(1, 1, &jinx).restart(Restart::on_crash().limit(3, PATIENCE * 10)));
    for bad_builds in [2, 2, 3] {
        envs.call(&[0], bad_builds, |env, count| env.jinx.write(..).unwrap()[0] = *count).unwrap();
        envs.step(&[Fail]).unwrap();
        for _ in 0..2 {
            assert!(envs.step(&moves(1)).unwrap()[0].truncated);
        }
        match envs.step(&moves(1)) {
            Ok(_) => assert!(bad_builds == 2 && envs.starts()[0]),
            Err(error) => assert!(bad_builds == 3 && error.to_string().contains("no licence")),
        }
    }
}

#[test]
fn without_restarts_the_first_failure_fails_its_step() {
    for (act, kind) in [(Fail, ErrorKind::Failed), (Abort, ErrorKind::Died)] {
        let mut envs = ready(probes(1, 1).restart(Restart::never()));
        assert_eq!(envs.step(&[act]).unwrap_err().kind(), kind);
    }
}

#[test]
fn a_reset_after_a_crash_lists_it_and_starts_from_the_given_seed() {
    for crash in [crash_in_a_call, |envs: &mut VecEnv<Probe>| kill(envs, 0)] {
        let mut envs = ready(probes(3, 2));
        crash(&mut envs);
        assert!(envs.reset(Some(50)).unwrap().iter().all(|step| !step.truncated));
        assert_eq!(failures(&envs), [(0, ErrorKind::Died), (1, ErrorKind::Died)]);
        assert_eq!(envs.starts(), [true; 3]);
        envs.step(&moves(3)).unwrap();
        assert_eq!(envs.observations(), [0, 50, 1, 1, 1, 51, 1, 1, 2, 52, 1, 2]);
        assert_eq!(failures(&envs), []);
    }
}

#[test]
fn only_steps_that_fail_in_a_row_reach_the_restart_limit() {
    struct Picky;
    impl Environment for Picky {
        type Element = u8;
        type Action = u8;
        type Info = ();
        fn observation_space(&self) -> Space {
            Space::bounded(&[1], 0, 1)
        }
        fn action_space(&self) -> Space {
            Space::discrete(2)
        }
        fn reset(&mut self, _: Option<u64>, _: &mut [u8]) -> Fallible<()> {
            Ok(())
        }
        fn step(&mut self, action: &u8, _: &mut [u8]) -> Fallible<Step<()>> {
            if *action == 0 { Err("bad action".into()) } else { Ok(Step::default()) }
        }
    }
    let mut envs = VecEnv::new(1, (), |_, ()| Picky).spawn().unwrap();
    envs.reset(None).unwrap();
    for action in [0, 1, 1].repeat(20) {
        envs.step(&[action]).unwrap();
    }
    let (steps, error) = (0..100).find_map(|n| Some((n, envs.step(&[0]).err()?))).unwrap();
    assert!(steps == 10 && error.to_string().contains("bad action"), "{steps}: {error:?}");
}
