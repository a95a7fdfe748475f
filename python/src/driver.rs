//! Does with a `VecEnv` what Python asks for, and lets go of the GIL while that waits.

use crate::batch::{Array, Batch, InfoForm, gather};
use crate::errors::{detached, exception, gymnasium_error, wait};
use crate::language::Language;
use numpy::{PyArray1, PyArrayMethods};
use procworker::vec_env::{Image, Value, VecEnv};
use procworker::{Error, ErrorKind};
use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::collections::BTreeSet;
use std::time::Duration;

/// A [`Driver`] of any type. `Native` in `_vector_env.py` has the same methods.
pub(crate) trait Envs: Send {
    fn rows(&self) -> &[u8];
    fn pid(&self, id: usize) -> Option<u32>;
    fn step<'py>(&mut self, actions: &Bound<'py, PyAny>, form: InfoForm) -> PyResult<Batch<'py>>;
    fn send(&mut self, ids: &[usize], actions: &Bound<'_, PyAny>) -> PyResult<()>;
    fn recv<'py>(
        &mut self,
        py: Python<'py>,
        count: Option<usize>,
        limit: Duration,
    ) -> PyResult<Received<'py>>;
    fn reset<'py>(
        &mut self,
        py: Python<'py>,
        ids: &[usize],
        seeds: &[Option<u64>],
        options: Option<&Bound<'py, PyDict>>,
        form: InfoForm,
    ) -> PyResult<Batch<'py>>;
    fn render<'py>(&mut self, py: Python<'py>, ids: &[usize]) -> PyResult<Objects<'py>>;
    fn get_attr<'py>(
        &mut self,
        py: Python<'py>,
        ids: &[usize],
        name: &str,
    ) -> PyResult<Objects<'py>>;
    fn set_attr(&mut self, ids: &[usize], name: &str, value: &Bound<'_, PyAny>) -> PyResult<()>;
    fn apply<'py>(&mut self, ids: &[usize], call: &Bound<'py, PyAny>) -> PyResult<Objects<'py>>;
    fn restart(&mut self, ids: &[usize]) -> procworker::Result<()>;
    fn shutdown(&mut self, grace: Duration) -> procworker::Result<()>;
}

/// Some environments, their rows side by side, and the rest of their results.
pub(crate) type Received<'py> = (Vec<usize>, Array<'py, u8>, Batch<'py>);
pub(crate) type Objects<'py> = Vec<Bound<'py, PyAny>>;

pub(crate) struct Driver<L: Language> {
    envs: VecEnv<L::Env>,
    language: L,
    /// When a step or a reset raises after it has begun, Python does not see its results. These environments have
    /// not been reset since.
    need_reset: BTreeSet<usize>,
}

impl<L: Language> Driver<L> {
    pub(crate) fn new(envs: VecEnv<L::Env>, language: L) -> Self {
        Self { envs, language, need_reset: BTreeSet::new() }
    }

    fn note_lost_results(&mut self) {
        self.need_reset.extend(0..self.envs.count());
    }

    /// Runs a step or a reset.
    fn run(
        &mut self,
        py: Python<'_>,
        op: impl FnOnce(&mut VecEnv<L::Env>) -> procworker::Result<()> + Send,
    ) -> PyResult<procworker::Result<()>> {
        let outcome = detached(py, || op(&mut self.envs));
        let has_lost_results = match &outcome {
            Ok(Ok(())) => false,
            Ok(Err(error)) => error.kind() != ErrorKind::Config,
            Err(_) => true,
        };
        if has_lost_results {
            self.note_lost_results();
        }
        outcome
    }

    /// Resets `ids`, and gives the failures of those that have not begun an episode.
    fn try_reset(
        &mut self,
        py: Python<'_>,
        ids: &[usize],
        seeds: &[Option<u64>],
        options: Option<&Value>,
    ) -> PyResult<Vec<(usize, Error)>> {
        let outcome = self.run(py, |envs| match options {
            Some(options) => envs.reset_with_options(ids, seeds, options).map(drop),
            None => envs.reset_each(ids, seeds).map(drop),
        });
        outcome?.map_err(|error| exception(py, &error))?;
        let failures = self.envs.failures().iter();
        Ok(failures.filter(|(id, _)| !self.envs.starts()[*id]).cloned().collect())
    }

    fn check_in_step(&self, py: Python<'_>) -> PyResult<()> {
        if self.need_reset.is_empty() {
            return Ok(());
        }
        let cause = "the last call raised, and its results were lost; reset all environments";
        Err(gymnasium_error(py, "ResetNeeded", (cause,)))
    }

    /// The exception for a step that has failed with `error`.
    fn refusal(&self, py: Python<'_>, error: &Error) -> PyErr {
        match error.kind() {
            ErrorKind::Config if self.envs.unanswered() > 0 => {
                gymnasium_error(py, "AlreadyPendingCallError", (error.to_string(), "step"))
            }
            ErrorKind::Config => gymnasium_error(py, "ResetNeeded", (error.to_string(),)),
            _ => exception(py, error),
        }
    }

    /// As [`gather`]. If that raises, the results of all of the `members` are lost.
    fn batch<'py>(
        &mut self,
        py: Python<'py>,
        size: usize,
        members: impl Iterator<Item = (usize, usize)>,
        failures: Option<&[(usize, Error)]>,
        form: InfoForm,
    ) -> PyResult<Batch<'py>> {
        let failures = failures.unwrap_or(self.envs.failures());
        let batch = gather::<L>(py, &self.envs, size, members, failures, form);
        if batch.is_err() {
            self.note_lost_results();
        }
        batch
    }
}

