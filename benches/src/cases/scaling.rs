//! Ten times the workers, the calls in flight, the queue and the message, in time and memory.

use meter::{Result, Turn, check, work};
use procworker::Supervisor;

use crate::case::Case;
use crate::mirror::MirrorProxy;
use crate::target::{Target, Verdict};
use crate::units::{self, MIB};

pub fn cases() -> Vec<Case> {
    vec![
        tenfold("workers", "Spawn a group, step it 100 times", "workers", 30, workers),
        tenfold("calls", "Send every call, then receive", "calls", 100_000, calls),
        tenfold("queue", "Queue every call in a pool of 2, then receive", "calls", 10_000, queue),
        tenfold("message", "Echo one `Vec<u8>`", "MiB", 25, message).target(Target::new(
            "< 16 MiB held after 250 MiB",
            ["250 MiB"],
            |[large]| Verdict {
                measured: units::memory(large.held),
                met: Some(large.held < (16 * MIB) as f64),
            },
        )),
    ]
}

fn tenfold(
    name: &str,
    title: &str,
    unit: &str,
    base: usize,
    turn: fn(usize) -> Result<Turn>,
) -> Case {
    let [less, more] = [base, 10 * base].map(|size| format!("{size} {unit}"));
    let in_step = |what, figure| {
        Target::ratio(format!("≤ 15× the {what} for 10× the {name}"), [&more, &less], figure, 15.0)
    };
    Case::new(format!("scale-{name}"), title)
        .contender(&less, move || turn(base))
        .contender(&more, move || turn(10 * base))
        .target(in_step("time", |figures| figures.time))
        .target(in_step("peak memory", |figures| figures.peak))
        .turns(3)
}

fn workers(count: usize) -> Result<Turn> {
    meter::once(|| {
        let mirrors = Supervisor::spawn((0..count).map(|_| MirrorProxy::new()))?;
        for step in 0..100u8 {
            let message = [f32::from(step); 4];
            check(mirrors.all().small(message)? == vec![message; count])?;
        }
        Ok(mirrors)
    })
}

fn calls(count: usize) -> Result<Turn> {
    send_then_receive(&MirrorProxy::new().spawn()?, count, || Ok(()))
}

/// Both workers are pinned until all calls have been sent, so that every one of them waits.
fn queue(count: usize) -> Result<Turn> {
    let pool = MirrorProxy::new().pool(2).spawn()?;
    send_then_receive(&pool, count, || {
        Ok(procworker::recv_all([(); 2].map(|()| pool.handle().pinned()))?)
    })
}

/// What `hold` gives is kept while the calls are sent.
fn send_then_receive<T>(
    mirror: &MirrorProxy,
    count: usize,
    hold: impl Fn() -> Result<T>,
) -> Result<Turn> {
    let messages = (0..count).map(|number| [number as f32; 4]);
    meter::once(|| {
        let held = hold()?;
        let calls: Vec<_> = messages.clone().map(|message| mirror.send().small(message)).collect();
        drop(held);
        for (call, sent) in calls.into_iter().zip(messages) {
            check(call.recv()? == sent)?;
        }
        Ok(())
    })
}

fn message(mib: usize) -> Result<Turn> {
    let mirror = MirrorProxy::new().spawn()?;
    let message = work::bytes(mib * MIB);
    meter::once(|| check(mirror.bytes(message)?.len() == mib * MIB))
}
