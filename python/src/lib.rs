//! Turns a procworker [`VecEnv`](procworker::vec_env::VecEnv) into a `gymnasium.vector.VectorEnv`,
//! inside your own PyO3 extension.
//!
//! The environments run in child processes that have no interpreter, so plain `python train.py` is all
//! it takes to start them. Like every shared library that starts workers, it needs Linux. The
//! repository's `docs/training.md` is the manual, and `python/example` a whole project. PyO3's types are in
//! its signatures, so your extension needs the same version of that: 0.30.
//!
//! ```
#![doc = include_str!("counter.txt")]
//! #[pyfunction]
//! fn make(py: Python<'_>, num_envs: usize) -> PyResult<Bound<'_, PyAny>> {
//!     procworker_python::vector_env(py, VecEnv::new(num_envs, (), |_, ()| Counter))
//! }
//!
//! Python::initialize();
//! Python::attach(|py| {
//!     let envs = make(py, 2)?;
//!     pyo3::py_run!(py, envs, "envs.reset(); assert envs.step([3, 4])[0].tolist() == [3, 4]");
//!     PyResult::Ok(())
//! })?;
//! # PyResult::Ok(())
//! ```

mod arrays;
mod batch;
mod driver;
mod errors;
mod hosted;
mod infos;
mod language;
mod modules;
mod native;
mod options;
mod simulator;

use options::Options;
use procworker::vec_env::{Builder, Environment};
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// Spawns the environments, and gives them as an instance of a subclass of
/// `gymnasium.vector.VectorEnv`. [The crate's page](crate) has an example.
///
/// A `Box` has the dtype of the environment's `Element`, or of its field in a `Dict`. The discrete
/// spaces have Gymnasium's, and rewards are `float64`. An attribute `render_fps` goes into the
/// `metadata`.
///
/// Actions are anything that NumPy makes an array of, or for a `Dict` a dict of those. The numbers of
/// one action fill the Rust type in row-major order:
///
/// | Rust type | Takes |
/// |---|---|
/// | a number, a `bool`, an enum without data | one number; for the enum, the index of a variant |
/// | an array, a tuple, a struct | those of its members, in order |
/// | a `Vec` | all that are left |
/// | a struct, under a `Dict` | for each field, the part of that name |
///
/// A `Box` whose Rust type mixes number types is `int64` if all are integers. Otherwise it is
/// `float64`, and its integer members take only whole numbers, which its `sample()` does not give. A
/// batch with the wrong shape or dtype, or with a discrete value out of range, raises before anything
/// is sent. The bounds of a `Box` are not checked, since policies often overshoot them.
///
/// An info that is a struct or a map gives an array for each key, beside a mask under `_key`, and
/// nested structs give nested dicts. Sequences of numbers give an array of the shape `(N, ...)`, or one
/// of objects if their shapes differ. A field that is `None` is masked out. Any other info comes under
/// the key `info`.
///
/// # Errors
/// `TypeError` if the environment's `Element` is neither a number nor the struct of a dict space, or
/// if its `Action` cannot be made of the numbers of its action space. `ValueError` if the builder's
/// options make no sense, and `WorkerError` if the spawn fails otherwise.
pub fn vector_env<E>(py: Python<'_>, builder: Builder<E>) -> PyResult<Bound<'_, PyAny>>
where
    E: Environment<Element: Send>,
{
    vector_env_with(py, builder, None)
}

/// As [`vector_env`], with the keyword arguments of a Python caller, which outrank the builder's options.
///
/// | Keyword | Value |
/// |---|---|
/// | `autoreset_mode` | a `gymnasium.vector.AutoresetMode`, or its value such as `"SameStep"` |
/// | `copy` | `False` for observations that the next step overwrites |
/// | `max_episode_steps` | as [`Builder::max_episode_steps`] |
/// | `render_mode` | `"rgb_array"`, for wrappers that record what [`Environment::render`] gives |
/// | `workers` | as [`Builder::workers`] |
/// | `max_restarts` | as [`Builder::restart`], with this limit for 60 s |
/// | `timeout`, `start_timeout` | as [`Builder::timeout`] and [`Builder::start_timeout`], in seconds |
///
/// With `copy=False`, each array that has more than one axis for each environment is a read-only view
/// of the memory that the workers write. That stays mapped, so it is safe to read after `close`. The
/// function that calls this can be the `vector_entry_point` of `gymnasium.register`.
///
/// # Errors
/// `TypeError` for any other keyword. Otherwise as [`vector_env`].
///
/// # Examples
/// ```
#[doc = include_str!("counter.txt")]
/// use pyo3::types::PyDict;
///
/// #[pyfunction]
/// #[pyo3(signature = (num_envs, **options))]
/// fn make<'py>(
///     py: Python<'py>,
///     num_envs: usize,
///     options: Option<&Bound<'py, PyDict>>,
/// ) -> PyResult<Bound<'py, PyAny>> {
///     procworker_python::vector_env_with(py, VecEnv::new(num_envs, (), |_, ()| Counter), options)
/// }
///
/// Python::initialize();
/// Python::attach(|py| {
///     let make = wrap_pyfunction!(make, py)?;
///     pyo3::py_run!(py, make, "assert len(set(make(4, workers=1).pids)) == 1");
///     PyResult::Ok(())
/// })?;
/// # PyResult::Ok(())
/// ```
pub fn vector_env_with<'py, E>(
    py: Python<'py>,
    builder: Builder<E>,
    options: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>>
where
    E: Environment<Element: Send>,
{
    simulator::vector_env(py, Options::read(builder, options)?)
}

/// Adds the classes `ProcessVectorEnv`, `WorkerError` and `WorkerWarning` to your module, so that its
/// users can name them.
///
/// # Errors
/// If Gymnasium cannot be imported.
///
/// # Examples
/// ```
/// use pyo3::prelude::*;
///
/// Python::initialize();
/// Python::attach(|py| {
///     let sim = PyModule::new(py, "sim")?;
///     procworker_python::add_classes(&sim)?;
///     pyo3::py_run!(py, sim, "assert issubclass(sim.WorkerError, RuntimeError)");
///     PyResult::Ok(())
/// })?;
/// # PyResult::Ok(())
/// ```
pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let classes = [
        ("_vector_env", "ProcessVectorEnv"),
        ("_errors", "WorkerError"),
        ("_errors", "WorkerWarning"),
    ];
    for (home, name) in classes {
        let class = modules::get(module.py(), home, name)?;
        // Tracebacks and `pickle` find a class by this.
        class.setattr("__module__", module.name()?)?;
        module.add(name, class)?;
    }
    Ok(())
}

/// Makes `module` the extension of the Python package `procworker`.
#[doc(hidden)]
pub fn __fill_package(module: &Bound<'_, PyModule>) -> PyResult<()> {
    modules::use_installed(module.py());
    module.add_function(wrap_pyfunction!(hosted::spawn, module)?)?;
    module.add_function(wrap_pyfunction!(hosted::serve, module)?)
}
