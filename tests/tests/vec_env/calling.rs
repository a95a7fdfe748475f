//! Functions and values that travel to the environments.

use crate::probe::*;
use crate::spaces::Spacious;
use procworker::ErrorKind;
use procworker::vec_env::{Space, VecEnv};
use serde_json::{Value, json};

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
fn a_build_that_fails_for_a_call_is_tried_again_for_the_next() {
    let jinx = procworker::Shared::zeroed(1).unwrap();
    let mut envs = ready(jinxed(2, 1, &jinx));
    crash_in_a_call(&mut envs);
    jinx.write(..).unwrap()[0] = 2;
    let error = envs.call(&[0, 1], (), |env, ()| env.index).unwrap_err();
    assert!(error.to_string().contains("environment 0: no licence"), "{error}");
    assert_eq!(envs.call(&[0, 1], (), |env, ()| env.index).unwrap(), [0, 1]);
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
