//! Arms and drops a `TimeoutGuard`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use meter::{Result, Turn};
use procworker::TimeoutGuard;

use crate::case::{Case, OURS};
use crate::target::Target;

const CLOCK: &str = "a clock read";

pub fn cases() -> Vec<Case> {
    let case = Case::new("guard", "Arming and dropping a `TimeoutGuard`")
        .contender(OURS, || make(|| TimeoutGuard::new(Duration::from_secs(60))))
        .contender(CLOCK, || make(Instant::now))
        .target(Target::within(5.0, CLOCK));
    vec![case]
}

fn make<T>(value: impl Fn() -> T) -> Result<Turn> {
    meter::repeat(|| {
        black_box(value());
        Ok(())
    })
}
