//! A death is noticed, named and located, and each call learns whether it ran.

use crate::risky::*;
use procworker::{ErrorKind, Func};
use procworker_tests::*;
use std::hint::black_box;

#[test]
fn a_segfault_is_named_and_its_stack_begins_at_the_fault() {
    let error = risky().segfault().unwrap_err();
    assert_eq!(error.to_string(), format!("Risky died in `segfault`: {SEGFAULT}"));
    assert_eq!((error.kind(), Death::of(&error)), (ErrorKind::Died, Some(Death::Segfault)));
    assert_eq!((error.may_have_run(), error.state_lost()), (true, true));
    assert_has(stack(&error), "writes_through_a_bad_pointer");
    assert_has(stack(&error), "Risky::segfault");
    assert!(!stack(&error).contains("procworker::"), "{error:?}");
}

#[test]
fn threads_that_fault_together_give_a_stack() {
    let fault_together = |()| {
        let start = std::sync::Barrier::new(4);
        let fault = || (start.wait(), writes_through_a_bad_pointer());
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(fault);
            }
        });
    };
    for _ in 0..5 {
        let error = risky().run(Func::new(fault_together)).unwrap_err();
        assert_has(stack(&error), "writes_through_a_bad_pointer");
    }
}

#[test]
fn replies_before_a_crash_are_delivered_and_calls_behind_it_never_ran() {
    let worker = risky();
    let (_held, opener) = worker.held();
    let before: Vec<_> = (0..100).map(|_| worker.send().step()).collect();
    let crash = worker.send().segfault();
    let behind: Vec<_> = (0..1000).map(|_| worker.send().step()).collect();
    drop(opener);
    eventually("it has died", || !worker.handle().is_alive());
    assert_eq!(procworker::recv_all(before).unwrap(), Vec::from_iter(1..=100));
    assert!(crash.recv().unwrap_err().may_have_run());
    for error in behind.into_iter().map(|call| call.recv().unwrap_err()) {
        assert_eq!((error.may_have_run(), error.state_lost()), (false, true));
        let text = format!("Risky died before `step` ran: {SEGFAULT} (in `segfault`)");
        assert_eq!(error.to_string(), text);
    }
}

#[test]
fn a_dead_worker_keeps_giving_the_cause_and_its_neighbour_lives_on() {
    let worker = risky();
    let neighbour = risky();
    let pid = worker.pid();
    neighbour.step().unwrap();
    worker.exit(3).unwrap_err();
    assert!(reaped(pid));
    assert_eq!((worker.handle().is_alive(), worker.handle().pid()), (false, None));
    for _ in 0..2 {
        let call = worker.send().step();
        let handle = worker.handle();
        assert!(call.is_ready());
        for error in [call.recv().err(), handle.watch().err(), handle.stack_trace().err()] {
            assert_eq!(
                error.map(|error| (error.kind(), error.exit_code())),
                Some((ErrorKind::Died, Some(3)))
            );
        }
    }
    assert_eq!(neighbour.step().unwrap(), 2);
}

#[test]
fn any_exit_is_a_death() {
    for code in [0, 1, 255] {
        let error = risky().exit(code).unwrap_err();
        assert_eq!(error.to_string(), format!("Risky died in `exit`: exit code {code}"));
        assert_eq!((error.exit_code(), error.signal()), (Some(code), None));
    }
}

#[cfg(unix)]
#[test]
fn signals_from_outside_are_named_and_those_of_a_fault_carry_a_stack() {
    let signals = [
        (libc::SIGKILL, "SIGKILL", false),
        (libc::SIGHUP, "SIGHUP", false),
        #[cfg(target_os = "linux")]
        (libc::SIGRTMIN() + 1, "signal ", false),
        (libc::SIGBUS, "SIGBUS", true),
        (libc::SIGILL, "SIGILL", true),
        (libc::SIGFPE, "SIGFPE", true),
        (libc::SIGABRT, "SIGABRT", true),
    ];
    for (number, name, has_stack) in signals {
        let worker = risky();
        let call = worker.stuck();
        signal(worker.pid(), number);
        let error = call.recv().unwrap_err();
        assert_eq!((error.signal(), error.backtrace().is_some()), (Some(number), has_stack));
        assert_has(error, name);
    }
}

