//! A worker that notes each step of its life.
#![allow(dead_code, reason = "where nothing forks, most of the tests are left out")]

use procworker::{Fd, Receiver, Recycle, Sender, Shared, Spec, worker};
use procworker_tests::*;
use std::io::PipeReader;
use std::process;

/// How often each thing has happened, in any process.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Counts(Shared<u32>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Built,
    Hooked,
    Dropped,
    /// While this is above zero, the constructor fails.
    Broken,
}

impl Counts {
    pub fn new() -> Self {
        Self(Shared::zeroed(4).unwrap())
    }

    pub fn add(&self, step: Step) {
        self.0.write(..).unwrap()[step as usize] += 1;
    }

    pub fn clear(&self, step: Step) {
        self.0.write(..).unwrap()[step as usize] = 0;
    }

    pub fn of(&self, step: Step) -> u32 {
        self.0.read(..).unwrap()[step as usize]
    }
}

#[worker]
pub struct Model {
    counts: Counts,
    /// The process that has run the constructor.
    #[worker(get)]
    builder: u32,
    seen: Vec<u32>,
    ballast: Vec<u8>,
}

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct NoLicence(pub u8);

impl std::fmt::Display for NoLicence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("no licence")
    }
}

#[worker]
impl Model {
    pub fn load(counts: Counts) -> Result<Self, NoLicence> {
        if counts.of(Step::Broken) > 0 {
            println!("looking for a licence");
            return Err(NoLicence(7));
        }
        counts.add(Step::Built);
        Ok(Self { counts, builder: process::id(), seen: Vec::new(), ballast: Vec::new() })
    }

    pub fn chatty(counts: Counts) -> Self {
        print!("loading");
        log::warn!("loaded");
        Self::load(counts).unwrap()
    }

    pub fn large(counts: Counts, bytes: usize) -> Self {
        let mut model = Self::load(counts).unwrap();
        model.grow(bytes);
        model
    }

    pub fn slow(counts: Counts, gate: Fd<PipeReader>) -> Self {
        pass(gate.0);
        Self::load(counts).unwrap()
    }

    pub fn doomed() -> Self {
        // SAFETY: it ends the process.
        unsafe { libc::abort() }
    }

    #[worker(after_fork)]
    fn note_fork(&mut self) {
        self.counts.add(Step::Hooked);
    }

    pub fn see(&mut self, input: u32) -> Vec<u32> {
        self.seen.push(input);
        self.seen.clone()
    }

    pub fn process(&self) -> u32 {
        process::id()
    }

    pub fn grow(&mut self, bytes: usize) {
        self.ballast.resize(self.ballast.len() + bytes, 1);
    }

    pub fn say(&self, text: &str) {
        println!("{text}");
        log::warn!("{text}");
    }

    pub fn wait(&self, begun: Sender<u32>, go: Receiver<Option<i32>>) {
        begun.send(process::id()).unwrap();
        if let Some(code) = go.recv().unwrap() {
            self.exit(code);
        }
    }

    pub fn await_cancel(&self, begun: Sender<()>) {
        begun.send(()).unwrap();
        eventually("it is cancelled", procworker::is_cancelled);
    }

    pub fn exit(&self, code: i32) {
        process::exit(code)
    }

    pub fn abort(&self) {
        // SAFETY: it ends the process. Rust's own abort gives no stack on Windows.
        unsafe { libc::abort() }
    }

    pub fn hang(&self) {
        forever()
    }

    pub fn recurse(&self, depth: u64) -> u64 {
        if depth == u64::MAX { 0 } else { std::hint::black_box(self.recurse(depth + 1)) + 1 }
    }

    /// Starts a program that waits, and gives its id.
    pub fn start_helper(&self) -> u32 {
        process::Command::new("sleep").arg("600").spawn().unwrap().id()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.counts.add(Step::Dropped);
    }
}

/// A template's spec, with the counts of its workers.
pub fn template() -> (Spec<Model>, Counts) {
    let counts = Counts::new();
    (ModelProxy::load(counts.clone()).template(), counts)
}

/// Gives each call a process of its own.
pub fn fresh<W: ?Sized>(spec: Spec<W>, workers: usize) -> Spec<W> {
    spec.pool(workers).recycle(Recycle::new().after_calls(1))
}
