//! Turns procworker's errors into exceptions, and lets Python's signal handlers end a wait.

use crate::{hosted, modules};
use procworker::__private::interrupt_when;
use procworker::vec_env::{Builder, Environment, VecEnv};
use procworker::{Error, ErrorKind};
use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::cell::Cell;

thread_local! {
    /// What a signal handler has raised during this thread's wait.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs the handlers of the signals that have come. True if one raised, as that of Ctrl-C does.
fn is_interrupted() -> bool {
    let Some(Err(error)) = Python::try_attach(|py| py.check_signals()) else { return false };
    RAISED.set(Some(error));
    true
}

/// Runs `wait` without the GIL. If a signal handler has ended it, its exception is the outer error.
pub(crate) fn detached<T: Send>(py: Python<'_>, wait: impl FnOnce() -> T + Send) -> PyResult<T> {
    let outcome = py.detach(wait);
    match RAISED.take() {
        Some(error) => Err(error),
        None => Ok(outcome),
    }
}

/// As [`detached`], with the error as an [`exception`].
pub(crate) fn wait<T: Send>(
    py: Python<'_>,
    wait: impl FnOnce() -> procworker::Result<T> + Send,
) -> PyResult<T> {
    detached(py, wait)?.map_err(|error| exception(py, &error))
}

/// Spawns environments whose waits a signal handler can end.
pub(crate) fn spawn<E: Environment<Element: Send>>(
    py: Python<'_>,
    builder: Builder<E>,
) -> PyResult<VecEnv<E>> {
    let builder = interrupt_when(builder, is_interrupted);
    wait(py, move || builder.spawn())
}

/// One of the exceptions in `gymnasium.error`.
pub(crate) fn gymnasium_error<'py>(
    py: Python<'py>,
    class: &str,
    args: impl PyCallArgs<'py>,
) -> PyErr {
    let exception =
        py.import("gymnasium.error").and_then(|errors| errors.call_method1(class, args));
    exception.map_or_else(|failure| failure, PyErr::from_value)
}

/// A Python environment's own exception, `ValueError` for the caller's mistake, and otherwise a `WorkerError` with
/// the whole report.
pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    if let Some(raised) = error.downcast_ref() {
        return hosted::raised(py, raised);
    }
    if error.kind() == ErrorKind::Config {
        return PyValueError::new_err(error.to_string());
    }
    let make = || {
        let exception = modules::get(py, "_errors", "WorkerError")?.call1((report(py, error),))?;
        exception.setattr("kind", format!("{:?}", error.kind()))?;
        exception.setattr("stack", error.backtrace())?;
        Ok(PyErr::from_value(exception))
    };
    make().unwrap_or_else(|failure| failure)
}

/// The cause, with the worker's stack and last output. To look the symbols up can take a while.
pub(crate) fn report(py: Python<'_>, error: &Error) -> String {
    py.detach(|| format!("{error:?}"))
}
