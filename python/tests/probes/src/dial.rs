//! An environment that has options, attributes, an image and arrays in its info.

use procworker::vec_env::{Environment, Fallible, Image, Space, Step, Value, VecEnv};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde::{Deserialize, Serialize};

/// Each turns by its action times its `gain`, and aborts for the action 2.
#[pyfunction]
#[pyo3(signature = (num_envs, **options))]
pub fn dial<'py>(
    py: Python<'py>,
    num_envs: usize,
    options: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    type Boxed = Box<dyn Environment<Element = f32, Action = u8, Info = Info> + Send>;
    let builder =
        VecEnv::new(num_envs, (), |_, ()| -> Boxed { Box::new(Dial { gain: 1.0, level: None }) });
    procworker_python::vector_env_with(py, builder, options)
}

struct Dial {
    gain: f32,
    level: Option<Level>,
}

#[derive(Serialize, Deserialize)]
struct Level {
    mood: Mood,
    walls: Vec<[u8; 2]>,
    limit: Option<f64>,
}

#[derive(Serialize, Deserialize)]
enum Mood {
    Calm,
    Wild,
}

#[derive(Deserialize)]
struct Options {
    start: f32,
}

#[derive(Default, Serialize, Deserialize)]
struct Info {
    mask: [bool; 2],
    trail: Vec<f32>,
}

impl Environment for Dial {
    type Element = f32;
    type Action = u8;
    type Info = Info;

    fn observation_space(&self) -> Space {
        Space::bounded(&[1], 0.0, f64::INFINITY)
    }

    fn action_space(&self) -> Space {
        Space::discrete(3)
    }

    fn reset(&mut self, _seed: Option<u64>, row: &mut [f32]) -> Fallible<Info> {
        row[0] = 0.0;
        Ok(Info::default())
    }

    fn step(&mut self, turn: &u8, row: &mut [f32]) -> Fallible<Step<Info>> {
        if *turn == 2 {
            std::process::abort();
        }
        row[0] += self.gain * f32::from(*turn);
        let info = Info { mask: [*turn == 0, true], trail: vec![row[0]; usize::from(*turn) + 1] };
        Ok(Step { reward: 1.0, info, ..Step::default() })
    }

    fn option_names(&self) -> &[&str] {
        &["start"]
    }

    fn reset_with_options(
        &mut self,
        seed: Option<u64>,
        options: &Value,
        row: &mut [f32],
    ) -> Fallible<Info> {
        row[0] = options.get::<Options>()?.start + seed.unwrap_or(0) as f32;
        Ok(Info::default())
    }

    fn render(&mut self) -> Fallible<Option<Image>> {
        Ok(Some(Image::from_fn(32, 16, |x, y| [x as u8, y as u8, self.gain as u8])))
    }

    fn get_attr(&self, name: &str) -> Fallible<Value> {
        Ok(match name {
            "gain" => Value::new(&self.gain)?,
            "level" => Value::new(&self.level)?,
            "render_fps" => Value::new(&12)?,
            _ => return Err(format!("a dial has no `{name}`").into()),
        })
    }

    fn set_attr(&mut self, name: &str, value: &Value) -> Fallible<()> {
        match name {
            "gain" => self.gain = value.get()?,
            "level" => self.level = value.get()?,
            _ => return Err(format!("a dial has no `{name}`").into()),
        }
        Ok(())
    }
}
