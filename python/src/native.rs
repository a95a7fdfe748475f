//! The object through which `vector_env.py` drives a `VecEnv`, whatever its environment's type.

use crate::actions::Actions;
use crate::errors::{detached, exception, is_interrupted, report};
use crate::options::MODES;
use crate::{infos, spaces};
use numpy::ndarray::ArrayView1;
use numpy::{PyArray1, PyArrayDescr, PyArrayMethods};
use procworker::ErrorKind;
use procworker::vec_env::{Builder, ElementType, Environment, Step, VecEnv};
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;
use std::{any, process};

/// A `VecEnv` as Python sees it. It holds that for all its life, also after a shutdown, so the rows
/// are mapped for as long as any array refers to it.
#[pyclass(frozen, module = "procworker_python")]
pub(crate) struct Native {
    envs: Mutex<Box<dyn Envs>>,
    /// The process that spawned the workers. A fork of it must leave them alone.
    owner: u32,
    #[pyo3(get)]
    count: usize,
    #[pyo3(get)]
    autoreset_mode: &'static str,
    #[pyo3(get)]
    observation_space: Py<PyAny>,
    #[pyo3(get)]
    action_space: Py<PyAny>,
    /// The type and the offset of each array in a row.
    #[pyo3(get)]
    fields: Vec<(Py<PyArrayDescr>, usize)>,
    #[pyo3(get)]
    row_size: usize,
}

/// What Python asks of a `VecEnv`.
trait Envs: Send {
    fn rows(&self) -> &[u8];
    fn pid(&self, id: usize) -> Option<u32>;
    fn step<'py>(&mut self, actions: &Bound<'py, PyAny>) -> PyResult<Stepped<'py>>;
    fn reset(
        &mut self,
        py: Python<'_>,
        ids: &[usize],
        seeds: &[Option<u64>],
    ) -> PyResult<Vec<Failure>>;
    fn infos<'py>(&self, py: Python<'py>, ids: &[usize]) -> PyResult<Bound<'py, PyDict>>;
    fn restart(&mut self, ids: &[usize]) -> procworker::Result<()>;
    fn shutdown(&mut self, grace: Duration) -> procworker::Result<()>;
}

/// Rewards, terminations, truncations, infos, the episodes that ended under `SameStep`, and failures.
type Stepped<'py> = (
    Array<'py, f64>,
    Array<'py, bool>,
    Array<'py, bool>,
    Bound<'py, PyDict>,
    Option<Finals<'py>>,
    Vec<Failure>,
);
/// Some environments, and their final rows side by side.
type Finals<'py> = (Vec<usize>, Array<'py, u8>);
/// An environment, the cause in one line, and the whole report unless its process was stopped on request.
type Failure = (usize, String, Option<String>);
type Array<'py, T> = Bound<'py, PyArray1<T>>;

struct Typed<E: Environment> {
    envs: VecEnv<E>,
    actions: Actions,
    /// True if a step or a reset has raised after it began, so that Python has not seen its results.
    needs_reset: bool,
}

impl Native {
    pub(crate) fn spawn<E: Environment<Element: Send>>(
        py: Python<'_>,
        builder: Builder<E>,
    ) -> PyResult<Self> {
        let builder = procworker::__private::interrupt_when(builder, is_interrupted);
        let envs = detached(py, move || builder.spawn())?.map_err(|error| exception(py, &error))?;
        let (count, space) = (envs.count(), envs.observation_space());
        let fields = spaces::fields(space, ElementType::of::<E::Element>()).ok_or_else(|| {
            let name = any::type_name::<E::Element>();
            PyTypeError::new_err(format!(
                "the element type `{name}` is no number; use one, or describe its fields with `Space::dict`"
            ))
        })?;
        let describe = |it: &spaces::Field| Ok((it.dtype(py)?.unbind(), it.offset));
        let actions = Actions::new::<E::Action>(envs.action_space(), count)?;
        let mode = MODES.into_iter().find(|(mode, _)| *mode == envs.autoreset());
        Ok(Self {
            owner: process::id(),
            count,
            autoreset_mode: mode.expect("each mode has a name").1,
            observation_space: spaces::to_gymnasium(py, &fields)?.unbind(),
            action_space: spaces::to_gymnasium(py, &actions.fields)?.unbind(),
            fields: fields.iter().map(describe).collect::<PyResult<_>>()?,
            row_size: size_of_val(envs.row(0)),
            envs: Mutex::new(Box::new(Typed { envs, actions, needs_reset: false })),
        })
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

    fn step<'py>(&self, actions: &Bound<'py, PyAny>) -> PyResult<Stepped<'py>> {
        self.lock()?.step(actions)
    }

    fn reset(
        &self,
        py: Python<'_>,
        ids: Vec<usize>,
        seeds: Vec<Option<u64>>,
    ) -> PyResult<Vec<Failure>> {
        self.lock()?.reset(py, &ids, &seeds)
    }

    /// The infos of the last step or reset of `ids`.
    fn infos<'py>(&self, py: Python<'py>, ids: Vec<usize>) -> PyResult<Bound<'py, PyDict>> {
        self.lock()?.infos(py, &ids)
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
        let grace = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
        let envs = &mut **self.lock()?;
        py.detach(|| envs.shutdown(grace)).map_err(|error| exception(py, &error))
    }
}