#[cfg(unix)]
#[test]
fn an_abort_says_where() {
    #[inline(never)]
    fn gives_up((): ()) {
        std::process::abort();
    }
    let error = risky().run(Func::new(gives_up)).unwrap_err();
    assert_eq!((error.kind(), Death::of(&error)), (ErrorKind::Died, Some(Death::Abort)));
    assert_has(stack(&error), "gives_up");
}

fn descends(depth: u64) -> u64 {
    if black_box(true) { black_box(descends(depth + 1)) } else { depth }
}

#[test]
fn a_stack_overflow_is_named_and_its_stack_is_short() {
    let error = risky().run(Func::new(|()| _ = descends(0))).unwrap_err();
    assert_has(&error, "Risky died in `run`: stack overflow (");
    assert_has(stack(&error), "descends");
    assert_has(stack(&error), "more frames like this one\n      … and the stack goes on");
    assert!(stack(&error).lines().count() < 40, "{error:?}");
}

#[cfg(any(target_os = "linux", windows))]
#[test]
fn a_stack_overflow_on_another_thread_is_named() {
    let overflow = Func::new(|()| _ = std::thread::spawn(|| descends(0)).join());
    let error = risky().run(overflow).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Died);
    assert_has(error, "stack overflow");
}

#[cfg(target_os = "linux")]
#[test]
fn a_bus_error_with_no_report_is_not_called_a_stack_overflow() {
    let bus_error = Func::new(|()| {
        // SAFETY: both calls take integers.
        unsafe {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
            libc::raise(libc::SIGBUS);
        }
    });
    let error = risky().run(bus_error).unwrap_err();
    assert_eq!(error.signal(), Some(libc::SIGBUS));
    assert!(!error.to_string().contains("overflow"), "{error}");
}

#[cfg(target_os = "linux")]
#[test]
fn it_has_a_stack_if_that_thread_has_a_second_one_for_signals() {
    fn overflows() {
        let room = vec![0u8; 256 << 10].leak();
        let second =
            libc::stack_t { ss_sp: room.as_mut_ptr().cast(), ss_flags: 0, ss_size: room.len() };
        // SAFETY: the memory is never freed, and has no other use.
        assert_eq!(unsafe { libc::sigaltstack(&second, std::ptr::null_mut()) }, 0);
        descends(0);
    }
    let error = risky().run(Func::new(|()| _ = std::thread::spawn(overflows).join())).unwrap_err();
    assert_eq!(error.to_string(), "Risky died in `run`: stack overflow (SIGSEGV)");
    assert_has(stack(&error), "descends");
}

#[test]
fn a_crash_on_another_thread_of_the_worker_shows_that_thread() {
    let crash = Func::new(|()| std::thread::spawn(writes_through_a_bad_pointer).join().unwrap());
    let error = risky().run(crash).unwrap_err();
    assert_eq!(error.to_string(), format!("Risky died in `run`: {SEGFAULT}"));
    assert_has(stack(&error), "writes_through_a_bad_pointer");
}

#[cfg(unix)]
#[test]
fn a_death_is_seen_although_a_fork_holds_the_descriptors() {
    let worker = risky();
    let heir = worker.ask(Func::new(|()| leave_group(fork(|| forever())))).unwrap();
    assert_eq!(worker.exit(4).unwrap_err().exit_code(), Some(4));
    assert!(!ended(heir));
    kill(heir);
}

#[cfg(unix)]
#[test]
fn the_crash_of_a_workers_fork_is_not_taken_for_its_own() {
    let worker = risky();
    let status = worker.ask(Func::new(|()| wait_for(fork(writes_through_a_bad_pointer)) as u32));
    assert_eq!(libc::WTERMSIG(status.unwrap() as i32), libc::SIGSEGV);
    let call = worker.stuck();
    kill(worker.pid());
    let error = call.recv().unwrap_err();
    assert_eq!((Death::of(&error), error.backtrace()), (Some(Death::Kill), None));
}

#[test]
fn a_crash_takes_the_workers_own_processes_with_it() {
    let worker = risky();
    let helper = worker.start_helper().unwrap();
    worker.segfault().unwrap_err();
    eventually("the helper ends", || ended(helper));
}
