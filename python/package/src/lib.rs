//! The extension of the Python package `procworker`.

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    procworker_python::__fill_package(module)
}