impl<E: Environment<Element: Send>> Typed<E> {
    /// Runs a step or a reset, without the GIL.
    fn run(
        &mut self,
        py: Python<'_>,
        op: impl FnOnce(&mut VecEnv<E>) -> procworker::Result<()> + Send,
    ) -> PyResult<procworker::Result<()>> {
        let outcome = detached(py, || op(&mut self.envs));
        self.needs_reset |= match &outcome {
            Ok(Ok(())) => false,
            Ok(Err(error)) => error.kind() != ErrorKind::Config,
            Err(_) => true,
        };
        outcome
    }

    /// Resets `ids`, and gives the failures of those that have not begun an episode.
    fn try_reset(
        &mut self,
        py: Python<'_>,
        ids: &[usize],
        seeds: &[Option<u64>],
    ) -> PyResult<Vec<(usize, procworker::Error)>> {
        self.run(py, |envs| envs.reset_each(ids, seeds).map(drop))?
            .map_err(|it| exception(py, &it))?;
        let failures = self.envs.failures().iter();
        Ok(failures.filter(|(id, _)| !self.envs.starts()[*id]).cloned().collect())
    }

    fn failures(&self, py: Python<'_>) -> Vec<Failure> {
        let describe = |(id, error): &(usize, procworker::Error)| {
            let report = (error.kind() != ErrorKind::Stopped).then(|| report(py, error));
            (*id, error.to_string(), report)
        };
        self.envs.failures().iter().map(describe).collect()
    }

    /// The episodes that the last step has ended and replaced. Their infos are added to `infos`.
    fn finals<'py>(&self, infos: &Bound<'py, PyDict>) -> PyResult<Option<Finals<'py>>> {
        let (py, count) = (infos.py(), self.envs.count());
        let ids = Vec::from_iter((0..count).filter(|&id| self.envs.final_row(id).is_some()));
        if ids.is_empty() {
            return Ok(None);
        }
        let each = ids.iter().filter_map(|&id| Some((id, self.envs.final_info(id)?)));
        let finals = infos::gather(py, count, each)?.into_any();
        infos::insert(infos, count, &PyString::new(py, "final_info"), finals, ids.iter().copied())?;
        let rows = ids.iter().filter_map(|&id| self.envs.final_row(id)).map(bytemuck::cast_slice);
        let rows = PyArray1::from_vec(py, rows.collect::<Vec<&[u8]>>().concat());
        Ok(Some((ids, rows)))
    }
}

impl<E: Environment<Element: Send>> Envs for Typed<E> {
    fn rows(&self) -> &[u8] {
        bytemuck::cast_slice(self.envs.observations())
    }

    fn pid(&self, id: usize) -> Option<u32> {
        self.envs.pid(id)
    }

    fn step<'py>(&mut self, actions: &Bound<'py, PyAny>) -> PyResult<Stepped<'py>> {
        let py = actions.py();
        let actions = self.actions.read::<E::Action>(actions)?;
        if self.needs_reset {
            return Err(reset_needed(
                py,
                "the last call raised, and its results were lost; reset all environments",
            ));
        }
        self.run(py, move |envs| envs.step(&actions).map(drop))?.map_err(|error| {
            match error.kind() {
                ErrorKind::Config => reset_needed(py, &error.to_string()),
                _ => exception(py, &error),
            }
        })?;
        let steps = self.envs.steps();
        // A step that failed has only the default of an info, which no environment gave.
        let is_real = |id: &usize| {
            self.envs.starts()[*id]
                || self.envs.failures().binary_search_by_key(id, |it| it.0).is_err()
        };
        let each = (0..steps.len()).filter(is_real).map(|id| (id, &steps[id].info));
        let infos = infos::gather(py, steps.len(), each)?;
        let finals = self.finals(&infos)?;
        let rewards = column(py, steps, |step| step.reward.into());
        let (terminated, truncated) =
            (column(py, steps, |it| it.terminated), column(py, steps, |it| it.truncated));
        Ok((rewards, terminated, truncated, infos, finals, self.failures(py)))
    }

    fn reset(
        &mut self,
        py: Python<'_>,
        ids: &[usize],
        seeds: &[Option<u64>],
    ) -> PyResult<Vec<Failure>> {
        let again = Vec::from_iter(self.try_reset(py, ids, seeds)?.into_iter().map(|(id, _)| id));
        let failures = self.failures(py);
        // A reset cannot show a truncation, so one that fails is tried once more.
        if !again.is_empty()
            && let Some((_, error)) = self.try_reset(py, &again, &vec![None; again.len()])?.first()
        {
            self.needs_reset = true;
            return Err(exception(py, error));
        }
        self.needs_reset &= ids.len() < self.envs.count();
        Ok(failures)
    }

    fn infos<'py>(&self, py: Python<'py>, ids: &[usize]) -> PyResult<Bound<'py, PyDict>> {
        let steps = self.envs.steps();
        infos::gather(
            py,
            steps.len(),
            ids.iter().filter_map(|&id| Some((id, &steps.get(id)?.info))),
        )
    }

    fn restart(&mut self, ids: &[usize]) -> procworker::Result<()> {
        self.envs.restart(ids)
    }

    fn shutdown(&mut self, grace: Duration) -> procworker::Result<()> {
        self.envs.shutdown(grace)
    }
}

fn column<'py, I, T: numpy::Element>(
    py: Python<'py>,
    steps: &[Step<I>],
    pick: impl Fn(&Step<I>) -> T,
) -> Array<'py, T> {
    PyArray1::from_slice(py, &Vec::from_iter(steps.iter().map(pick)))
}

fn reset_needed(py: Python<'_>, cause: &str) -> PyErr {
    let exception =
        py.import("gymnasium.error").and_then(|it| it.call_method1("ResetNeeded", (cause,)));
    exception.map_or_else(|failure| failure, PyErr::from_value)
}
