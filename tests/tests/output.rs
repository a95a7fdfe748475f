//! What workers and tasks print, in each mode.

use procworker::{ErrorKind, Fd, Line, Output, OutputStream, Restart, Spec, Task, worker};
use procworker_tests::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Command;

#[worker]
struct Printer;

#[worker]
impl Printer {
    pub fn new() -> Self {
        Self
    }

    pub fn unlicensed() -> Result<Self, &'static str> {
        eprintln!("looking for a licence");
        Err("none found")
    }

    pub fn write(&self, bytes: &[u8]) {
        std::io::stdout().write_all(bytes).and_then(|()| std::io::stdout().flush()).unwrap();
    }

    pub fn both(&self) {
        println!("out");
        eprintln!("err");
    }

    pub fn numbers(&self, count: usize, spaces: usize) {
        let mut out = std::io::BufWriter::new(std::io::stdout());
        let padding = " ".repeat(spaces);
        (0..count).for_each(|number| writeln!(out, "{number}{padding}").unwrap());
    }

    pub fn flood_for_good(&self) {
        std::thread::spawn(|| Self.numbers(usize::MAX, 100));
    }

    pub fn printf_and_crash(&self) {
        unsafe extern "C" {
            fn puts(line: *const libc::c_char) -> libc::c_int;
            safe fn putchar(byte: libc::c_int) -> libc::c_int;
        }
        // SAFETY: the text ends with a NUL.
        unsafe { puts(c"step 7".as_ptr()) };
        b"and half".iter().for_each(|&byte| _ = putchar(byte.into()));
        // SAFETY: nothing is mapped at this address, so the write changes nothing and faults.
        unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(1) };
    }

    #[worker(flatten)]
    pub fn refuse(&self, text: &str) -> Result<(), &'static str> {
        eprint!("{text}");
        Err("refused")
    }

    pub fn stall(&self) {
        println!("stalling");
        forever()
    }

    pub fn fail(&self) {
        panic!("on purpose");
    }
}

fn printer(mode: Output) -> PrinterProxy {
    PrinterProxy::new().output(mode).spawn().unwrap()
}

fn texts(lines: &[Line]) -> Vec<&str> {
    lines.iter().map(|line| line.text.as_str()).collect()
}

fn dropped(notice: &str) -> Option<usize> {
    notice.split_once("procworker dropped ")?.1.split(' ').next()?.parse().ok()
}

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
        let mut seen: Vec<_> = parent.output().into_iter().map(|it| (it.stream, it.text)).collect();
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
fn odd_bytes_empty_lines_and_an_unfinished_last_line_arrive() {
    let printer = printer(Output::Collect);
    printer.write(b"a\xff\0b\r\n\nhalf \xe2\x82").unwrap();
    assert_eq!(texts(&printer.handle().output()), ["a\u{fffd}\0b", ""]);
    printer.write(b"\xac").unwrap();
    printer.handle().kill();
    assert_eq!(texts(&printer.handle().output())[2..], ["half €"]);
}

#[test]
fn a_progress_bar_shows_while_the_worker_runs() {
    let printer = printer(Output::Collect);
    printer.write(b"\r10%\r20%\r").unwrap();
    assert_eq!(texts(&printer.handle().output()), ["10%", "20%"]);
}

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
fn a_huge_line_arrives_in_pieces() {
    let (printer, line) = (printer(Output::Collect), "€".repeat(1 << 20));
    printer.write(format!("{line}\n").as_bytes()).unwrap();
    let output = printer.handle().output();
    assert!(output.len() == 4 && texts(&output).concat() == line);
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

#[test]
fn output_is_kept_across_restarts_and_apart_between_spawns() {
    let spec = PrinterProxy::new().output(Output::Collect).restart(Restart::on_crash());
    let (printer, other) = (spec.spawn().unwrap(), spec.spawn().unwrap());
    printer.printf_and_crash().unwrap_err();
    printer.write(b"again\n").unwrap();
    assert_eq!(texts(&printer.handle().output()), ["step 7", "and half", "again"]);
    assert_eq!(other.handle().output(), []);
}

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
        ["a", "b"].map(flood).into_iter().for_each(|thread| thread.join().unwrap());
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
        let (mut seen, mut lost) = (0, 0);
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
        let (printer, held) = (printer(Output::Prefix), std::io::stdout().lock());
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
        (0..2).for_each(|_| printer.both().unwrap());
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
        let (threads, descriptors) = (count("task"), count("fd"));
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

/// Runs the two `libtest_` tests side by side in another libtest, where they print and fail.
fn shows_with_its_own_test(name: &str) {
    if std::env::var_os("FAIL_ON_PURPOSE").is_some() {
        printer(Output::Prefix).write(format!("from {name}\n").as_bytes()).unwrap();
        panic!("on purpose");
    }
    let mut libtest = Command::new(std::env::current_exe().unwrap());
    libtest.args(["libtest_", "--test-threads=2"]).env("FAIL_ON_PURPOSE", "1");
    let report =
        String::from_utf8(libtest.env_remove("RUST_TEST_NOCAPTURE").output().unwrap().stdout);
    let report = report.unwrap();
    assert!(report.contains(&format!("_{name} stdout ----\n[Printer]: from {name}\n")), "{report}");
    assert_eq!(report.matches(&format!("from {name}")).count(), 1);
}

#[test]
fn libtest_shows_prefixed_output_with_the_test_that_failed() {
    shows_with_its_own_test("failed");
}

#[test]
fn libtest_keeps_it_apart_from_that_of_another() {
    shows_with_its_own_test("another");
}
