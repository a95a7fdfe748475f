//! `TimeoutGuard` reports, interrupts and exits on an overrun, and does nothing otherwise.

use crate::host::{host, tell};
use crate::risky::*;
use procworker::TimeoutGuard;
use procworker_tests::*;
use std::time::{Duration, Instant};

/// The report may run out of its 2 s on a loaded machine. Looking symbols up once makes it quick.
fn load_symbols() {
    stack(&risky().panic().unwrap_err());
}

#[test]
fn an_overrun_reports_the_limit_the_pid_the_place_and_the_stack_and_then_interrupts() {
    let mut host = host(|| {
        load_symbols();
        let _guard = TimeoutGuard::new(ms(300));
        let armed_at = line!() - 1;
        tell(&[armed_at]);
        stuck_in_the_simulator();
    });
    let line = host.hear()[0];
    let (status, report) = host.finish();
    assert!(was_interrupted(status), "{status}");
    assert_has(&report, &format!("armed at {}:{line}:", file!()));
    for part in ["limit of 300ms", &format!("process {} ", host.pid()), "10s", "stuck_in_the_sim"] {
        assert_has(&report, part);
    }
}

#[cfg(unix)]
#[test]
fn a_process_that_survives_the_one_sigint_exits_after_the_shortest_grace() {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
    static INTERRUPTS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn note(_: i32) {
        assert_eq!(INTERRUPTS.fetch_add(1, SeqCst), 0);
    }
    let start = Instant::now();
    let (status, report) = host(|| {
        set_handler(libc::SIGINT, note);
        let first = TimeoutGuard::with_grace(Duration::ZERO, Duration::MAX);
        procworker_tests::eventually("the SIGINT", || INTERRUPTS.load(SeqCst) == 1);
        drop(first);
        let _second = TimeoutGuard::with_grace(ms(1), ms(200));
        forever();
    })
    .finish();
    assert_eq!((status.code(), report.matches("overran its").count()), (Some(1), 2), "{report}");
    assert!(start.elapsed() >= ms(200));
}

#[test]
fn guards_dropped_in_time_do_nothing_in_any_order_on_any_thread_and_on_unwind() {
    host(|| {
        let limit = ms(1000);
        let [a, b, c] = [limit, Duration::MAX, limit].map(TimeoutGuard::new);
        drop(a);
        std::thread::spawn(|| drop(c)).join().unwrap();
        drop(std::thread::spawn(move || TimeoutGuard::new(limit)).join().unwrap());
        let unwound = std::panic::catch_unwind(|| {
            let _guard = TimeoutGuard::new(limit);
            std::panic::resume_unwind(Box::new(()));
        });
        assert!(unwound.is_err());
        let start = Instant::now();
        while start.elapsed() < limit + ms(300) {
            let _step = TimeoutGuard::new(limit);
            std::thread::sleep(ms(1));
        }
        drop(b);
    })
    .succeeds_quietly();
}

#[test]
fn only_the_guard_that_overran_is_reported_among_nested_and_concurrent_ones() {
    let (status, report) = host(|| {
        load_symbols();
        let _outer = TimeoutGuard::new(PATIENCE);
        #[cfg(target_os = "linux")]
        await_sleep_of("timeout-guard");
        let culprit = std::thread::Builder::new().name("culprit".into()).spawn(|| {
            let _middle = TimeoutGuard::new(ms(40));
            let _inner = TimeoutGuard::new(PATIENCE);
            forever()
        });
        culprit.unwrap();
        loop {
            drop(TimeoutGuard::new(PATIENCE));
            std::thread::sleep(ms(1));
        }
    })
    .finish();
    assert_eq!((was_interrupted(status), report.matches("overran its").count()), (true, 1));
    assert_has(&report, "limit of 40ms");
    assert_has(&report, "thread 'culprit'");
}

#[test]
fn a_forgotten_guard_fires_although_its_thread_has_ended() {
    let (status, report) = host(|| {
        std::thread::spawn(|| std::mem::forget(TimeoutGuard::new(ms(500)))).join().unwrap();
        drop(TimeoutGuard::new(PATIENCE));
        forever();
    })
    .finish();
    assert!(was_interrupted(status), "{status}");
    assert_has(report, "has ended");
}

#[cfg(unix)]
#[test]
fn a_thread_that_blocks_signals_and_holds_stderr_is_reported_without_its_stack() {
    let (status, report) = host(|| {
        block_all_signals();
        let _lock = std::io::stderr().lock();
        let _guard = TimeoutGuard::new(ms(1));
        forever();
    })
    .finish();
    assert!(was_interrupted(status), "{status}");
    assert_has(report, "gave no stack");
}

#[test]
fn a_blocked_stderr_does_not_hold_the_interrupt_up() {
    let (status, _) = host(|| {
        let (mut unread, pipe) = std::io::pipe().unwrap();
        redirect(std::io::stderr(), &pipe);
        // The guard's report comes behind this, which fills any pipe.
        std::thread::spawn(|| eprint!("{}", "x".repeat(4 << 20)));
        std::io::Read::read_exact(&mut unread, &mut [0]).unwrap();
        let _guard = TimeoutGuard::new(ms(1));
        forever();
    })
    .finish();
    assert!(was_interrupted(status), "{status}");
}

#[cfg(unix)]
#[test]
fn a_guard_ends_a_worker_and_its_caller_hears_how() {
    use procworker::{Func, Output};
    let overrun = |code| RiskyProxy::new().output(Output::Discard).spawn()?.run(Func::new(code));
    let interrupted = overrun(|()| {
        let _guard = TimeoutGuard::new(ms(1));
        forever()
    });
    assert_eq!(Death::of(&interrupted.unwrap_err()), Some(Death::Interrupt));
    let stubborn = overrun(|()| {
        block_all_signals();
        let _guard = TimeoutGuard::with_grace(ms(1), Duration::ZERO);
        forever()
    });
    assert_eq!(stubborn.unwrap_err().exit_code(), Some(1));
}

#[cfg(target_os = "linux")]
#[test]
fn a_fork_has_guards_of_its_own() {
    let (status, report) = host(|| {
        let mut inherited = Some(TimeoutGuard::new(PATIENCE));
        await_sleep_of("timeout-guard");
        let status = wait_for(fork(|| {
            let _guard = TimeoutGuard::new(ms(1));
            drop(inherited.take());
            forever()
        }));
        assert_eq!(libc::WTERMSIG(status), libc::SIGINT);
    })
    .finish();
    assert_eq!((status.code(), report.matches("overran its").count()), (Some(0), 1), "{report}");
}

#[cfg(target_os = "linux")]
#[test]
fn all_guards_share_one_thread() {
    isolated(|()| {
        let before = count("task");
        let _guards: Vec<_> = (0..1000).map(|_| TimeoutGuard::new(PATIENCE)).collect();
        assert_eq!(count("task"), before + 1);
    });
}

/// From now on this thread may only read the clock, where that takes a system call, and exit.
#[cfg(target_os = "linux")]
fn forbid_system_calls() {
    let allowed = [libc::SYS_clock_gettime, libc::SYS_exit_group];
    filter_system_calls(&allowed, libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_KILL_PROCESS);
}

#[cfg(target_os = "linux")]
#[test]
fn arming_and_dropping_make_no_system_call() {
    host(|| {
        drop(TimeoutGuard::new(PATIENCE));
        await_sleep_of("timeout-guard");
        forbid_system_calls();
        for _ in 0..100_000 {
            drop(TimeoutGuard::new(2 * PATIENCE));
        }
        // SAFETY: it ends the process.
        unsafe { libc::_exit(0) };
    })
    .succeeds_quietly();
}
