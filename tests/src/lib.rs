//! What the integration tests share.

use procworker::{Spec, Worker};
use std::io::{PipeReader, PipeWriter, Read};
use std::time::{Duration, Instant};

/// Long enough that only a hang exceeds it.
pub const PATIENCE: Duration = Duration::from_secs(60);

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

/// Waits for a state that sends no event, such as an entry leaving `/proc`.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(ms(2));
    }
}

/// The state letter of a process, such as `S`, `T` or `Z`. `None` once it has been reaped.
pub fn process_state(pid: u32) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

/// Whether the process has ended and been reaped.
pub fn reaped(pid: u32) -> bool {
    process_state(pid).is_none()
}

/// Whether the process has ended. Whoever adopted it may not have reaped it yet.
pub fn ended(pid: u32) -> bool {
    matches!(process_state(pid), None | Some('Z' | 'X'))
}

/// Sends a signal to a process that the test started.
#[track_caller]
pub fn signal(pid: u32, signal: i32) {
    // SAFETY: `kill` takes two integers.
    assert_eq!(unsafe { libc::kill(pid.cast_signed(), signal) }, 0);
}

/// Runs `check` with a way to place a spec in a process, and again with one for a thread.
pub fn in_both_modes<W: Worker + ?Sized>(check: impl Fn(fn(Spec<W>) -> Spec<W>)) {
    check(|spec| spec);
    check(Spec::in_thread);
}

/// Runs `body` in a process of its own, for a test that counts or changes what a process has.
#[track_caller]
pub fn isolated(body: fn(())) {
    procworker::spawn((), body).unwrap().join().unwrap();
}

/// How many entries a directory of `/proc/self` has, such as `fd` or `task`.
pub fn count(directory: &str) -> usize {
    std::fs::read_dir(format!("/proc/self/{directory}")).unwrap().count()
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
        readme: "README.md",
        data: "docs/data.md",
        failures: "docs/failures.md",
        guide: "docs/guide.md",
        macro_reference: "docs/macro.md",
        #[cfg(feature = "net")]
        many_machines: "docs/many-machines.md",
        tasks: "docs/tasks.md",
        vec_env: "docs/vec-env.md",
    }
}
