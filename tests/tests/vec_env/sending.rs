//! `send`, and the ways to receive.

use crate::probe::*;
use procworker::vec_env::{Environment, Fallible, Ready, Space, Step, VecEnv};
use procworker::{ErrorKind, Fd, Restart};
use procworker_tests::{PATIENCE, eventually, gate, ms, pass};
use serde_json::{Value, json};
use std::io::PipeReader;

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
    assert_eq!(envs.observations(), [0, 10, 0, 1, 1, 11, 0, 1, 2, 12, 0, 1]);
}

#[test]
fn no_step_is_lost_or_repeated_unreported_while_processes_crash() {
    let policy = Restart::on_crash().limit(u32::MAX, PATIENCE).backoff(ms(0), ms(0));
    let mut envs = ready(probes(6, 2).restart(policy));
    let mut random = fastrand::Rng::with_seed(5);
    // Where each is, or `None` between a failure and the start that must follow it.
    let mut model = [Some(0); 6];
    let mut rows = Vec::from_iter((0..6).map(|id| envs.row(id).to_vec()));
    let mut idle = Vec::from_iter(0..6);
    let mut cuts = 0;
    for _ in 0..300 {
        let act = |_| if random.u8(..60) == 0 { Abort } else { Move(1) };
        envs.send(&idle, &Vec::from_iter(idle.iter().map(act))).unwrap();
        idle.clear();
        let mut cut = Vec::new();
        for one in envs.recv(random.usize(1..=6)).unwrap() {
            let expected = model[one.id].map_or(0, |place| place + 1);
            if one.step.truncated {
                assert_eq!(one.row, rows[one.id]);
                cut.push(one.id);
            } else {
                assert_eq!((one.row[2], one.start), (expected, model[one.id].is_none()));
            }
            rows[one.id] = one.row.to_vec();
            model[one.id] = (!one.step.truncated).then_some(expected);
            idle.push(one.id);
        }
        cut.sort_unstable();
        assert_eq!(Vec::from_iter(envs.failures().iter().map(|(id, _)| *id)), cut);
        cuts += cut.len();
    }
    assert!(cuts > 10);
}

#[test]
fn a_batch_has_a_fixed_size_and_only_its_own_failures() {
    let mut envs = ready(probes(4, 1));
    envs.send(&[3, 2, 1, 0], &[Move(7), Abort, Move(1), Move(1)]).unwrap();
    let mut rows = [9; 8];
    assert_refused(envs.recv_into(3, &mut rows), "exactly 3 row(s) of 4");
    assert_refused(envs.recv_into(usize::MAX, &mut rows), "has 8 element(s)");
    let ids = |ready: Vec<Ready<'_, u64, String>>| Vec::from_iter(ready.iter().map(|one| one.id));
    assert_eq!(ids(envs.recv_into(2, &mut rows).unwrap()), [3, 2]);
    assert_eq!((rows, failures(&envs)), ([3, 13, 7, 1, 2, 12, 0, 1], vec![(2, ErrorKind::Died)]));
    assert_refused(envs.send(&[1], &moves(1)), "call `recv` first");
    assert_eq!(ids(envs.recv_into(2, &mut rows).unwrap()), [1, 0]);
    assert_eq!(failures(&envs), [(0, ErrorKind::Died), (1, ErrorKind::Died)]);
}

#[test]
fn a_wait_that_times_out_kills_nothing_and_loses_nothing() {
    let mut envs = ready(probes(3, 2));
    let (gate, opener) = gate();
    envs.send(&[0, 1, 2], &[Move(1), Wait(Fd(gate)), Move(1)]).unwrap();
    eventually("two answer", || {
        let error = envs.recv_timeout(3, ms(5)).unwrap_err();
        assert!(error.kind() == ErrorKind::Timeout && !error.state_lost());
        error.to_string().contains("2 of 3 environment(s) answered within 5ms, and [1] are")
    });
    assert_eq!(envs.recv(0).unwrap().len(), 2);
    drop(opener);
    assert!(!envs.recv_timeout(1, PATIENCE).unwrap()[0].step.truncated);
}

