//! Three actors feed a replay buffer, while a learner streams batches from it.
//!
//! Each is a process of its own. The actors and the learner are given the buffer's proxy, and call it
//! as `main` would. The learner fits a model of how a push changes the spin of the CartPole's pole.

use procworker::{Result, Supervisor, worker};
use procworker_examples::CartPole;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// One step of the CartPole.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Transition {
    /// The pole's angle before the step.
    angle: f32,
    /// It is 1 to the right, and -1 to the left.
    push: f32,
    spin_change: f32,
}

#[worker]
struct Replay {
    capacity: usize,
    transitions: VecDeque<Transition>,
    #[worker(get)]
    added: usize,
}

#[worker]
impl Replay {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, transitions: VecDeque::new(), added: 0 }
    }

    pub fn add(&mut self, episode: Vec<Transition>) {
        self.added += episode.len();
        self.transitions.extend(episode);
        self.transitions.drain(..self.transitions.len().saturating_sub(self.capacity));
    }

    /// The buffer takes no other call while it streams, so `count` is how long the actors wait.
    pub fn batches(&self, count: usize, size: usize) -> impl Iterator<Item = Vec<Transition>> {
        let sample = || self.transitions[fastrand::usize(..self.transitions.len())];
        (0..count).map(move |_| (0..size).map(|_| sample()).collect())
    }
}

#[worker]
struct Actor {
    env: CartPole,
    replay: ReplayProxy,
}

#[worker]
impl Actor {
    pub fn new(seed: u64, replay: ReplayProxy) -> Self {
        Self { env: CartPole::new(seed), replay }
    }

    /// Pushes at random, and hands each episode to the buffer.
    #[worker(flatten)]
    pub fn play(&mut self, episodes: usize) -> Result<()> {
        for _ in 0..episodes {
            let mut episode = Vec::new();
            let mut before = self.env.reset();
            loop {
                let right = fastrand::bool();
                let (after, has_fallen) = self.env.step(right);
                episode.push(Transition {
                    angle: before[2],
                    push: if right { 1.0 } else { -1.0 },
                    spin_change: after[3] - before[3],
                });
                if has_fallen {
                    break;
                }
                before = after;
            }
            self.replay.add(episode)?;
        }
        Ok(())
    }
}

#[worker]
struct Learner {
    #[worker(get)]
    weights: [f32; 2],
    replay: ReplayProxy,
}

#[worker]
impl Learner {
    pub fn new(replay: ReplayProxy) -> Self {
        Self { weights: [0.0; 2], replay }
    }

    /// Descends the gradient, and gives the mean squared error on the way.
    #[worker(flatten)]
    pub fn learn(&mut self) -> Result<f32> {
        const BATCHES: usize = 50;
        const BATCH_SIZE: usize = 64;
        let mut loss = 0.0;
        for batch in self.replay.batches(BATCHES, BATCH_SIZE)? {
            for Transition { angle, push, spin_change } in batch? {
                let [by_angle, by_push] = &mut self.weights;
                let error = *by_angle * angle + *by_push * push - spin_change;
                *by_angle -= 0.02 * error * angle;
                *by_push -= 0.02 * error * push;
                loss += error * error;
            }
        }
        Ok(loss / (BATCHES * BATCH_SIZE) as f32)
    }
}

fn main() -> Result<()> {
    let replay = ReplayProxy::new(10_000).spawn()?;
    let actors = Supervisor::spawn((0..3).map(|seed| ActorProxy::new(seed, replay.clone())))?;
    let learner = LearnerProxy::new(replay.clone()).spawn()?;

    // The learner needs something to sample from in its first round.
    actors.all().play(1)?;
    for round in 1..=8 {
        let playing = actors.send_all().play(100);
        let loss = learner.learn()?;
        playing.recv_all()?;
        println!("round {round}: {} transitions, loss {loss:.1e}", replay.added()?);
    }
    let [by_angle, by_push] = learner.weights()?;
    println!("in one step, the spin changes by {by_angle:.3} × angle {by_push:+.3} × push");
    // These two follow from the CartPole's equations, for a pole that is nearly upright.
    assert!((by_angle - 0.315).abs() < 0.02 && (by_push + 0.293).abs() < 0.01);
    Ok(())
}
