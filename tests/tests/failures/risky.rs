//! A worker that fails on request, and the means to catch it at the right moment.

use procworker::{Error, Fd, Func, Pending, worker};
use procworker_tests::{eventually, forever, gate, ms, pass, process_state, signal};
use std::hint::black_box;
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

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
        Command::new("sleep").arg("600").spawn().unwrap().id()
    }
}

impl Drop for Risky {
    fn drop(&mut self) {
        self.on_drop.iter().for_each(|code| code.call(self.steps));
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
        let pid = self.pid();
        signal(pid, libc::SIGSTOP);
        eventually("it is frozen", || process_state(pid) == Some('T'));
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

/// Sets a signal to `SIG_IGN`, to `SIG_DFL` or to a handler.
pub fn set_action(signal: i32, action: libc::sighandler_t) {
    // SAFETY: every handler in these tests is async-signal-safe.
    assert_ne!(unsafe { libc::signal(signal, action) }, libc::SIG_ERR);
}

pub fn set_handler(signal: i32, handler: extern "C" fn(i32)) {
    set_action(signal, handler as libc::sighandler_t);
}

pub fn block_all_signals() {
    // SAFETY: the set is filled before it is used.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
}

/// Gives the seccomp verdict `listed` to `calls`, and `others` to the rest: on this thread, and on
/// the threads and processes that it starts.
pub fn filter_system_calls(calls: &[libc::c_long], listed: u32, others: u32) {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        filter.push(step(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 1));
        filter.push(step(libc::BPF_RET, listed, 0));
    }
    filter.push(step(libc::BPF_RET, others, 0));
    // Freeing it might take a call that is forbidden by then.
    let filter = filter.leak();
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which outlives the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize), 0);
        assert_eq!(
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program),
            0
        );
    }
}

/// Gives a child of a worker a process group of its own, so that it outlives the worker.
pub fn leave_group(pid: u32) -> u32 {
    // SAFETY: the call takes two integers.
    assert_eq!(unsafe { libc::setpgid(pid.cast_signed(), 0) }, 0);
    pid
}

/// Runs `body` in a fork of this process, and gives its pid.
pub fn fork(body: impl FnOnce()) -> u32 {
    // SAFETY: the callers' other threads sleep, so that none holds a lock, and the fork never returns.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::_exit(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err().into(),
            );
        }
        pid.try_into().unwrap()
    }
}

/// Waits for a child, and gives its raw status.
pub fn wait_for(pid: u32) -> i32 {
    let mut status = 0;
    // SAFETY: the status is writable.
    assert_eq!(unsafe { libc::waitpid(pid.cast_signed(), &mut status, 0) }, pid.cast_signed());
    status
}

/// A field of the `status` file in a directory of `/proc`.
pub fn status_field(process: impl AsRef<Path>, field: &str) -> String {
    let status = std::fs::read_to_string(Path::new("/proc").join(process).join("status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().trim().into()
}

/// Waits until the threads of this process that have this name all sleep.
pub fn await_sleep_of(name: &str) {
    eventually("the thread sleeps", || {
        let threads = std::fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path());
        let mut named = threads.filter(|thread| status_field(thread, "Name") == name).peekable();
        named.peek().is_some() && named.all(|it| status_field(it, "State").starts_with('S'))
    });
}

/// A directory for one test, which goes with it.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new(name: &str) -> Self {
        let name = format!("{name}-{}", std::process::id());
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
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
