//! The items of a method that streams, from a worker that never pauses.

use meter::{Result, Turn, check};

use super::small::{CALL, small_calls};
use crate::case::{Case, OURS};
use crate::mirror::MirrorProxy;
use crate::target::Target;

const ITEMS: u64 = 100_000;

pub fn cases() -> Vec<Case> {
    let half = "≤ 0.5 small calls";
    let case = Case::new("stream", "A `u64` of a stream")
        .contender(OURS, streamed)
        .contender(CALL, || {
            let mirror = MirrorProxy::new().spawn()?;
            small_calls(&mirror)
        })
        .target(Target::ratio(half, [OURS, CALL], |figures| figures.time, 0.5))
        .headline(true)
        .turns(15);
    vec![case]
}

fn streamed() -> Result<Turn> {
    let mirror = MirrorProxy::new().spawn()?;
    let numbers = || (0..ITEMS).map(Some);
    let turn = meter::repeat(|| check(mirror.count(ITEMS)?.map(|item| item.ok()).eq(numbers())))?;
    Ok(turn.per(ITEMS as usize))
}
