//! Any Python object as a message. What actions and infos are usually made of needs no pickle, which would take
//! longer than a simple environment's step.

use crate::arrays::{Contents, Dtype, Scalar};
use crate::errors::exception;
use crate::modules;
use procworker::vec_env::Value;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;

/// An object's [`Token`]s in postcard, so that it takes one allocation. It arrives with the same types: an instance
/// of a subclass is always pickled.
#[derive(Serialize, Deserialize)]
pub(super) struct Object(Vec<u8>);

/// A container's members follow it, and a dict's are its keys and values by turns.
#[derive(Serialize, Deserialize)]
enum Token<'a> {
    None,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(&'a str),
    Scalar(Scalar),
    /// Its axes follow as so many numbers, and then its bytes.
    Array(Dtype, usize),
    List(usize),
    Tuple(usize),
    Dict(usize),
    /// Its bytes follow.
    Pickle(usize),
}

/// The process that this is.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Caller,
    Worker,
}

/// Past so many members or levels, an object is pickled whole. That bounds the recursion, and the work for one that
/// holds itself.
const MOST_MEMBERS: usize = 256;
const DEEPEST: usize = 8;

impl Object {
    pub(super) fn of(object: &Bound<'_, PyAny>, side: Side) -> PyResult<Self> {
        let mut writer = Writer { bytes: Vec::with_capacity(120), side, room: MOST_MEMBERS };
        match writer.object(object, 0) {
            Ok(()) => {}
            Err(Stop::Raised(error)) => return Err(error),
            Err(Stop::TooLarge) => {
                writer.bytes.clear();
                writer.pickle(object)?;
            }
        }
        Ok(Self(writer.bytes))
    }

    pub(super) fn to_python<'py>(
        &self,
        py: Python<'py>,
        side: Side,
    ) -> PyResult<Bound<'py, PyAny>> {
        Reader { py, rest: &self.0, side }.object()
    }

    /// Encodes `object` as the value of an option or an attribute.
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

struct Writer {
    bytes: Vec<u8>,
    side: Side,
    /// How many more members there may be.
    room: usize,
}

/// Why an object was not taken apart.
enum Stop {
    TooLarge,
    Raised(PyErr),
}

impl Writer {
    fn object(&mut self, object: &Bound<'_, PyAny>, depth: usize) -> Result<(), Stop> {
        if let Some(token) = Token::of_plain(object) {
            self.put(&token);
        } else if let Ok(dict) = object.cast_exact::<PyDict>() {
            self.put(&Token::Dict(dict.len()));
            self.members(dict.iter().flat_map(<[_; 2]>::from), depth)?;
        } else if let Ok(tuple) = object.cast_exact::<PyTuple>() {
            self.put(&Token::Tuple(tuple.len()));
            self.members(tuple.iter(), depth)?;
        } else if let Ok(list) = object.cast_exact::<PyList>() {
            // To pickle a member runs Python code, which might change the list.
            let members = list.to_tuple();
            self.put(&Token::List(members.len()));
            self.members(members.iter(), depth)?;
        } else if Contents::read(object, |array| self.array(&array)).is_none() {
            self.pickle(object).map_err(Stop::Raised)?;
        }
        Ok(())
    }

    fn members<'py>(
        &mut self,
        members: impl Iterator<Item = Bound<'py, PyAny>>,
        depth: usize,
    ) -> Result<(), Stop> {
        for member in members {
            if self.room == 0 || depth >= DEEPEST {
                return Err(Stop::TooLarge);
            }
            self.room -= 1;
            self.object(&member, depth + 1)?;
        }
        Ok(())
    }

    fn array(&mut self, array: &Contents<'_>) {
        self.put(&Token::Array(array.dtype, array.shape.len()));
        for axis in array.shape {
            self.put(axis);
        }
        self.bytes.extend_from_slice(array.bytes);
    }

    fn pickle(&mut self, object: &Bound<'_, PyAny>) -> PyResult<()> {
        let name = match self.side {
            Side::Caller => "to_worker",
            Side::Worker => "to_caller",
        };
        let pickle = modules::get(object.py(), "_pickles", name)?.call1((object,))?;
        let pickle = pickle.cast::<PyBytes>()?.as_bytes();
        self.put(&Token::Pickle(pickle.len()));
        self.bytes.extend_from_slice(pickle);
        Ok(())
    }

    fn put(&mut self, value: &impl Serialize) {
        postcard::to_io(value, &mut self.bytes).expect("a vector has room for plain data");
    }
}

