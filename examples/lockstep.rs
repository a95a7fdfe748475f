//! Steps four simulators together under a deadline, and restarts the one that hangs.

use procworker::{Supervisor, worker};
use std::time::Duration;

fn main() -> procworker::Result<()> {
    let sims = Supervisor::spawn([1.0, 2.0, 3.0, 4.0].map(SimProxy::new))?;
    for tick in 1..=6 {
        let outcomes = sims.send_all().step(tick).timeout(Duration::from_millis(500)).recv_each();
        let positions: Vec<_> = outcomes.iter().map(|outcome| outcome.as_ref().ok()).collect();
        println!("tick {tick}: {positions:?}");
        for (sim, outcome) in sims.iter().zip(outcomes) {
            if let Err(error) = outcome {
                println!("  {error}\n  restarting it");
                sim.handle().restart()?;
            }
        }
    }
    Ok(())
}

/// A body that moves at a constant speed, with a solver that does not always converge.
#[worker]
struct Sim {
    speed: f64,
    position: f64,
}

#[worker]
impl Sim {
    pub fn new(speed: f64) -> Self {
        Self { speed, position: 0.0 }
    }

    pub fn step(&mut self, tick: u32) -> f64 {
        if tick == 3 && self.speed == 3.0 {
            std::thread::sleep(Duration::MAX);
        }
        self.position += self.speed;
        self.position
    }
}
