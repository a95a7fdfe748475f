//! The worker that most cases call: it returns what it is sent.

use std::time::Duration;

use meter::work::{Frame, Record, Small};
use ndarray::Array2;
use nix::time::ClockId;
use procworker::worker;

#[worker]
pub struct Mirror;

#[worker]
impl Mirror {
    pub fn new() -> Self {
        Self
    }
    pub fn small(&self, message: Small) -> Small {
        message
    }
    pub fn toil(&self, number: u32, time: Duration) -> u32 {
        burn(time).expect("a thread has a clock");
        number
    }
    pub fn count(&self, to: u64) -> impl Iterator<Item = u64> {
        0..to
    }
    pub fn bytes(&self, message: Vec<u8>) -> Vec<u8> {
        message
    }
    pub fn floats(&self, message: Vec<f32>) -> Vec<f32> {
        message
    }
    pub fn records(&self, message: Vec<Record>) -> Vec<Record> {
        message
    }
    pub fn pairs(&self, message: Vec<(u32, f32)>) -> Vec<(u32, f32)> {
        message
    }
    pub fn last_byte(&self, message: &[u8]) -> Option<u8> {
        message.last().copied()
    }
    pub fn points(&self, message: Vec<[f32; 3]>) -> Vec<[f32; 3]> {
        message
    }
    pub fn colors(&self, message: Vec<[u8; 4]>) -> Vec<[u8; 4]> {
        message
    }
    pub fn matrix(&self, message: Array2<f32>) -> Array2<f32> {
        message
    }
    pub fn byte_frame(&self, message: Frame<u8>) -> Frame<u8> {
        message
    }
    pub fn float_frame(&self, message: Frame<f32>) -> Frame<f32> {
        message
    }
}

/// The same, for a type that needs the self-describing codec.
#[worker]
pub struct JsonMirror;

#[worker(codec = "self-describing")]
impl JsonMirror {
    pub fn new() -> Self {
        Self
    }
    pub fn value(&self, message: serde_json::Value) -> serde_json::Value {
        message
    }
}

/// Uses this much CPU time. By the wall clock, a process would get work done while it waits for a core.
pub fn burn(time: Duration) -> nix::Result<()> {
    let used = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    let end = used()? + time;
    while used()? < end {}
    Ok(())
}
