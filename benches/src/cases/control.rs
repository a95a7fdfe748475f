//! What is done to a worker beside calling it, and what follows a failure.

use std::time::Duration;

use meter::{Result, Turn, check};
use procworker::{Cluster, ErrorKind, Member, Restart, worker};

use crate::case::{Case, OURS};
use crate::floors;
use crate::target::Target;
use crate::units::MIB;

const SPAWN: &str = "procworker, spawn and stop";

#[worker]
struct Fragile;

#[worker]
impl Fragile {
    pub fn new() -> Self {
        Self
    }
    pub fn ping(&self) {}
    pub fn panic(&self) {
        panic!("on purpose");
    }
    pub fn exit(&self) {
        std::process::exit(3);
    }
    pub fn count(&self, to: u64) -> impl Iterator<Item = u64> {
        0..to
    }
    pub fn blocks(&self, count: usize) -> impl Iterator<Item = Vec<u8>> {
        std::iter::repeat_n(vec![1; MIB], count)
    }
}

pub fn cases() -> Vec<Case> {
    let lives = Case::new("lives", "Ways to a new process")
        .contender(SPAWN, || meter::repeat(|| Ok(FragileProxy::new().spawn()?.ping()?)))
        .contender("procworker, a task", || {
            meter::repeat(|| check(procworker::spawn(20, |number| number + 1)?.join()? == 21))
        })
        .contender("procworker, `restart`", || on_fragile(|fragile| fragile.handle().restart()))
        .contender("procworker, `reload`", || {
            on_fragile(|fragile| fragile.handle().reload().recv())
        })
        .contender("procworker, an exit and the next reply", crash)
        .contender("procworker, a cluster of one", || {
            let cluster = Cluster::new().role("worker", 1);
            meter::repeat(|| Ok(cluster.spawn((), |_: Member<()>, ()| ())?.join().map(drop)?))
        });
    let chores = Case::new("chores", "Other small things")
        .contender("procworker, `watch`", || on_fragile(|fragile| fragile.handle().watch()))
        .contender("procworker, `stats`", || {
            let fragile = FragileProxy::new().spawn()?;
            meter::repeat(|| check(fragile.handle().stats().timeouts == 0))
        })
        .contender("procworker, `workers`", || {
            let fragile = FragileProxy::new().spawn()?;
            meter::repeat(|| check(fragile.handle().workers().len() == 1))
        })
        .contender("procworker, a call that panics", || {
            let fragile = FragileProxy::new().spawn()?;
            meter::repeat(|| {
                check(fragile.panic().is_err_and(|error| error.kind() == ErrorKind::Panicked))
            })
        })
        .contender("procworker, a stream of one item", || {
            let fragile = FragileProxy::new().spawn()?;
            meter::repeat(|| check(fragile.count(1)?.flatten().eq([0])))
        })
        .contender("procworker, a channel that is made and dropped", || {
            meter::repeat(|| Ok(procworker::channel::<u8>().map(drop)?))
        });
    let blocks = Case::new("stream-1m", "An item of 1 MiB in a stream")
        .contender(OURS, || {
            const ITEMS: usize = 64;
            let fragile = FragileProxy::new().spawn()?;
            Ok(meter::repeat(|| check(fragile.blocks(ITEMS)?.flatten().count() == ITEMS))?
                .per(ITEMS))
        })
        .contender("memcpy", || floors::memcpy(MIB))
        .target(Target::within(4.0, "memcpy"));
    vec![lives, chores, blocks]
}

fn on_fragile(act: fn(&FragileProxy) -> procworker::Result<()>) -> Result<Turn> {
    let fragile = FragileProxy::new().spawn()?;
    meter::repeat(|| Ok(act(&fragile)?))
}

fn crash() -> Result<Turn> {
    let policy = Restart::on_crash()
        .limit(u32::MAX, Duration::from_secs(60))
        .backoff(Duration::ZERO, Duration::ZERO);
    let fragile = FragileProxy::new().restart(policy).spawn()?;
    meter::repeat(|| {
        check(fragile.exit().is_err_and(|error| error.state_lost()))?;
        Ok(fragile.ping()?)
    })
}