impl<L: Language> Envs for Driver<L> {
    fn rows(&self) -> &[u8] {
        bytemuck::cast_slice(self.envs.observations())
    }

    fn pid(&self, id: usize) -> Option<u32> {
        self.envs.pid(id)
    }

    fn step<'py>(&mut self, actions: &Bound<'py, PyAny>, form: InfoForm) -> PyResult<Batch<'py>> {
        let py = actions.py();
        let count = self.envs.count();
        let actions = self.language.actions(actions, count)?;
        self.check_in_step(py)?;
        let outcome = self.run(py, move |envs| envs.step(&actions).map(drop))?;
        outcome.map_err(|error| self.refusal(py, &error))?;
        self.batch(py, count, (0..count).enumerate(), None, form)
    }

    fn send(&mut self, ids: &[usize], actions: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = actions.py();
        let actions = self.language.actions(actions, ids.len())?;
        self.check_in_step(py)?;
        let envs = &mut self.envs;
        py.detach(move || envs.send(ids, &actions)).map_err(|error| self.refusal(py, &error))
    }

    fn recv<'py>(
        &mut self,
        py: Python<'py>,
        count: Option<usize>,
        limit: Duration,
    ) -> PyResult<Received<'py>> {
        self.check_in_step(py)?;
        let open = self.envs.unanswered();
        let count = count.unwrap_or(open.max(1));
        if count > open {
            let cause =
                format!("cannot wait for {count} environment(s): `send` has started {open}");
            return Err(gymnasium_error(py, "NoAsyncCallError", (cause, "step")));
        }
        detached(py, || self.envs.wait_for(count, limit))?.map_err(|error| match error.kind() {
            ErrorKind::Timeout if !error.state_lost() => PyTimeoutError::new_err(error.to_string()),
            _ => exception(py, &error),
        })?;
        let ready = self.envs.recv_exactly(count).map_err(|error| exception(py, &error))?;
        let mut ids = Vec::from_iter(ready.iter().map(|one| one.id));
        ids.sort_unstable();
        let rows = Vec::from_iter(ids.iter().map(|&id| bytemuck::cast_slice(self.envs.row(id))));
        let rows = PyArray1::from_vec(py, <[&[u8]]>::concat(&rows));
        let batch =
            self.batch(py, count, ids.iter().copied().enumerate(), None, InfoForm::Merged)?;
        Ok((ids, rows, batch))
    }

    fn reset<'py>(
        &mut self,
        py: Python<'py>,
        ids: &[usize],
        seeds: &[Option<u64>],
        options: Option<&Bound<'py, PyDict>>,
        form: InfoForm,
    ) -> PyResult<Batch<'py>> {
        let options = match options {
            Some(options) => self.language.options(options)?,
            None => None,
        };
        let count = self.envs.count();
        let open = self.envs.unanswered();
        if open > 0 && ids.len() == count {
            // Their episodes are about to end, so their steps no longer matter.
            wait(py, || self.envs.recv(open).map(drop))?;
        }
        let unstarted = self.try_reset(py, ids, seeds, options.as_ref())?;
        let failures = self.envs.failures().to_vec();
        // A reset cannot show a truncation, so one that fails is tried once more.
        let again = Vec::from_iter(unstarted.into_iter().map(|(id, _)| id));
        if !again.is_empty() {
            let unstarted =
                self.try_reset(py, &again, &vec![None; again.len()], options.as_ref())?;
            if let Some((_, error)) = unstarted.first() {
                self.note_lost_results();
                return Err(exception(py, error));
            }
        }
        for id in ids {
            self.need_reset.remove(id);
        }
        self.batch(py, count, ids.iter().map(|&id| (id, id)), Some(&failures), form)
    }

    fn render<'py>(&mut self, py: Python<'py>, ids: &[usize]) -> PyResult<Objects<'py>> {
        let to_array = |image: Option<Image>| {
            let Some(image) = image else { return Ok(py.None().into_bound(py)) };
            let flat = PyArray1::from_slice(py, image.pixels().as_flattened());
            Ok(flat.reshape([image.height(), image.width(), 3])?.into_any())
        };
        wait(py, || self.envs.render(ids))?.into_iter().map(to_array).collect()
    }

    fn get_attr<'py>(
        &mut self,
        py: Python<'py>,
        ids: &[usize],
        name: &str,
    ) -> PyResult<Objects<'py>> {
        let values = detached(py, || self.envs.get_attr(ids, name))?;
        let values = values.map_err(|error| L::attribute_error(py, &error))?;
        values.iter().map(|value| L::from_value(py, value)).collect()
    }

    fn set_attr(&mut self, ids: &[usize], name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = value.py();
        let value = L::to_value(value)?;
        let outcome = detached(py, || self.envs.set_attr(ids, name, value))?;
        outcome.map_err(|error| L::attribute_error(py, &error))
    }

    fn apply<'py>(&mut self, ids: &[usize], call: &Bound<'py, PyAny>) -> PyResult<Objects<'py>> {
        L::apply(&mut self.envs, ids, call)
    }

    fn restart(&mut self, ids: &[usize]) -> procworker::Result<()> {
        self.envs.restart(ids)
    }

    fn shutdown(&mut self, grace: Duration) -> procworker::Result<()> {
        self.envs.shutdown(grace)
    }
}
