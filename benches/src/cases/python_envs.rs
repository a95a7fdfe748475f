//! Steps environments that are written in Python, from Python.

use crate::case::{Case, OURS};
use crate::program::Program;
use crate::target::Target;

const SYNC: &str = "`SyncVectorEnv`";
const ASYNC: &str = "`AsyncVectorEnv`";
const SUBPROC: &str = "`SubprocVecEnv`";
const ENVPOOL: &str = "EnvPool, with its own C++ environment";
const PUFFERLIB: &str = "PufferLib";

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for count in [8, 64] {
        cases.push(
            case("cartpole", "CartPole-v1", count)
                .target(Target::faster(6.0, ASYNC))
                .target(Target::faster(6.0, SUBPROC))
                .target(Target::faster(1.0, SYNC)),
        );
        cases.push(
            case("cheetah", "HalfCheetah-v5", count)
                .program(ENVPOOL, program("envpool", "envpool", "HalfCheetah-v5", count))
                .target(Target::faster(3.5, ASYNC))
                .target(Target::faster(3.5, SUBPROC))
                .target(Target::faster(1.0, ENVPOOL)),
        );
        cases.push(
            case("pong", "ALE/Pong-v5", count)
                .target(Target::faster(1.8, SYNC))
                .target(Target::record(ASYNC)),
        );
    }
    cases.into_iter().map(|case| case.target(Target::record(PUFFERLIB))).collect()
}

fn case(name: &str, id: &str, count: usize) -> Case {
    let of = |module, library| program(module, library, id, count);
    Case::new(format!("python-envs-{name}-{count}"), format!("Step of {count} of Python's {id}"))
        .program(OURS, of("procworker", "procworker"))
        .program(SYNC, of("gymnasium", "sync"))
        .program(ASYNC, of("gymnasium", "async"))
        .program(SUBPROC, of("stable_baselines3", "stable_baselines3"))
        .program(PUFFERLIB, of("pufferlib", "pufferlib"))
        .turns(5)
        .headline(count == 8)
}

fn program(module: &'static str, library: &str, id: &str, count: usize) -> Program {
    Program::Python(module, format!("python-envs {library} {id} {count}"))
}
