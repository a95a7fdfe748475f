//! Numbers through a channel, from a sender that never pauses to a receiver on another core.

use std::sync::mpsc;

use meter::{Result, Turn, work};
use procworker::Task;

use crate::case::{Case, OURS};
use crate::program::Program;
use crate::target::Target;

const STD: &str = "`std::sync::mpsc`, between threads";
const ONE_THREAD: &str = "procworker, within one thread";
const STD_ONE_THREAD: &str = "`std::sync::mpsc`, within one thread";

pub fn cases() -> Vec<Case> {
    let within = "≤ 5× the time of `std::sync::mpsc`, within one thread";
    let case = Case::new("channel", "A `u64` through a channel")
        .contender(OURS, between_processes)
        .contender(STD, between_threads)
        .program("ipc-channel", Program::peer("ipc-channel stream"))
        .contender(ONE_THREAD, || {
            let (sender, receiver) = procworker::channel()?;
            work::stream(|| Ok(work::send_run(|n| sender.send(n))?), || Ok(receiver.recv()?))
        })
        .contender(STD_ONE_THREAD, || {
            let (sender, receiver) = mpsc::channel();
            work::stream(|| Ok(work::send_run(|n| sender.send(n))?), || Ok(receiver.recv()?))
        })
        .target(Target::within(5.0, STD))
        .headline(true)
        .target(Target::ratio(within, [ONE_THREAD, STD_ONE_THREAD], |figures| figures.time, 5.0))
        .target(Target::faster(10.0, "ipc-channel"));
    vec![case]
}

fn between_processes() -> Result<Turn> {
    let (order, orders) = procworker::channel()?;
    let (sender, receiver) = procworker::channel()?;
    let _task = Task::new((orders, sender), |(orders, sender)| {
        orders.iter().try_for_each(|()| work::send_run(|n| sender.send(n))).is_ok()
    })
    .spawn()?;
    work::stream(|| Ok(order.send(())?), || Ok(receiver.recv()?))
}

fn between_threads() -> Result<Turn> {
    let (order, orders) = mpsc::channel();
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || orders.iter().try_for_each(|()| work::send_run(|n| sender.send(n))));
    work::stream(|| Ok(order.send(())?), || Ok(receiver.recv()?))
}
