//! An environment that does nothing but paint a stack of frames, of the size that Atari agents see.

use procworker::vec_env::{Environment, Fallible, Space, Step, VecEnv};
use pyo3::prelude::*;
use pyo3::types::PyDict;

#[pyfunction]
#[pyo3(signature = (num_envs, **options))]
pub fn frames<'py>(
    py: Python<'py>,
    num_envs: usize,
    options: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    procworker_python::vector_env_with(py, VecEnv::new(num_envs, (), |_, ()| Frames), options)
}

/// Fills its row with the action.
struct Frames;

impl Environment for Frames {
    type Element = u8;
    type Action = u8;
    type Info = ();

    fn observation_space(&self) -> Space {
        Space::bounded(&[84, 84, 4], 0, 255)
    }

    fn action_space(&self) -> Space {
        Space::discrete(256)
    }

    fn reset(&mut self, _: Option<u64>, row: &mut [u8]) -> Fallible<()> {
        row.fill(0);
        Ok(())
    }

    fn step(&mut self, shade: &u8, row: &mut [u8]) -> Fallible<Step<()>> {
        row.fill(*shade);
        Ok(Step::default())
    }
}
