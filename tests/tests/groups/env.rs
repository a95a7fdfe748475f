//! The worker of which these tests make groups.

use procworker::{Fd, Spec, Supervisor, worker};
use procworker_tests::*;
use std::io::{PipeReader, PipeWriter};

#[worker]
pub struct Env {
    #[worker(get)]
    steps: u64,
    /// Its drop closes the first, and then waits for the second to be closed.
    parting: Option<(PipeWriter, PipeReader)>,
}

#[worker]
impl Env {
    pub fn new() -> Self {
        Self { steps: 0, parting: None }
    }
    /// Returns only once whoever holds the other half of `theirs` has started too.
    pub fn meeting(ours: Fd<PipeWriter>, theirs: Fd<PipeReader>) -> Self {
        use std::io::{Read, Write};
        { ours }.0.write_all(&[1]).unwrap();
        { theirs }.0.read_exact(&mut [0]).unwrap();
        Self::new()
    }
    pub fn broken() -> Result<Self, String> {
        Err("no licence".into())
    }
    pub fn stuck() -> Self {
        forever()
    }
    pub fn step(&mut self) -> u64 {
        self.steps += 1;
        self.steps
    }
    pub fn hold(&self, gate: Fd<PipeReader>) -> u64 {
        pass(gate.0);
        0
    }
    pub fn swallow(&self, bytes: &[u8]) -> u64 {
        bytes.len() as u64
    }
    pub fn panic(&self) -> u64 {
        panic!("bad step")
    }
    pub fn exit_if(&self, name: &str) -> u64 {
        if own_name() == name { std::process::exit(1) } else { forever() }
    }
    pub fn part_with(&mut self, ours: Fd<PipeWriter>, theirs: Fd<PipeReader>) {
        self.parting = Some((ours.0, theirs.0));
    }
}

impl Drop for Env {
    fn drop(&mut self) {
        if let Some((ours, theirs)) = self.parting.take() {
            drop(ours);
            pass(theirs);
        }
    }
}

pub fn group(count: usize, place: fn(Spec<Env>) -> Spec<Env>) -> Supervisor<Env> {
    Supervisor::spawn(vec![place(EnvProxy::new()); count]).unwrap()
}
