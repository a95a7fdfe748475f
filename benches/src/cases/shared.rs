//! Hands a `Shared` buffer to a worker, which reads its last byte.

use meter::{Result, Turn, check};
use procworker::{Shared, worker};

use crate::case::Case;
use crate::target::Target;
use crate::units::MIB;

const SMALL: &str = "procworker, 4 KiB";
const LARGE: &str = "procworker, 256 MiB";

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
        .target(Target::ratio(wanted, [LARGE, SMALL], |figures| figures.time, 2.0));
    vec![case]
}

fn hand_over(size: usize) -> Result<Turn> {
    let reader = ReaderProxy::new().spawn()?;
    let buffer = Shared::<u8>::zeroed(size)?;
    buffer.write(..)?.fill(7);
    meter::repeat(|| check(reader.last(buffer.clone())? == 7))
}
