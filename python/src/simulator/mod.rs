//! Environments that are written in Rust.

mod actions;
mod numbers;
mod plain;
mod spaces;

use crate::errors::{exception, spawn, wait};
use crate::language::Language;
use crate::modules;
use crate::native::Native;
use crate::options::Options;
use actions::Actions;
use plain::Plain;
use procworker::vec_env::{ElementType, Environment, Value, VecEnv};
use procworker::{Error, ErrorKind};
use pyo3::exceptions::{PyAttributeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use std::any;
use std::marker::PhantomData;

struct Rust<E> {
    actions: Actions,
    option_names: Vec<String>,
    environment: PhantomData<fn() -> E>,
}

/// The key of an info that is no struct or map.
const BARE_KEY: &str = "info";

/// Spawns the environments, and gives their `ProcessVectorEnv`.
pub(crate) fn vector_env<E: Environment<Element: Send>>(
    py: Python<'_>,
    options: Options<E>,
) -> PyResult<Bound<'_, PyAny>> {
    let class = modules::get(py, "_vector_env", "ProcessVectorEnv")?;
    let mut envs = spawn(py, options.builder)?;
    let layout = layout(py, &envs)?;
    let actions = Actions::new::<E::Action>(envs.action_space())?;
    let action_space = spaces::to_gymnasium(py, &actions.fields)?;
    let (option_names, render_fps) = wait(py, || envs.call(&[0], (), describe))?.remove(0);

    let native = Native::new(envs, Rust::<E> { actions, option_names, environment: PhantomData });
    let vector_env = class.call1((native, layout, action_space, options.copy))?;
    vector_env.setattr("render_mode", options.render_mode)?;
    if let Some(render_fps) = render_fps {
        vector_env
            .getattr("metadata")?
            .set_item("render_fps", Rust::<E>::from_value(py, &render_fps)?)?;
    }
    Ok(vector_env)
}

/// The names of an environment's options, and its attribute `render_fps`.
fn describe<E: Environment>(env: &mut E, (): &()) -> (Vec<String>, Option<Value>) {
    let names = env.option_names().iter().map(|&name| name.into()).collect();
    (names, env.get_attr("render_fps").ok())
}

/// The `Layout` of the environments' rows.
fn layout<'py, E: Environment>(py: Python<'py>, envs: &VecEnv<E>) -> PyResult<Bound<'py, PyAny>> {
    let fields = spaces::fields(envs.observation_space(), ElementType::of::<E::Element>());
    let fields = fields.ok_or_else(|| {
        let name = any::type_name::<E::Element>();
        PyTypeError::new_err(format!(
            "the element type `{name}` is no number; use one, or describe its fields with `Space::dict`"
        ))
    })?;
    let places = fields.iter().map(|field| Ok((field.dtype(py)?, field.offset)));
    let places = places.collect::<PyResult<Vec<_>>>()?;
    let space = spaces::to_gymnasium(py, &fields)?;
    modules::get(py, "_layout", "Layout")?.call1((space, places, size_of_val(envs.row(0))))
}

impl<E: Environment<Element: Send>> Language for Rust<E> {
    type Env = E;

    fn actions(&self, batch: &Bound<'_, PyAny>, count: usize) -> PyResult<Vec<E::Action>> {
        self.actions.read(batch, count)
    }

    fn options(&self, options: &Bound<'_, PyDict>) -> PyResult<Option<Value>> {
        for key in options.keys() {
            if !key.extract().is_ok_and(|name: String| self.option_names.contains(&name)) {
                let known = [&self.option_names[..], &["reset_mask".into()]].concat();
                let cause = format!("the option {key:?} is unknown; there are {known:?}");
                return Err(PyValueError::new_err(cause));
            }
        }
        (!options.is_empty()).then(|| Self::to_value(options)).transpose()
    }

    fn to_value(object: &Bound<'_, PyAny>) -> PyResult<Value> {
        Value::new(&Plain::of(object)?).map_err(|error| exception(object.py(), &error))
    }

    fn from_value<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
        let plain: Plain = value.get().map_err(|error| exception(py, &error))?;
        Ok(pythonize::pythonize(py, &plain)?)
    }

    fn info<'py>(py: Python<'py>, info: &E::Info) -> PyResult<Option<Bound<'py, PyAny>>> {
        if size_of::<E::Info>() == 0 {
            return Ok(None);
        }
        let dict = match pythonize::pythonize(py, info)?.cast_into::<PyDict>() {
            Ok(dict) => dict,
            Err(other) => {
                let dict = PyDict::new(py);
                dict.set_item(BARE_KEY, other.into_inner())?;
                dict
            }
        };
        tidy(&dict)?;
        Ok(Some(dict.into_any()))
    }

    fn attribute_error(py: Python<'_>, error: &Error) -> PyErr {
        match error.kind() {
            ErrorKind::Failed if !error.state_lost() => {
                PyAttributeError::new_err(error.to_string())
            }
            _ => exception(py, error),
        }
    }
}

/// Takes each `None` out of an info, and makes an array of each sequence of numbers.
fn tidy(info: &Bound<'_, PyDict>) -> PyResult<()> {
    for (key, value) in Vec::from_iter(info) {
        if value.is_none() {
            info.del_item(key)?;
        } else if let Ok(inner) = value.cast::<PyDict>() {
            tidy(inner)?;
        } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
            let to_array = modules::get(info.py(), "_arrays", "array_if_numeric")?;
            info.set_item(key, to_array.call1((value,))?)?;
        }
    }
    Ok(())
}
