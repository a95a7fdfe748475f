//! Vector environments, in real processes.

use ndarray::ArrayView3;
use procworker::vec_env::{Builder, Environment, Fallible, Space, Step, VecEnv};
use procworker::{Error, ErrorKind, Fd, Restart, Shared};
use procworker_examples::CartPole;
use procworker_tests::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::io::PipeReader;

/// Observes `[[index, seed], [place, resets since it was built]]`.
struct Probe {
    index: usize,
    resets: u64,
    /// While its one number is not 0, that many builds panic.
    jinx: Shared<u32>,
}

#[derive(Serialize, Deserialize)]
enum Act {
    Move(u64),
    End,
    Cut,
    Fail,
    Panic,
    Abort,
    Hang,
    Wait(Fd<PipeReader>),
    Tell(Value),
}
use Act::*;

const UNSEEDED: u64 = u64::MAX;

impl Environment for Probe {
    type Element = u64;
    type Action = Act;
    type Info = String;

    fn observation_space(&self) -> Space {
        Space::bounded(&[2, 2], 0.0, f64::INFINITY)
    }

    fn action_space(&self) -> Space {
        Space::discrete(9)
    }

    fn reset(&mut self, seed: Option<u64>, row: &mut [u64]) -> Fallible<String> {
        self.resets += 1;
        row.copy_from_slice(&[self.index as u64, seed.unwrap_or(UNSEEDED), 0, self.resets]);
        Ok("reset".into())
    }

    fn step(&mut self, action: &Act, row: &mut [u64]) -> Fallible<Step<String>> {
        let mut step = Step { reward: 1.0, ..Step::default() };
        match action {
            Move(by) => row[2] += by,
            End => (step.terminated, step.reward) = (true, -0.1),
            Cut => step.truncated = true,
            Fail => Err(anyhow::anyhow!("disk full").context("cannot save"))?,
            Panic => panic!("diverged"),
            Abort => std::process::abort(),
            Hang => forever(),
            Wait(gate) => pass(gate.try_clone()?),
            Tell(value) => step.info = value.to_string(),
        }
        Ok(step)
    }
}

fn jinxed(count: usize, workers: usize, jinx: &Shared<u32>) -> Builder<Probe> {
    let build = |index, jinx: Shared<u32>| {
        let left = jinx.read(..).unwrap()[0];
        if left > 0 {
            jinx.write(..).unwrap()[0] -= 1;
            panic!("no licence");
        }
        Probe { index, resets: 0, jinx }
    };
    VecEnv::new(count, jinx.clone(), build).workers(workers)
}

fn probes(count: usize, workers: usize) -> Builder<Probe> {
    jinxed(count, workers, &Shared::zeroed(1).unwrap())
}

/// Spawns them, and resets them with the seed 10.
fn ready(builder: Builder<Probe>) -> VecEnv<Probe> {
    let mut envs = builder.spawn().unwrap();
    envs.reset(Some(10)).unwrap();
    envs
}

fn moves(count: usize) -> Vec<Act> {
    (0..count).map(|_| Move(1)).collect()
}

fn places(envs: &VecEnv<Probe>) -> Vec<u64> {
    envs.observations().chunks(4).map(|row| row[2]).collect()
}

fn failures(envs: &VecEnv<Probe>) -> Vec<(usize, ErrorKind)> {
    envs.failures().iter().map(|(id, error)| (*id, error.kind())).collect()
}

fn kill(envs: &VecEnv<Probe>, id: usize) {
    let pid = envs.pid(id).unwrap();
    procworker_tests::kill(pid);
    eventually("its next life", || envs.pid(id).is_some_and(|next| next != pid));
}

#[test]
fn an_absurd_count_is_refused() {
    for count in [1 << 50, usize::MAX] {
        assert_refused(
            VecEnv::new(count, 0, |_, seed| CartPole::new(seed)).spawn(),
            "there is no memory for",
        );
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, words: &str) {
    let error = result.err().expect("it was not refused");
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains(words), "{error}");
}

#[test]
fn the_gymnasium_recording_replays() {
    let lines = include_str!("../data/cartpole-v1.csv").lines().skip(2);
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
        let (mut envs, mut history) = (ready(probes(7, workers)), Vec::new());
        for time in 0..40 {
            let act = |id: u64| match (time * 7 + id * 3) % 11 {
                0 => End,
                1 => Fail,
                2 => Panic,
                by => Move(by),
            };
            let steps = envs.step(&Vec::from_iter((0..7).map(act))).unwrap().to_vec();
            let (rows, starts) = (envs.observations().to_vec(), envs.starts().to_vec());
            history.push((steps, rows, starts, failures(&envs)));
        }
        history
    };
    let alone = history(1);
    assert!(alone.iter().filter(|(.., failures)| !failures.is_empty()).count() > 10);
    [2, 3, 7, 99].into_iter().for_each(|workers| assert_eq!(history(workers), alone));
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

