//! The worker that these tests call.

use procworker::{Fd, worker};
use procworker_tests::*;
use std::io::PipeReader;

#[worker]
#[derive(Default)]
pub struct Ledger {
    #[worker(get)]
    pub entries: Vec<u32>,
}

#[worker]
impl Ledger {
    pub fn new() -> Self {
        Self::default()
    }
    pub fn append(&mut self, entry: u32) -> usize {
        self.entries.push(entry);
        self.entries.len()
    }
    pub fn echo(&self, bytes: Vec<u8>, flags: Vec<bool>) -> (Vec<u8>, Vec<bool>) {
        (bytes, flags)
    }
    pub fn zeros(&self, lens: [usize; 2]) -> [Vec<u8>; 2] {
        lens.map(|len| vec![0; len])
    }
    pub fn hold(&self, gate: Fd<PipeReader>) {
        pass(gate.0);
    }
    pub fn write(&self, pipe: Fd<std::io::PipeWriter>) {
        drop(pipe);
    }
    pub fn surroundings(&self) -> (String, Vec<String>) {
        let variables = std::env::vars().map(|(key, _)| key);
        (own_name(), variables.filter(|key| key.starts_with("PROCWORKER_E")).collect())
    }
}
