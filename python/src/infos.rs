//! Lays the infos of many environments out as Gymnasium does: for each key an array, and a mask.

use crate::arrays::{Contents, Dtype, Scalar};
use crate::modules;
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// A value for each of some places in a batch.
pub(crate) type Column<'py> = Vec<(usize, Bound<'py, PyAny>)>;

/// The infos of a batch that has `size` places, of which only some have one of the `dicts`.
pub(crate) fn merge<'py>(
    py: Python<'py>,
    size: usize,
    dicts: &Column<'py>,
) -> PyResult<Bound<'py, PyDict>> {
    let infos = PyDict::new(py);
    if dicts.is_empty() {
        return Ok(infos);
    }
    let indices = PyDict::new(py);
    let mut columns = Vec::<(_, Column<'py>)>::new();
    for (place, dict) in dicts {
        for (key, value) in dict.cast::<PyDict>()? {
            let index = if let Some(index) = indices.get_item(&key)? {
                index.extract()?
            } else {
                indices.set_item(&key, columns.len())?;
                columns.push((key, Vec::with_capacity(dicts.len())));
                columns.len() - 1
            };
            columns[index].1.push((*place, value));
        }
    }
    for (key, column) in columns {
        insert(
            &infos,
            size,
            &key,
            array(py, size, &column)?,
            column.iter().map(|(place, _)| *place),
        )?;
    }
    Ok(infos)
}

/// Puts `value` under `key`, beside the mask of the `places` that have one.
pub(crate) fn insert<'py>(
    infos: &Bound<'py, PyDict>,
    size: usize,
    key: &Bound<'py, PyAny>,
    value: Bound<'py, PyAny>,
    places: impl Iterator<Item = usize>,
) -> PyResult<()> {
    let mut mask = vec![false; size];
    for place in places {
        mask[place] = true;
    }
    infos.set_item(key, value)?;
    infos.set_item(format!("_{key}"), PyArray1::from_slice(infos.py(), &mask))
}

/// The array that holds all of `column`, or for dicts a dict of arrays.
fn array<'py>(py: Python<'py>, size: usize, column: &Column<'py>) -> PyResult<Bound<'py, PyAny>> {
    if column.iter().all(|(_, value)| value.is_instance_of::<PyDict>()) {
        return Ok(merge(py, size, column)?.into_any());
    }
    if let Some(array) = of_scalars(py, size, column).or_else(|| of_arrays(py, size, column)) {
        return array;
    }
    let (places, values): (Vec<_>, Vec<_>) = column.iter().cloned().unzip();
    modules::get(py, "_arrays", "stack")?.call1((size, places, values))
}

/// `None` unless all are numbers of one type.
fn of_scalars<'py>(
    py: Python<'py>,
    size: usize,
    column: &Column<'py>,
) -> Option<PyResult<Bound<'py, PyAny>>> {
    // To Gymnasium, NumPy's boolean is no number.
    let of_numpy = |value| Scalar::of_numpy(value).filter(|scalar| scalar.dtype != Dtype::BOOL);
    let number = |value| Scalar::of_python(value).or_else(|| of_numpy(value));
    let dtype = number(&column[0].1)?.dtype;
    let width = dtype.size(py);
    let mut bytes = vec![0; size * width];
    for (place, value) in column {
        let scalar = number(value).filter(|scalar| scalar.dtype == dtype)?;
        scalar.write(&mut bytes[place * width..][..width]);
    }
    Some(Contents { dtype, shape: &[size], bytes: &bytes }.to_numpy(py))
}

/// `None` unless all are arrays of one type and shape.
fn of_arrays<'py>(
    py: Python<'py>,
    size: usize,
    column: &Column<'py>,
) -> Option<PyResult<Bound<'py, PyAny>>> {
    let form =
        |first: Contents<'_>| (first.dtype, [&[size], first.shape].concat(), first.bytes.len());
    let (dtype, shape, width) = Contents::read(&column[0].1, form)?;
    let mut bytes = vec![0; size * width];
    for (place, value) in column {
        Contents::read(value, |one| {
            let is_alike = one.dtype == dtype && one.shape == &shape[1..];
            is_alike.then(|| bytes[place * width..][..width].copy_from_slice(one.bytes))
        })??;
    }
    Some(Contents { dtype, shape: &shape, bytes: &bytes }.to_numpy(py))
}
