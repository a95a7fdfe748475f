//! A Gymnasium environment in its worker.
//!
//! An exception of its `step` or `reset` is no failure of the engine's. It goes to the caller in the [`Report`], and
//! the environment lives on, as it would in the caller's own process.

use super::object::{Object, Side};
use super::row::RowWriter;
use crate::modules;
use procworker::__private::Exception;
use procworker::Sealed;
use procworker::vec_env::{Environment, Fallible, Space, Step, Value};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether the `close` of any environment of this process has raised.
pub(super) static HAS_FAILED_TO_CLOSE: AtomicBool = AtomicBool::new(false);

pub(super) struct HostedEnv {
    index: usize,
    env: Py<PyAny>,
    /// Its `Hosted` from `_hosted.py`.
    hosted: Py<PyAny>,
    space: Space,
    writer: Option<RowWriter>,
    sends_final_observations: bool,
}

/// What a step or a reset gives, beside the row and the flags.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    /// The reward as Python gave it. The engine's own is only an `f32`.
    pub(super) reward: f64,
    /// `None` for an info that is empty.
    pub(super) info: Option<Object>,
    /// The loose parts, if the space has any. For the last step before a reset in the same step, it is all of the
    /// observation, as the environment has given that.
    pub(super) observation: Option<Box<Object>>,
    pub(super) raised: Option<Box<Exception>>,
}

/// What all environments are built from. Each build decodes it, so the pickles lie in shared memory.
#[derive(Serialize, Deserialize)]
pub(super) struct Recipes {
    pickles: Sealed<u8>,
    /// Where the setup lies in the pickles, and then where each maker does.
    places: Sealed<[usize; 2]>,
    sends_final_observations: bool,
}

impl Recipes {
    pub(super) fn new(
        setup: &[u8],
        makers: &[PyBackedBytes],
        sends_final_observations: bool,
    ) -> procworker::Result<Self> {
        let mut pickles = Vec::new();
        let mut places = Vec::new();
        // A maker that comes many times is one object.
        let mut stored = HashMap::new();
        for pickle in std::iter::once(setup).chain(makers.iter().map(AsRef::as_ref)) {
            places.push(*stored.entry(pickle.as_ptr()).or_insert_with(|| {
                pickles.extend_from_slice(pickle);
                [pickles.len() - pickle.len(), pickles.len()]
            }));
        }
        Ok(Self {
            pickles: Sealed::from_slice(&pickles)?,
            places: Sealed::from_slice(&places)?,
            sends_final_observations,
        })
    }

    fn pickle(&self, number: usize) -> &[u8] {
        let [start, end] = self.places[number];
        &self.pickles[start..end]
    }
}

impl HostedEnv {
    pub(super) fn build(index: usize, recipes: Recipes) -> Fallible<Self> {
        Ok(attempt(index, |py| {
            static SET_UP: PyOnceLock<()> = PyOnceLock::new();
            let set_up =
                || modules::get(py, "_setup", "apply")?.call1((recipes.pickle(0),)).map(drop);
            SET_UP.get_or_try_init(py, set_up)?;

            let hosted =
                modules::get(py, "_hosted", "Hosted")?.call1((index, recipes.pickle(index + 1)))?;
            let layout = hosted.getattr("layout")?;
            let description: String = layout.call_method0("describe")?.extract()?;
            Ok(Self {
                index,
                env: hosted.getattr("env")?.unbind(),
                hosted: hosted.unbind(),
                space: Space::opaque(layout.getattr("row_size")?.extract()?, description),
                writer: RowWriter::of(&layout)?,
                sends_final_observations: recipes.sends_final_observations,
            })
        })?)
    }

    /// Runs a function on the environment. `call` is a pair of that function and its further arguments.
    pub(super) fn apply(&self, call: &Object) -> Result<Object, Exception> {
        attempt(self.index, |py| {
            let (function, mut args): (Bound<'_, PyAny>, Vec<Bound<'_, PyAny>>) =
                call.to_python(py, Side::Worker)?.extract()?;
            args.insert(0, self.env.bind(py).clone());
            Object::of(&function.call1(PyTuple::new(py, args)?)?, Side::Worker)
        })
    }

    fn start(&self, seed: Option<u64>, options: Option<&Value>, row: &mut [u8]) -> Report {
        let started = attempt(self.index, |py| {
            let keywords = PyDict::new(py);
            if let Some(seed) = seed {
                keywords.set_item("seed", seed)?;
            }
            if let Some(options) = options {
                keywords.set_item("options", Object::read_value(py, options, Side::Worker)?)?;
            }
            let result =
                self.env.bind(py).call_method(intern!(py, "reset"), (), Some(&keywords))?;
            let [observation, info] =
                self.unpack(&result, "reset", "an observation and an info")?;
            self.report(&observation, &info, row)
        });
        started.unwrap_or_else(Report::of_exception)
    }

