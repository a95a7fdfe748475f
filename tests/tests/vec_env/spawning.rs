//! Building environments, and the options of their processes.

use crate::probe::*;
use procworker::vec_env::{Environment, Fallible, Space, Step, VecEnv};
use procworker::{ErrorKind, Shared};
use procworker_examples::CartPole;
use procworker_tests::{forever, ms, reaped};

#[test]
fn an_absurd_count_is_refused() {
    for count in [1 << 50, usize::MAX] {
        assert_refused(
            VecEnv::new(count, 0, |_, seed| CartPole::new(seed)).spawn(),
            "there is no memory for",
        );
    }
}

#[test]
fn environments_are_spread_evenly_and_their_processes_end_with_them() {
    let envs = probes(5, 3).spawn().unwrap();
    let pids = Vec::from_iter((0..5).map(|id| envs.pid(id).unwrap()));
    assert_eq!(Vec::from_iter(pids.chunk_by(|a, b| a == b).map(<[_]>::len)), [2, 2, 1]);
    assert_eq!(envs.pid(5), None);
    drop(envs);
    assert!(pids.into_iter().all(reaped));
}

#[test]
fn a_first_build_that_fails_fails_the_spawn() {
    let error = jinxed(3, 1, &Shared::from_slice(&[1]).unwrap()).name("sim").spawn().unwrap_err();
    assert!(error.to_string().starts_with("sim-0 panicked in `build`: environment 0: no licence"));
    let stuck = VecEnv::<Probe>::new(2, (), |_, ()| forever()).start_timeout(ms(200));
    assert_eq!(stuck.spawn().unwrap_err().kind(), ErrorKind::Timeout);
}

#[test]
fn a_build_that_gives_an_error_fails_the_spawn_or_counts_as_a_failure() {
    let build = |index, jinx: Shared<u32>| -> Fallible<Probe> {
        let is_jinxed = jinx.read(..)?[0] > 0;
        if is_jinxed {
            Err(anyhow::anyhow!("not found").context("no model"))?
        } else {
            Ok(Probe::new(index, jinx))
        }
    };
    let jinx = Shared::zeroed(1).unwrap();
    let builder = VecEnv::try_new(1, jinx.clone(), build);
    let mut envs = ready(builder.clone());
    jinx.write(..).unwrap()[0] = 1;
    let error = builder.spawn().unwrap_err();
    assert_eq!(error.to_string(), "Probe-0 failed in `build`: environment 0: no model: not found");
    envs.step(&[Fail]).unwrap();
    assert!(envs.step(&moves(1)).unwrap()[0].truncated);
    assert!(envs.failures()[0].1.to_string().contains("no model"));
}

#[test]
fn each_process_has_its_own_variable_in_every_life() {
    let mut envs =
        ready(probes(3, 2).env_each("GPU", |worker| format!("cuda:{worker}")).env("GPU", "none"));
    crash_in_a_call(&mut envs);
    let gpus = envs.call(&[0, 1, 2], (), |_, ()| std::env::var("GPU").unwrap()).unwrap();
    assert_eq!(gpus, ["cuda:0", "cuda:0", "cuda:1"]);
}

#[test]
fn boxed_environments_of_two_types_step_together() {
    struct Constant<const N: u8>;
    impl<const N: u8> Environment for Constant<N> {
        type Element = u8;
        type Action = ();
        type Info = ();
        fn observation_space(&self) -> Space {
            Space::discrete(9)
        }
        fn action_space(&self) -> Space {
            Space::discrete(1)
        }
        fn reset(&mut self, _: Option<u64>, row: &mut [u8]) -> Fallible<()> {
            row[0] = N;
            Ok(())
        }
        fn step(&mut self, (): &(), _: &mut [u8]) -> Fallible<Step<()>> {
            Err(N.to_string().into())
        }
    }
    type Any = Box<dyn Environment<Element = u8, Action = (), Info = ()>>;
    let build = |index, ()| -> Any {
        if index == 0 { Box::new(Constant::<3>) } else { Box::new(Constant::<8>) }
    };
    let mut envs = VecEnv::new(2, (), build).workers(1).spawn().unwrap();
    envs.reset(None).unwrap();
    assert_eq!(envs.observations(), [3, 8]);
    envs.step(&[(), ()]).unwrap();
    assert_eq!(
        envs.failures()[1].1.to_string(),
        "Environment-0 failed in `step`: environment 1: 8"
    );
}
