//! Finds the part of this crate that is written in Python. A Rust class cannot inherit from one of Gymnasium's.
//!
//! The package `procworker` has those modules as files. A simulator's extension does not depend on that package,
//! and so has its own copy of the modules that it needs.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// Each module comes after those that it imports.
const EMBEDDED: [(&str, &str); 4] = [
    ("_arrays", include_str!("../procworker/_arrays.py")),
    ("_errors", include_str!("../procworker/_errors.py")),
    ("_layout", include_str!("../procworker/_layout.py")),
    ("_vector_env", include_str!("../procworker/_vector_env.py")),
];

/// The name of the package that has the modules.
static PACKAGE: PyOnceLock<String> = PyOnceLock::new();

/// Has this extension use the files of the package `procworker`.
pub(crate) fn use_installed(py: Python<'_>) {
    let _ = PACKAGE.set(py, "procworker".into());
}

/// What `module` has under this `name`.
pub(crate) fn get<'py>(py: Python<'py>, module: &str, name: &str) -> PyResult<Bound<'py, PyAny>> {
    let package = PACKAGE.get_or_try_init(py, || load_embedded(py))?;
    let module = format!("{package}.{module}");
    // Looking in `sys.modules` first is faster than an import, and finds a module that has no file.
    match py.import("sys")?.getattr("modules")?.get_item(&module) {
        Ok(loaded) => loaded.getattr(name),
        Err(_) => py.import(module)?.getattr(name),
    }
}

/// Loads the embedded modules as a new package, and gives its name. No other extension has the same name, since
/// that extension may be of another version.
fn load_embedded(py: Python<'_>) -> PyResult<String> {
    let package = format!("_procworker_{:x}", (&raw const PACKAGE).addr());
    let loaded = py.import("sys")?.getattr("modules")?;
    let builtins = py.import("builtins")?;
    loaded.set_item(&package, PyModule::new(py, &package)?)?;
    for (name, source) in EMBEDDED {
        let module = PyModule::new(py, &format!("{package}.{name}"))?;
        module.setattr("__package__", &package)?;
        loaded.set_item(module.name()?, &module)?;
        let file = format!("<procworker/{name}.py>");
        let code = builtins.call_method1("compile", (source, file, "exec"))?;
        builtins.call_method1("exec", (code, module.dict()))?;
    }
    Ok(package)
}
