//! The environment that most tests use, and ways to look at it.

use procworker::vec_env::{Builder, Environment, Fallible, Space, Step, VecEnv};
use procworker::{Error, ErrorKind, Fd, Sender, Shared};
use procworker_tests::{eventually, forever, pass};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::io::PipeReader;

/// Observes `[[index, seed], [place, resets since it was built]]`.
pub struct Probe {
    pub index: usize,
    pub resets: u64,
    /// While its one number is not 0, that many builds panic.
    pub jinx: Shared<u32>,
    /// If there is one, its next reset fails, or if it is true crashes.
    pub bad_reset: Option<bool>,
}

impl Probe {
    pub fn new(index: usize, jinx: Shared<u32>) -> Self {
        Self { index, resets: 0, jinx, bad_reset: None }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Act {
    Move(u64),
    End,
    Cut,
    Fail,
    Panic,
    Abort,
    Hang,
    /// Says that it has begun, and hangs.
    HangAfter(Sender<()>),
    Wait(Fd<PipeReader>),
    Tell(Value),
    Explode(#[serde(serialize_with = "explode")] ()),
}

fn explode<S: serde::Serializer>((): &(), _: S) -> Result<S::Ok, S::Error> {
    panic!("it cannot be written down")
}
pub use Act::*;

pub const UNSEEDED: u64 = u64::MAX;
/// It stands for the index while a step or a reset runs.
const TORN: u64 = 666;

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
        row[0] = TORN;
        match self.bad_reset {
            Some(true) => std::process::abort(),
            Some(false) => return Err("no level".into()),
            None => self.resets += 1,
        }
        row.copy_from_slice(&[self.index as u64, seed.unwrap_or(UNSEEDED), 0, self.resets]);
        Ok("reset".into())
    }

    fn step(&mut self, action: &Act, row: &mut [u64]) -> Fallible<Step<String>> {
        let mut step = Step { reward: 1.0, ..Step::default() };
        row[0] = TORN;
        match action {
            Move(by) => row[2] += by,
            End => (step.terminated, step.reward) = (true, -0.1),
            Cut => step.truncated = true,
            Fail => Err(anyhow::anyhow!("disk full").context("cannot save"))?,
            Panic => panic!("diverged"),
            Abort => std::process::abort(),
            Hang => forever(),
            HangAfter(sign) => {
                sign.send(())?;
                forever()
            }
            Wait(gate) => pass(gate.try_clone()?),
            Explode(()) => unreachable!("it is never sent"),
            Tell(value) => step.info = value.to_string(),
        }
        row[0] = self.index as u64;
        Ok(step)
    }
}

pub fn jinxed(count: usize, workers: usize, jinx: &Shared<u32>) -> Builder<Probe> {
    let build = |index, jinx: Shared<u32>| {
        let left = jinx.read(..).unwrap()[0];
        if left > 0 {
            jinx.write(..).unwrap()[0] -= 1;
            panic!("no licence");
        }
        Probe::new(index, jinx)
    };
    VecEnv::new(count, jinx.clone(), build).workers(workers)
}

pub fn probes(count: usize, workers: usize) -> Builder<Probe> {
    jinxed(count, workers, &Shared::zeroed(1).unwrap())
}

/// Spawns them, and resets them with the seed 10.
pub fn ready(builder: Builder<Probe>) -> VecEnv<Probe> {
    let mut envs = builder.spawn().unwrap();
    envs.reset(Some(10)).unwrap();
    envs
}

pub fn moves(count: usize) -> Vec<Act> {
    (0..count).map(|_| Move(1)).collect()
}

pub fn places(envs: &VecEnv<Probe>) -> Vec<u64> {
    envs.observations().chunks(4).map(|row| row[2]).collect()
}

pub fn failures(envs: &VecEnv<Probe>) -> Vec<(usize, ErrorKind)> {
    envs.failures().iter().map(|(id, error)| (*id, error.kind())).collect()
}

pub fn kill(envs: &VecEnv<Probe>, id: usize) {
    let pid = envs.pid(id).unwrap();
    procworker_tests::kill(pid);
    eventually("its next life", || envs.pid(id).is_some_and(|next| next != pid));
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, Error>, words: &str) {
    let error = result.err().expect("it was not refused");
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains(words), "{error}");
}

pub fn crash_in_a_call(envs: &mut VecEnv<Probe>) {
    let error = envs.call::<(), ()>(&[0], (), |_, ()| std::process::abort()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Died);
}
