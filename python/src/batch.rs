//! Gathers what some environments have given into the arrays and dicts of Gymnasium.

use crate::errors::report;
use crate::infos::{self, Column};
use crate::language::Language;
use numpy::PyArray1;
use procworker::vec_env::VecEnv;
use procworker::{Error, ErrorKind};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

pub(crate) type Array<'py, T> = Bound<'py, PyArray1<T>>;

// Python gets each of these structs as a tuple, so their fields have no names.

/// The results of a step or a reset, but for the rows.
#[derive(IntoPyObject)]
pub(crate) struct Batch<'py>(
    /// The rewards.
    Array<'py, f64>,
    /// The terminations.
    Array<'py, bool>,
    /// The truncations.
    Array<'py, bool>,
    /// The infos.
    Bound<'py, PyDict>,
    Option<Extras<'py>>,
);

/// What only some steps have. `Extras` in `_vector_env.py` is its other side.
#[derive(IntoPyObject)]
struct Extras<'py>(Vec<Loose<'py>>, Vec<Final<'py>>, Vec<Failure>);

/// A place in the batch, its environment, and the parts of the observation that are not in the row.
type Loose<'py> = (usize, usize, Bound<'py, PyAny>);

/// A place in the batch, its environment, and the last observation of an episode: as a row, or else whole.
type Final<'py> = (usize, usize, Option<Array<'py, u8>>, Option<Bound<'py, PyAny>>);

/// A place in the batch, its environment, the error's text, and its whole report unless it was only stopped.
type Failure = (usize, usize, String, Option<String>);

/// How a batch has its infos.
#[derive(Clone, Copy)]
pub(crate) enum InfoForm {
    /// As Gymnasium has them.
    Merged,
    /// Under the one key `each`, which has a dict from places to the environments' own dicts.
    Separate,
}

impl InfoForm {
    fn of<'py>(
        self,
        py: Python<'py>,
        size: usize,
        dicts: Column<'py>,
    ) -> PyResult<Bound<'py, PyDict>> {
        match self {
            Self::Merged => infos::merge(py, size, &dicts),
            Self::Separate => [("each", dicts.into_py_dict(py)?)].into_py_dict(py),
        }
    }
}

/// The batch that has `size` places. `members` has each place that is taken, with its environment.
pub(crate) fn gather<'py, L: Language>(
    py: Python<'py>,
    envs: &VecEnv<L::Env>,
    size: usize,
    members: impl Iterator<Item = (usize, usize)>,
    failures: &[(usize, Error)],
    form: InfoForm,
) -> PyResult<Batch<'py>> {
    let mut rewards = vec![0.0; size];
    let mut terminations = vec![false; size];
    let mut truncations = vec![false; size];
    let mut dicts = Column::new();
    let mut final_dicts = Column::new();
    let mut loose = Vec::new();
    let mut finals = Vec::new();
    let mut failed = Vec::new();
    for (place, id) in members {
        let step = &envs.steps()[id];
        let final_info = envs.final_info(id);
        rewards[place] = L::reward(step, final_info);
        terminations[place] = step.terminated;
        truncations[place] = step.truncated;
        let failure = failures.binary_search_by_key(&id, |(id, _)| *id).ok();
        if let Some(index) = failure {
            let error = &failures[index].1;
            let report = (error.kind() != ErrorKind::Stopped).then(|| report(py, error));
            failed.push((place, id, error.to_string(), report));
        }
        if let Some((info, row)) = final_info.zip(envs.final_row(id)) {
            if let Some(dict) = L::info(py, info)? {
                final_dicts.push((place, dict));
            }
            let whole = L::observation(py, info)?;
            let row = whole.is_none().then(|| PyArray1::from_slice(py, bytemuck::cast_slice(row)));
            finals.push((place, id, row, whole));
        }
        // A step that failed has only the default of an info, which no environment gave.
        if failure.is_none() || envs.starts()[id] {
            if let Some(dict) = L::info(py, &step.info)? {
                dicts.push((place, dict));
            }
            if let Some(parts) = L::observation(py, &step.info)? {
                loose.push((place, id, parts));
            }
        }
    }
    let infos = form.of(py, size, dicts)?;
    if !finals.is_empty() {
        let final_infos = form.of(py, size, final_dicts)?.into_any();
        let places = finals.iter().map(|(place, ..)| *place);
        infos::insert(&infos, size, intern!(py, "final_info"), final_infos, places)?;
    }
    let has_extras = !(loose.is_empty() && finals.is_empty() && failed.is_empty());
    Ok(Batch(
        PyArray1::from_slice(py, &rewards),
        PyArray1::from_slice(py, &terminations),
        PyArray1::from_slice(py, &truncations),
        infos,
        has_extras.then_some(Extras(loose, finals, failed)),
    ))
}