/// Has the spaces that it is given.
struct Spacious(Space, Space);

impl Environment for Spacious {
    type Element = u8;
    type Action = ();
    type Info = Value;

    fn observation_space(&self) -> Space {
        self.0.clone()
    }

    fn action_space(&self) -> Space {
        self.1.clone()
    }

    fn reset(&mut self, _: Option<u64>, row: &mut [u8]) -> Fallible<Value> {
        Ok(json!({ "row": row.len() }))
    }

    fn step(&mut self, (): &(), _: &mut [u8]) -> Fallible<Step<Value>> {
        Err("no step".into())
    }
}

#[test]
fn spaces_that_differ_are_refused_within_a_process_and_across_them() {
    for workers in 1..=3 {
        let spawn = |sizes: [(usize, usize); 3]| {
            let build = |index: usize, sizes: [(usize, usize); 3]| {
                Spacious(Space::multi_binary(&[sizes[index].0]), Space::discrete(sizes[index].1))
            };
            VecEnv::new(3, sizes, build).workers(workers).spawn()
        };
        let words = "environment 2 has the observation space MultiBinary([5]), but environment 0";
        assert_refused(spawn([(4, 2), (4, 2), (5, 2)]), words);
        assert_refused(spawn([(4, 2), (4, 3), (4, 2)]), "1 has the action space Discrete(3)");
        assert_eq!(spawn([(0, 2); 3]).unwrap().observations(), [0u8; 0]);
        assert_eq!(spawn([(usize::MAX, 2); 3]).unwrap_err().kind(), ErrorKind::TooLarge);
    }
}

#[test]
fn each_kind_of_space_knows_its_shape_and_its_values() {
    let each = Space::bounded_each(&[2], &[0.0, -1.0], &[1.0, f64::INFINITY]);
    type Case<'a> = (Space, &'a [usize], &'a [f64], [&'a [f64]; 3]);
    let cases: [Case; 4] = [
        (Space::discrete(3), &[], &[2.0], [&[3.0], &[0.5], &[-1.0]]),
        (each, &[2], &[1.0, 9e9], [&[1.1, 0.0], &[0.0, f64::NAN], &[0.0]]),
        (Space::multi_discrete(&[2, 5]), &[2], &[1.0, 4.0], [&[2.0, 4.0], &[0.0; 3], &[]]),
        (Space::multi_binary(&[1, 2]), &[1, 2], &[0.0, 1.0], [&[0.0, 2.0], &[0.5, 0.0], &[1.0]]),
    ];
    for (space, shape, inside, outside) in cases {
        assert!(space.shape() == shape && space.contains(inside), "{space}");
        assert!(!outside.iter().any(|value| space.contains(value)), "{space}");
    }
    let nonsense: [fn() -> Space; 5] = [
        || Space::discrete(0),
        || Space::multi_discrete(&[2, 0]),
        || Space::bounded(&[1], 1, 0),
        || Space::bounded(&[1], f32::NAN, 0.0),
        || Space::bounded_each(&[2], &[0], &[1]),
    ];
    assert!(nonsense.into_iter().all(|make| std::panic::catch_unwind(make).is_err()));
}

