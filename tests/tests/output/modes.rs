//! Where output goes in each mode, and when it is there.

use crate::printer::*;
use procworker::{ErrorKind, Output, OutputStream, Restart, Task};
use procworker_tests::*;

#[test]
fn each_mode_prints_and_collects_what_it_says() {
    for (mode, prefix, collected) in [
        (Output::Inherit, Some(""), 0),
        (Output::Prefix, Some("[Printer]: "), 0),
        (Output::Collect, None, 2),
        (Output::PrefixAndCollect, Some("[Printer]: "), 2),
        (Output::Discard, None, 0),
    ] {
        let parent = Task::new(mode, |mode| {
            let printer = printer(mode);
            printer.both().unwrap();
            printer.handle().output().len()
        });
        let parent = parent.output(Output::Collect).spawn().unwrap();
        assert!(parent.wait(PATIENCE));
        let mut seen: Vec<_> =
            parent.output().into_iter().map(|line| (line.stream, line.text)).collect();
        seen.sort_by_key(|(stream, _)| *stream == OutputStream::Stderr);
        let expected = prefix.into_iter().flat_map(|prefix| {
            [
                (OutputStream::Stdout, format!("{prefix}out")),
                (OutputStream::Stderr, format!("{prefix}err")),
            ]
        });
        assert_eq!(seen, expected.collect::<Vec<_>>(), "{mode:?}");
        assert_eq!(parent.join().unwrap(), collected, "{mode:?}");
    }
}

#[test]
fn what_was_printed_before_a_reply_is_collected_with_it() {
    let printer = printer(Output::Collect);
    for round in 1..=300 {
        printer.write(b"line\n").unwrap();
        assert_eq!(printer.handle().output().len(), round);
    }
}

#[test]
fn what_was_printed_before_a_reply_is_printed_before_the_caller_goes_on() {
    let parent = Task::new((), |()| {
        let printer = printer(Output::Prefix);
        for round in 0..100 {
            let call = printer.send().write(b"first\n");
            if round % 2 == 0 { call.recv() } else { procworker::recv_all([call]).map(drop) }
                .unwrap();
            println!("second");
        }
    });
    let parent = parent.output(Output::Collect).spawn().unwrap();
    assert!(parent.wait(PATIENCE));
    assert_eq!(texts(&parent.output()), ["[Printer]: first", "second"].repeat(100));
}

#[test]
fn output_is_kept_across_restarts_and_apart_between_spawns() {
    let spec = PrinterProxy::new().output(Output::Collect).restart(Restart::on_crash());
    let printer = spec.spawn().unwrap();
    let other = spec.spawn().unwrap();
    printer.printf_and_crash().unwrap_err();
    printer.write(b"again\n").unwrap();
    assert_eq!(texts(&printer.handle().output()), ["step 7", "and half", "again"]);
    assert_eq!(other.handle().output(), []);
}

#[test]
fn a_process_that_the_worker_starts_is_captured_too() {
    let task = Task::new((), |()| assert!(shell("echo hi").status().unwrap().success()));
    let task = task.output(Output::Collect).spawn().unwrap();
    assert!(task.wait(PATIENCE));
    assert_eq!(texts(&task.output()), ["hi"]);
}

#[cfg(target_os = "linux")]
#[test]
fn workers_share_one_relay_that_ends_with_them() {
    isolated(|()| {
        drop(printer(Output::Inherit));
        let threads = count("task");
        let descriptors = count("fd");
        let printers = [Output::Prefix; 4].map(printer);
        assert_eq!(
            (count("task"), count("fd")),
            (threads + 1, descriptors + 4 * (DESCRIPTORS + 2))
        );
        drop(printers);
        eventually("all is given back", || (count("task"), count("fd")) == (threads, descriptors));
    });
}

#[test]
fn a_thread_refuses_to_capture() {
    let error = PrinterProxy::new().output(Output::Collect).in_thread().spawn().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
}
