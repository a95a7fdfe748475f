//! Calls of 16 bytes each way to one worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use meter::{Result, Turn, check, work};
use procworker::Spec;
use tokio::runtime::Builder;

use crate::case::{Case, Cores, OURS};
use crate::floors::{self, SOCKET};
use crate::mirror::{Mirror, MirrorProxy};
use crate::program::Program;
use crate::target::Target;

pub const CALL: &str = "procworker, small call";
const LIMITED: &str = "procworker with a time limit";
const BLOCKING: &str = "procworker, back to back";
const POLLING: &str = "iceoryx2, polling";
const BARE: &str = "bare shared memory, spinning";
const ONE_THREAD: &str = "procworker, current-thread runtime";
const THREADS: &str = "procworker, multi-thread runtime";
const IN_FLIGHT: usize = 1000;

pub fn cases() -> Vec<Case> {
    vec![
        sleepers("small", "Small call, back to back", Duration::ZERO)
            .contender(LIMITED, limited)
            .contender(BARE, floors::ping_pong)
            .program(POLLING, Program::peer("iceoryx2 polling"))
            .program("tarpc", Program::peer("tarpc small"))
            .program("procspawn's pool", Program::peer("procspawn small"))
            .program("multiprocessing", Program::Python("multiprocessing", "16".into()))
            .target(Target::within(2.2, BARE))
            .target(Target::record(SOCKET))
            .target(Target::record("ipc-channel"))
            .target(Target::faster(4.0, POLLING))
            .target(Target::ratio(
                "≤ 1.2× as long with a time limit",
                [LIMITED, OURS],
                |figures| figures.time,
                1.2,
            ))
            .turns(9)
            .headline(true)
            .charted(true),
        sleepers("one-core", "Small call on one core", Duration::ZERO)
            .cores(Cores::One)
            .target(Target::record(SOCKET)),
        sleepers("slept", "Small call after 2 ms of sleep", Duration::from_millis(2))
            .target(Target::record(SOCKET))
            .headline(true),
        Case::new("pipelined", format!("Small call, {IN_FLIGHT} in flight"))
            .contender(OURS, || pipelined(MirrorProxy::new()))
            .contender(BARE, floors::ping_pong)
            .target(Target::within(1.2, BARE))
            .headline(true)
            .turns(15),
        under_tokio(),
    ]
}

/// The case of a call that is awaited, with the same two targets for each kind of runtime.
fn under_tokio() -> Case {
    let mut case = Case::new("awaited", "Small call, awaited under Tokio")
        .contender(ONE_THREAD, || awaited(Builder::new_current_thread()))
        .contender(THREADS, || awaited(Builder::new_multi_thread()))
        .contender(BLOCKING, || blocking(Duration::ZERO))
        .program("tarpc", Program::peer("tarpc small"))
        .headline(true)
        .turns(15);
    for ours in [ONE_THREAD, THREADS] {
        let (_, runtime) = ours.split_once(", ").expect("the name has its variant");
        let wanted = format!("≤ 1.5× a blocking call, {runtime}");
        case = case
            .target(Target::ratio(wanted, [ours, BLOCKING], |figures| figures.time, 1.5))
            .target(Target::speed_of(format!("speed beside tarpc, {runtime}"), [ours, "tarpc"]));
    }
    case
}

/// A case in which `turn` may take as long as so many small `calls`.
pub fn beside_a_call(name: &str, title: &str, calls: f64, turn: fn() -> Result<Turn>) -> Case {
    let wanted = format!("≤ {calls} small calls");
    Case::new(name, title)
        .contender(OURS, turn)
        .contender(CALL, || small_calls(&MirrorProxy::new().spawn()?))
        .target(Target::ratio(wanted, [OURS, CALL], |figures| figures.time, calls))
        .headline(true)
        .turns(15)
}

pub fn small_calls(mirror: &MirrorProxy) -> Result<Turn> {
    meter::repeat(work::small(|message| Ok(mirror.small(message)?)))
}

/// A case with the contenders that sleep when they have nothing to do.
fn sleepers(name: &str, title: &str, pause: Duration) -> Case {
    let micros = pause.as_micros();
    Case::new(name, title)
        .contender(OURS, move || blocking(pause))
        .contender(SOCKET, move || floors::sockets(1, pause))
        .program("ipc-channel", Program::peer(format!("ipc-channel small {micros}")))
        .program("iceoryx2, with events", Program::peer(format!("iceoryx2 events {micros}")))
}

fn blocking(pause: Duration) -> Result<Turn> {
    let mirror = MirrorProxy::new().spawn()?;
    meter::repeat_after(pause, work::small(|message| Ok(mirror.small(message)?)))
}

fn limited() -> Result<Turn> {
    let mirror = MirrorProxy::new().timeout(Duration::from_secs(1)).spawn()?;
    small_calls(&mirror)
}

/// Sends [`IN_FLIGHT`] calls, and then receives them all. The figures are those of one call.
pub fn pipelined(spec: Spec<Mirror>) -> Result<Turn> {
    let mirror = spec.spawn()?;
    let messages = (0..IN_FLIGHT).map(|number| [number as f32; 4]);
    let mut calls = Vec::new();
    let turn = meter::repeat(|| {
        calls.extend(messages.clone().map(|message| mirror.send().small(message)));
        for (call, message) in calls.drain(..).zip(messages.clone()) {
            check(call.recv()? == message)?;
        }
        Ok(())
    })?;
    Ok(turn.per(IN_FLIGHT))
}

/// A task awaits one call after another, while a second must go on getting its turns.
fn awaited(mut runtime: Builder) -> Result<Turn> {
    // The calls must outlast a few time slices, or the second task's thread may just not have been run.
    const CALLS: u32 = 200_000;
    let runtime = runtime.enable_all().build()?;
    let mirror = MirrorProxy::new().spawn()?;
    let turns = Arc::new(AtomicUsize::new(0));
    let counted = turns.clone();
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(1)).await;
            counted.fetch_add(1, Relaxed);
        }
    });
    let turn = meter::repeat(|| {
        let mirror = mirror.clone();
        let turns = turns.clone();
        let calls = runtime.spawn(async move {
            let before = turns.load(Relaxed);
            let mut all_right = true;
            for message in (0..CALLS).map(|number| [number as f32; 4]) {
                all_right &= mirror.send().small(message).await? == message;
            }
            Ok::<_, procworker::Error>(all_right && turns.load(Relaxed) > before)
        });
        check(runtime.block_on(calls)??)
    })?;
    Ok(turn.per(CALLS as usize))
}
