//! Times an operation; `peers/peers.py` follows the same method.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::usage::Family;
use crate::{Result, Turn};

const WARM_UP: Duration = Duration::from_millis(30);
const WINDOW: Duration = Duration::from_millis(100);
/// How often an operation is timed alone: seldom enough that reading the clock costs nothing.
const STRIDE: Duration = Duration::from_micros(50);
/// Time for a worker to fall asleep and to give back memory.
const SETTLE: Duration = Duration::from_millis(200);

/// Measures `operation`, run back to back.
pub fn repeat(operation: impl FnMut() -> Result) -> Result<Turn> {
    repeat_after(Duration::ZERO, operation)
}

/// Measures `operation`, run after a sleep each time. The sleep counts only for CPU time.
pub fn repeat_after(pause: Duration, mut operation: impl FnMut() -> Result) -> Result<Turn> {
    let start = Instant::now();
    let mut count = 0u32;
    while start.elapsed() < WARM_UP {
        sleep(pause);
        operation()?;
        count += 1;
    }
    // Of each `stride` operations, the first is also timed alone.
    let stride = (STRIDE * count).div_duration_f64(start.elapsed()).ceil() as usize;

    let family = Family::with_parent()?;
    let mut singles = Vec::with_capacity(4096);
    let mut time = Duration::ZERO;
    let cpu = family.cpu()?;
    let start = Instant::now();
    while start.elapsed() < WINDOW {
        sleep(pause);
        let first = Instant::now();
        operation()?;
        singles.push(nanos(first.elapsed()));
        for _ in 1..stride {
            operation()?;
        }
        time += first.elapsed();
    }
    let cpu = family.cpu()?.saturating_sub(cpu);
    let count = (singles.len() * stride) as f64;
    Ok(Turn { time: nanos(time) / count, cpu: nanos(cpu) / count, singles, ..Turn::default() })
}

/// Measures one run of `work`, and its memory. What `work` returns lives until the memory has been read.
pub fn once<T>(work: impl FnOnce() -> Result<T>) -> Result<Turn> {
    let cpu = Family::with_parent()?.cpu()?;
    let start = Instant::now();
    let _kept = work()?;
    let time = nanos(start.elapsed());
    let family = Family::with_parent()?;
    let cpu = nanos(family.cpu()? - cpu);
    sleep(SETTLE);
    Ok(Turn { time, cpu, peak: family.peak()?, held: family.held()?, singles: Vec::new() })
}

/// Measures the children alone while nothing is asked of them for half a second.
pub fn idle() -> Result<Turn> {
    sleep(SETTLE);
    let family = Family::children()?;
    let cpu = family.cpu()?;
    let start = Instant::now();
    sleep(Duration::from_millis(500));
    let time = nanos(start.elapsed());
    let cpu = nanos(family.cpu()? - cpu);
    Ok(Turn { time, cpu, peak: family.peak()?, held: family.held()?, singles: Vec::new() })
}

fn nanos(time: Duration) -> f64 {
    time.as_nanos() as f64
}
