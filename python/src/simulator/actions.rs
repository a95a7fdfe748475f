//! Checks a batch of actions from Python, and makes Rust's actions of it.

use super::numbers::{Misfit, Number, Numbers};
use super::spaces::{self, Field, is_float};
use numpy::{Element, PyArrayDescrMethods, PyArrayDyn, PyArrayMethods};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use procworker::vec_env::{ElementType, Space};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyMapping, PyTuple};
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use std::any;

/// The form that a batch of actions must have.
pub(crate) struct Actions {
    pub(crate) fields: Vec<Field>,
}

impl Actions {
    /// For actions of the type `A`. A box gets the type that its numbers are read as.
    pub(crate) fn new<A: DeserializeOwned>(space: &Space) -> PyResult<Self> {
        let fields = spaces::fields(space, Some(ElementType::F32)).expect("it has an element");
        let mut actions = Self { fields };
        // A trial with zeros shows whether the type fits the space, and what it reads its numbers as.
        let zeros = actions.fields.iter().map(|field| vec![Number::Integer(0); field.space.size()]);
        let zeros = Vec::from_iter(zeros);
        let mut trial = Vec::from_iter(zeros.iter().map(|zeros| Numbers::new(zeros)));
        if let Err(Misfit::Layout(cause)) = actions.decode::<A>(&mut trial) {
            let name = any::type_name::<A>();
            return Err(PyTypeError::new_err(format!(
                "the action type `{name}` does not fit the action space {space}: {cause}; change either"
            )));
        }
        if let ([whole @ Field { name: None, .. }], [numbers]) =
            (&mut actions.fields[..], &trial[..])
        {
            whole.element = numbers.element.unwrap_or(whole.element);
        }
        Ok(actions)
    }

    /// The `count` actions in a `batch`.
    pub(crate) fn read<A: DeserializeOwned>(
        &self,
        batch: &Bound<'_, PyAny>,
        count: usize,
    ) -> PyResult<Vec<A>> {
        // Each column has the numbers of one field for all environments, and how many one environment has.
        let mut columns = Vec::with_capacity(self.fields.len());
        for field in &self.fields {
            let mut shape = field.space.shape();
            let size: usize = shape.iter().product();
            shape.insert(0, count);
            columns.push((numbers(field, &shape, &self.array_of(field, batch)?)?, size));
        }
        let mut actions = Vec::with_capacity(count);
        let mut parts = Vec::new();
        for id in 0..count {
            let refuse =
                |cause| PyValueError::new_err(format!("the action of environment {id} {cause}"));
            parts.clear();
            for (field, (column, size)) in self.fields.iter().zip(&columns) {
                let own = &column[id * size..][..*size];
                if !is_allowed(&field.space, own) {
                    return Err(refuse(format!("is not in {}", field.space)));
                }
                parts.push(Numbers::new(own));
            }
            let unfit = |cause| refuse(format!("is no `{}`: {cause}", any::type_name::<A>()));
            actions.push(self.decode(&mut parts).map_err(unfit)?);
        }
        Ok(actions)
    }

    fn array_of<'py>(
        &self,
        field: &Field,
        batch: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let Some(name) = &field.name else { return Ok(batch.clone()) };
        let dict = batch
            .cast::<PyMapping>()
            .ok()
            .filter(|dict| dict.len().ok() == Some(self.fields.len()));
        dict.and_then(|dict| dict.get_item(name).ok()).ok_or_else(|| {
            let names = Vec::from_iter(self.fields.iter().flat_map(|field| &field.name));
            PyTypeError::new_err(format!(
                "the actions must be a dict of arrays, with the keys {names:?}"
            ))
        })
    }

    /// Reads one action from the numbers of each field.
    fn decode<A: DeserializeOwned>(&self, parts: &mut [Numbers<'_>]) -> Result<A, Misfit> {
        let action = match (&self.fields[..], &mut *parts) {
            ([Field { name: None, .. }], [whole]) => A::deserialize(whole)?,
            (fields, parts) => {
                let names = fields.iter().filter_map(|field| field.name.as_deref());
                A::deserialize(MapDeserializer::new(names.zip(parts)))?
            }
        };
        for part in parts {
            part.finish()?;
        }
        Ok(action)
    }
}

/// Whether a discrete value is in range. A box's bounds are not checked: as in Gymnasium, a policy may
/// overshoot them, and the environment clips.
fn is_allowed(space: &Space, numbers: &[Number]) -> bool {
    let is_below = |number: &Number, count: usize| match number {
        Number::Integer(number) => (0..count as i128).contains(number),
        Number::Float(_) => false,
    };
    match space {
        Space::Discrete { n, .. } => numbers.iter().all(|number| is_below(number, *n)),
        Space::MultiDiscrete { counts, .. } => {
            numbers.iter().zip(counts).all(|(number, count)| is_below(number, *count))
        }
        Space::MultiBinary { .. } => numbers.iter().all(|number| is_below(number, 2)),
        _ => true,
    }
}

/// The numbers of `value` in row-major order, if it is like an array of the `shape` and type of `field`.
fn numbers(field: &Field, shape: &[usize], value: &Bound<'_, PyAny>) -> PyResult<Vec<Number>> {
    let py = value.py();
    let subject =
        || field.name.as_ref().map_or("the actions".into(), |name| format!("the actions `{name}`"));
    let array = match value.cast::<PyUntypedArray>() {
        Ok(array) => array.clone(),
        Err(_) => py.import("numpy")?.call_method1("asarray", (value,))?.cast_into()?,
    };
    let takes_floats = matches!(field.space, Space::Box { .. }) && is_float(field.element);
    let widest = match array.dtype().kind() {
        b'b' | b'i' => "int64",
        b'u' => "uint64",
        b'f' if takes_floats => "float64",
        _ => {
            let found = array.dtype();
            let wanted = if takes_floats { "numbers" } else { "integers" };
            return Err(PyTypeError::new_err(format!(
                "{} have the dtype {found}; give {wanted}, for the space {}",
                subject(),
                field.space
            )));
        }
    };
    if array.shape() != shape {
        let found = PyTuple::new(py, array.shape())?;
        let wanted = PyTuple::new(py, shape)?;
        return Err(PyValueError::new_err(format!(
            "{} have the shape {found}; give {wanted}, which is one for each environment",
            subject()
        )));
    }
    let read = |array: &Bound<'_, PyAny>| {
        copy(array, |x: i64| Number::Integer(x.into()))
            .or_else(|| copy(array, |x: f32| Number::Float(x.into())))
            .or_else(|| copy(array, |x: i32| Number::Integer(x.into())))
            .or_else(|| copy(array, |x: u64| Number::Integer(x.into())))
            .or_else(|| copy(array, Number::Float))
    };
    if let Some(numbers) = read(&array) {
        return Ok(numbers);
    }
    let converted = array.call_method1("astype", (widest, "C"))?;
    Ok(read(&converted).expect("it is a new array of one of those types"))
}

/// `None` unless `array` is one of `T`s that lie in order.
fn copy<T: Element + Copy>(
    array: &Bound<'_, PyAny>,
    number: impl Fn(T) -> Number,
) -> Option<Vec<Number>> {
    let array = array.cast::<PyArrayDyn<T>>().ok()?;
    if !array.is_c_contiguous() || !array.is_aligned() {
        return None;
    }
    Some(array.try_readonly().ok()?.as_slice().ok()?.iter().copied().map(number).collect())
}
