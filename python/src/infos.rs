//! Lays the infos of many environments out as Gymnasium does: for each key an array, and a mask.

use numpy::{Element, PyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt};
use serde::Serialize;

/// A value for each of some environments.
type Column<'py> = Vec<(usize, Bound<'py, PyAny>)>;

/// The key of an info that is no struct or map.
const BARE_KEY: &str = "info";

/// The infos of `count` environments, of which only those in `each` have one.
pub(crate) fn gather<'py, 'a, I: Serialize + 'a>(
    py: Python<'py>,
    count: usize,
    each: impl Iterator<Item = (usize, &'a I)>,
) -> PyResult<Bound<'py, PyDict>> {
    let mut dicts = Vec::new();
    for (id, info) in each.take_while(|_| size_of::<I>() > 0) {
        let mut info = pythonize::pythonize(py, info)?;
        if !info.is_instance_of::<PyDict>() {
            let bare = std::mem::replace(&mut info, PyDict::new(py).into_any());
            info.set_item(BARE_KEY, bare)?;
        }
        dicts.push((id, info));
    }
    merge(py, count, &dicts)
}

/// Puts `value` under `key`, beside the mask of the environments `ids` that have one.
pub(crate) fn insert<'py>(
    infos: &Bound<'py, PyDict>,
    count: usize,
    key: &Bound<'py, PyAny>,
    value: Bound<'py, PyAny>,
    ids: impl Iterator<Item = usize>,
) -> PyResult<()> {
    let mut mask = vec![false; count];
    ids.for_each(|id| mask[id] = true);
    infos.set_item(key, value)?;
    infos.set_item(format!("_{key}"), PyArray1::from_slice(infos.py(), &mask))
}

/// A value of `None` counts as absent.
fn merge<'py>(py: Python<'py>, count: usize, dicts: &Column<'py>) -> PyResult<Bound<'py, PyDict>> {
    let infos = PyDict::new(py);
    if dicts.is_empty() {
        return Ok(infos);
    }
    let (places, mut columns) = (PyDict::new(py), Vec::<(_, Column<'py>)>::new());
    for (id, dict) in dicts {
        for (key, value) in dict.cast::<PyDict>()?.iter().filter(|(_, value)| !value.is_none()) {
            let place = if let Some(place) = places.get_item(&key)? {
                place.extract()?
            } else {
                places.set_item(&key, columns.len())?;
                columns.push((key, Vec::new()));
                columns.len() - 1
            };
            columns[place].1.push((*id, value));
        }
    }
    for (key, column) in columns {
        insert(&infos, count, &key, array(py, count, &column)?, column.iter().map(|(id, _)| *id))?;
    }
    Ok(infos)
}

/// The narrowest array that holds all of `column`, or for dicts a dict of arrays.
fn array<'py>(py: Python<'py>, count: usize, column: &Column<'py>) -> PyResult<Bound<'py, PyAny>> {
    let all =
        |is_kind: fn(&Bound<'py, PyAny>) -> bool| column.iter().all(|(_, value)| is_kind(value));
    let typed = if all(|it| it.is_instance_of::<PyDict>()) {
        Some(merge(py, count, column)?.into_any())
    } else if all(|it| it.is_instance_of::<PyBool>()) {
        numbers::<bool>(py, count, column)
    } else if all(|it| it.is_instance_of::<PyInt>()) {
        numbers::<i64>(py, count, column).or_else(|| numbers::<u64>(py, count, column))
    } else if all(|it| it.is_instance_of::<PyInt>() || it.is_instance_of::<PyFloat>()) {
        numbers::<f64>(py, count, column)
    } else {
        None
    };
    Ok(typed.unwrap_or_else(|| {
        let mut objects = Vec::from_iter((0..count).map(|_| py.None()));
        column.iter().for_each(|(id, value)| objects[*id] = value.clone().unbind());
        PyArray1::from_slice(py, &objects).into_any()
    }))
}

/// `None` if a value does not fit a `T`.
fn numbers<'py, T>(py: Python<'py>, count: usize, column: &Column<'py>) -> Option<Bound<'py, PyAny>>
where
    T: Element + Copy + Default + FromPyObjectOwned<'py>,
{
    let mut numbers = vec![T::default(); count];
    for (id, value) in column {
        numbers[*id] = value.extract().ok()?;
    }
    Some(PyArray1::from_slice(py, &numbers).into_any())
}
