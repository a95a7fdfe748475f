//! Output that comes too fast, or that cannot be printed.

use crate::printer::*;
use procworker::{Fd, Output, Task};
use procworker_tests::*;
use std::io::{BufRead, BufReader, Read};

#[test]
fn a_collected_flood_keeps_the_newest_and_counts_the_rest() {
    let printer = printer(Output::Collect);
    printer.numbers(40_000, 1000).unwrap();
    let output = printer.handle().output();
    let dropped = dropped(&output[0].text).unwrap();
    let numbers = output[1..].iter().map(|line| line.text.trim_end().parse::<usize>().unwrap());
    assert!(numbers.eq(dropped..40_000));
    assert!((7000..8400).contains(&output.len()), "{}", output.len());
}

#[test]
fn prefixed_floods_lose_nothing_and_never_mix() {
    let (reader, writer) = std::io::pipe().unwrap();
    let parent = procworker::spawn(Fd(writer), |pipe| {
        redirect(std::io::stdout(), &pipe);
        let flood = |name| {
            let spec = PrinterProxy::new().name(name).output(Output::Prefix);
            std::thread::spawn(move || spec.spawn().unwrap().numbers(2000, 9000).unwrap())
        };
        for thread in ["a", "b"].map(flood) {
            thread.join().unwrap();
        }
    });
    let mut next = [0, 0];
    for line in BufReader::new(reader).lines().take(4000).map(Result::unwrap) {
        let which = usize::from(line.starts_with("[b"));
        assert!(line == format!("[{}]: {}{}", ["a", "b"][which], next[which], " ".repeat(9000)));
        next[which] += 1;
    }
    parent.unwrap().join().unwrap();
}

#[test]
fn many_calls_that_nobody_waits_for_do_not_outrun_a_slow_stdout() {
    let (reader, writer) = std::io::pipe().unwrap();
    let parent = procworker::spawn(Fd(writer), |pipe| {
        redirect(std::io::stdout(), &pipe);
        let printer = printer(Output::Prefix);
        for _ in 0..1000 {
            futures_lite::future::block_on(printer.send().numbers(1, 20_000)).unwrap();
        }
        printer.write(b"end\n").unwrap();
    });
    let lines = BufReader::new(reader).lines().map(Result::unwrap);
    let slowly = lines.inspect(|_| std::thread::sleep(ms(1)));
    assert_eq!(slowly.take_while(|line| !line.ends_with("end")).count(), 1000);
    parent.unwrap().join().unwrap();
}

#[test]
fn a_blocked_stdout_stops_no_call_and_the_loss_is_told() {
    isolated(|()| {
        let (reader, writer) = std::io::pipe().unwrap();
        redirect(std::io::stdout(), &writer);
        redirect(std::io::stderr(), &writer);
        let printer = printer(Output::Prefix);
        printer.numbers(30_000, 1000).unwrap();
        let mut seen = 0;
        let mut lost = 0;
        for line in BufReader::new(reader).lines().map(Result::unwrap) {
            dropped(&line).map(|count| lost += count).unwrap_or_else(|| seen += 1);
            if line.starts_with("[Printer]: 29999") {
                break;
            }
        }
        assert!(lost > 20_000 && seen + lost == 30_000, "{seen} and {lost}");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_flood_that_nobody_reads_does_not_fill_the_parents_memory() {
    isolated(|()| {
        let (_reader, writer) = std::io::pipe().unwrap();
        redirect(std::io::stdout(), &writer);
        redirect(std::io::stderr(), &writer);
        printer(Output::PrefixAndCollect).numbers(3000, 50_000).unwrap();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        assert!(peak.parse::<u32>().unwrap() < 50_000, "{peak} kB, for a flood of 150 MB");
    });
}

#[test]
fn a_caller_that_holds_stdout_is_not_deadlocked() {
    isolated(|()| {
        let (mut reader, writer) = std::io::pipe().unwrap();
        redirect(std::io::stdout(), &writer);
        let printer = printer(Output::Prefix);
        let held = std::io::stdout().lock();
        printer.write(b"late\n").unwrap();
        drop(held);
        let mut line = [0; 16];
        reader.read_exact(&mut line).unwrap();
        assert_eq!(&line, b"[Printer]: late\n");
    });
}

#[test]
fn a_stdout_with_no_reader_causes_no_panic() {
    let parent = Task::new((), |()| {
        redirect(std::io::stdout(), &std::io::pipe().unwrap().1);
        let printer = printer(Output::Prefix);
        for _ in 0..2 {
            printer.both().unwrap();
        }
    });
    let parent = parent.output(Output::Collect).spawn().unwrap();
    assert!(parent.wait(PATIENCE));
    assert_eq!(texts(&parent.output()), ["[Printer]: err"; 2]);
}

#[test]
fn an_endless_flood_starves_neither_calls_nor_a_kill() {
    let parent = Task::new((), |()| {
        let printer = printer(Output::PrefixAndCollect);
        printer.flood_for_good().unwrap();
        eventually("lines are dropped", || {
            printer.numbers(0, 0).unwrap();
            printer.fail().unwrap_err().output().len() > 1000
        });
        printer.handle().kill();
        printer.handle().is_alive()
    });
    assert!(!parent.output(Output::Discard).timeout(PATIENCE).spawn().unwrap().join().unwrap());
}

#[test]
fn a_burst_after_single_lines_is_read_while_nobody_calls() {
    let printer = printer(Output::Collect);
    let (finished, done) = gate();
    printer.trickle_and_burst(30, procworker::Fd(done)).unwrap();
    pass(finished);
    printer.write(b"").unwrap();
    assert_eq!(printer.handle().output().len(), 3 * 30);
}
