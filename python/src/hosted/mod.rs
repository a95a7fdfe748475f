//! Environments that are written in Python, for the package `procworker`.
//!
//! Each process is the caller's interpreter, which runs `_boot.py`, loads this very extension and calls [`serve`].

mod env;
mod object;
mod row;
mod stack;

use crate::errors::{exception, spawn as spawn_envs, wait};
use crate::language::Language;
use crate::modules;
use crate::native::Native;
use crate::options::Options;
use env::{HAS_FAILED_TO_CLOSE, HostedEnv, Recipes, Report};
use object::{Object, Side};
use procworker::__private::{Exception, envs_in_interpreter, serve_in_interpreter};
use procworker::vec_env::{Step, Value, VecEnv};
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Starts a process with `command` for each worker. `_python_envs.py` is the one caller.
#[pyfunction]
pub(crate) fn spawn(
    mut command: Vec<OsString>,
    variables: BTreeMap<OsString, OsString>,
    setup: &[u8],
    makers: Vec<PyBackedBytes>,
    sends_final_observations: bool,
    options: &Bound<'_, PyDict>,
) -> PyResult<Native> {
    let py = options.py();
    let recipes = Recipes::new(setup, &makers, sends_final_observations);
    let recipes = recipes.map_err(|error| exception(py, &error))?;
    let mut builder = VecEnv::try_new(makers.len(), recipes, HostedEnv::build)
        .name("env")
        // As under `AsyncVectorEnv`, a build may take any time unless the user says otherwise.
        .start_timeout(Duration::MAX);
    for (name, value) in variables {
        builder = builder.env(name, value);
    }
    let interpreter = command.remove(0).into();
    let builder = envs_in_interpreter(builder, interpreter, command);
    let envs = spawn_envs(py, Options::read(builder, Some(options))?.builder)?;
    Ok(Native::new(envs, InPython))
}

/// In a worker: serves until it is stopped. Gives what is wrong, if the process is to end with a failure.
#[pyfunction]
pub(crate) fn serve(py: Python<'_>, stack_pipe: i32, stack_signal: i32) -> Option<&'static str> {
    let stack = stack::through(stack_pipe, stack_signal);
    // The environments' own threads run while the worker waits.
    if !py.detach(|| serve_in_interpreter(stack)) {
        return Some("this script is for `procworker.VectorEnv` to run");
    }
    HAS_FAILED_TO_CLOSE.load(Relaxed).then_some("an environment's `close` has raised")
}

/// What an environment has raised in its worker.
pub(crate) fn raised(py: Python<'_>, exception: &Exception) -> PyErr {
    if exception.bytes.is_empty() {
        return PyRuntimeError::new_err(format!("a worker cannot import procworker: {exception}"));
    }
    let unpack = modules::get(py, "_pickles", "unpack_exception");
    let error = unpack.and_then(|unpack| unpack.call1((&exception.bytes[..],)));
    error.map_or_else(|failure| failure, PyErr::from_value)
}

struct InPython;

impl Language for InPython {
    type Env = HostedEnv;

    fn actions(&self, batch: &Bound<'_, PyAny>, count: usize) -> PyResult<Vec<Object>> {
        let mut actions = Vec::with_capacity(count);
        let no_batch = |_| {
            PyTypeError::new_err(format!(
                "the actions are {batch:?}; give one for each environment"
            ))
        };
        for action in batch.try_iter().map_err(no_batch)?.take(count + 1) {
            actions.push(Object::of(&action?, Side::Caller)?);
        }
        if actions.len() == count {
            return Ok(actions);
        }
        let given = if actions.len() > count { "more".into() } else { actions.len().to_string() };
        Err(PyValueError::new_err(format!(
            "{given} action(s) were given for {count} environment(s); give one for each"
        )))
    }

    fn options(&self, options: &Bound<'_, PyDict>) -> PyResult<Option<Value>> {
        Self::to_value(options).map(Some)
    }

    fn to_value(object: &Bound<'_, PyAny>) -> PyResult<Value> {
        Object::value_of(object, Side::Caller)
    }

    fn from_value<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
        Object::read_value(py, value, Side::Caller)
    }

    fn info<'py>(py: Python<'py>, report: &Report) -> PyResult<Option<Bound<'py, PyAny>>> {
        if let Some(exception) = &report.raised {
            return Err(raised(py, exception));
        }
        report.info.as_ref().map(|info| info.to_python(py, Side::Caller)).transpose()
    }

    fn reward(step: &Step<Report>, final_report: Option<&Report>) -> f64 {
        final_report.unwrap_or(&step.info).reward
    }

    fn observation<'py>(py: Python<'py>, report: &Report) -> PyResult<Option<Bound<'py, PyAny>>> {
        report.observation.as_ref().map(|object| object.to_python(py, Side::Caller)).transpose()
    }

    fn apply<'py>(
        envs: &mut VecEnv<HostedEnv>,
        ids: &[usize],
        call: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = call.py();
        let call = Object::of(call, Side::Caller)?;
        let results = wait(py, || envs.call(ids, call, |env, call| env.apply(call)))?;
        let to_python = |result: &Result<Object, Exception>| match result {
            Ok(object) => object.to_python(py, Side::Caller),
            Err(exception) => Err(raised(py, exception)),
        };
        results.iter().map(to_python).collect()
    }
}
