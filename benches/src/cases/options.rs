//! The same small call under each option that could slow it, and in each other way that it can be made.

use std::thread;
use std::time::Duration;

use meter::work::{self, Small};
use meter::{Result, Turn, check};
use procworker::{Recycle, Restart, Spec, Supervisor, worker};

use super::small::{CALL, small_calls};
use crate::case::{Case, OURS};
use crate::mirror::{JsonMirrorProxy, Mirror, MirrorProxy};
use crate::target::{Target, Verdict};
use crate::units;

const GIB: u64 = 1 << 30;
const MINUTE: Duration = Duration::from_secs(60);
const CALLS: usize = 10_000;

#[worker]
struct Reactor;

#[worker(runtime = "tokio")]
impl Reactor {
    pub fn new() -> Self {
        Self
    }
    pub async fn small(&self, message: Small) -> Small {
        message
    }
}

#[worker]
struct Reader(u64);

#[worker]
impl Reader {
    pub fn new() -> Self {
        Self(0)
    }
    pub fn lines(&mut self, count: usize) -> impl Iterator<Item = u64> {
        (0..count).map(|_| {
            self.0 += 1;
            self.0
        })
    }
}

type Variant = (&'static str, fn() -> Result<Turn>);

const VARIANTS: &[Variant] = &[
    ("`in_thread`", || calls_to(MirrorProxy::new().in_thread())),
    ("`restart`", || calls_to(MirrorProxy::new().restart(Restart::on_crash()))),
    ("`memory_limit`", || calls_to(MirrorProxy::new().memory_limit(GIB))),
    ("`max_queue`", || calls_to(MirrorProxy::new().pool(1).max_queue(8))),
    ("`queue_timeout`", || calls_to(MirrorProxy::new().pool(1).queue_timeout(MINUTE))),
    ("`grow_to`", || calls_to(MirrorProxy::new().pool(1).grow_to(4, MINUTE))),
    ("`above_memory`", || {
        calls_to(MirrorProxy::new().pool(1).recycle(Recycle::new().above_memory(GIB)))
    }),
    ("pinned", pinned),
    ("on Tokio in the worker", on_tokio),
    ("self-describing", self_describing),
    ("from 4 threads", || from_threads(MirrorProxy::new())),
    ("from 4 threads, to a pool of 2", || from_threads(MirrorProxy::new().pool(2))),
    ("as an item of a `map`", mapped),
    ("as an item made on demand", on_demand),
];

pub fn cases() -> Vec<Case> {
    let mut case = Case::new("options", "A small call under an option, or made in another way")
        .contender(CALL, || calls_to(MirrorProxy::new()))
        .turns(5);
    for (variant, turn) in VARIANTS {
        let name = format!("{OURS}, {variant}");
        let record =
            Target::new(format!("small calls, {variant}"), [&name, CALL], |[ours, call]| Verdict {
                measured: units::ratio(ours.time / call.time),
                met: None,
            });
        case = case.contender(&name, *turn).target(record);
    }
    vec![case]
}

fn calls_to(spec: Spec<Mirror>) -> Result<Turn> {
    small_calls(&spec.spawn()?)
}

fn pinned() -> Result<Turn> {
    let pool = MirrorProxy::new().pool(2).spawn()?;
    small_calls(&pool.handle().pinned().recv()?)
}

fn on_tokio() -> Result<Turn> {
    let reactor = ReactorProxy::new().spawn()?;
    meter::repeat(work::small(|message| Ok(reactor.small(message)?)))
}

fn self_describing() -> Result<Turn> {
    let mirror = JsonMirrorProxy::new().spawn()?;
    meter::repeat(|| check(mirror.value(7.into())? == 7))
}

fn from_threads(spec: Spec<Mirror>) -> Result<Turn> {
    const THREADS: usize = 4;
    let mirror = spec.spawn()?;
    let calls = || (0..CALLS).all(|_| mirror.small([1.0; 4]).is_ok_and(|reply| reply == [1.0; 4]));
    let turn = meter::repeat(|| {
        thread::scope(|scope| {
            let callers = [(); THREADS].map(|()| scope.spawn(calls));
            check(callers.into_iter().all(|caller| caller.join().unwrap_or(false)))
        })
    })?;
    Ok(turn.per(THREADS * CALLS))
}

fn mapped() -> Result<Turn> {
    let mirrors = Supervisor::spawn(vec![MirrorProxy::new(); 2])?;
    let turn = meter::repeat(|| {
        let replies = mirrors.map(0..CALLS, |mirror, item| mirror.send().small([item as f32; 4]));
        check(replies.filter(procworker::Result::is_ok).count() == CALLS)
    })?;
    Ok(turn.per(CALLS))
}

fn on_demand() -> Result<Turn> {
    let reader = ReaderProxy::new().spawn()?;
    let turn = meter::repeat(|| check(reader.lines(CALLS)?.flatten().count() == CALLS))?;
    Ok(turn.per(CALLS))
}
