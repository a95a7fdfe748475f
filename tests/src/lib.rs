//! What the integration tests share.

mod counting;
pub mod editor;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use counting::{Counting, allocations, heap_bytes};
pub use system::*;

use procworker::{Error, ErrorKind, Message, Spec, Worker};
use std::io::{PipeReader, PipeWriter, Read};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

/// Long enough that only a hang exceeds it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Whether a template's lives are forks here.
pub const CAN_FORK: bool = cfg!(all(target_os = "linux", not(procworker_posix)));

/// So many milliseconds.
pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Blocks this thread for good.
pub fn forever() -> ! {
    loop {
        std::thread::park();
    }
}

/// Waits for a state that sends no event, such as a process's leaving the system's list.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(ms(2));
    }
}

/// An end that is no exit, whatever the system calls it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Death {
    /// An invalid memory access.
    Segfault,
    /// `abort`.
    Abort,
    /// What [`kill`] does.
    Kill,
    /// Ctrl-C.
    Interrupt,
}

/// Kills a process that the test started, or this one.
#[track_caller]
pub fn kill(pid: u32) {
    Target::open(pid).unwrap().kill();
}

/// Stops all threads of a process that the test started, or of this one.
#[track_caller]
pub fn freeze(pid: u32) {
    Target::open(pid).unwrap().freeze();
    eventually("it is frozen", || is_frozen(pid));
}

/// Undoes [`freeze`].
#[track_caller]
pub fn thaw(pid: u32) {
    Target::open(pid).unwrap().thaw();
}

/// The command that has the system's shell run `line`.
pub fn shell(line: &str) -> Command {
    let (program, option) = if cfg!(windows) { ("cmd", "/c") } else { ("sh", "-c") };
    let mut command = Command::new(program);
    command.args([option, line]);
    command
}

/// Runs `check` with a way to place a spec in a process, and again with one for a thread.
pub fn in_both_modes<W: Worker + ?Sized>(check: impl Fn(fn(Spec<W>) -> Spec<W>)) {
    check(|spec| spec);
    check(Spec::in_thread);
}

/// Spawns a worker, and runs `check` in another process that is passed its proxy.
#[track_caller]
pub fn in_a_holder<W: Worker<Proxy: Message + Clone> + ?Sized>(
    spec: &Spec<W>,
    check: fn(W::Proxy),
) {
    let proxy = spec.spawn().unwrap();
    procworker::spawn(proxy.clone(), check).unwrap().join().unwrap();
}

/// Runs `check` for a worker in a process, for one on a thread, and through a passed proxy.
#[track_caller]
pub fn in_every_way<W: Worker<Proxy: Message + Clone>>(spec: Spec<W>, check: fn(W::Proxy)) {
    check(spec.spawn().unwrap());
    in_a_holder(&spec, check);
    check(spec.in_thread().spawn().unwrap());
}

/// Runs `body` in a process of its own, for a test that counts or changes what a process has.
#[track_caller]
pub fn isolated(body: fn(())) {
    procworker::spawn((), body).unwrap().join().unwrap();
}

/// The error of an `outcome`, which must be of this `kind` and have these `words`.
#[track_caller]
pub fn expect<T>(outcome: procworker::Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = outcome.err().expect("it succeeded");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    error
}

/// Where a test may write: in Cargo's `directory` for that, unless `.ci/as-user` names another.
pub fn scratch_root(directory: &str) -> PathBuf {
    std::env::var_os("PROCWORKER_TEST_SCRATCH").map_or(directory.into(), PathBuf::from)
}

/// A pipe to hold a call up: the worker [`pass`]es the first half once the second is dropped.
pub fn gate() -> (PipeReader, PipeWriter) {
    std::io::pipe().unwrap()
}

/// Blocks until the other half of the [`gate`] is dropped.
pub fn pass(mut gate: PipeReader) {
    gate.read_to_end(&mut Vec::new()).unwrap();
}

/// Makes each Rust block of the README and the docs a test.
#[cfg(doctest)]
mod docs {
    macro_rules! pages {
        ($($(#[$attribute:meta])* $name:ident: $path:literal,)*) => {$(
            $(#[$attribute])*
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*};
    }

    pages! {
        // These two run a sandbox.
        #[cfg(all(target_os = "linux", not(procworker_posix)))]
        readme: "README.md",
        #[cfg(all(target_os = "linux", not(procworker_posix)))]
        sandbox: "docs/sandbox.md",

        architecture: "docs/architecture.md",
        data: "docs/data.md",
        failures: "docs/failures.md",
        forks_and_programs: "docs/forks-and-programs.md",
        guide: "docs/guide.md",
        #[cfg(feature = "net")]
        many_machines: "docs/many-machines.md",
        methods: "docs/methods.md",
        platforms: "docs/platforms.md",
        pools_and_state: "docs/pools-and-state.md",
        tasks: "docs/tasks.md",
        training: "docs/training.md",
    }
}

/// Where a program that Cargo has `built` can be run. `.ci/as-user` names a copy.
pub fn locate(built: &str) -> PathBuf {
    let built = std::path::Path::new(built);
    match std::env::var_os("PROCWORKER_TEST_FIXTURES") {
        Some(copies) => std::path::Path::new(&copies).join(built.file_name().unwrap()),
        None => built.into(),
    }
}
