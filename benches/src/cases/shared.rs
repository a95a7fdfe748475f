//! Hands a `Shared` buffer to a worker, which reads its last byte; and takes guards on one.

use std::hint::black_box;
use std::sync::RwLock;

use meter::{Result, Turn, check};
use procworker::{Shared, worker};

use super::small::{CALL, small_calls};
use crate::case::{Case, OURS};
use crate::mirror::MirrorProxy;
use crate::target::Target;
use crate::units::MIB;

const SMALL: &str = "procworker, 4 KiB";
const LARGE: &str = "procworker, 256 MiB";
const READING: &str = "procworker, for reading";
const STD: &str = "`RwLock`";

#[worker]
struct Reader;

#[worker]
impl Reader {
    pub fn new() -> Self {
        Self
    }
    #[worker(flatten)]
    pub fn last(&self, buffer: Shared<u8>) -> procworker::Result<u8> {
        Ok(buffer.read(buffer.len() - 1..)?[0])
    }
}

pub fn cases() -> Vec<Case> {
    let wanted = "≤ 2× as long for 256 MiB as for 4 KiB";
    let case = Case::new("shared", "Handing over a `Shared`")
        .contender(SMALL, || hand_over(4096))
        .contender(LARGE, || hand_over(256 * MIB))
        .target(Target::ratio(wanted, [LARGE, SMALL], |figures| figures.time, 2.0))
        .headline(true)
        .contender(CALL, || {
            let mirror = MirrorProxy::new().spawn()?;
            small_calls(&mirror)
        })
        .target(Target::ratio("≤ 4 small calls", [SMALL, CALL], |figures| figures.time, 4.0))
        .turns(15);
    let guard = Case::new("shared-guard", "An uncontended guard on a `Shared`, for writing")
        .contender(OURS, || {
            let buffer = Shared::<u64>::zeroed(512)?;
            meter::repeat(|| {
                black_box(&buffer).write(..)?[0] += 1;
                Ok(())
            })
        })
        .contender(READING, || {
            let buffer = Shared::<u64>::zeroed(512)?;
            meter::repeat(|| check(black_box(&buffer).read(..)?[0] == 0))
        })
        .contender(STD, || {
            let buffer = RwLock::new([0u64; 512]);
            meter::repeat(|| {
                black_box(&buffer).write().or(Err("poisoned"))?[0] += 1;
                Ok(())
            })
        })
        .target(Target::within(30.0, STD));
    vec![case, guard]
}

fn hand_over(size: usize) -> Result<Turn> {
    let reader = ReaderProxy::new().spawn()?;
    let buffer = Shared::<u8>::zeroed(size)?;
    buffer.write(..)?.fill(7);
    meter::repeat(|| check(reader.last(buffer.clone())? == 7))
}
