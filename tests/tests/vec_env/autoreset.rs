//! The autoreset modes, and episodes that start from a given state.

use crate::probe::*;
use procworker::vec_env::{Autoreset, Fallible, Step, VecEnv};
use procworker::{ErrorKind, Restart, Shared};
use procworker_tests::{PATIENCE, ms};

fn in_mode(mode: Autoreset, count: usize, workers: usize) -> VecEnv<Probe> {
    ready(probes(count, workers).autoreset(mode))
}

/// Steps all by `step`, or by `send` and `recv`.
fn advance(envs: &mut VecEnv<Probe>, by_send: bool, acts: &[Act]) {
    if by_send {
        envs.send(&Vec::from_iter(0..acts.len()), acts).unwrap();
        envs.recv(acts.len()).unwrap();
    } else {
        envs.step(acts).unwrap();
    }
}

#[test]
fn same_step_gives_the_next_start_and_keeps_the_end() {
    for by_send in [false, true] {
        let mut envs = in_mode(Autoreset::SameStep, 3, 2);
        advance(&mut envs, by_send, &[Move(3), Move(4), Move(5)]);
        advance(&mut envs, by_send, &[End, Move(1), Cut]);
        let last = Step { reward: -0.1, terminated: true, truncated: false, info: "reset".into() };
        assert_eq!((&envs.steps()[0], envs.steps()[2].truncated), (&last, true));
        assert_eq!(
            (envs.row(0), envs.starts()),
            (&[0, UNSEEDED, 0, 2][..], &[true, false, true][..])
        );
        assert_eq!(
            [0, 1, 2, 3].map(|id| envs.final_row(id).map(|row| row[2])),
            [Some(3), None, Some(5), None]
        );
        assert_eq!([0, 1].map(|id| envs.final_info(id).cloned()), [Some(String::new()), None]);

        advance(&mut envs, by_send, &moves(3));
        assert_eq!(
            (places(&envs), envs.final_row(0), envs.final_info(2)),
            (vec![1, 6, 1], None, None)
        );
    }
}

#[test]
fn a_ready_environment_has_its_final_row_and_a_reset_clears_it() {
    let mut envs = in_mode(Autoreset::SameStep, 1, 1);
    envs.send(&[0], &[End]).unwrap();
    let one = envs.recv(1).unwrap().remove(0);
    assert_eq!(
        (one.final_row, one.final_info.is_some(), one.start),
        (Some(&[0, 10, 0, 1][..]), true, true)
    );
    envs.reset(None).unwrap();
    assert_eq!((envs.final_row(0), envs.steps()[0].is_last()), (None, false));
}

#[test]
fn same_step_rebuilds_within_the_step_that_failed() {
    for (by_send, act) in [(false, Fail), (true, Panic), (false, Abort), (true, Abort)] {
        let mut envs = in_mode(Autoreset::SameStep, 3, 2);
        advance(&mut envs, by_send, &[Move(1), act, Move(1)]);
        assert_eq!(
            envs.steps()[1],
            Step { truncated: true, info: "reset".into(), ..Step::default() }
        );
        assert_eq!((envs.final_row(1), envs.starts()[1]), (Some(&[1, 11, 0, 1][..]), true));
        assert!(envs.failures().iter().any(|(id, _)| *id == 1));
        assert!(envs.row(1)[0] == 1 && ![11, UNSEEDED].contains(&envs.row(1)[1]));
        advance(&mut envs, by_send, &moves(3));
        assert_eq!(places(&envs)[1..], [1, 2]);
    }
}

#[test]
fn same_step_reports_a_crash_between_steps_and_starts_again_at_once() {
    let mut envs = in_mode(Autoreset::SameStep, 2, 1);
    crash_in_a_call(&mut envs);
    assert!(envs.step(&moves(2)).unwrap().iter().all(|step| step.truncated));
    assert_eq!((envs.starts(), failures(&envs).len()), (&[true; 2][..], 2));
    envs.step(&moves(2)).unwrap();
    assert_eq!((places(&envs), failures(&envs)), (vec![1, 1], vec![]));
}

#[test]
fn same_step_truncates_each_step_until_a_rebuild_works_or_the_limit_is_reached() {
    let jinx = Shared::zeroed(1).unwrap();
    let mut envs = ready(jinxed(1, 1, &jinx).autoreset(Autoreset::SameStep));
    jinx.write(..).unwrap()[0] = 2;
    for (act, start) in [(Fail, false), (Move(1), false), (Move(1), true)] {
        assert!(envs.step(&[act]).unwrap()[0].truncated);
        assert_eq!(
            (envs.starts()[0], envs.failures().len(), envs.final_row(0).is_some()),
            (start, 1, true)
        );
    }
    jinx.write(..).unwrap()[0] = 99;
    let error = (0..9).find_map(|_| envs.step(&[Fail]).err()).unwrap();
    assert!(error.to_string().contains("restart policy") && envs.unanswered() == 0, "{error}");
}

