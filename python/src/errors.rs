//! Turns procworker's errors into exceptions, and lets Python's signal handlers end a wait.

use crate::classes;
use procworker::{Error, ErrorKind};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::cell::Cell;

thread_local! {
    /// What a signal handler has raised during this thread's wait.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs the handlers of the signals that have come. True if one raised, as that of Ctrl-C does.
pub(crate) fn is_interrupted() -> bool {
    let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    raised.map(|error| RAISED.set(Some(error))).is_some()
}

/// Runs `wait` without the GIL. If a signal handler has ended it, its exception is the outer error.
pub(crate) fn detached<T: Send>(py: Python<'_>, wait: impl FnOnce() -> T + Send) -> PyResult<T> {
    let outcome = py.detach(wait);
    RAISED.take().map_or(Ok(outcome), Err)
}

/// `ValueError` for the caller's mistake, and otherwise a `WorkerError` with the whole report.
pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    if error.kind() == ErrorKind::Config {
        return PyValueError::new_err(error.to_string());
    }
    let make = || {
        let exception = classes::get(py, classes::ERROR)?.call1((report(py, error),))?;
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
