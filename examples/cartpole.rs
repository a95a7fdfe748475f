//! Balances a CartPole that lives in a child process. The simulator is in `lib.rs`.

use procworker_examples::{CartPoleProxy, EPISODE_LIMIT, Observation};
use std::time::Instant;

const EPISODES: u32 = 1000;

/// Pushes the cart under the pole, and a little towards the middle of the track.
fn push_right([x, speed, angle, spin]: Observation) -> bool {
    0.05 * x + 0.15 * speed + angle + 0.4 * spin > 0.0
}

/// Gives the number of steps for which the pole stayed up.
fn play_episode(cart: &CartPoleProxy) -> procworker::Result<u32> {
    let mut observation = cart.reset()?;
    for step in 1..=EPISODE_LIMIT {
        let (next, has_fallen) = cart.step(push_right(observation))?;
        if has_fallen {
            return Ok(step);
        }
        observation = next;
    }
    Ok(EPISODE_LIMIT)
}

fn main() -> procworker::Result<()> {
    let cart = CartPoleProxy::new(7).spawn()?;
    println!("CartPole runs in process {}", cart.handle().pid().unwrap_or_default());

    let start = Instant::now();
    let mut lengths = Vec::new();
    for _ in 0..EPISODES {
        lengths.push(play_episode(&cart)?);
    }

    let seconds = start.elapsed().as_secs_f64();
    let steps: u32 = lengths.iter().sum();
    println!("first episode lengths: {:?}", &lengths[..10]);
    println!("mean of {EPISODES} episodes: {} of {EPISODE_LIMIT} steps", steps / EPISODES);
    println!("{:.0} steps a second, each a round trip to the child", f64::from(steps) / seconds);
    Ok(())
}
