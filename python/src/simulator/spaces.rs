//! Makes Gymnasium's spaces of procworker's, and says where their numbers lie in a row.

use numpy::{PyArray1, PyArrayDescr, PyArrayMethods};
use procworker::vec_env::{ElementType, Space};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};

/// Evaluates `$body` with `$T` as the Rust type of `$element`.
macro_rules! with_type {
    ($element:expr, $T:ident => $body:expr) => {
        with_type!(
            $element, $T => $body,
            U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64, F32 f32, F64 f64
        )
    };
    ($element:expr, $T:ident => $body:expr, $($variant:ident $type:ty),*) => {
        match $element {
            $(ElementType::$variant => { type $T = $type; $body })*
            other => Err(PyTypeError::new_err(format!("NumPy has no type for `{other}`"))),
        }
    };
}

/// One array of a value: the whole of it, or a part of a dict.
pub(crate) struct Field {
    /// The part's name.
    pub(crate) name: Option<String>,
    pub(crate) space: Space,
    pub(crate) element: ElementType,
    /// In bytes, from the start of a row.
    pub(crate) offset: usize,
}

/// The fields of `space`. `None` if it is no dict, and so needs an `element`, and there is none.
pub(crate) fn fields(space: &Space, element: Option<ElementType>) -> Option<Vec<Field>> {
    let Space::Dict { parts, .. } = space else {
        return Some(vec![Field {
            name: None,
            space: space.clone(),
            element: element?,
            offset: 0,
        }]);
    };
    let fields = parts.iter().map(|part| Field {
        name: Some(part.name().to_owned()),
        space: part.space().clone(),
        element: part.element(),
        offset: part.offset(),
    });
    Some(fields.collect())
}

/// The space of a value that has these fields. A dict keeps their order.
pub(crate) fn to_gymnasium<'py>(py: Python<'py>, fields: &[Field]) -> PyResult<Bound<'py, PyAny>> {
    if let [whole @ Field { name: None, .. }] = fields {
        return whole.to_gymnasium(py);
    }
    let parts = fields.iter().map(|field| Ok((&field.name, field.to_gymnasium(py)?)));
    py.import("gymnasium.spaces")?.call_method1("Dict", (parts.collect::<PyResult<Vec<_>>>()?,))
}

impl Field {
    /// The NumPy type of its numbers, as they lie in a row.
    pub(crate) fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        with_type!(self.element, T => Ok(numpy::dtype::<T>(py)))
    }

    /// Only a box takes the field's type. The others have the types that Gymnasium gives them.
    fn to_gymnasium<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let spaces = py.import("gymnasium.spaces")?;
        match &self.space {
            Space::Discrete { n, .. } => spaces.call_method1("Discrete", (n,)),
            Space::MultiDiscrete { counts, .. } => spaces.call_method1("MultiDiscrete", (counts,)),
            // `MultiBinary(3)` and `MultiBinary([3])` are not equal, and the first is the usual one.
            Space::MultiBinary { shape, .. } => match shape[..] {
                [n] => spaces.call_method1("MultiBinary", (n,)),
                _ => spaces.call_method1("MultiBinary", (shape,)),
            },
            Space::Box { shape, low, high, .. } => {
                // An integer's bounds go inwards to whole numbers, and stop at those of its type.
                let bounds = |bounds: &[f64], round: fn(f64) -> f64| {
                    let exact = |&bound| if is_float(self.element) { bound } else { round(bound) };
                    with_type!(self.element, T => {
                        let flat = PyArray1::from_iter(py, bounds.iter().map(|bound| exact(bound) as T));
                        Ok(flat.reshape(&shape[..])?.into_any())
                    })
                };
                let args =
                    (bounds(low, f64::ceil)?, bounds(high, f64::floor)?, PyTuple::new(py, shape)?);
                spaces.call_method(
                    "Box",
                    args,
                    Some(&[("dtype", self.dtype(py)?)].into_py_dict(py)?),
                )
            }
            other => {
                Err(PyTypeError::new_err(format!("{other} cannot be a part of a dict; flatten it")))
            }
        }
    }
}

pub(crate) fn is_float(element: ElementType) -> bool {
    matches!(element, ElementType::F32 | ElementType::F64)
}