#[test]
fn an_error_or_a_panic_costs_only_its_own_environment() {
    let mut envs = ready(probes(3, 1));
    let steps = envs.step(&[Fail, Move(1), Panic]).unwrap();
    assert_eq!(steps[0], Step { truncated: true, ..Step::default() });
    assert_eq!(envs.observations(), [0, 0, 0, 0, 1, 11, 1, 1, 0, 0, 0, 0]);
    let [(0, failed), (2, panicked)] = envs.failures() else { panic!("{:?}", envs.failures()) };
    let words = "Probe-0 failed in `step`: environment 0: cannot save: disk full";
    assert_eq!((failed.to_string().as_str(), failed.state_lost()), (words, true));
    assert!(panicked.to_string().contains("panicked in `step`: environment 2: diverged"));
    assert!(panicked.backtrace().unwrap().contains("Probe"));

    envs.step(&moves(3)).unwrap();
    assert_eq!((envs.starts(), failures(&envs)), (&[true, false, true][..], vec![]));
    assert_eq!([0, 1, 2].map(|id| envs.row(id)[3]), [1, 1, 1], "each was reset once since built");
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
        assert_eq!(envs.observations()[..8], [0; 8]);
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
fn a_first_build_that_fails_fails_the_spawn() {
    let error = jinxed(3, 1, &Shared::from_slice(&[1]).unwrap()).name("sim").spawn().unwrap_err();
    assert!(error.to_string().starts_with("sim-0 panicked in `build`: environment 0: no licence"));
    let stuck = VecEnv::<Probe>::new(2, (), |_, ()| forever()).start_timeout(ms(200));
    assert_eq!(stuck.spawn().unwrap_err().kind(), ErrorKind::Timeout);
}

#[test]
fn the_first_ready_come_first_and_a_busy_row_is_never_lent() {
    let mut envs = ready(probes(4, 2));
    let (gate, opener) = gate();
    envs.send(&[0, 1, 2, 3], &[Move(1), Wait(Fd(gate)), Move(3), Move(4)]).unwrap();
    let mut first = Vec::from_iter(envs.recv(3).unwrap().iter().map(|one| (one.id, one.row[2])));
    first.sort_unstable();
    assert_eq!((first, envs.unanswered()), (vec![(0, 1), (2, 3), (3, 4)], 1));

    let panics =
        |look: &dyn Fn()| std::panic::catch_unwind(std::panic::AssertUnwindSafe(look)).is_err();
    assert!(panics(&|| _ = envs.observations()) && panics(&|| _ = envs.row(1)));
    assert_eq!(envs.row(0)[2], 1);

    for (act, start) in [(End, false), (Abort, true)] {
        envs.send(&[3], &[act]).unwrap();
        assert!(
            matches!(envs.recv(1).unwrap()[..], [ref one] if (one.id, one.start) == (3, start))
        );
    }
    drop(opener);
    assert_eq!(envs.recv(1).unwrap()[0].id, 1);
    assert_eq!(places(&envs), [1, 0, 3, 0]);
}

#[test]
fn a_crash_reaches_each_environment_of_its_process_once() {
    let mut envs = ready(probes(4, 1));
    envs.send(&[0, 1, 2], &[Move(1), Abort, Move(1)]).unwrap();
    let cut = envs.recv(3).unwrap().into_iter().map(|one| (one.id, one.step.truncated));
    assert_eq!(Vec::from_iter(cut), [(0, false), (1, true), (2, true)]);
    assert_eq!(places(&envs), [1, 0, 0, 0]);

    envs.step(&moves(4)).unwrap();
    assert_eq!(failures(&envs), [(0, ErrorKind::Died), (3, ErrorKind::Died)]);
    envs.step(&moves(4)).unwrap();
    assert_eq!((places(&envs), failures(&envs)), (vec![0, 1, 1, 0], vec![]));
}

#[test]
fn an_order_for_a_dead_process_never_writes_through_its_successor() {
    let mut envs = ready(probes(3, 1));
    envs.step(&[End, End, End]).unwrap();
    kill(&envs, 0);
    envs.send(&[0, 1, 2], &moves(3)).unwrap();
    assert_eq!(envs.recv(1).unwrap().len(), 3);
    // The stale orders are ahead of this call in the new process's queue.
    assert_eq!(envs.call(&[0, 1, 2], (), |env, ()| env.resets).unwrap(), [0; 3]);
    assert_eq!(envs.observations(), [0; 12]);
}

#[test]
fn a_function_runs_on_the_chosen_environments() {
    let mut envs = ready(probes(4, 2).env("STAGE", "dusk"));
    let tag = |env: &mut Probe, mark: &char| format!("{}{mark}", env.index);
    assert_eq!(envs.call(&[3, 0, 2], '!', tag).unwrap(), ["3!", "0!", "2!"]);
    assert_eq!(envs.call(&[1], (), |_, ()| std::env::var("STAGE").unwrap()).unwrap(), ["dusk"]);

    let error = envs.call::<(), ()>(&[0], (), |_, ()| panic!("no screen")).unwrap_err();
    assert!(error.kind() == ErrorKind::Panicked && !error.state_lost());
    let error = envs.call::<(), ()>(&[0, 3], (), |env, ()| {
        if env.index == 3 {
            std::process::abort()
        }
    });
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Died);
    envs.step(&moves(4)).unwrap();
    assert_eq!(failures(&envs), [(2, ErrorKind::Died), (3, ErrorKind::Died)]);
    assert_eq!(places(&envs), [1, 1, 0, 0]);
}

