//! Gets the Python stack of a worker that has crashed or overrun, from inside a signal handler.
//!
//! Python has no public function that is safe there. But its `faulthandler` writes the stack when it gets a signal,
//! and `_boot.py` has had it write to a pipe.

use procworker::__private::InterpreterStack;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

/// The frames from here on are not the user's.
const BOOT: &[u8] = b"procworker/_boot.py";

static PIPE: AtomicI32 = AtomicI32::new(-1);
static SIGNAL: AtomicI32 = AtomicI32::new(0);

/// The function that raises `signal`, and then reads from `pipe`, which does not block.
pub(super) fn through(pipe: i32, signal: i32) -> InterpreterStack {
    PIPE.store(pipe, SeqCst);
    SIGNAL.store(signal, SeqCst);
    write_stack
}

fn write_stack(buffer: &mut [u8]) -> usize {
    // An earlier stack may have been too long.
    while read(buffer) > 0 {}
    // SAFETY: `raise` is safe in a signal handler, and returns once the handler of `faulthandler` has run.
    unsafe { libc::raise(SIGNAL.load(SeqCst)) };
    let len = read(buffer);
    let lines = buffer[..len].split_inclusive(|&byte| byte == b'\n');
    lines
        .take_while(|line| !line.windows(BOOT.len()).any(|part| part == BOOT))
        .map(<[u8]>::len)
        .sum()
}

fn read(buffer: &mut [u8]) -> usize {
    // SAFETY: `read` is safe in a signal handler, and writes at most so many bytes.
    let len = unsafe { libc::read(PIPE.load(SeqCst), buffer.as_mut_ptr().cast(), buffer.len()) };
    len.try_into().unwrap_or(0)
}
