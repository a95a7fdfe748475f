//! An environment that ends, fails, crashes or hangs as it is told. `test_layout.py` has its twin.

use bytemuck::{Pod, Zeroable};
use procworker::vec_env::{Environment, Fallible, Part, Space, Step, VecEnv};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::{fs, slice, thread};

/// A probe that hangs first writes its process id to the file `sign`.
/// With `build`, each one fails or hangs at once, or if it is "cursed" panics in every reset.
#[pyfunction]
#[pyo3(signature = (num_envs, sign = None, build = None, **options))]
pub fn probe<'py>(
    py: Python<'py>,
    num_envs: usize,
    sign: Option<PathBuf>,
    build: Option<String>,
    options: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let builder = VecEnv::try_new(num_envs, (sign, build), |_, (sign, build)| {
        let probe = Probe { sign, is_cursed: build.as_deref() == Some("cursed") };
        match build.as_deref() {
            Some("hang") => probe.hang(),
            None | Some("cursed") => Ok(probe),
            Some(cause) => Err(cause.into()),
        }
    });
    procworker_python::vector_env_with(py, builder, options)
}

struct Probe {
    sign: Option<PathBuf>,
    is_cursed: bool,
}

/// The seeds for which a reset fails, and hangs.
const BAD_SEED: u64 = 666;
const HANGING_SEED: u64 = 777;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct View {
    seed: u64,
    image: [[u8; 3]; 2],
    mask: [u8; 2],
    place: [f32; 1],
    phase: u8,
    padding: [u8; 3],
}

#[derive(Serialize, Deserialize)]
enum Act {
    Move,
    End,
    Cut,
    Fail,
    Panic,
    Abort,
    Hang,
}

#[derive(Default, Serialize, Deserialize)]
struct Info {
    word: Option<String>,
    score: Option<Score>,
}

#[derive(Serialize, Deserialize)]
struct Score {
    moves: u8,
    distance: f64,
    is_over: bool,
}

impl Probe {
    fn hang(&self) -> ! {
        let pid = std::process::id().to_string();
        self.sign.iter().for_each(|sign| fs::write(sign, &pid).expect("the test made its folder"));
        loop {
            thread::park();
        }
    }
}

impl Environment for Probe {
    type Element = View;
    type Action = Act;
    type Info = Info;

    fn observation_space(&self) -> Space {
        let unbounded = |shape| Space::bounded(shape, 0.0, f64::INFINITY);
        Space::dict([
            Part::new("seed", unbounded(&[]), |it: &View| slice::from_ref(&it.seed)),
            Part::new("image", Space::bounded(&[2, 3], 0, 255), |it: &View| {
                it.image.as_flattened()
            }),
            Part::new("mask", Space::multi_binary(&[2]), |it: &View| &it.mask),
            Part::new("place", unbounded(&[1]), |it: &View| &it.place),
            Part::new("phase", Space::discrete(3), |it: &View| slice::from_ref(&it.phase)),
        ])
    }

    fn action_space(&self) -> Space {
        Space::discrete(7)
    }

    fn reset(&mut self, seed: Option<u64>, row: &mut [View]) -> Fallible<Info> {
        assert!(!self.is_cursed, "a curse");
        match seed {
            Some(BAD_SEED) => return Err("a bad seed".into()),
            Some(HANGING_SEED) => self.hang(),
            _ => row[0] = View { seed: seed.unwrap_or(0), mask: [1, 0], ..View::zeroed() },
        }
        Ok(Info { word: Some("reset".into()), score: None })
    }

    fn step(&mut self, action: &Act, row: &mut [View]) -> Fallible<Step<Info>> {
        let (view, mut step) = (&mut row[0], Step::<Info> { reward: 0.5, ..Step::default() });
        match action {
            Act::Move => view.image[1][2] += 1,
            Act::End => step.terminated = true,
            Act::Cut => step.truncated = true,
            Act::Fail => return Err("the solver diverged".into()),
            Act::Panic => panic!("out of range"),
            Act::Abort => std::process::abort(),
            Act::Hang => self.hang(),
        }
        (view.place[0], view.phase) = (view.place[0] + 0.25, (view.phase + 1) % 3);
        let (moves, distance) = (view.image[1][2], view.place[0].into());
        step.info.score = Some(Score { moves, distance, is_over: step.is_last() });
        Ok(step)
    }
}