#[test]
fn values_that_need_the_self_describing_codec_say_so_and_work_under_it() {
    let mut envs = ready(probes(1, 1));
    let error = envs.step(&[Tell(json!([1]))]).unwrap_err();
    assert!(error.kind() == ErrorKind::Codec && error.to_string().contains("self-describing"));
    envs.step(&moves(1)).unwrap();
    assert!(envs.starts()[0]);

    let mut envs = ready(probes(2, 1).self_describing());
    assert_eq!(envs.step(&[Tell(json!([1])), Panic]).unwrap()[0].info, "[1]");
    assert!(envs.failures()[0].1.backtrace().is_some());
    assert_eq!(envs.call(&[0], json!(2), |_, value| json!([value])).unwrap(), [json!([2])]);

    let build = |_, ()| Spacious(Space::multi_binary(&[3]), Space::discrete(1));
    let mut envs = VecEnv::new(1, (), build).self_describing().spawn().unwrap();
    assert_eq!(envs.reset(None).unwrap()[0].info, json!({ "row": 3 }));
    assert_eq!(envs.step(&[()]).unwrap()[0].info, Value::Null);
}

#[test]
fn no_step_is_lost_or_repeated_unreported_while_processes_crash() {
    let policy = Restart::on_crash().limit(u32::MAX, PATIENCE).backoff(ms(0), ms(0));
    let mut envs = ready(probes(6, 2).restart(policy));
    let mut random = fastrand::Rng::with_seed(5);
    // Where each is, or `None` between a failure and the start that must follow it.
    let mut model = [Some(0); 6];
    let (mut idle, mut cuts) = (Vec::from_iter(0..6), 0);
    for _ in 0..300 {
        let act = |_| if random.u8(..60) == 0 { Abort } else { Move(1) };
        envs.send(&idle, &Vec::from_iter(idle.iter().map(act))).unwrap();
        idle.clear();
        let mut cut = Vec::new();
        for one in envs.recv(random.usize(1..=6)).unwrap() {
            let expected = model[one.id].map_or(0, |place| place + 1);
            if one.step.truncated {
                assert_eq!(one.row, [0; 4]);
                cut.push(one.id);
            } else {
                assert_eq!((one.row[2], one.start), (expected, model[one.id].is_none()));
            }
            model[one.id] = (!one.step.truncated).then_some(expected);
            idle.push(one.id);
        }
        cut.sort_unstable();
        assert_eq!(Vec::from_iter(envs.failures().iter().map(|(id, _)| *id)), cut);
        cuts += cut.len();
    }
    assert!(cuts > 10);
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
    (0..100).for_each(|_| _ = envs.step(&[true; 500]).unwrap());
    let after = counts(&mut envs);
    assert!((0..2).all(|side| after[side] - before[side] < 1000), "{before:?} to {after:?}");
}

fn crash_in_a_call(envs: &mut VecEnv<Probe>) {
    let error = envs.call::<(), ()>(&[0], (), |_, ()| std::process::abort()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Died);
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
fn settings_made_after_a_crash_are_kept() {
    for by_reset in [true, false] {
        let mut envs = ready(probes(1, 1));
        crash_in_a_call(&mut envs);
        envs.call(&[0], 77, |env, index| env.index = *index).unwrap();
        if by_reset { envs.reset(None) } else { envs.step(&moves(1)) }.unwrap();
        assert_eq!(failures(&envs), [(0, ErrorKind::Died)]);
        envs.step(&moves(1)).unwrap();
        assert_eq!(envs.row(0)[0], 77);
    }
}

#[test]
fn a_space_that_lacks_bounds_contains_nothing() {
    let short = json!({"Box": {"shape": [2], "low": [0.0], "high": []}});
    let space: Space = serde_json::from_value(short).unwrap();
    assert!(!space.contains(&[0.0, 0.0]));
    assert_eq!((space.size(), space.to_string().as_str()), (2, "Box(0, [], [2])"));
}

#[test]
fn an_f32_that_is_clamped_to_a_bound_is_inside_and_the_next_is_not() {
    let space = Space::bounded(&[1], -0.1, 0.1);
    assert!(space.contains(&[0.1f32]) && space.contains(&[-0.1f32]));
    assert!(!space.contains(&[0.1f32.next_up()]) && !space.contains(&[f64::from(0.1f32)]));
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
    [0, 1, 1].repeat(20).into_iter().for_each(|action| _ = envs.step(&[action]).unwrap());
    let (steps, error) = (0..100).find_map(|n| Some((n, envs.step(&[0]).err()?))).unwrap();
    assert!(steps == 10 && error.to_string().contains("bad action"), "{steps}: {error:?}");
}
