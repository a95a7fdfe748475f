//! The workers that hosts offer.

use procworker::{Fd, Func, Result, Shared, worker};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

#[worker]
pub struct Env {
    #[worker(get)]
    steps: u64,
    diary: Option<PathBuf>,
}

#[worker]
impl Env {
    pub fn new(steps: u64) -> Self {
        Self { steps, diary: None }
    }

    /// Writes each step, and its own end, to `diary`.
    pub fn with_diary(diary: PathBuf) -> Self {
        Self { steps: 0, diary: Some(diary) }
    }

    pub fn broken() -> Result<Self, String> {
        Err("no licence".into())
    }

    pub fn step(&mut self) -> u64 {
        self.steps += 1;
        self.note("step");
        self.steps
    }

    pub fn echo(&self, floats: Vec<f32>, text: String) -> (Vec<f32>, String) {
        (floats, text)
    }

    pub fn zeros(&self, length: usize) -> Vec<u8> {
        vec![0; length]
    }

    /// Steps, and yields the count with so many bytes, until `last`. Past that it exits.
    #[worker(run_ahead)]
    pub fn walk(&mut self, last: u64, bytes: usize) -> impl Iterator<Item = (u64, Vec<u8>)> {
        std::iter::repeat_with(move || match self.step() {
            step if step > last => std::process::exit(3),
            step => (step, vec![0; bytes]),
        })
    }

    /// Steps for each item that is asked for.
    pub fn stroll(&mut self) -> impl Iterator<Item = u64> {
        std::iter::repeat_with(|| self.step())
    }

    /// Items that are as large as a stream's window, and cannot leave their machine.
    pub fn tied(&self) -> impl Iterator<Item = (Vec<u8>, Shared<u8>)> {
        std::iter::repeat_with(|| (vec![0; 2 << 20], Shared::zeroed(1).unwrap()))
    }

    pub fn befriend(&self, other: EnvProxy) -> u64 {
        other.steps().unwrap()
    }

    pub fn length(&self, bytes: &[u8]) -> usize {
        bytes.len()
    }

    #[worker(flatten)]
    pub fn parse(&self, text: &str) -> Result<u8, std::num::ParseIntError> {
        text.parse()
    }

    pub fn process(&self) -> u32 {
        std::process::id()
    }

    #[cfg(unix)]
    pub fn parent(&self) -> u32 {
        std::os::unix::process::parent_id()
    }

    pub fn nap(&self, time: Duration) {
        std::thread::sleep(time);
    }

    pub fn hang(&self) {
        self.note("hang");
        std::thread::sleep(Duration::from_secs(600));
    }

    pub fn await_cancel(&self) {
        self.note("await");
        procworker_tests::eventually("it is cancelled", procworker::is_cancelled);
    }

    pub fn trip(&self) {
        panic!("tripped");
    }

    pub fn abort(&self) {
        // SAFETY: it ends the process. Rust's own abort gives no stack on Windows.
        unsafe { libc::abort() }
    }

    pub fn exit(&self, code: i32) {
        std::process::exit(code);
    }

    pub fn print(&self, text: &str) {
        std::io::stdout().write_all(text.as_bytes()).unwrap();
        std::io::stdout().flush().unwrap();
    }

    pub fn warn(&self, text: &str) {
        log::warn!(target: "env", "{text}");
    }

    pub fn apply(&self, function: Func<u8, u8>) -> u8 {
        function.call(1)
    }

    pub fn open(&self) -> Fd<File> {
        Fd(File::open(std::env::current_exe().unwrap()).unwrap())
    }

    fn note(&self, word: &str) {
        if let Some(diary) = &self.diary {
            let mut file = File::options().create(true).append(true).open(diary).unwrap();
            file.write_all(format!("{word} ").as_bytes()).unwrap();
        }
    }
}

impl Drop for Env {
    fn drop(&mut self) {
        self.note("drop");
    }
}

/// A worker that saves its state.
#[worker]
pub struct Tab {
    entries: Vec<u8>,
    /// A state that holds this cannot leave its machine.
    buffer: Option<Shared<u8>>,
}

#[worker]
impl Tab {
    pub fn new() -> Self {
        Self { entries: Vec::new(), buffer: None }
    }

    pub fn add(&mut self, entries: usize) -> usize {
        self.entries.resize(self.entries.len() + entries, 1);
        self.entries.len()
    }

    pub fn add_and_panic(&mut self) {
        self.add(100);
        panic!("tripped");
    }

    pub fn add_and_hang(&mut self) {
        self.add(100);
        procworker_tests::forever()
    }

    pub fn tie(&mut self) {
        self.buffer = Shared::zeroed(1).ok();
    }

    #[cfg(unix)]
    #[worker(read_only)]
    pub fn parent(&self) -> u32 {
        std::os::unix::process::parent_id()
    }

    #[worker(save)]
    fn save(&self) -> (Vec<u8>, Option<Shared<u8>>) {
        (self.entries.clone(), self.buffer.clone())
    }

    #[worker(restore)]
    fn restore(&mut self, state: (Vec<u8>, Option<Shared<u8>>)) {
        (self.entries, self.buffer) = state;
    }
}
