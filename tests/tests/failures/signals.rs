//! Signals, forks and `/proc`, for the tests that need Unix.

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

/// Spins until the blocked `signal` has been sent, and then takes it.
pub fn unblock_once_pending(signal: i32) {
    // SAFETY: the set is filled before it is used.
    unsafe {
        let mut pending = std::mem::zeroed();
        while libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 0 {}
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &pending, std::ptr::null_mut());
    }
}

/// Gives the seccomp verdict `listed` to `calls`, and `others` to the rest: on this thread, and on
/// the threads and processes that it starts.
#[cfg(target_os = "linux")]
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
