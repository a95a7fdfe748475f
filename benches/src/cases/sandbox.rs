//! Workers in a sandbox, and the buffers that cross to them.

use std::process::Command;

use meter::work::{self, Small};
use meter::{Result, Turn, check};
use procworker::{Recycle, Sandbox, Sealed, Spec, worker};

use crate::case::{Case, OURS};
use crate::target::Target;
use crate::units::MIB;

const UNCONFINED: &str = "procworker, with no sandbox";
const BUBBLEWRAP: &str = "starting `true` under bubblewrap";
const SMALL: &str = "procworker, 4 KiB";
const LARGE: &str = "procworker, 256 MiB";

#[worker]
struct Parser(Sealed<u8>);

#[worker]
impl Parser {
    pub fn new(len: usize) -> Self {
        Self(Sealed::from_slice(&vec![1; len]).expect("there is memory for it"))
    }
    pub fn small(&self, message: Small) -> Small {
        message
    }
    pub fn print(&self) {
        println!("a line");
    }
    pub fn last(&self, buffer: Sealed<u8>) -> u8 {
        buffer[buffer.len() - 1]
    }
    pub fn own(&self) -> Sealed<u8> {
        self.0.clone()
    }
}

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("sandbox-call", "Small call to a worker in a sandbox")
            .contender(OURS, || small_calls(&confined(0)))
            .contender(UNCONFINED, || small_calls(&ParserProxy::new(0)))
            .target(Target::within(1.1, UNCONFINED))
            .headline(true)
            .turns(31),
        Case::new("sandbox-fork", "A call in a fresh fork in a sandbox, through a pool of 2")
            .contender(OURS, || fresh_calls(confined(0)))
            .contender(UNCONFINED, || fresh_calls(ParserProxy::new(0)))
            .contender(BUBBLEWRAP, bubblewrap)
            .needing("bwrap")
            .target(Target::faster(5.0, BUBBLEWRAP))
            .headline(true)
            .turns(15),
        Case::new("sandbox-print", "A call that prints a line in a sandbox")
            .contender(OURS, || printing_calls(confined(0)))
            .contender(UNCONFINED, || printing_calls(ParserProxy::new(0)))
            .target(Target::record(UNCONFINED)),
        sealed("sandbox-sealed-in", "Handing a `Sealed` to a sandbox", hand_in),
        sealed("sandbox-sealed-out", "Getting a `Sealed` from a sandbox", take_out),
    ]
}

fn confined(len: usize) -> Spec<Parser> {
    ParserProxy::new(len).sandbox(Sandbox::new())
}

fn small_calls(spec: &Spec<Parser>) -> Result<Turn> {
    let parser = spec.spawn()?;
    meter::repeat(work::small(|message| Ok(parser.small(message)?)))
}

fn fresh_calls(spec: Spec<Parser>) -> Result<Turn> {
    small_calls(&spec.template().pool(2).recycle(Recycle::new().after_calls(1)))
}

fn printing_calls(spec: Spec<Parser>) -> Result<Turn> {
    let parser = spec.output(procworker::Output::Collect).spawn()?;
    meter::repeat(|| Ok(parser.print()?))
}

fn bubblewrap() -> Result<Turn> {
    let mut command = Command::new("bwrap");
    command.args(["--unshare-all", "--ro-bind", "/", "/", "/bin/true"]);
    meter::repeat(|| check(command.status()?.success()))
}

fn sealed(name: &str, title: &str, cross: fn(usize) -> Result<Turn>) -> Case {
    let wanted = "≤ 2× as long for 256 MiB as for 4 KiB";
    Case::new(name, title)
        .contender(SMALL, move || cross(4096))
        .contender(LARGE, move || cross(256 * MIB))
        .target(Target::ratio(wanted, [LARGE, SMALL], |figures| figures.time, 2.0))
}

fn hand_in(len: usize) -> Result<Turn> {
    let parser = confined(0).spawn()?;
    let buffer = Sealed::from_slice(&vec![1; len])?;
    meter::repeat(|| check(parser.last(buffer.clone())? == 1))
}

fn take_out(len: usize) -> Result<Turn> {
    let parser = confined(len).spawn()?;
    meter::repeat(|| check(parser.own()?[len - 1] == 1))
}
