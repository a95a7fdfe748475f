//! A worker obeys SIGTERM only from its own shutdown and from itself. Its children obey any.

use crate::risky::*;
use procworker::{ErrorKind, Func};
use procworker_tests::*;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

#[test]
fn a_sigterm_to_every_process_costs_no_call_and_no_drop() {
    let scratch = Scratch::new("sigterm");
    let path = scratch.0.join("steps");
    let worker = risky();
    let note = |path: &_, steps: u64| std::fs::write(path, steps.to_string()).unwrap();
    worker.on_drop(Func::with(path.clone(), note)).unwrap();
    signal(worker.pid(), libc::SIGTERM);
    let (held, opener) = worker.held();
    let queued = worker.send().step();
    signal(worker.pid(), libc::SIGTERM);
    drop(opener);

    worker.handle().shutdown(PATIENCE).unwrap();
    held.recv().unwrap();
    assert_eq!(queued.recv().unwrap(), 1);
    assert_eq!(std::fs::read_to_string(path).unwrap(), "1");
}

#[cfg(not(target_vendor = "apple"))]
#[test]
fn one_that_comes_while_the_worker_loads_is_ignored_too() {
    /// It runs ahead of procworker's own entry.
    #[used]
    #[unsafe(link_section = ".init_array.00200")]
    static SIGNAL_EARLY: extern "C" fn() = {
        extern "C" fn signal_early() {
            if std::env::var_os("FAILURES_TEST_SIGNAL_EARLY").is_some() {
                assert!(shell("kill -TERM $PPID").status().unwrap().success());
            }
        }
        signal_early
    };
    let worker = RiskyProxy::new().env("FAILURES_TEST_SIGNAL_EARLY", "1").spawn().unwrap();
    assert_eq!(worker.step().unwrap(), 1);
}

#[test]
fn a_worker_that_signals_itself_dies_of_it() {
    // SAFETY: the call takes an integer.
    let raise: fn(()) = |()| _ = unsafe { libc::raise(libc::SIGTERM) };
    let kill: fn(()) = |()| {
        signal(std::process::id(), libc::SIGTERM);
        forever()
    };
    for end in [raise, kill] {
        let error = risky().with_timeout(PATIENCE).run(Func::new(end)).unwrap_err();
        assert_eq!((error.kind(), error.signal()), (ErrorKind::Died, Some(libc::SIGTERM)));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_sigterm_of_a_shutdown_ends_a_stuck_worker() {
    use std::sync::atomic::AtomicI32;

    static ENDED_BY: AtomicI32 = AtomicI32::new(0);
    extern "C" fn note(_: i32, info: &libc::siginfo_t, _: usize) {
        // SAFETY: a SIGCHLD comes with a status.
        ENDED_BY.store(unsafe { info.si_status() }, SeqCst);
    }
    isolated(|()| {
        // SAFETY: zeroes are a valid action, and the handler is async-signal-safe.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = note as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(libc::SIGCHLD, &action, std::ptr::null_mut());
        }
        let worker = risky();
        let _call = worker.stuck();
        worker.handle().shutdown(ms(1)).unwrap_err();
        eventually("SIGCHLD comes", || ENDED_BY.load(SeqCst) != 0);
        assert_eq!(ENDED_BY.load(SeqCst), libc::SIGTERM);
    });
}

#[test]
fn the_programs_and_the_forks_of_a_worker_obey_it() {
    let check = Func::new(|()| {
        let mut program = Command::new("sleep").arg("600").spawn().unwrap();
        signal(program.id(), libc::SIGTERM);
        assert_eq!(program.wait().unwrap().signal(), Some(libc::SIGTERM));
        let fork = fork(|| forever());
        signal(fork, libc::SIGTERM);
        assert_eq!(libc::WTERMSIG(wait_for(fork)), libc::SIGTERM);
    });
    risky().with_timeout(PATIENCE).run(check).unwrap();
}

#[test]
fn a_handler_that_calls_the_one_before_it_keeps_the_signal_for_itself() {
    type Handler = extern "C" fn(i32, *mut libc::siginfo_t, *mut libc::c_void);
    static PREVIOUS: AtomicUsize = AtomicUsize::new(0);
    static WAS_HANDLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn chain(signal: i32, info: *mut libc::siginfo_t, context: *mut libc::c_void) {
        // SAFETY: the worker had a handler of this type.
        let previous = unsafe { std::mem::transmute::<usize, Handler>(PREVIOUS.load(SeqCst)) };
        previous(signal, info, context);
        WAS_HANDLED.store(true, SeqCst);
    }
    // SAFETY: zeroes are a valid action, and the handler is async-signal-safe.
    let check = Func::new(|()| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        let mut previous = action;
        action.sa_sigaction = chain as Handler as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGTERM, &action, &mut previous);
        PREVIOUS.store(previous.sa_sigaction, SeqCst);
        libc::raise(libc::SIGTERM);
        assert!(WAS_HANDLED.load(SeqCst));
    });
    risky().run(check).unwrap();
}