#[test]
fn receiving_none_gives_what_has_come_and_never_waits() {
    let mut envs = ready(probes(3, 2));
    let (gate, _opener) = gate();
    envs.send(&[0, 1, 2], &[Move(1), Move(1), Wait(Fd(gate))]).unwrap();
    let mut ids = Vec::new();
    eventually("two answer", || {
        ids.extend(envs.recv(0).unwrap().iter().map(|one| one.id));
        ids == [0, 1]
    });
    assert_eq!(envs.unanswered(), 1);
}

#[test]
fn a_sleeping_receiver_wakes_for_any_process() {
    let mut envs = ready(probes(4, 2));
    let (first, _held) = gate();
    let (second, opener) = gate();
    envs.send(&[0, 1, 2, 3], &[Wait(Fd(first)), Move(1), Wait(Fd(second)), Move(1)]).unwrap();
    envs.recv_timeout(1, ms(20)).unwrap_err();
    std::thread::spawn(|| drop(opener));
    assert_eq!(Vec::from_iter(envs.recv(2).unwrap().iter().map(|one| one.id)), [2, 3]);
}

#[test]
fn an_overrun_is_that_of_one_environment_and_spares_the_answers_before_it() {
    let mut envs = ready(probes(3, 1).timeout(ms(1500)));
    envs.send(&[0, 1, 2], &[Move(1), Hang, Move(1)]).unwrap();
    envs.recv(3).unwrap();
    assert_eq!(failures(&envs), [(1, ErrorKind::Timeout), (2, ErrorKind::Timeout)]);
    assert!(envs.failures()[0].1.to_string().contains("next item overran") && envs.row(0)[2] == 1);
}

#[test]
fn a_long_send_and_those_behind_it_are_all_answered_in_order() {
    let mut envs = ready(probes(2000, 1));
    let ids = Vec::from_iter((0..2000).rev());
    for ids in ids.chunks(700) {
        envs.send(ids, &moves(ids.len())).unwrap();
    }
    assert_eq!(Vec::from_iter(envs.recv(2000).unwrap().iter().map(|one| one.id)), ids);
    assert_eq!(places(&envs), [1; 2000]);
}

#[test]
fn rows_stay_lent_while_a_stream_that_failed_may_write_them() {
    /// Its info cannot be read in the compact codec. Its action holds the step up.
    struct Wordy;
    impl Environment for Wordy {
        type Element = u8;
        type Action = Option<Fd<PipeReader>>;
        type Info = Option<Value>;
        fn observation_space(&self) -> Space {
            Space::discrete(2)
        }
        fn action_space(&self) -> Space {
            Space::discrete(1)
        }
        fn reset(&mut self, _: Option<u64>, _: &mut [u8]) -> Fallible<Self::Info> {
            Ok(None)
        }
        fn step(&mut self, gate: &Self::Action, row: &mut [u8]) -> Fallible<Step<Self::Info>> {
            if let Some(gate) = gate {
                pass(gate.try_clone()?);
            }
            row[0] = 1;
            Ok(Step { info: Some(json!(1)), ..Step::default() })
        }
    }
    let mut envs = VecEnv::new(2, (), |_, ()| Wordy).workers(1).spawn().unwrap();
    envs.reset(None).unwrap();
    let (gate, opener) = gate();
    envs.send(&[0, 1], &[None, Some(Fd(gate))]).unwrap();
    // The worker may also see the stream withdrawn before it reaches the gate.
    let early = envs.recv_timeout(2, ms(100)).unwrap_err();
    drop(opener);
    let error = if early.kind() == ErrorKind::Timeout { envs.recv(2).unwrap_err() } else { early };
    assert_eq!(error.kind(), ErrorKind::Codec);
    assert!(envs.recv(2).unwrap().iter().all(|one| one.step.truncated));
    envs.call(&[0], (), |_, ()| ()).unwrap();
    assert_eq!(envs.observations(), [0, 0]);
}