    fn try_step(&self, py: Python<'_>, action: &Object, row: &mut [u8]) -> PyResult<Step<Report>> {
        let action = action.to_python(py, Side::Worker)?;
        let result = self.env.bind(py).call_method1(intern!(py, "step"), (action,))?;
        let wanted = "an observation, a reward, two flags and an info";
        let [observation, reward, terminated, truncated, info] =
            self.unpack(&result, "step", wanted)?;
        let mut step = Step {
            reward: 0.0,
            terminated: terminated.is_truthy()?,
            truncated: truncated.is_truthy()?,
            info: self.report(&observation, &info, row)?,
        };
        // An array of one number will do too.
        let number = reward.extract().or_else(|_| reward.call_method0("item")?.extract());
        step.info.reward = number.map_err(|_| self.misfit("reward", &reward, "a number"))?;
        if step.is_last() && self.sends_final_observations {
            step.info.observation = Some(Object::of(&observation, Side::Worker)?.into());
        }
        Ok(step)
    }

    /// The `N` values that a `method` has returned.
    fn unpack<'py, const N: usize>(
        &self,
        result: &Bound<'py, PyAny>,
        method: &str,
        wanted: &str,
    ) -> PyResult<[Bound<'py, PyAny>; N]> {
        let values = match result.cast::<PyTuple>() {
            Ok(tuple) => <&[_; N]>::try_from(tuple.as_slice()).ok().cloned(),
            Err(_) => result.extract().ok(),
        };
        values.ok_or_else(|| self.misfit(method, result, wanted))
    }

    /// Also writes the observation into the `row`.
    fn report(
        &self,
        observation: &Bound<'_, PyAny>,
        info: &Bound<'_, PyAny>,
        row: &mut [u8],
    ) -> PyResult<Report> {
        let py = observation.py();
        let mut report = Report::default();
        if self.writer.as_ref().and_then(|writer| writer.write(observation, row)).is_none() {
            let packed = self.hosted.bind(py).call_method1(intern!(py, "pack"), (observation,))?;
            let (bytes, loose): (PyBackedBytes, Bound<'_, PyAny>) = packed.extract()?;
            row.copy_from_slice(&bytes);
            if loose.is_truthy()? {
                report.observation = Some(Object::of(&loose, Side::Worker)?.into());
            }
        }
        let dict = info.cast::<PyDict>().map_err(|_| self.misfit("info", info, "a dict"))?;
        if !dict.is_empty() {
            report.info = Some(Object::of(info, Side::Worker)?);
        }
        Ok(report)
    }

    fn misfit(&self, what: &str, found: &Bound<'_, PyAny>, wanted: &str) -> PyErr {
        let index = self.index;
        PyTypeError::new_err(format!(
            "the {what} of environment {index} gave {found:?}; give {wanted}"
        ))
    }
}

impl Report {
    fn of_exception(exception: Exception) -> Self {
        Self { raised: Some(exception.into()), ..Self::default() }
    }
}

impl Environment for HostedEnv {
    type Element = u8;
    type Action = Object;
    type Info = Report;

    fn observation_space(&self) -> Space {
        self.space.clone()
    }

    /// The caller compares Gymnasium's own action spaces, so this one is a stand-in.
    fn action_space(&self) -> Space {
        Space::opaque(0, "any object")
    }

    fn reset(&mut self, seed: Option<u64>, row: &mut [u8]) -> Fallible<Report> {
        Ok(self.start(seed, None, row))
    }

    fn reset_with_options(
        &mut self,
        seed: Option<u64>,
        options: &Value,
        row: &mut [u8],
    ) -> Fallible<Report> {
        Ok(self.start(seed, Some(options), row))
    }

    fn step(&mut self, action: &Object, row: &mut [u8]) -> Fallible<Step<Report>> {
        let stepped = attempt(self.index, |py| self.try_step(py, action, row));
        Ok(stepped.unwrap_or_else(|exception| Step {
            info: Report::of_exception(exception),
            ..Step::default()
        }))
    }

    fn get_attr(&self, name: &str) -> Fallible<Value> {
        Ok(attempt(self.index, |py| {
            let found = self.env.bind(py).call_method1("get_wrapper_attr", (name,))?;
            Object::value_of(&found, Side::Worker)
        })?)
    }

    fn set_attr(&mut self, name: &str, value: &Value) -> Fallible<()> {
        Ok(attempt(self.index, |py| {
            let value = Object::read_value(py, value, Side::Worker)?;
            self.env.bind(py).call_method1("set_wrapper_attr", (name, value)).map(drop)
        })?)
    }
}

impl Drop for HostedEnv {
    fn drop(&mut self) {
        Python::attach(|py| {
            let env = self.env.bind(py);
            if let Err(error) = env.call_method0("close") {
                error.write_unraisable(py, Some(env));
                HAS_FAILED_TO_CLOSE.store(true, Relaxed);
            }
            // Without the GIL, these references would be released only later, and perhaps never.
            self.env = py.None();
            self.hosted = py.None();
        });
    }
}

/// Runs `body` with the GIL, and packs what it raises as an exception of the environment `index`.
fn attempt<T>(index: usize, body: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, Exception> {
    Python::attach(|py| {
        body(py).map_err(|error| {
            let pack = || {
                let pack = modules::get(py, "_pickles", "pack_exception")?;
                pack.call1((error.clone_ref(py).into_value(py), index))?.extract()
            };
            // Packing fails if the package cannot be imported here.
            let (text, bytes) = pack().unwrap_or_else(|_| (error.to_string(), Vec::new()));
            Exception { text, bytes }
        })
    })
}
