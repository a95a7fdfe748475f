//! What differs between environments that are written in Rust and in Python.

use crate::errors::exception;
use procworker::Error;
use procworker::vec_env::{Environment, Step, Value, VecEnv};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

pub(crate) type Action<L> = <<L as Language>::Env as Environment>::Action;
pub(crate) type Info<L> = <<L as Language>::Env as Environment>::Info;

/// Turns a Python caller's values into those of some environments, and theirs into Python's.
pub(crate) trait Language: Send + 'static {
    type Env: Environment<Element: Send>;

    /// The `count` actions in a batch.
    fn actions(&self, batch: &Bound<'_, PyAny>, count: usize) -> PyResult<Vec<Action<Self>>>;

    /// The options of a reset, or `None` for a plain one.
    fn options(&self, options: &Bound<'_, PyDict>) -> PyResult<Option<Value>>;

    /// An attribute's value.
    fn to_value(object: &Bound<'_, PyAny>) -> PyResult<Value>;

    fn from_value<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>>;

    /// The dict for an info, unless that would be empty. The error may be one that the environment has raised.
    fn info<'py>(py: Python<'py>, info: &Info<Self>) -> PyResult<Option<Bound<'py, PyAny>>>;

    /// The reward of a step. If that has started another episode, `final_info` is its own info.
    fn reward(step: &Step<Info<Self>>, _final_info: Option<&Info<Self>>) -> f64 {
        step.reward.into()
    }

    /// What has come beside the row: the parts that are not in it, or with a final info the whole observation.
    fn observation<'py>(
        _py: Python<'py>,
        _info: &Info<Self>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        Ok(None)
    }

    /// The exception for a failure to read or to set an attribute.
    fn attribute_error(py: Python<'_>, error: &Error) -> PyErr {
        exception(py, error)
    }

    /// Runs a Python function on each of the environments `ids`. `call` is a pair of that function and its further
    /// arguments.
    fn apply<'py>(
        _envs: &mut VecEnv<Self::Env>,
        _ids: &[usize],
        _call: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        Err(PyTypeError::new_err("the processes of a Rust simulator run no Python"))
    }
}
