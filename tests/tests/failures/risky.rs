//! A worker that fails on request, and the means to catch it at the right moment.

#[cfg(unix)]
pub use crate::signals::*;

use procworker::{Error, Fd, Func, Pending, worker};
use procworker_tests::*;
use std::hint::black_box;
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

#[worker]
pub struct Risky {
    steps: u64,
    on_drop: Option<Func<u64, ()>>,
}

#[worker]
impl Risky {
    pub fn new() -> Self {
        Self { steps: 0, on_drop: None }
    }

    pub fn after(first: Func<(), ()>) -> Self {
        first.call(());
        Self::new()
    }

    /// Adds a byte to `tally` at each try, and fails on all but the first `good` of them.
    pub fn flaky(tally: PathBuf, good: u64) -> Result<Self, String> {
        let mut file = std::fs::File::options().create(true).append(true).open(tally).unwrap();
        file.write_all(b".").unwrap();
        let tries = file.metadata().unwrap().len();
        if tries <= good { Ok(Self::new()) } else { Err(format!("no licence on try {tries}")) }
    }

    pub fn step(&mut self) -> u64 {
        self.steps += 1;
        self.steps
    }

    pub fn run(&self, code: Func<(), ()>) {
        code.call(());
    }

    pub fn ask(&self, code: Func<(), u32>) -> u32 {
        code.call(())
    }

    pub fn on_drop(&mut self, code: Func<u64, ()>) {
        self.on_drop = Some(code);
    }

    pub fn echo(&self, bytes: Vec<u8>) -> Vec<u8> {
        bytes
    }

    pub fn wait_at(&self, gate: Fd<PipeReader>) {
        pass(gate.0);
    }

    pub fn panic(&self) {
        panic!("out of bounds");
    }

    pub fn segfault(&self) {
        writes_through_a_bad_pointer();
    }

    pub fn exit(&self, code: i32) {
        std::process::exit(code);
    }

    pub fn hang(&self) {
        stuck_in_the_simulator();
    }

    pub fn tell_and_hang(&self, mut pipe: Fd<PipeWriter>) {
        pipe.0.write_all(b".").unwrap();
        stuck_in_the_simulator();
    }

    #[worker(timeout = "30ms")]
    pub fn hang_briefly(&self) {
        forever();
    }

    pub fn start_helper(&self) -> u32 {
        if cfg!(unix) {
            return Command::new("sleep").arg("600").spawn().unwrap().id();
        }
        // Windows has no `sleep`.
        let mut helper = Command::new(std::env::current_exe().unwrap());
        helper.args(["--ignored", "--exact", "windows::sleep_for_good"]).stdout(Stdio::null());
        helper.spawn().unwrap().id()
    }
}

impl Drop for Risky {
    fn drop(&mut self) {
        if let Some(code) = &self.on_drop {
            code.call(self.steps);
        }
    }
}

impl RiskyProxy {
    pub fn pid(&self) -> u32 {
        self.handle().pid().unwrap()
    }

    /// Sends a call that never returns, and waits until the worker has begun it.
    pub fn stuck(&self) -> Pending<()> {
        let (mut begun, pipe) = gate();
        let call = self.send().tell_and_hang(Fd(pipe));
        begun.read_exact(&mut [0]).unwrap();
        call
    }

    /// Holds up the worker's queue until the second half is dropped.
    pub fn held(&self) -> (Pending<()>, PipeWriter) {
        let (gate, opener) = gate();
        (self.send().wait_at(Fd(gate)), opener)
    }

    pub fn freeze(&self) {
        freeze(self.pid());
    }
}

pub fn risky() -> RiskyProxy {
    RiskyProxy::new().spawn().unwrap()
}

#[inline(never)]
pub fn stuck_in_the_simulator() {
    while black_box(true) {
        std::thread::sleep(ms(600_000));
    }
}

#[inline(never)]
pub fn writes_through_a_bad_pointer() {
    // SAFETY: nothing is mapped at this address, so the write changes nothing and faults.
    unsafe { std::ptr::without_provenance_mut::<u64>(black_box(8)).write_volatile(1) };
    black_box(());
}

/// A directory for one test, which goes with it.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new(name: &str) -> Self {
        let name = format!("{name}-{}", std::process::id());
        let path = procworker_tests::scratch_root(env!("CARGO_TARGET_TMPDIR")).join(name);
        std::fs::create_dir_all(&path).unwrap();
        Self(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
pub fn stack(error: &Error) -> &str {
    error.backtrace().unwrap_or_else(|| panic!("no stack in: {error:?}"))
}
