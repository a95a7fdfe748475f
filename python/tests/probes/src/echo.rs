//! Environments with actions of many types, which they give back as their infos.

use bytemuck::{Pod, Zeroable};
use procworker::Message;
use procworker::vec_env::{Environment, Fallible, Part, Space, Step, VecEnv};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::{Deserialize, Serialize};
use std::marker::PhantomData;
use std::slice;

/// Two environments of the named kind.
#[pyfunction]
pub fn echo<'py>(py: Python<'py>, kind: &str) -> PyResult<Bound<'py, PyAny>> {
    let unit = |shape| Space::bounded(shape, -1.0, 1.0);
    let order = Space::dict([
        Part::new("gear", Space::discrete(3), |it: &Order| slice::from_ref(&it.gear)),
        Part::new("push", unit(&[2]), |it: &Order| &it.push),
    ]);
    match kind {
        "index" => make::<f32, usize>(py, Space::discrete(5)),
        "scalar" => make::<f32, f64>(py, unit(&[1])),
        "vec" => make::<f32, Vec<f32>>(py, unit(&[2, 2])),
        "grid" => make::<f32, [[i16; 2]; 2]>(py, Space::bounded(&[2, 2], -9.5, f64::INFINITY)),
        "pad" => make::<f32, (u8, bool)>(py, Space::multi_discrete(&[5, 2])),
        "mixed" => make::<f32, (i8, f32)>(py, unit(&[2])),
        "integers" => make::<f32, (u8, i32)>(py, Space::bounded(&[2], 0, 9)),
        "keys" => make::<f32, [bool; 3]>(py, Space::multi_binary(&[3])),
        "dict" => make::<f32, Order>(py, order),
        "too short" => make::<f32, [f32; 2]>(py, unit(&[3])),
        "too long" => make::<f32, [f32; 4]>(py, unit(&[3])),
        "text" => make::<f32, String>(py, Space::discrete(2)),
        "pixels" => make::<[u8; 3], u8>(py, Space::discrete(2)),
        _ => Err(PyValueError::new_err("no such kind")),
    }
}

fn make<T: Pod + Send, A: Message + Clone>(
    py: Python<'_>,
    actions: Space,
) -> PyResult<Bound<'_, PyAny>> {
    let build = |_, actions| Echo::<T, A>(actions, PhantomData);
    procworker_python::vector_env(py, VecEnv::new(2, actions, build).workers(1))
}

#[derive(Clone, Copy, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
struct Order {
    push: [f32; 2],
    gear: u32,
}

struct Echo<T, A>(Space, PhantomData<(T, A)>);

impl<T: Pod, A: Message + Clone> Environment for Echo<T, A> {
    type Element = T;
    type Action = A;
    type Info = Option<A>;

    fn observation_space(&self) -> Space {
        Space::discrete(1)
    }

    fn action_space(&self) -> Space {
        self.0.clone()
    }

    fn reset(&mut self, _: Option<u64>, _: &mut [T]) -> Fallible<Option<A>> {
        Ok(None)
    }

    fn step(&mut self, action: &A, _: &mut [T]) -> Fallible<Step<Option<A>>> {
        Ok(Step { info: Some(action.clone()), ..Step::default() })
    }
}
