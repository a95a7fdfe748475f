//! Any Python object as a message. What actions and infos are usually made of needs no pickle, which would take
//! longer than a simple environment's step.

use crate::arrays::{Contents, Dtype, Scalar};
use crate::errors::exception;
use crate::modules;
use procworker::vec_env::Value;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde::{Deserialize, Serialize};

/// It arrives with the same types. No instance of a subclass takes any form but the last.
#[derive(Serialize, Deserialize)]
pub(super) enum Object {
    None,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Scalar(Scalar),
    Array(Dtype, Vec<usize>, Vec<u8>),
    List(Vec<Object>),
    Tuple(Vec<Object>),
    Dict(Vec<(Object, Object)>),
    Pickle(Vec<u8>),
}

/// The process that this is.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Caller,
    Worker,
}

/// Past so many members, an object is pickled whole. That bounds the recursion, and the work for one that holds
/// itself.
const MOST_MEMBERS: usize = 256;
const DEEPEST: usize = 8;

/// Why an object was not taken apart.
enum Stop {
    TooLarge,
    Raised(PyErr),
}

impl Object {
    pub(super) fn of(object: &Bound<'_, PyAny>, side: Side) -> PyResult<Self> {
        match Self::take_apart(object, side, &mut { MOST_MEMBERS }, 0) {
            Ok(object) => Ok(object),
            Err(Stop::TooLarge) => Self::pickle(object, side),
            Err(Stop::Raised(error)) => Err(error),
        }
    }

    fn take_apart(
        object: &Bound<'_, PyAny>,
        side: Side,
        room: &mut usize,
        depth: usize,
    ) -> Result<Self, Stop> {
        if let Some(leaf) = Self::leaf(object) {
            return Ok(leaf);
        }
        let mut inner = |member: Bound<'_, PyAny>| {
            *room = room.checked_sub(1).filter(|_| depth < DEEPEST).ok_or(Stop::TooLarge)?;
            Self::take_apart(&member, side, room, depth + 1)
        };
        if let Ok(dict) = object.cast_exact::<PyDict>() {
            let entries = dict.iter().map(|(key, value)| Ok((inner(key)?, inner(value)?)));
            entries.collect::<Result<_, _>>().map(Self::Dict)
        } else if let Ok(tuple) = object.cast_exact::<PyTuple>() {
            tuple.iter().map(inner).collect::<Result<_, _>>().map(Self::Tuple)
        } else if let Ok(list) = object.cast_exact::<PyList>() {
            list.iter().map(inner).collect::<Result<_, _>>().map(Self::List)
        } else {
            Self::pickle(object, side).map_err(Stop::Raised)
        }
    }

    /// `None` unless it is a number, a string, an array or `None`, and has a form of its own.
    fn leaf(object: &Bound<'_, PyAny>) -> Option<Self> {
        if let Ok(text) = object.cast_exact::<PyString>() {
            Some(Self::Text(text.to_str().ok()?.into()))
        } else if let Ok(float) = object.cast_exact::<PyFloat>() {
            Some(Self::Float(float.value()))
        } else if let Ok(integer) = object.cast_exact::<PyInt>() {
            integer.extract().ok().map(Self::Integer)
        } else if let Ok(flag) = object.cast_exact::<PyBool>() {
            Some(Self::Bool(flag.is_true()))
        } else if object.is_none() {
            Some(Self::None)
        } else {
            let array = |array: Contents<'_>| {
                Self::Array(array.dtype, array.shape.into(), array.bytes.into())
            };
            Scalar::of_numpy(object).map(Self::Scalar).or_else(|| Contents::read(object, array))
        }
    }

    fn pickle(object: &Bound<'_, PyAny>, side: Side) -> PyResult<Self> {
        let name = match side {
            Side::Caller => "to_worker",
            Side::Worker => "to_caller",
        };
        let bytes = modules::get(object.py(), "_pickles", name)?.call1((object,))?;
        Ok(Self::Pickle(bytes.cast::<PyBytes>()?.as_bytes().into()))
    }

    pub(super) fn to_python<'py>(
        &self,
        py: Python<'py>,
        side: Side,
    ) -> PyResult<Bound<'py, PyAny>> {
        let each = |members: &[Self]| -> PyResult<Vec<_>> {
            members.iter().map(|member| member.to_python(py, side)).collect()
        };
        match self {
            Self::None => Ok(py.None().into_bound(py)),
            Self::Bool(flag) => flag.into_bound_py_any(py),
            Self::Integer(integer) => integer.into_bound_py_any(py),
            Self::Float(float) => float.into_bound_py_any(py),
            Self::Text(text) => text.into_bound_py_any(py),
            Self::Scalar(scalar) => scalar.to_numpy(py),
            Self::Array(dtype, shape, bytes) => {
                Contents { dtype: *dtype, shape, bytes }.to_numpy(py)
            }
            Self::List(members) => Ok(PyList::new(py, each(members)?)?.into_any()),
            Self::Tuple(members) => Ok(PyTuple::new(py, each(members)?)?.into_any()),
            Self::Dict(entries) => {
                let dict = PyDict::new(py);
                for (key, value) in entries {
                    dict.set_item(key.to_python(py, side)?, value.to_python(py, side)?)?;
                }
                Ok(dict.into_any())
            }
            Self::Pickle(bytes) => {
                let name = match side {
                    Side::Caller => "from_worker",
                    Side::Worker => "from_caller",
                };
                modules::get(py, "_pickles", name)?.call1((PyBytes::new(py, bytes),))
            }
        }
    }

    /// The same as an option or an attribute.
    pub(super) fn value_of(object: &Bound<'_, PyAny>, side: Side) -> PyResult<Value> {
        Value::new(&Self::of(object, side)?).map_err(|error| exception(object.py(), &error))
    }

    /// Undoes [`Self::value_of`].
    pub(super) fn read_value<'py>(
        py: Python<'py>,
        value: &Value,
        side: Side,
    ) -> PyResult<Bound<'py, PyAny>> {
        value.get::<Self>().map_err(|error| exception(py, &error))?.to_python(py, side)
    }
}
