//! Environments for the tests and the benchmarks, as the Python module `procworker_probes`.

mod dial;
mod echo;
mod frames;
mod probe;

use pyo3::prelude::*;

#[pymodule]
fn procworker_probes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    procworker_python::add_classes(module)?;
    module.add_function(wrap_pyfunction!(dial::dial, module)?)?;
    module.add_function(wrap_pyfunction!(echo::echo, module)?)?;
    module.add_function(wrap_pyfunction!(frames::frames, module)?)?;
    module.add_function(wrap_pyfunction!(probe::probe, module)?)
}
