//! What Windows does in a way of its own.

use crate::risky::*;
use procworker::{ErrorKind, Func};
use procworker_tests::*;

/// The program of `Risky::start_helper`.
#[test]
#[ignore = "not a test: other tests start it as a process that sleeps"]
fn sleep_for_good() {
    forever()
}

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn SetConsoleCtrlHandler(handler: extern "system" fn(u32) -> i32, add: i32) -> i32;
    safe fn RaiseException(code: u32, flags: u32, count: u32, arguments: usize);
}

#[test]
fn an_exception_is_named_and_has_a_stack_and_its_code_is_the_exit_code() {
    #[inline(never)]
    fn raises(code: &u32, (): ()) {
        RaiseException(*code, 0, 0, 0);
        std::hint::black_box(());
    }
    let names = [
        (0xC000_001D, "STATUS_ILLEGAL_INSTRUCTION (illegal instruction)"),
        (0xC000_0094, "STATUS_INTEGER_DIVIDE_BY_ZERO (arithmetic fault)"),
        (0xE123_4567, "exception 0xe1234567"),
    ];
    for (code, name) in names {
        let error = risky().run(Func::with(code, raises)).unwrap_err();
        assert_eq!(error.to_string(), format!("Risky died in `run`: {name}"));
        assert_eq!((error.exit_code(), error.signal()), (Some(code.cast_signed()), None));
        assert_has(stack(&error), "raises");
    }
}

#[test]
fn an_abort_in_c_says_where() {
    #[inline(never)]
    fn gives_up((): ()) {
        // SAFETY: it ends the process.
        unsafe { libc::abort() }
    }
    let error = risky().run(Func::new(gives_up)).unwrap_err();
    assert_eq!(Death::of(&error), Some(Death::Abort));
    assert_has(stack(&error), "gives_up");
}

#[test]
fn a_call_through_a_null_pointer_shows_the_caller() {
    #[inline(never)]
    fn jumps((): ()) {
        // SAFETY: this is the mistake under test, in a process that is there to make it.
        unsafe { std::mem::transmute::<usize, fn()>(std::hint::black_box(8))() };
        std::hint::black_box(());
    }
    assert_has(stack(&risky().run(Func::new(jumps)).unwrap_err()), "jumps");
}

#[test]
fn a_guard_gives_a_worker_one_ctrl_c_and_ends_it_after_its_grace() {
    extern "system" fn note(event: u32) -> i32 {
        eprintln!("event {event}");
        std::mem::forget(procworker::TimeoutGuard::with_grace(ms(0), ms(200)));
        1
    }
    let overrun = Func::new(|()| {
        SetConsoleCtrlHandler(note, 1);
        let _guard = procworker::TimeoutGuard::with_grace(ms(1), PATIENCE);
        stuck_in_the_simulator()
    });
    let worker = RiskyProxy::new().output(procworker::Output::Collect).spawn().unwrap();
    let error = worker.run(overrun).unwrap_err();
    assert_eq!((error.kind(), error.exit_code()), (ErrorKind::Died, Some(1)));
    assert_has(&error.output()[0].text, "overran its limit of 1ms");
    assert_eq!(error.output().iter().filter(|line| line.text == "event 0").count(), 1);
}

#[test]
fn stdin_is_empty_for_rust_and_for_c() {
    risky()
        .run(Func::new(|()| {
            assert_eq!(std::io::read_to_string(std::io::stdin()).unwrap(), "");
            // SAFETY: the call takes nothing.
            assert_eq!(unsafe { libc::getchar() }, libc::EOF);
        }))
        .unwrap();
}
