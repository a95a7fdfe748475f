//! Reads and makes NumPy's arrays and scalars as bytes, for a dtype that is known only at run time.

use numpy::npyffi::{self, NPY_TYPES, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyType};
use serde::{Deserialize, Serialize};
use std::{ptr, slice};

/// One of [`TYPES`], in this machine's byte order, by its place in that list.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dtype(u8);

/// The types of number that take at most 8 bytes, from the most usual.
const TYPES: [NPY_TYPES; 14] = {
    use NPY_TYPES::*;
    [
        NPY_DOUBLE,
        NPY_LONG,
        NPY_BOOL,
        NPY_FLOAT,
        NPY_UBYTE,
        NPY_INT,
        NPY_BYTE,
        NPY_SHORT,
        NPY_USHORT,
        NPY_UINT,
        NPY_ULONG,
        NPY_LONGLONG,
        NPY_ULONGLONG,
        NPY_HALF,
    ]
};

/// A number of one of NumPy's types.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Scalar {
    pub(crate) dtype: Dtype,
    /// Its bytes come first in memory, and zeros after them.
    #[serde(with = "postcard::fixint::le")]
    bits: u64,
}

/// The contents of an array whose elements lie in order.
pub(crate) struct Contents<'a> {
    pub(crate) dtype: Dtype,
    pub(crate) shape: &'a [usize],
    pub(crate) bytes: &'a [u8],
}

/// What NumPy has for one of [`TYPES`].
struct Known {
    descriptor: Py<PyArrayDescr>,
    scalar_type: Py<PyType>,
    size: usize,
}

fn known(py: Python<'_>) -> &'static [Known] {
    static KNOWN: PyOnceLock<Vec<Known>> = PyOnceLock::new();
    let describe = |number| {
        // SAFETY: the function gives a new reference to the descriptor of a built-in type, and cannot fail for one.
        let descriptor: Bound<'_, PyArrayDescr> = unsafe {
            let raw = PY_ARRAY_API.PyArray_DescrFromType(py, number as _);
            Bound::from_owned_ptr(py, raw.cast()).cast_into_unchecked()
        };
        let scalar_type = descriptor.typeobj().unbind();
        Known { size: descriptor.itemsize(), scalar_type, descriptor: descriptor.unbind() }
    };
    KNOWN.get_or_init(py, || TYPES.map(describe).into())
}

impl Dtype {
    const FLOAT: Self = Self(0);
    const INTEGER: Self = Self(1);
    pub(crate) const BOOL: Self = Self(2);

    /// `None` for any other type, and for one that has metadata.
    pub(crate) fn of(descriptor: &Bound<'_, PyArrayDescr>) -> Option<Self> {
        let all = known(descriptor.py());
        let place =
            all.iter().position(|known| descriptor.is(&known.descriptor)).or_else(|| {
                // A descriptor that has been unpickled is a copy.
                let place = TYPES.iter().position(|&number| number as i32 == descriptor.num())?;
                let has_metadata = !descriptor.getattr("metadata").ok()?.is_none();
                (descriptor.is_native_byteorder() != Some(false) && !has_metadata).then_some(place)
            })?;
        Some(Self(place as u8))
    }

    pub(crate) fn size(self, py: Python<'_>) -> usize {
        self.known(py).size
    }

    fn known(self, py: Python<'_>) -> &'static Known {
        &known(py)[usize::from(self.0)]
    }
}

impl Scalar {
    /// `None` unless `value` is of one of NumPy's own types.
    pub(crate) fn of_numpy(value: &Bound<'_, PyAny>) -> Option<Self> {
        let py = value.py();
        let is_its_type = |known: &Known| known.scalar_type.as_ptr() == value.get_type_ptr().cast();
        let dtype = Dtype(known(py).iter().position(is_its_type)? as u8);
        let mut bits = 0;
        // SAFETY: `value` is a scalar whose number takes at most the 8 bytes that `bits` has.
        unsafe { PY_ARRAY_API.PyArray_ScalarAsCtype(py, value.as_ptr(), (&raw mut bits).cast()) };
        Some(Self { dtype, bits })
    }

    /// `None` unless `value` is Python's `float` or `bool`, or an `int` that fits 64 bits.
    pub(crate) fn of_python(value: &Bound<'_, PyAny>) -> Option<Self> {
        if let Ok(float) = value.cast_exact::<PyFloat>() {
            Some(Self { dtype: Dtype::FLOAT, bits: float.value().to_bits() })
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            Some(Self { dtype: Dtype::BOOL, bits: flag.is_true().into() })
        } else {
            let integer: i64 = value.cast_exact::<PyInt>().ok()?.extract().ok()?;
            Some(Self { dtype: Dtype::INTEGER, bits: integer.cast_unsigned() })
        }
    }

    /// Fills a `place` of its type's size.
    pub(crate) fn write(self, place: &mut [u8]) {
        place.copy_from_slice(&self.bits.to_ne_bytes()[..place.len()]);
    }

    pub(crate) fn to_numpy(mut self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let descriptor = self.dtype.known(py).descriptor.as_ptr().cast();
        let data = (&raw mut self.bits).cast();
        // SAFETY: the function copies at most 8 aligned bytes, only borrows the descriptor, and gives a new
        // reference.
        unsafe {
            let scalar = PY_ARRAY_API.PyArray_Scalar(py, data, descriptor, ptr::null_mut());
            Bound::from_owned_ptr_or_err(py, scalar)
        }
    }
}

impl Contents<'_> {
    /// Gives `read` the contents of `value`, if that is such an array and of no subclass. `read` must not run Python
    /// code.
    pub(crate) fn read<T>(
        value: &Bound<'_, PyAny>,
        read: impl FnOnce(Contents<'_>) -> T,
    ) -> Option<T> {
        let array =
            value.cast_exact::<PyUntypedArray>().ok().filter(|array| array.is_c_contiguous())?;
        let dtype = Dtype::of(&array.dtype())?;
        let len = array.len() * dtype.size(value.py());
        // SAFETY: a contiguous array has so many bytes at `data`, which is not null even if it is empty. No Python
        // code runs while they are borrowed.
        let bytes = unsafe { slice::from_raw_parts(data(array), len) };
        Some(read(Contents { dtype, shape: array.shape(), bytes }))
    }

    /// A new array.
    pub(crate) fn to_numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let known = self.dtype.known(py);
        let len = self.shape.iter().try_fold(known.size, |len, &axis| len.checked_mul(axis));
        if len != Some(self.bytes.len()) {
            return Err(PyValueError::new_err("an array has been damaged on its way"));
        }
        // SAFETY: the function only reads the shape, takes the descriptor's new reference, and gives a new
        // contiguous array. That has room for just these bytes, and nobody else has it yet.
        unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                npyffi::get_type_object(py, NpyTypes::PyArray_Type),
                known.descriptor.clone_ref(py).into_ptr().cast(),
                self.shape.len() as _,
                self.shape.as_ptr().cast_mut().cast(),
                ptr::null_mut(),
                ptr::null_mut(),
                0,
                ptr::null_mut(),
            );
            let array = Bound::from_owned_ptr_or_err(py, array)?;
            ptr::copy_nonoverlapping(
                self.bytes.as_ptr(),
                data(array.cast_unchecked()),
                self.bytes.len(),
            );
            Ok(array)
        }
    }
}

fn data(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: the pointer is that of a live array.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}
