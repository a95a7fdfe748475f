//! Small calls that do one thing more: they log, print or fail, or hold a function or a file.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use meter::work::{self, Small};
use meter::{Result, Turn, check};
use procworker::{ErrorKind, Fd, Func, Output, worker};

use super::small::{CALL, beside_a_call, small_calls};
use crate::case::{Case, OURS};
use crate::floors;
use crate::mirror::MirrorProxy;
use crate::target::{Target, Verdict};
use crate::units;

const BARE: &str = "the bare system calls";
const LINE: &str = "step 1234 took 56 ms\n";

#[worker]
struct Clerk;

#[worker]
impl Clerk {
    pub fn new() -> Self {
        Self
    }
    pub fn log(&self, message: Small) -> Small {
        log::info!("step {} took {} ms", message[0] as u32, 56);
        message
    }
    pub fn print(&self, message: Small) -> Small {
        print!("{LINE}");
        message
    }
    pub fn apply(&self, function: Func<Small, Small>, message: Small) -> Small {
        function.call(message)
    }
    pub fn take(&self, _file: &Fd<File>, message: Small) -> Small {
        message
    }
    #[worker(flatten)]
    pub fn refuse(&self, _message: Small) -> std::result::Result<Small, String> {
        Err("no such row".to_owned())
    }
    pub async fn later(&self, message: Small) -> Small {
        message
    }
}

pub fn cases() -> Vec<Case> {
    vec![
        beside_a_call("logging", "A call that logs a line", 8.0, logging),
        beside_a_call("func", "A call with a `Func`", 3.0, func),
        beside_a_call("flattened", "A call that gives a flattened `Err`", 3.0, flattened),
        beside_a_call("async-method", "A call of an `async` method", 1.5, async_method),
        beside_a_call("argument-4k", "A call with a `&[u8]` of 4 KiB", 3.0, page),
        beside_system_calls("fd", "A call with an `Fd`", file, || {
            floors::passing_a_file(&open_file()?)
        }),
        beside_system_calls(
            "printing",
            "A call that prints a line, under `Collect`",
            printing,
            || floors::printing(LINE),
        ),
        beside_a_call("silent", "A call that prints nothing, under `Collect`", 3.0, silent)
            .headline(false),
    ]
}

fn beside_system_calls(
    name: &str,
    title: &str,
    turn: fn() -> Result<Turn>,
    floor: fn() -> Result<Turn>,
) -> Case {
    let wanted = "≤ 1.5× a small call and the bare system calls";
    Case::new(name, title)
        .contender(OURS, turn)
        .contender(CALL, || small_calls(&MirrorProxy::new().spawn()?))
        .contender(BARE, floor)
        .target(Target::new(wanted, [OURS, CALL, BARE], |[ours, call, bare]| {
            let ratio = ours.time / (call.time + bare.time);
            Verdict { measured: units::ratio(ratio), met: Some(ratio <= 1.5) }
        }))
        .turns(15)
}

/// A logger that formats each message, and only counts it.
struct Counter(AtomicU64);

impl log::Log for Counter {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        use std::io::Write;
        let mut line = [0; 64];
        if write!(&mut line[..], "{}", record.args()).is_ok() {
            self.0.fetch_add(1, Relaxed);
        }
    }

    fn flush(&self) {}
}

fn logging() -> Result<Turn> {
    static LOGGER: Counter = Counter(AtomicU64::new(0));
    log::set_logger(&LOGGER).map_err(|error| error.to_string())?;
    log::set_max_level(log::LevelFilter::Info);
    let clerk = ClerkProxy::new().spawn()?;
    let mut calls = 0;
    meter::repeat(work::small(|message| {
        let reply = clerk.log(message)?;
        calls += 1;
        check(LOGGER.0.load(Relaxed) == calls)?;
        Ok(reply)
    }))
}

fn printing() -> Result<Turn> {
    let clerk = ClerkProxy::new().output(Output::Collect).spawn()?;
    let turn = meter::repeat(work::small(|message| Ok(clerk.print(message)?)))?;
    check(clerk.handle().output().last().is_some_and(|line| line.text == LINE.trim_end()))?;
    Ok(turn)
}

fn silent() -> Result<Turn> {
    small_calls(&MirrorProxy::new().output(Output::Collect).spawn()?)
}

fn func() -> Result<Turn> {
    let clerk = ClerkProxy::new().spawn()?;
    meter::repeat(work::small(|message| Ok(clerk.apply(Func::new(|small| small), message)?)))
}

fn open_file() -> Result<File> {
    Ok(File::open(std::env::current_exe()?)?)
}

fn file() -> Result<Turn> {
    let clerk = ClerkProxy::new().spawn()?;
    let file = Fd(open_file()?);
    meter::repeat(work::small(|message| Ok(clerk.take(&file, message)?)))
}

fn flattened() -> Result<Turn> {
    let clerk = ClerkProxy::new().spawn()?;
    meter::repeat(|| {
        check(clerk.refuse([0.0; 4]).is_err_and(|error| error.kind() == ErrorKind::Failed))
    })
}

fn async_method() -> Result<Turn> {
    let clerk = ClerkProxy::new().spawn()?;
    meter::repeat(work::small(|message| Ok(clerk.later(message)?)))
}

fn page() -> Result<Turn> {
    let mirror = MirrorProxy::new().spawn()?;
    let page = work::bytes(4096);
    meter::repeat(|| check(mirror.last_byte(&page)? == page.last().copied()))
}
