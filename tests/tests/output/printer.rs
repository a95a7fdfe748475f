//! The worker that prints.

use procworker::{Fd, Line, Output, worker};
use procworker_tests::*;
use std::io::{PipeWriter, Write};
use std::time::Duration;

#[worker]
pub struct Printer;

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
        for number in 0..count {
            writeln!(out, "{number}{padding}").unwrap();
        }
    }

    /// Prints single lines and more than a pipe holds by turns, with no call running. Then it closes `done`.
    pub fn trickle_and_burst(&self, rounds: u32, done: Fd<PipeWriter>) {
        std::thread::spawn(move || {
            for round in 0..rounds {
                println!("a line");
                std::thread::sleep(Duration::from_micros(100) * round);
                Self.numbers(2, 64 << 10);
            }
            drop(done);
        });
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
        for &byte in b"and half" {
            putchar(byte.into());
        }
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

pub fn printer(mode: Output) -> PrinterProxy {
    PrinterProxy::new().output(mode).spawn().unwrap()
}

pub fn texts(lines: &[Line]) -> Vec<&str> {
    lines.iter().map(|line| line.text.as_str()).collect()
}

pub fn dropped(notice: &str) -> Option<usize> {
    notice.split_once("procworker dropped ")?.1.split(' ').next()?.parse().ok()
}