impl<'a> Token<'a> {
    /// `None` unless the object is a number, a string or `None`, and one token holds it.
    fn of_plain(object: &'a Bound<'_, PyAny>) -> Option<Self> {
        if let Ok(text) = object.cast_exact::<PyString>() {
            text.to_str().ok().map(Self::Text)
        } else if let Ok(float) = object.cast_exact::<PyFloat>() {
            Some(Self::Float(float.value()))
        } else if let Ok(integer) = object.cast_exact::<PyInt>() {
            integer.extract().ok().map(Self::Integer)
        } else if let Ok(flag) = object.cast_exact::<PyBool>() {
            Some(Self::Bool(flag.is_true()))
        } else if object.is_none() {
            Some(Self::None)
        } else {
            Scalar::of_numpy(object).map(Self::Scalar)
        }
    }
}

struct Reader<'a, 'py> {
    py: Python<'py>,
    rest: &'a [u8],
    side: Side,
}

impl<'a, 'py> Reader<'a, 'py> {
    fn object(&mut self) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        match self.take()? {
            Token::None => Ok(py.None().into_bound(py)),
            Token::Bool(flag) => flag.into_bound_py_any(py),
            Token::Integer(integer) => integer.into_bound_py_any(py),
            Token::Float(float) => float.into_bound_py_any(py),
            Token::Text(text) => Ok(recent_string(py, text).into_any()),
            Token::Scalar(scalar) => scalar.to_numpy(py),
            Token::Array(dtype, axes) => {
                let shape = (0..axes).map(|_| self.take()).collect::<PyResult<Vec<usize>>>()?;
                let bytes = self.take_bytes(shape.iter().product::<usize>() * dtype.size(py))?;
                Contents { dtype, shape: &shape, bytes }.to_numpy(py)
            }
            Token::List(len) => Ok(PyList::new(py, self.members(len)?)?.into_any()),
            Token::Tuple(len) => Ok(PyTuple::new(py, self.members(len)?)?.into_any()),
            Token::Dict(len) => {
                let dict = PyDict::new(py);
                for _ in 0..len {
                    dict.set_item(self.object()?, self.object()?)?;
                }
                Ok(dict.into_any())
            }
            Token::Pickle(len) => {
                let name = match self.side {
                    Side::Caller => "from_worker",
                    Side::Worker => "from_caller",
                };
                modules::get(py, "_pickles", name)?.call1((self.take_bytes(len)?,))
            }
        }
    }

    fn members(&mut self, len: usize) -> PyResult<Vec<Bound<'py, PyAny>>> {
        (0..len).map(|_| self.object()).collect()
    }

    fn take<T: Deserialize<'a>>(&mut self) -> PyResult<T> {
        let (value, rest) = postcard::take_from_bytes(self.rest).map_err(|_| damaged())?;
        self.rest = rest;
        Ok(value)
    }

    fn take_bytes(&mut self, len: usize) -> PyResult<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(damaged)
    }
}

/// The keys of infos come again and again. To reuse their strings saves making, hashing and comparing them.
fn recent_string<'py>(py: Python<'py>, text: &str) -> Bound<'py, PyString> {
    const SLOTS: usize = 256;
    const LONGEST: usize = 64;
    thread_local! {
        static RECENT: RefCell<[Option<Py<PyString>>; SLOTS]> = const { RefCell::new([const { None }; SLOTS]) };
    }
    if text.len() > LONGEST {
        return PyString::new(py, text);
    }
    let hash =
        text.bytes().fold(0usize, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    RECENT.with_borrow_mut(|recent| {
        let slot = &mut recent[hash % SLOTS];
        slot.take_if(|known| known.bind(py) != text);
        slot.get_or_insert_with(|| PyString::new(py, text).unbind()).bind(py).clone()
    })
}

fn damaged() -> PyErr {
    PyValueError::new_err("an object has been damaged on its way")
}
