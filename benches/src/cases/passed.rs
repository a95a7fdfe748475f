//! Calls from one worker to another, through a proxy that it was given.

use meter::{Result, Turn, check};
use procworker::worker;

use crate::case::{Case, OURS};
use crate::floors;
use crate::mirror::MirrorProxy;
use crate::target::Target;

const TWO_HOPS: &str = "two hops over socket pairs";
const CALLS: usize = 1000;

pub fn cases() -> Vec<Case> {
    let case = Case::new("passed", "Small call from one worker to another")
        .contender(OURS, between_workers)
        .contender(TWO_HOPS, floors::two_hops)
        .target(Target::record(TWO_HOPS))
        .headline(true);
    vec![case]
}

#[worker]
struct Holder(MirrorProxy);

#[worker]
impl Holder {
    pub fn new(mirror: MirrorProxy) -> Self {
        Self(mirror)
    }

    pub fn call_mirror(&self, times: usize) -> bool {
        let mut messages = (0..times).map(|number| [number as f32; 4]);
        messages.all(|message| self.0.small(message).ok() == Some(message))
    }
}

fn between_workers() -> Result<Turn> {
    let holder = HolderProxy::new(MirrorProxy::new().spawn()?).spawn()?;
    Ok(meter::repeat(|| check(holder.call_mirror(CALLS)?))?.per(CALLS))
}
