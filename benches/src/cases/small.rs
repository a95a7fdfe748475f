//! Calls of 16 bytes each way to one worker.

use std::time::Duration;

use meter::{Result, Turn, check, work};

use crate::case::{Case, Cores, OURS};
use crate::floors::{self, SOCKET};
use crate::mirror::MirrorProxy;
use crate::program::Program;
use crate::target::{Target, Verdict};
use crate::units;

const LIMITED: &str = "procworker with a time limit";
const BLOCKING: &str = "procworker, back to back";
const POLLING: &str = "iceoryx2, polling";
const IN_FLIGHT: usize = 1000;

pub fn cases() -> Vec<Case> {
    vec![
        sleepers("small", "Small call, back to back", Duration::ZERO)
            .contender(LIMITED, limited)
            .contender("bare shared memory, spinning", floors::ping_pong)
            .program(POLLING, Program::peer("iceoryx2 polling"))
            .program("tarpc", Program::peer("tarpc small"))
            .program("procspawn's pool", Program::peer("procspawn small"))
            .program("multiprocessing", Program::Python("multiprocessing", "16".into()))
            .target(Target::faster(25.0, SOCKET))
            .target(Target::faster(30.0, "ipc-channel"))
            .target(Target::faster(2.0, POLLING))
            .target(Target::ratio(
                "≤ 1.2× as long with a time limit",
                [LIMITED, OURS],
                |figures| figures.time,
                1.2,
            ))
            .turns(5)
            .charted(true),
        sleepers("one-core", "Small call on one core", Duration::ZERO)
            .cores(Cores::One)
            .target(Target::faster(2.0, SOCKET)),
        sleepers("slept", "Small call after 2 ms of sleep", Duration::from_millis(2))
            .target(Target::within(1.0, SOCKET)),
        Case::new("pipelined", format!("Small call, {IN_FLIGHT} in flight"))
            .contender(OURS, pipelined)
            .contender(BLOCKING, || blocking(Duration::ZERO))
            .target(Target::new(
                "5 million a second, or 2× back to back",
                [OURS, BLOCKING],
                |[pipelined, blocking]| {
                    let (millions, ratio) = (1e3 / pipelined.time, blocking.time / pipelined.time);
                    Verdict {
                        measured: format!("{millions:.2} million, {}", units::ratio(ratio)),
                        met: Some(millions >= 5.0 || ratio >= 2.0),
                    }
                },
            )),
    ]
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
    meter::repeat(work::small(|message| Ok(mirror.small(message)?)))
}

fn pipelined() -> Result<Turn> {
    let mirror = MirrorProxy::new().spawn()?;
    let messages = (0..IN_FLIGHT).map(|number| [number as f32; 4]);
    let mut calls = Vec::new();
    let turn = meter::repeat(|| {
        calls.extend(messages.clone().map(|message| mirror.send().small(message)));
        let mut calls = calls.drain(..).zip(messages.clone());
        calls.try_for_each(|(call, message)| check(call.recv()? == message))
    })?;
    Ok(turn.per(IN_FLIGHT))
}
