//! A panic fails one call, and says where it happened.

use crate::host::host;
use crate::risky::*;
use procworker::{Error, ErrorKind, Func, Output};
use procworker_tests::*;

#[test]
fn a_panic_fails_its_call_and_no_other() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        let calls = (worker.send().step(), worker.send().panic(), worker.send().step());
        assert_eq!((calls.0.recv().unwrap(), calls.2.recv().unwrap()), (1, 2));
        let error = calls.1.recv().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Panicked);
        assert_eq!((error.worker(), error.method()), (Some("Risky"), Some("panic")));
        assert_eq!((error.may_have_run(), error.state_lost()), (true, false));
        assert_eq!((error.signal(), error.exit_code()), (None, None));
        let text = error.to_string().replace('\\', "/");
        assert_has(
            text,
            "Risky panicked in `panic`: out of bounds (at tests/tests/failures/risky.rs:",
        );
        worker.handle().watch().unwrap();
    });
}

#[test]
fn the_stack_holds_the_users_frames_only_whatever_rust_backtrace_says() {
    for setting in ["0", "full"] {
        let worker = RiskyProxy::new().env("RUST_BACKTRACE", setting).spawn().unwrap();
        let error = worker.panic().unwrap_err();
        let lines: Vec<_> = stack(&error).lines().collect();
        assert_eq!(lines.len(), 2, "{error:?}");
        assert_eq!(lines[0], "   0: failures::risky::Risky::panic");
        assert_has(lines[1], "tests/failures/risky.rs:");
    }
}

#[test]
fn display_is_one_line_and_debug_is_a_report() {
    let error = risky().run(Func::new(|()| assert_eq!(1 + 1, 3, "sums"))).unwrap_err();
    assert_has(&error, "failed: sums; left: 2; right: 3 (at ");
    assert_eq!(error.to_string().lines().count(), 1);
    let report = format!("{error:?}");
    assert_has(&report, "failed: sums\n  left: 2\n");
    assert_has(&report, "kind: Panicked, may have run: yes, state lost: no");
    assert_has(&report, stack(&error).trim_end());
}

#[test]
fn an_error_is_one_pointer_wide_and_goes_anywhere() {
    fn boxed(error: impl std::error::Error + Send + Sync + Clone + 'static) -> anyhow::Error {
        error.into()
    }
    assert_eq!(size_of::<Error>(), size_of::<usize>());
    let error = boxed(risky().panic().unwrap_err());
    assert_eq!(error.downcast_ref::<Error>().unwrap().kind(), ErrorKind::Panicked);
}

#[test]
fn odd_panics_are_reported_too() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new().max_message(1000)).spawn().unwrap();
        let fail = |code| worker.run(Func::new(code)).unwrap_err();
        assert_has(fail(|()| std::panic::panic_any(7)), "a value that is not text");
        assert_has(fail(|()| std::panic::resume_unwind(Box::new("resumed"))), "resumed");
        assert_has(fail(|()| panic!("{}", "é".repeat(1 << 20))), "éé… (at ");
        assert_eq!(worker.step().unwrap(), 1);
    });
}

#[test]
fn a_payload_whose_drop_panics_still_fails_only_its_call() {
    struct Spiteful;
    impl Drop for Spiteful {
        fn drop(&mut self) {
            panic!("and again");
        }
    }
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        let error = worker.run(Func::new(|()| std::panic::panic_any(Spiteful))).unwrap_err();
        assert_eq!((error.kind(), worker.step().unwrap()), (ErrorKind::Panicked, 1));
    });
}

#[test]
fn a_panic_is_reported_under_the_users_own_hook() {
    let worker = risky();
    worker.run(Func::new(|()| std::panic::set_hook(Box::new(|_| {})))).unwrap();
    assert_has(worker.panic().unwrap_err(), "out of bounds");
}

#[test]
fn a_panic_that_cannot_unwind_keeps_its_message() {
    extern "C" fn callback() {
        panic!("in a callback from C");
    }
    let worker = RiskyProxy::new().output(Output::Discard).spawn().unwrap();
    let error = worker.run(Func::new(|()| callback())).unwrap_err();
    assert_eq!((error.kind(), error.state_lost()), (ErrorKind::Panicked, true));
    assert_has(&error, "in a callback from C");
    assert_has(stack(&error), "callback");
}

#[test]
fn a_panic_that_was_caught_is_not_blamed_for_a_later_abort() {
    let worker = risky();
    worker.panic().unwrap_err();
    let error = worker.run(Func::new(|()| std::process::abort())).unwrap_err();
    assert_eq!(error.to_string(), format!("Risky died in `run`: {ABORT}"));
}

#[test]
fn a_reported_panic_prints_nothing_and_the_hosts_hook_keeps_its_own() {
    let (status, stderr) = host(|| {
        std::panic::set_hook(Box::new(|info| eprintln!("hook: {:?}", info.payload_as_str())));
        in_both_modes(|place| drop(place(RiskyProxy::new()).spawn().unwrap().panic()));
        std::thread::spawn(|| panic!("the host's")).join().unwrap_err();
    })
    .finish();
    assert_eq!((status.code(), &*stderr), (Some(0), "hook: Some(\"the host's\")\n"));
}

#[test]
fn no_name_or_message_breaks_the_line_or_reaches_the_terminal() {
    let worker = RiskyProxy::new().name("scene\n").output(Output::Collect).spawn().unwrap();
    let fail = Func::new(|()| {
        println!("hello");
        panic!("\x1b[2Ja\rb")
    });
    let error = worker.run(fail).unwrap_err();
    assert_has(&error, r"scene\n panicked in `run`: \u{1b}[2Ja\rb (at ");
    assert_eq!(error.output()[0].to_string(), r"[scene\n]: hello");
}
