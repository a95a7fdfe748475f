//! Starts a caller and its worker, has them take turns, and prints the median of each.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::{env, fs};

use meter::Result;
use meter::work::{self, Small};
use nix::unistd::Pid;
use procworker::worker;

use crate::side::{Half, Side};

const USAGE: &str = "\
usage: cargo run --release --bin instructions [-- --trace]

  --trace  also list each instruction up to the first pause, with its function; needs `addr2line`";

/// How many calls are counted. The median hides the few in which a side has a rare duty.
const CALLS: usize = 51;
/// Being stopped makes a side's spin fail, and then its next 63 waits go without one.
const MOST_TURNS: usize = 2000;

#[worker]
struct Mirror;

#[worker]
impl Mirror {
    pub fn new() -> Self {
        Self
    }
    pub fn small(&self, message: Small) -> Small {
        message
    }
}

pub fn main() -> Result {
    if cfg!(debug_assertions) {
        return Err("a debug build measures nothing of use: add --release".into());
    }
    let is_traced = match env::args().nth(1).as_deref() {
        None => false,
        Some("--trace") => true,
        Some("--caller") => return call_for_ever(),
        Some(_) => {
            eprintln!("{USAGE}");
            std::process::exit(2);
        }
    };
    let mut caller =
        Command::new(env::current_exe()?).arg("--caller").stdout(Stdio::piped()).spawn()?;
    let mut worker = String::new();
    BufReader::new(caller.stdout.take().expect("it is piped")).read_line(&mut worker)?;
    let caller_pid = Pid::from_raw(caller.id().try_into()?);
    let worker_pid = Pid::from_raw(worker.trim().parse()?);
    let outcome = count(caller_pid, worker_pid, is_traced);
    caller.kill()?;
    caller.wait()?;
    outcome
}

/// Prints the worker's id once the first calls have done what is done only once.
fn call_for_ever() -> Result {
    let mirror = MirrorProxy::new().spawn()?;
    let mut call = work::small(|message| Ok(mirror.small(message)?));
    for number in 0u64.. {
        call()?;
        if number == 1000 {
            println!("{}", mirror.handle().pid().ok_or("the worker has no process")?);
        }
    }
    Ok(())
}

fn count(caller: Pid, worker: Pid, is_traced: bool) -> Result {
    let mut caller = Side::stop(caller)?;
    let mut worker = Side::stop(worker)?;
    let mut callers = Vec::new();
    let mut workers = Vec::new();
    for _ in 0..MOST_TURNS {
        let callers_half = caller.take_turn()?;
        let workers_half = worker.take_turn()?;
        if let (Some(callers_half), Some(workers_half)) = (callers_half, workers_half) {
            callers.push(callers_half);
            workers.push(workers_half);
        }
        if callers.len() == CALLS {
            let in_caller = report("caller", &caller, callers, is_traced)?;
            let in_worker = report("worker", &worker, workers, is_traced)?;
            println!("both:   {:4} instructions", in_caller + in_worker);
            return Ok(());
        }
    }
    Err("the two sides did not settle into spinning; does each wait call `spin_loop`?".into())
}

/// Prints the median of `halves`, and gives its count.
fn report(name: &str, side: &Side, mut halves: Vec<Half>, is_traced: bool) -> Result<usize> {
    halves.sort_by_key(Half::count);
    let median = &halves[halves.len() / 2];
    if is_traced {
        print_trace(name, side.pid, &median.addresses)?;
    }
    let count = median.count();
    println!("{name}: {count:4} instructions, and {} for each look in vain", median.idle_look);
    Ok(count)
}

/// An instruction of a shared library has `??` for its function.
fn print_trace(name: &str, pid: Pid, addresses: &[u64]) -> Result {
    // The executable is the first mapping, and its symbols count from the start of that.
    let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
    let (base, _) = maps.split_once('-').ok_or("the process has no mappings")?;
    let base = u64::from_str_radix(base, 16)?;
    let offsets = Vec::from_iter(addresses.iter().map(|address| format!("{:#x}", address - base)));
    let mut addr2line = Command::new("addr2line");
    addr2line.args(["--functions", "--demangle", "--exe"]).arg(env::current_exe()?).args(&offsets);
    let output = addr2line.output().map_err(|error| format!("cannot run `addr2line`: {error}"))?;
    let output = String::from_utf8(output.stdout)?;
    for (offset, function) in offsets.iter().zip(output.lines().step_by(2)) {
        println!("{name} {offset} {function}");
    }
    Ok(())
}
