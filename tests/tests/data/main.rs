//! `Shared`, `Sealed`, `Fd`, `Func` and channels between real workers.

mod channel;
mod crossing;
mod sealed;
mod shared;
mod travel;

use procworker::{Func, worker};
use std::time::Duration;

/// For waits that must time out.
const MOMENT: Duration = Duration::from_millis(30);

/// Runs what it is sent.
#[worker]
struct Runner;

#[worker]
impl Runner {
    pub fn new() -> Self {
        Self
    }
    pub fn run(&self, job: Func<(), ()>) {
        job.call(());
    }
}

fn runner() -> RunnerProxy {
    RunnerProxy::new().spawn().unwrap()
}
