//! Balances a CartPole that lives in a child process. The simulator is in `lib.rs`.

use procworker_examples::{CartPoleProxy, EPISODE_LIMIT, Observation};
use std::time::Instant;

const EPISODES: u32 = 1000;

/// Pushes the cart under the pole, and a little towards the middle of the track.
fn push_right([x, speed, angle, spin]: Observation) -> bool {
    0.05 * x + 0.15 * speed + angle + 0.4 * spin > 0.0
}

fn main() -> procworker::Result<()> {
    let cart = CartPoleProxy::new(7).spawn()?;
    println!("CartPole runs in process {}", cart.handle().pid().unwrap_or_default());

    let (start, mut lengths) = (Instant::now(), Vec::new());
    for _ in 0..EPISODES {
        let (mut observation, mut fallen, mut steps) = (cart.reset()?, false, 0);
        while !fallen && steps < EPISODE_LIMIT {
            (observation, fallen) = cart.step(push_right(observation))?;
            steps += 1;
        }
        lengths.push(steps);
    }

    let (seconds, steps) = (start.elapsed().as_secs_f64(), lengths.iter().sum::<u32>());
    println!("first episode lengths: {:?}", &lengths[..10]);
    println!("mean of {EPISODES} episodes: {} of {EPISODE_LIMIT} steps", steps / EPISODES);
    println!("{:.0} steps a second, each a round trip to the child", f64::from(steps) / seconds);
    Ok(())
}
