//! Gymnasium's `CartPole-v1` in Rust, as the Python module `procworker_cartpole`.

use procworker::vec_env::{Environment, Fallible, Space, Step, VecEnv};
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// Makes `num_envs` CartPoles, as a `gymnasium.vector.VectorEnv`.
#[pyfunction]
#[pyo3(signature = (num_envs, **options))]
fn make<'py>(
    py: Python<'py>,
    num_envs: usize,
    options: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let builder = VecEnv::new(num_envs, (), |_index, ()| CartPole::default());
    procworker_python::vector_env_with(py, builder, options)
}

#[pymodule]
fn procworker_cartpole(module: &Bound<'_, PyModule>) -> PyResult<()> {
    procworker_python::add_classes(module)?;
    module.add_function(wrap_pyfunction!(make, module)?)
}

#[derive(Default)]
struct CartPole {
    /// The cart's position and speed, then the pole's angle and angular speed.
    state: [f64; 4],
    steps: u32,
    random: fastrand::Rng,
}

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = 1.0 + POLE_MASS;
const HALF_POLE: f64 = 0.5;
const PUSH: f64 = 10.0;
const TIME_STEP: f64 = 0.02;
const TRACK_END: f64 = 2.4;
const FALLEN: f64 = 12f64.to_radians();
const EPISODE_LIMIT: u32 = 500;

impl Environment for CartPole {
    type Element = f32;
    /// Whether to push right.
    type Action = bool;
    type Info = ();

    fn observation_space(&self) -> Space {
        let high = [2.0 * TRACK_END, f64::INFINITY, 2.0 * FALLEN, f64::INFINITY];
        Space::bounded_each(&[4], &high.map(|bound| -bound), &high)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, seed: Option<u64>, row: &mut [f32]) -> Fallible<()> {
        if let Some(seed) = seed {
            self.random.seed(seed);
        }
        row.fill_with(|| self.random.f32() * 0.1 - 0.05);
        (self.state, self.steps) = (std::array::from_fn(|i| row[i].into()), 0);
        Ok(())
    }

    fn step(&mut self, right: &bool, row: &mut [f32]) -> Fallible<Step<()>> {
        let [_, speed, angle, spin] = self.state;
        let (sin, cos) = angle.sin_cos();
        let force = if *right { PUSH } else { -PUSH };
        let thrust = (force + POLE_MASS * HALF_POLE * (spin * spin) * sin) / TOTAL_MASS;
        let inertia = HALF_POLE * (4.0 / 3.0 - POLE_MASS * (cos * cos) / TOTAL_MASS);
        let spin_up = (GRAVITY * sin - cos * thrust) / inertia;
        let speed_up = thrust - POLE_MASS * HALF_POLE * spin_up * cos / TOTAL_MASS;
        for (value, rate) in self.state.iter_mut().zip([speed, speed_up, spin, spin_up]) {
            *value += TIME_STEP * rate;
        }
        self.steps += 1;
        row.copy_from_slice(&self.state.map(|value| value as f32));
        let terminated = self.state[0].abs() > TRACK_END || self.state[2].abs() > FALLEN;
        Ok(Step { reward: 1.0, terminated, truncated: self.steps >= EPISODE_LIMIT, info: () })
    }
}
