//! A worker that runs whatever function it is sent.

use procworker::{Func, Recycle, Sandbox, Spec, worker};
use std::io;
use std::path::PathBuf;

#[worker]
pub struct Probe;

/// What a test has made for a worker to aim at.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Aim {
    pub folder: PathBuf,
    pub port: u16,
    pub pid: i32,
}

pub type Deed = fn(Aim) -> bool;

#[worker]
impl Probe {
    pub fn new() -> Self {
        Self
    }

    pub fn run(&self, deed: Func<Aim, bool>, aim: Aim) -> bool {
        deed.call(aim)
    }
}

impl ProbeProxy {
    pub fn can(&self, deed: Deed, aim: &Aim) -> bool {
        self.run(Func::new(deed), aim.clone()).unwrap()
    }

    pub fn attempt(&self, deed: Deed) -> procworker::Result<bool> {
        self.run(Func::new(deed), Aim::default())
    }
}

/// A plain worker, and a fresh fork for each call.
pub fn both_ways<W: ?Sized>(spec: Spec<W>) -> [Spec<W>; 2] {
    [spec.clone(), spec.template().pool(1).recycle(Recycle::new().after_calls(1))]
}

pub fn confined() -> Spec<Probe> {
    ProbeProxy::new().sandbox(Sandbox::new())
}

/// Whether a system call has succeeded.
pub fn succeeds(outcome: impl TryInto<u64>) -> bool {
    outcome.try_into().is_ok()
}

pub fn is_refused(outcome: libc::c_long) -> bool {
    outcome == -1 && io::Error::last_os_error().raw_os_error() == Some(libc::EPERM)
}
