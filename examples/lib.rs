//! The simulator that several examples and tests share.

use procworker::vec_env::{Environment, Fallible, Space, Step};
use procworker::worker;

/// The cart's position and speed, then the pole's angle and angular speed.
pub type Observation = [f32; 4];

/// A pole on a cart, with the constants of Gymnasium's `CartPole-v1`.
#[worker]
#[derive(Debug)]
pub struct CartPole {
    state: [f64; 4],
    random: fastrand::Rng,
    /// The length of the episode so far, as an [`Environment`].
    steps: u32,
}

/// `CartPole-v1` cuts an episode off after this many steps.
pub const EPISODE_LIMIT: u32 = 500;

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = 1.0 + POLE_MASS;
const HALF_POLE: f64 = 0.5;
const PUSH: f64 = 10.0;
const TIME_STEP: f64 = 0.02;
const TRACK_END: f64 = 2.4;
const FALLEN: f64 = 12f64.to_radians();

#[worker]
impl CartPole {
    /// A cart at rest. `seed` decides where its episodes start.
    pub fn new(seed: u64) -> Self {
        Self { state: [0.0; 4], random: fastrand::Rng::with_seed(seed), steps: 0 }
    }

    /// Starts an episode close to upright.
    pub fn reset(&mut self) -> Observation {
        let state = std::array::from_fn(|_| self.random.f64() * 0.1 - 0.05);
        self.reset_to(state)
    }

    /// Starts an episode in this very state.
    pub fn reset_to(&mut self, state: [f64; 4]) -> Observation {
        self.state = state;
        state.map(|value| value as f32)
    }

    /// Pushes the cart right or left. The flag says that the pole fell or the cart left the track.
    pub fn step(&mut self, right: bool) -> (Observation, bool) {
        let [_, speed, angle, spin] = self.state;
        let (sin, cos) = angle.sin_cos();
        let force = if right { PUSH } else { -PUSH };
        let thrust = (force + POLE_MASS * HALF_POLE * spin * spin * sin) / TOTAL_MASS;
        let inertia = HALF_POLE * (4.0 / 3.0 - POLE_MASS * cos * cos / TOTAL_MASS);
        let spin_up = (GRAVITY * sin - cos * thrust) / inertia;
        let speed_up = thrust - POLE_MASS * HALF_POLE * spin_up * cos / TOTAL_MASS;
        let rates = [speed, speed_up, spin, spin_up];
        let next: [f64; 4] = std::array::from_fn(|i| self.state[i] + TIME_STEP * rates[i]);
        let [x, _, angle, _] = next;
        let has_ended = x.abs() > TRACK_END || angle.abs() > FALLEN;
        (self.reset_to(next), has_ended)
    }
}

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
        self.steps = 0;
        row.copy_from_slice(&CartPole::reset(self));
        Ok(())
    }

    fn step(&mut self, right: &bool, row: &mut [f32]) -> Fallible<Step<()>> {
        let (observation, terminated) = CartPole::step(self, *right);
        self.steps += 1;
        row.copy_from_slice(&observation);
        Ok(Step { reward: 1.0, terminated, truncated: self.steps >= EPISODE_LIMIT, info: () })
    }
}
