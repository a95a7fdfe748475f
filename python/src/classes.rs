//! Loads the classes that are written in Python. A Rust class cannot inherit from one of Gymnasium's.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub(crate) const VECTOR_ENV: &str = "ProcessVectorEnv";
pub(crate) const ERROR: &str = "WorkerError";
pub(crate) const WARNING: &str = "WorkerWarning";

/// The class of this name in `vector_env.py`.
pub(crate) fn get<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    MODULE.get_or_try_init(py, || load(py))?.bind(py).getattr(name)
}

/// The module stays out of `sys.modules`, since each extension has a copy, perhaps of another version.
fn load(py: Python<'_>) -> PyResult<Py<PyModule>> {
    let (module, builtins) = (PyModule::new(py, "procworker_python")?, py.import("builtins")?);
    let source = (include_str!("vector_env.py"), "<procworker_python/vector_env.py>", "exec");
    builtins.call_method1("exec", (builtins.call_method1("compile", source)?, module.dict()))?;
    Ok(module.unbind())
}
