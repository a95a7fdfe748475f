//! Steps and resets that go well.

use crate::probe::*;
use ndarray::ArrayView3;
use procworker::vec_env::{Step, VecEnv};
use procworker_examples::CartPole;
use procworker_tests::{Counting, allocations};

#[test]
fn the_gymnasium_recording_replays() {
    let lines = include_str!("../../data/cartpole-v1.csv").lines().skip(2);
    let records = Vec::from_iter(lines.map(|line| Vec::from_iter(line.split(','))));
    let episodes = Vec::from_iter(records.chunk_by(|a, b| a[0] == b[0]));
    let state = |record: &[&str]| [2, 3, 4, 5].map(|i| record[i].parse::<f64>().unwrap());

    let mut envs = VecEnv::new(episodes.len(), 0, |_, seed| CartPole::new(seed)).spawn().unwrap();
    envs.reset(None).unwrap();
    for (id, episode) in episodes.iter().enumerate() {
        envs.call(&[id], state(&episode[0]), |cart, state| cart.reset_to(*state)).unwrap();
    }
    let mut compared = 0;
    for time in 1..episodes.iter().map(|episode| episode.len()).max().unwrap() {
        let now = Vec::from_iter(episodes.iter().map(|episode| episode.get(time)));
        envs.step(&Vec::from_iter(now.iter().map(|one| one.is_some_and(|one| one[1] == "1"))))
            .unwrap();
        for (id, record) in now.iter().enumerate().filter_map(|(id, one)| Some((id, (*one)?))) {
            for (ours, theirs) in envs.row(id).iter().zip(state(record)) {
                assert!((f64::from(*ours) - theirs).abs() < 1e-5, "{record:?}: {ours}");
            }
            assert_eq!(envs.steps()[id].terminated, record[6] == "1");
            assert!(envs.observation_space().contains(envs.row(id)));
            compared += 1;
        }
    }
    assert!(episodes.len() > 1 && compared == records.len() - episodes.len());
}

#[test]
fn results_do_not_depend_on_the_number_of_processes() {
    let history = |workers| {
        let mut envs = ready(probes(7, workers));
        let mut history = Vec::new();
        for time in 0..40 {
            let act = |id: u64| match (time * 7 + id * 3) % 11 {
                0 => End,
                1 => Fail,
                2 => Panic,
                by => Move(by),
            };
            let steps = envs.step(&Vec::from_iter((0..7).map(act))).unwrap().to_vec();
            let rows = envs.observations().to_vec();
            let starts = envs.starts().to_vec();
            history.push((steps, rows, starts, failures(&envs)));
        }
        history
    };
    let alone = history(1);
    assert!(alone.iter().filter(|(.., failures)| !failures.is_empty()).count() > 10);
    for workers in [2, 3, 7, 99] {
        assert_eq!(history(workers), alone);
    }
}

#[test]
fn an_ended_episode_keeps_its_row_until_the_next_step_resets_it() {
    let mut envs = ready(probes(1, 1));
    envs.step(&[Move(3)]).unwrap();
    let last = Step { reward: -0.1, terminated: true, ..Step::default() };
    assert_eq!(envs.step(&[End]).unwrap(), [last]);
    assert_eq!((envs.observations(), envs.starts()), (&[0, 10, 3, 1][..], &[false][..]));
    assert_eq!(envs.step(&[Abort]).unwrap(), [Step { info: "reset".into(), ..Step::default() }]);
    assert_eq!((envs.observations(), envs.starts()), (&[0, UNSEEDED, 0, 2][..], &[true][..]));

    let cut = Step { reward: 1.0, truncated: true, ..Step::default() };
    assert_eq!(envs.step(&[Cut]).unwrap(), [cut]);
    envs.step(&[Abort]).unwrap();
    assert_eq!(envs.observations(), [0, UNSEEDED, 0, 3]);
}

#[test]
fn resetting_some_leaves_the_rest_alone() {
    let mut envs = ready(probes(3, 2));
    envs.step(&moves(3)).unwrap();
    envs.reset_some(&[2, 0], Some(u64::MAX - 1)).unwrap();
    assert_eq!(envs.observations(), [0, u64::MAX - 1, 0, 2, 1, 11, 1, 1, 2, 0, 0, 2]);
    assert_eq!((envs.starts(), envs.steps()[1].reward), (&[true, false, true][..], 1.0));
}

#[test]
fn ndarray_views_the_observations_where_they_are() {
    let mut envs = ready(probes(3, 2));
    let before = envs.observations().as_ptr();
    envs.step(&[Move(4), Move(5), Move(6)]).unwrap();
    let [rows, columns] = envs.observation_space().shape()[..] else { panic!() };
    let view = ArrayView3::from_shape((envs.count(), rows, columns), envs.observations()).unwrap();
    assert_eq!((view.as_ptr(), view[[2, 1, 0]], view[[1, 0, 1]]), (before, 6, 11));
}

#[test]
fn mistakes_are_refused_before_anything_is_sent() {
    assert_refused(probes(0, 1).spawn(), "at least one");
    assert_refused(probes(1, 0).spawn(), "at least one");

    let mut envs = probes(2, 2).spawn().unwrap();
    assert_refused(envs.step(&[Abort, Abort]), "call `reset` first");
    envs.reset_some(&[0], None).unwrap();
    assert_refused(envs.step(&[Abort, Abort]), "environment 1 has no episode");
    assert_refused(envs.send(&[0, 1], &[Abort, Abort]), "environment 1 has no episode");
    envs.reset(None).unwrap();
    assert_refused(envs.step(&[Abort]), "1 action(s) were given for 2");
    assert_refused(envs.send(&[0], &[]), "0 action(s)");
    assert_refused(envs.send(&[0, 2], &[Abort, Abort]), "no environment 2");
    assert_refused(envs.send(&[0, 0], &[Abort, Abort]), "twice");
    assert_refused(envs.reset_some(&[1, 1], None), "twice");
    assert_refused(envs.call(&[7], (), |_, ()| ()), "no environment 7");
    assert_refused(envs.recv(1), "cannot wait for 1");

    envs.send(&[1], &[Move(1)]).unwrap();
    assert_refused(envs.send(&[0, 1], &[Abort, Abort]), "call `recv` first");
    assert_refused(envs.step(&[Abort, Abort]), "call `recv` first");
    assert_refused(envs.reset(None), "call `recv` first");
    assert_refused(envs.call(&[0], (), |_, ()| ()), "call `recv` first");
    envs.recv(1).unwrap();
    envs.step(&moves(2)).unwrap();
    assert_eq!((places(&envs), failures(&envs)), (vec![1, 2], vec![]));
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_step_allocates_nothing_for_each_environment_on_either_side() {
    let mut envs = VecEnv::new(500, 0, |_, seed| CartPole::new(seed)).workers(1).spawn().unwrap();
    envs.reset(Some(0)).unwrap();
    let counts = |envs: &mut VecEnv<CartPole>| {
        [envs.call(&[0], (), |_, ()| allocations()).unwrap()[0], allocations()]
    };
    let before = counts(&mut envs);
    for _ in 0..100 {
        envs.step(&[true; 500]).unwrap();
    }
    let after = counts(&mut envs);
    assert!((0..2).all(|side| after[side] - before[side] < 1000), "{before:?} to {after:?}");
}
