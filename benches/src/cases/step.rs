//! A step of a group: one small call to every worker, then every reply.

use std::time::Duration;

use meter::{Result, Turn, check, work};
use procworker::Supervisor;

use crate::case::{Case, Cores, OURS};
use crate::floors;
use crate::mirror::MirrorProxy;
use crate::target::Target;

const SOCKETS: &str = "socket pairs";

pub fn cases() -> Vec<Case> {
    let quiet = [16, 64].map(|count| {
        case(format!("step-{count}"), format!("Step of {count} workers"), count)
            .target(Target::record(SOCKETS))
            .headline(count == 16)
            .charted(count == 16)
    });
    // A turn spans few time slices, so turns differ widely and the median needs more of them.
    let busy = [1, 4, 16].map(|count| {
        // One worker's step is a single wake-up, whose time varies too much between machines.
        let target =
            if count == 1 { Target::record(SOCKETS) } else { Target::within(1.0, SOCKETS) };
        case(format!("busy-{count}"), format!("Step of {count}, every core busy"), count)
            .cores(Cores::Busy)
            .turns(61)
            .target(target)
    });
    quiet.into_iter().chain(busy).collect()
}

fn case(name: String, title: String, count: usize) -> Case {
    Case::new(name, title)
        .contender(OURS, move || step(count))
        .contender(SOCKETS, move || floors::sockets(count, Duration::ZERO))
}

fn step(count: usize) -> Result<Turn> {
    let mirrors = Supervisor::spawn((0..count).map(|_| MirrorProxy::new()))?;
    meter::repeat(work::small(|message| {
        let replies = mirrors.all().small(message)?;
        check(replies.len() == count && replies.iter().all(|reply| *reply == message))?;
        Ok(replies[0])
    }))
}
