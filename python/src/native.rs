//! The object through which `_vector_env.py` reaches its environments, one call at a time.

use crate::batch::{Array, Batch, InfoForm};
use crate::driver::{Driver, Envs, Objects, Received};
use crate::errors::{exception, wait};
use crate::language::Language;
use crate::options::MODES;
use numpy::ndarray::ArrayView1;
use numpy::{PyArray1, PyArrayMethods};
use procworker::vec_env::VecEnv;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::process;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;

/// A `VecEnv` as Python sees it. This keeps the `VecEnv` for all its life, also after a shutdown, so the rows
/// are mapped for as long as any array refers to this.
#[pyclass(frozen, module = "procworker")]
pub(crate) struct Native {
    envs: Mutex<Box<dyn Envs>>,
    /// The process that spawned the workers. A fork of it must leave them alone.
    owner: u32,
    #[pyo3(get)]
    count: usize,
    #[pyo3(get)]
    autoreset_mode: &'static str,
}

impl Native {
    pub(crate) fn new<L: Language>(envs: VecEnv<L::Env>, language: L) -> Self {
        let mode = MODES.into_iter().find(|(mode, _)| *mode == envs.autoreset());
        Self {
            owner: process::id(),
            count: envs.count(),
            autoreset_mode: mode.expect("each mode has a name").1,
            envs: Mutex::new(Box::new(Driver::new(envs, language))),
        }
    }

    /// It never blocks: the holder may be this very thread, or may be waiting for the GIL.
    fn lock(&self) -> PyResult<MutexGuard<'_, Box<dyn Envs>>> {
        if process::id() != self.owner {
            let cause =
                "the environments belong to the process that this is a fork of; make new ones";
            return Err(PyRuntimeError::new_err(cause));
        }
        match self.envs.try_lock() {
            Ok(envs) => Ok(envs),
            Err(TryLockError::Poisoned(envs)) => Ok(envs.into_inner()),
            Err(TryLockError::WouldBlock) => Err(PyRuntimeError::new_err(
                "the environments are in the midst of another call; wait until that has returned",
            )),
        }
    }
}

#[pymethods]
impl Native {
    /// The bytes of all rows, where the workers write them.
    fn rows<'py>(this: &Bound<'py, Self>) -> PyResult<Array<'py, u8>> {
        let envs = this.get().lock()?;
        let view = ArrayView1::from(envs.rows());
        // SAFETY: the array keeps `this` alive, and so the `VecEnv`, whose rows never move.
        let array = unsafe { PyArray1::borrow_from_array(&view, this.clone().into_any()) };
        array.try_readwrite()?.make_nonwriteable();
        Ok(array)
    }

    fn pids(&self) -> PyResult<Vec<Option<u32>>> {
        let envs = self.lock()?;
        Ok((0..self.count).map(|id| envs.pid(id)).collect())
    }

    fn step<'py>(&self, actions: &Bound<'py, PyAny>, merges_infos: bool) -> PyResult<Batch<'py>> {
        self.lock()?.step(actions, form(merges_infos))
    }

    fn send(&self, ids: Vec<usize>, actions: &Bound<'_, PyAny>) -> PyResult<()> {
        self.lock()?.send(&ids, actions)
    }

    fn recv<'py>(
        &self,
        py: Python<'py>,
        count: Option<usize>,
        seconds: Option<f64>,
    ) -> PyResult<Received<'py>> {
        self.lock()?.recv(py, count, seconds.map_or(Duration::MAX, duration))
    }

    fn reset<'py>(
        &self,
        py: Python<'py>,
        ids: Vec<usize>,
        seeds: Vec<Option<u64>>,
        options: Option<&Bound<'py, PyDict>>,
        merges_infos: bool,
    ) -> PyResult<Batch<'py>> {
        self.lock()?.reset(py, &ids, &seeds, options, form(merges_infos))
    }

    fn render<'py>(&self, py: Python<'py>, ids: Vec<usize>) -> PyResult<Objects<'py>> {
        self.lock()?.render(py, &ids)
    }

    fn get_attr<'py>(
        &self,
        py: Python<'py>,
        ids: Vec<usize>,
        name: &str,
    ) -> PyResult<Objects<'py>> {
        self.lock()?.get_attr(py, &ids, name)
    }

    fn set_attr(&self, ids: Vec<usize>, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.lock()?.set_attr(&ids, name, value)
    }

    fn apply<'py>(
        &self,
        ids: Vec<usize>,
        function: &Bound<'py, PyAny>,
        args: &Bound<'py, PyAny>,
    ) -> PyResult<Objects<'py>> {
        let call = (function, args).into_pyobject(function.py())?;
        self.lock()?.apply(&ids, &call)
    }

    fn restart(&self, py: Python<'_>, ids: Vec<usize>) -> PyResult<()> {
        let envs = &mut **self.lock()?;
        py.detach(|| envs.restart(&ids)).map_err(|error| exception(py, &error))
    }

    /// In a fork it does nothing.
    fn shutdown(&self, py: Python<'_>, seconds: f64) -> PyResult<()> {
        if process::id() != self.owner {
            return Ok(());
        }
        let envs = &mut **self.lock()?;
        wait(py, || envs.shutdown(duration(seconds)))
    }

    /// For environments that nobody has closed, and so nobody is there to hear of a failure.
    fn shutdown_quietly(&self, py: Python<'_>, seconds: f64) {
        let _ = self.shutdown(py, seconds);
    }
}

fn form(merges_infos: bool) -> InfoForm {
    if merges_infos { InfoForm::Merged } else { InfoForm::Separate }
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}
