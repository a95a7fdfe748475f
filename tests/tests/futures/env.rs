//! The worker that these tests await.

use procworker::{Fd, Shared, worker};
use procworker_tests::*;
use std::io::PipeReader;

#[worker]
pub struct Env(u64);

#[worker]
impl Env {
    pub fn new() -> Self {
        Self(0)
    }
    pub fn after(gate: Fd<PipeReader>) -> Self {
        pass(gate.0.try_clone().unwrap());
        Self(0)
    }
    pub fn broken() -> Self {
        panic!("no licence")
    }
    pub fn step(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }
    pub fn hold(&self, gate: Fd<PipeReader>) -> u64 {
        pass(gate.0);
        0
    }
    pub fn publish(&self, steps: Shared<u64>) {
        steps.write(..).unwrap()[0] = self.0;
    }
    pub fn echo(&self, bytes: Vec<u8>) -> Vec<u8> {
        bytes
    }
}
