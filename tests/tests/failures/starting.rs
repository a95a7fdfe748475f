//! A worker that cannot be started says why, at once and once.

use crate::risky::*;
use procworker::{ErrorKind, Func, Output, Restart};
use procworker_tests::*;

/// Ends or hangs a worker ahead of procworker's own entry, as a library that fails to load does.
#[cfg(not(target_vendor = "apple"))]
#[used]
#[cfg_attr(unix, unsafe(link_section = ".init_array.00200"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
static EXIT_EARLY: extern "C" fn() = {
    extern "C" fn exit_early() {
        if let Ok(code) = std::env::var("FAILURES_TEST_EXIT_EARLY") {
            std::process::exit(code.parse().unwrap_or_else(|_| procworker_tests::forever()));
        }
    }
    exit_early
};

#[cfg(not(target_vendor = "apple"))]
#[test]
fn a_child_that_exits_before_the_handshake_gives_its_code() {
    for code in [0, 7].repeat(20) {
        let spec = RiskyProxy::new().env("FAILURES_TEST_EXIT_EARLY", code.to_string());
        let error = spec.restart(Restart::on_crash()).spawn().unwrap_err();
        assert_eq!((error.kind(), error.exit_code()), (ErrorKind::Died, Some(code)), "{error:?}");
    }
}

#[test]
fn a_constructors_error_is_not_tried_again() {
    in_both_modes(|place| {
        let scratch = Scratch::new("constructor");
        let tally = scratch.0.join("tally");
        let spec = RiskyProxy::flaky(tally.clone(), 0).restart(Restart::on_crash());
        let error = place(spec).spawn().unwrap_err();
        assert_eq!(error.to_string(), "Risky failed in `flaky`: no licence on try 1");
        assert_eq!((error.kind(), error.state_lost()), (ErrorKind::Failed, false));
        assert_eq!(std::fs::read(tally).unwrap().len(), 1);
    });
}

#[test]
fn a_constructor_that_panics_crashes_or_hangs_says_so() {
    let start = |code| RiskyProxy::after(Func::new(code));
    in_both_modes(|place| {
        let error = place(start(|()| panic!("no display"))).spawn().unwrap_err();
        assert_has(&error, "Risky panicked in `after`: no display");
        assert_has(stack(&error), "Risky::after");
        let stuck = start(|()| stuck_in_the_simulator()).start_timeout(ms(50));
        let error = place(stuck).spawn().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert_has(error, "`start_timeout` of 50ms");
    });
    let error = start(|()| writes_through_a_bad_pointer()).spawn().unwrap_err();
    assert_eq!((Death::of(&error), error.method()), (Some(Death::Segfault), Some("after")));
    assert_has(stack(&error), "writes_through_a_bad_pointer");
}

#[test]
fn the_limit_for_calls_does_not_bind_the_constructor() {
    let slow = RiskyProxy::after(Func::new(|()| std::thread::sleep(ms(100))));
    assert!(slow.timeout(ms(1)).spawn().unwrap().handle().is_alive());
}

#[test]
fn a_start_does_not_block_and_dropping_it_ends_the_worker() {
    let stuck = RiskyProxy::after(Func::new(|()| stuck_in_the_simulator()));
    let starting =
        stuck.start_timeout(std::time::Duration::MAX).grace(std::time::Duration::MAX).start();
    assert!(!starting.wait(ms(20)));
    drop(starting);
}

#[test]
fn a_bad_current_dir_is_named() {
    for dir in ["/no/such/directory", std::env::current_exe().unwrap().to_str().unwrap()] {
        let error = RiskyProxy::new().current_dir(dir).spawn().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Spawn);
        assert_has(error, &format!("Risky could not start: its `current_dir` {dir} cannot"));
    }
}

#[test]
fn names_and_variables_that_no_process_can_have_are_refused() {
    let spec = RiskyProxy::new;
    for spec in
        [spec().name("a\0b"), spec().env("A=B", ""), spec().env("", ""), spec().env("A", "\0")]
    {
        assert_eq!(spec.spawn().unwrap_err().kind(), ErrorKind::Config);
    }
}

#[test]
fn a_thread_refuses_the_options_of_a_process_and_has_no_pid() {
    let thread = || RiskyProxy::new().in_thread();
    let specs = [
        ("`env`", thread().env("A", "b")),
        ("`current_dir`", thread().current_dir("/")),
        ("`memory_limit`", thread().memory_limit(1 << 30)),
        ("`output`", thread().output(Output::Discard)),
    ];
    for (option, spec) in specs {
        let error = spec.spawn().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_has(error, option);
    }
    assert_eq!(thread().spawn().unwrap().handle().pid(), None);
}

#[cfg(all(target_os = "linux", not(procworker_posix)))]
#[test]
fn the_name_shows_in_errors_and_in_ps() {
    let worker = RiskyProxy::new().name("left-arm-controller").spawn().unwrap();
    let command = std::fs::read(format!("/proc/{}/cmdline", worker.pid())).unwrap();
    assert_eq!(command, b"left-arm-controller\0");
    assert_eq!(status_field(worker.pid().to_string(), "Name"), "left-arm-contro");
    assert_eq!(worker.panic().unwrap_err().worker(), Some("left-arm-controller"));
}

#[test]
fn limits_still_work_after_the_very_first_spawn_has_failed_before_its_launch() {
    isolated(|()| {
        let too_large = procworker::Task::new(vec![0u8; 100], drop).max_message(1);
        assert_eq!(too_large.spawn().unwrap_err().kind(), ErrorKind::TooLarge);
        assert_eq!(risky().with_timeout(ms(10)).hang().unwrap_err().kind(), ErrorKind::Timeout);
    });
}

#[cfg(not(target_vendor = "apple"))]
#[test]
fn a_task_starts_without_waiting_for_its_process_to_read_its_arguments() {
    let task = procworker::Task::new(vec![0u8; 70 << 20], drop);
    let starting = task
        .env("FAILURES_TEST_EXIT_EARLY", "never")
        .start_timeout(std::time::Duration::MAX)
        .start();
    assert!(!starting.is_ready());
}