#[test]
fn a_reset_that_fails_in_the_same_step_does_not_cost_the_last_step() {
    for (by_send, crashes) in [(false, false), (true, false), (true, true)] {
        let mut envs = in_mode(Autoreset::SameStep, 2, 1);
        envs.call(&[1], crashes, |env, crashes| env.bad_reset = Some(*crashes)).unwrap();
        advance(&mut envs, by_send, &[Move(1), End]);
        assert_eq!((envs.steps()[1].reward, envs.steps()[1].truncated), (-0.1, false));
        assert_eq!((envs.final_row(1), envs.starts()[1]), (Some(&[1, 11, 0, 1][..]), true));
        assert_eq!(
            failures(&envs),
            [(1, if crashes { ErrorKind::Died } else { ErrorKind::Failed })]
        );
    }
}

#[test]
fn under_same_step_no_action_is_ignored_unreported_while_processes_crash() {
    let policy = Restart::on_crash().limit(u32::MAX, PATIENCE).backoff(ms(0), ms(0));
    let mut envs = ready(probes(6, 2).restart(policy).autoreset(Autoreset::SameStep));
    let mut random = fastrand::Rng::with_seed(7);
    let mut model = [0; 6];
    let mut idle = Vec::from_iter(0..6);
    let mut ends = [0; 2];
    for _ in 0..400 {
        let act = |_| match random.u8(..60) {
            0 => Abort,
            1 => Fail,
            2..8 => End,
            _ => Move(1),
        };
        envs.send(&idle, &Vec::from_iter(idle.iter().map(act))).unwrap();
        idle.clear();
        let count = random.usize(1..=6);
        let mut cut = Vec::new();
        for one in envs.recv_into(count, &mut vec![0; 4 * count]).unwrap() {
            let last = model[one.id];
            assert_eq!(one.final_row.map(|row| row[2]), one.step.is_last().then_some(last));
            // A crash can cut the reset short too, which leaves the last row.
            model[one.id] = if one.start { 0 } else { last + u64::from(!one.step.is_last()) };
            assert_eq!(one.row[2], model[one.id]);
            ends[0] += usize::from(one.step.terminated);
            cut.extend(one.step.truncated.then_some(one.id));
            idle.push(one.id);
        }
        assert!(cut.iter().all(|id| envs.failures().iter().any(|(failed, _)| failed == id)));
        ends[1] += cut.len();
    }
    assert!(ends.iter().all(|&count| count > 10), "{ends:?}");
}

#[test]
fn without_autoreset_an_episode_that_is_over_is_refused_until_it_is_reset() {
    for act in [End, Cut, Fail, Abort] {
        let mut envs = in_mode(Autoreset::Disabled, 2, 2);
        envs.step(&[Move(1), act]).unwrap();
        assert_refused(envs.step(&moves(2)), "environment 1 is over");
        assert_refused(envs.send(&[0, 1], &moves(2)), "reset it first");
        envs.reset_some(&[1], None).unwrap();
        envs.step(&moves(2)).unwrap();
        assert_eq!((places(&envs), envs.final_row(1)), (vec![2, 1], None));
    }
}

fn put(_: &mut Probe, place: &u64, row: &mut [u64]) -> Fallible<String> {
    row[2] = place.checked_add(1).ok_or("too far")? - 1;
    Ok("put".into())
}

#[test]
fn a_given_state_outlasts_the_autoreset_that_was_due() {
    let mut envs = probes(3, 2).spawn().unwrap();
    assert_eq!(envs.reset_with(&[2, 0, 1], &[30, 10, 20], put).unwrap()[1].info, "put");
    assert_eq!((places(&envs), envs.starts()), (vec![10, 20, 30], &[true; 3][..]));
    envs.step(&[End, Fail, Move(1)]).unwrap();
    envs.reset_with(&[1, 0], &[7, 5], put).unwrap();
    envs.step(&moves(3)).unwrap();
    assert_eq!(places(&envs), [6, 8, 32]);
    assert_refused(envs.reset_with(&[0, 1], &[1], put), "1 argument(s) were given for 2");
    assert_refused(envs.reset_with(&[0, 0], &[1, 1], put), "twice");
}

#[test]
fn a_given_state_can_fail_alone_and_is_put_after_an_unseen_crash() {
    let mut envs = ready(probes(2, 1));
    assert!(envs.reset_with(&[0, 1], &[u64::MAX, 4], put).unwrap()[0].truncated);
    assert!(envs.failures()[0].1.to_string().ends_with("`reset_with`: environment 0: too far"));
    assert_eq!(places(&envs), [0, 4]);
    kill(&envs, 0);
    envs.reset_with(&[1, 0], &[2, 1], put).unwrap();
    assert_eq!((places(&envs), failures(&envs).len()), (vec![1, 2], 2));
}

#[test]
fn each_environment_can_have_its_own_seed_or_none() {
    let mut envs = probes(3, 2).spawn().unwrap();
    envs.reset_each(&[2, 0, 1], &[Some(4), Some(4), None]).unwrap();
    assert_eq!([0, 1, 2].map(|id| envs.row(id)[1]), [4, UNSEEDED, 4]);
    assert_refused(envs.reset_each(&[0], &[]), "0 seed(s)");
}
