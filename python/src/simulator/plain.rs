//! The options and attributes of a Rust simulator, on their way between Python and a `Value`.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A key of a dict. It is encoded as the value inside it.
#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(untagged)]
pub(super) enum Key {
    Integer(i64),
    Text(String),
}

/// Any value that a simulator can take. It is encoded as the value inside it.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Plain {
    None,
    Bool(bool),
    Integer(i64),
    LargeInteger(u64),
    Float(f64),
    Text(String),
    List(Vec<Plain>),
    Map(BTreeMap<Key, Plain>),
}

/// Only a value that holds itself is likely to nest deeper.
const DEEPEST: usize = 100;

impl Plain {
    pub(super) fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::at_depth(object, 0)
    }

    fn at_depth(object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Self> {
        if depth > DEEPEST {
            return Err(PyValueError::new_err(format!(
                "the value is nested more than {DEEPEST} deep"
            )));
        }
        let inner = |object: Bound<'_, PyAny>| Self::at_depth(&object, depth + 1);
        Ok(if object.is_none() {
            Self::None
        } else if object.is_instance_of::<PyBool>() {
            Self::Bool(object.extract()?)
        } else if object.is_instance_of::<PyInt>() {
            object
                .extract()
                .map(Self::Integer)
                .or_else(|_| object.extract().map(Self::LargeInteger))?
        } else if object.is_instance_of::<PyFloat>() {
            Self::Float(object.extract()?)
        } else if object.is_instance_of::<PyString>() {
            Self::Text(object.extract()?)
        } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            Self::List(object.try_iter()?.map(|item| inner(item?)).collect::<PyResult<_>>()?)
        } else if let Ok(dict) = object.cast::<PyDict>() {
            let entries = dict.iter().map(|(key, value)| Ok((Key::of(&key)?, inner(value)?)));
            Self::Map(entries.collect::<PyResult<_>>()?)
        } else if object.hasattr("tolist")? {
            inner(object.call_method0("tolist")?)?
        } else {
            return Err(PyTypeError::new_err(format!(
                "a Rust simulator cannot take {object:?}; give numbers, strings, arrays, lists or dicts"
            )));
        })
    }
}

impl Key {
    fn of(key: &Bound<'_, PyAny>) -> PyResult<Self> {
        let read = key.extract().map(Self::Text).or_else(|_| key.extract().map(Self::Integer));
        read.map_err(|_| PyTypeError::new_err(format!("the key {key:?} is no string or integer")))
    }
}
