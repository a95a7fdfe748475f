//! The output that an error carries.

use crate::printer::*;
use procworker::{ErrorKind, Line, Output, OutputStream, Restart, Spec};
use procworker_tests::*;

#[test]
fn an_error_has_nothing_of_an_earlier_life_or_of_a_later_one() {
    let policy = Restart::on_crash().or_panic();
    let printer = PrinterProxy::new().output(Output::Collect).restart(policy).spawn().unwrap();
    let stdout = |error: procworker::Error| -> Vec<String> {
        let lines = error.output().iter().filter(|line| line.stream == OutputStream::Stdout);
        lines.map(Line::to_string).collect()
    };
    printer.write(b"first\n").unwrap();
    let crash = printer.send().fail();
    eventually("it is back", || printer.handle().restarts() == 1);
    printer.write(b"").unwrap_err();
    printer.write(b"second\n").unwrap();
    assert_eq!(stdout(crash.recv().unwrap_err()), ["[Printer]: first"]);
    assert_eq!(stdout(printer.fail().unwrap_err()), ["[Printer]: second"]);

    printer.write(b"third\n").unwrap();
    let cut_off = printer.send().stall();
    printer.handle().restart().unwrap();
    printer.write(b"fourth\n").unwrap();
    let lines = stdout(cut_off.recv().unwrap_err());
    assert!(lines[0] == "[Printer]: third" && !lines.concat().contains("fourth"), "{lines:?}");
}

#[test]
fn an_error_has_nothing_of_a_standby() {
    let spec = Spec::from_fn((), |()| {
        println!("{}", std::process::id());
        Printer
    });
    let printer =
        spec.output(Output::Collect).restart(Restart::on_crash()).standby().spawn().unwrap();
    eventually("the standby is built", || printer.handle().output().len() == 2);
    let error = printer.printf_and_crash().unwrap_err();
    assert_eq!(texts(error.output()), [&error.pid().unwrap().to_string(), "step 7", "and half"]);
}

#[test]
fn the_error_of_a_pool_has_only_what_its_own_call_printed() {
    let pool = PrinterProxy::new().output(Output::Collect).pool(1).spawn().unwrap();
    pool.write(b"alice\nalice again").unwrap();
    let refused = pool.send().refuse("bob");
    let silent = pool.send().refuse("");
    pool.write(b"carol").unwrap();
    assert_eq!(texts(pool.printf_and_crash().unwrap_err().output()), ["step 7", "and half"]);
    assert_eq!(texts(refused.recv().unwrap_err().output()), ["bob"]);
    assert_eq!(silent.recv().unwrap_err().output(), []);
    let all = ["alice", "alice again", "bob", "carol", "step 7", "and half"];
    assert_eq!(texts(&pool.handle().output()), all);

    let stalled = pool.send().stall();
    eventually("it stalls", || pool.handle().output().len() > all.len());
    let waiting = pool.send().both();
    waiting.cancel();
    assert_eq!(waiting.recv().unwrap_err().output(), []);
    pool.handle().kill();
    stalled.recv().unwrap_err();
}

#[test]
fn a_printf_just_before_a_crash_comes_with_the_error() {
    let printer = printer(Output::Collect);
    let error = printer.printf_and_crash().unwrap_err();
    assert_eq!(texts(error.output()), ["step 7", "and half"]);
    assert!(format!("{error:?}").ends_with("[Printer]: step 7\n  [Printer]: and half"));
    assert_eq!(printer.handle().watch().unwrap_err().output(), error.output());
}

#[test]
fn a_failed_start_and_an_overrun_carry_the_output() {
    let error = PrinterProxy::unlicensed().output(Output::Collect).spawn().unwrap_err();
    assert_eq!(texts(error.output()), ["looking for a licence"]);

    let printer = printer(Output::Collect);
    printer.write(b"before\n").unwrap();
    let error = printer.with_timeout(ms(50)).stall().unwrap_err();
    assert_eq!((error.kind(), texts(error.output())[0]), (ErrorKind::Timeout, "before"));
}

#[test]
fn an_error_has_the_last_thousand_lines_and_counts_the_rest() {
    let printer = printer(Output::Collect);
    printer.numbers(1500, 0).unwrap();
    let error = printer.fail().unwrap_err();
    let lines = texts(error.output());
    assert_eq!((dropped(lines[0]), lines[1], lines.len()), (Some(500), "500", 1001));
}
