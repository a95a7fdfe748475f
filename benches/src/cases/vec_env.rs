//! Steps many environments as one, from Rust and from Python.

use std::hint::black_box;
use std::time::Duration;

use meter::{Result, Turn, check};
use procworker::vec_env::{Environment, Fallible, Space, Step, VecEnv};

use crate::case::{Case, OURS};
use crate::mirror::burn;
use crate::program::Program;
use crate::target::Target;

const COUNT: usize = 16;
const MANY: usize = 256;
const ASYNC: &str = "`AsyncVectorEnv`";
const SYNC: &str = "`SyncVectorEnv`";
const VIEWS: &str = "procworker, `copy=False`";
const STEP: &str = "procworker, `step`";
const LOOP: &str = "a plain loop";

pub fn cases() -> Vec<Case> {
    let gymnasium = |mode| Program::Python("gymnasium", format!("{mode} {COUNT}"));
    vec![
        case("vec-env", "`VecEnv`, step of 16 CartPoles", Duration::ZERO)
            .program("EnvPool", Program::Python("envpool", COUNT.to_string()))
            .program(ASYNC, gymnasium("async"))
            .program(SYNC, gymnasium("sync"))
            .target(Target::faster(5.0, "EnvPool"))
            .target(Target::faster(100.0, ASYNC))
            .turns(3)
            .charted(true)
            .headline(true),
        case("vec-env-20us", "`VecEnv`, 16 steps of 20 µs", Duration::from_micros(20))
            .target(Target::faster(1.7, LOOP)),
        Case::new("vec-env-send", "`VecEnv`, `send` and `recv` of 256 CartPoles")
            .contender(OURS, || many(Stepping::SendAndRecv))
            .contender(STEP, || many(Stepping::Step))
            .target(Target::ratio("≤ 2 steps", [OURS, STEP], |figures| figures.time, 2.0)),
        from_python("vec-env-python", COUNT)
            .program(ASYNC, gymnasium("async"))
            .target(Target::faster(5.0, "EnvPool"))
            .target(Target::faster(75.0, ASYNC))
            .headline(true),
        // With a process for each of 256, `AsyncVectorEnv` would need several GiB.
        from_python("vec-env-python-256", MANY),
        Case::new("vec-env-python-frames", "From Python, 16 rows of 84×84×4 bytes")
            .program(OURS, Program::Python("procworker_probes", format!("copy {COUNT}")))
            .program(VIEWS, Program::Python("procworker_probes", format!("view {COUNT}")))
            .program(ASYNC, gymnasium("frames async"))
            .program(SYNC, gymnasium("frames sync"))
            .turns(3),
    ]
}

fn from_python(name: &str, count: usize) -> Case {
    Case::new(name, format!("From Python, step of {count} CartPoles"))
        .program(OURS, Program::Python("procworker_cartpole", count.to_string()))
        .program("EnvPool", Program::Python("envpool", count.to_string()))
        .program(SYNC, Program::Python("gymnasium", format!("sync {count}")))
        .turns(5)
}

fn case(name: &str, title: &str, toil: Duration) -> Case {
    Case::new(name, title)
        .contender(OURS, move || vec_env(toil))
        .contender(LOOP, move || plain_loop(toil))
}

fn vec_env(toil: Duration) -> Result<Turn> {
    let mut envs = VecEnv::new(COUNT, toil, |_, toil| CartPole::new(toil)).spawn()?;
    envs.reset(Some(0))?;
    let mut push = 0;
    meter::repeat(|| {
        push ^= 1;
        envs.step(&[push; COUNT])?;
        check(envs.failures().is_empty() && black_box(envs.observations()).len() == COUNT * 4)
    })
}

/// The methods by which the environments are stepped.
enum Stepping {
    SendAndRecv,
    Step,
}

fn many(stepping: Stepping) -> Result<Turn> {
    let mut envs = VecEnv::new(MANY, (), |_, ()| CartPole::new(Duration::ZERO)).spawn()?;
    envs.reset(Some(0))?;
    let ids = Vec::from_iter(0..MANY);
    let mut push = 0;
    meter::repeat(|| {
        push ^= 1;
        let answers = match stepping {
            Stepping::SendAndRecv => {
                envs.send(&ids, &[push; MANY])?;
                black_box(envs.recv(MANY)?).len()
            }
            Stepping::Step => envs.step(&[push; MANY])?.len(),
        };
        check(answers == MANY && envs.failures().is_empty())
    })
}

fn plain_loop(toil: Duration) -> Result<Turn> {
    let mut envs: Vec<_> = (0..COUNT).map(|_| (CartPole::new(toil), [0.0; 4], true)).collect();
    let mut push = 0;
    meter::repeat(|| {
        push ^= 1;
        for (env, row, ended) in black_box(&mut envs) {
            let outcome = if *ended {
                env.reset(None, row).map(|()| false)
            } else {
                env.step(&push, row).map(|step| step.terminated || step.truncated)
            };
            *ended = outcome.map_err(|error| error.to_string())?;
        }
        Ok(())
    })
}

/// The dynamics and limits of Gymnasium's CartPole-v1.
struct CartPole {
    state: [f64; 4],
    steps: u32,
    random: u64,
    /// CPU time that each step and reset burns besides.
    toil: Duration,
}

impl CartPole {
    fn new(toil: Duration) -> Self {
        Self { state: [0.0; 4], steps: 0, random: 0, toil }
    }

    fn observe(&self, row: &mut [f32]) -> Fallible<()> {
        row.copy_from_slice(&self.state.map(|value| value as f32));
        if !self.toil.is_zero() {
            burn(self.toil)?;
        }
        Ok(())
    }
}

impl Environment for CartPole {
    type Element = f32;
    type Action = u8;
    type Info = ();

    fn observation_space(&self) -> Space {
        Space::bounded(&[4], -100.0, 100.0)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, seed: Option<u64>, row: &mut [f32]) -> Fallible<()> {
        self.random = seed.unwrap_or(self.random);
        self.steps = 0;
        for value in &mut self.state {
            self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            *value = (self.random as f64 / u64::MAX as f64 - 0.5) / 10.0;
        }
        self.observe(row)
    }

    fn step(&mut self, push: &u8, row: &mut [f32]) -> Fallible<Step<()>> {
        const GRAVITY: f64 = 9.8;
        const MASS: f64 = 1.1;
        const POLE_MASS: f64 = 0.1;
        const HALF_POLE: f64 = 0.5;
        const TICK: f64 = 0.02;

        let [_, speed, angle, spin] = self.state;
        let (sin, cos) = angle.sin_cos();
        let force = if *push == 1 { 10.0 } else { -10.0 };
        let drive = (force + POLE_MASS * HALF_POLE * spin * spin * sin) / MASS;
        let inertia = HALF_POLE * (4.0 / 3.0 - POLE_MASS * cos * cos / MASS);
        let spin_gain = (GRAVITY * sin - cos * drive) / inertia;
        let speed_gain = drive - POLE_MASS * HALF_POLE * spin_gain * cos / MASS;
        for (value, rate) in self.state.iter_mut().zip([speed, speed_gain, spin, spin_gain]) {
            *value += TICK * rate;
        }
        self.steps += 1;
        self.observe(row)?;
        let terminated = self.state[0].abs() > 2.4 || self.state[2].abs() > 12f64.to_radians();
        Ok(Step { reward: 1.0, terminated, truncated: self.steps >= 500, info: () })
    }
}
