//! A small blocking call makes no heap allocation, on either side.
//!
//! These tests have a program to themselves, because they replace its allocator.

use procworker::worker;
use procworker_tests::{Counting, PATIENCE, allocations};
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// On Windows, each side makes an event at the first sleep in each direction, whenever that comes.
/// This allows for those, and not for one allocation in each of the 20 slow calls.
const ONCE: u64 = if cfg!(windows) { 19 } else { 0 };

#[worker]
struct Meter;

#[worker]
impl Meter {
    pub fn new() -> Self {
        Self
    }
    /// A slow call makes its caller go all the way to sleep.
    pub fn allocations(&self, slow: bool, _action: [f32; 4]) -> u64 {
        if slow {
            std::thread::sleep(Duration::from_millis(2));
        }
        allocations()
    }
}

#[test]
fn a_small_blocking_call_allocates_nothing() {
    let plain = MeterProxy::new().spawn().unwrap();
    for meter in [plain.with_timeout(PATIENCE), plain] {
        let call = |round: u32| meter.allocations(round.is_multiple_of(100), [0.5; 4]).unwrap();
        // The first slow calls make the record and the buffers that later ones use again.
        let theirs = (0..300).map(call).max().unwrap();
        let ours = allocations();
        let made = [(0..2000).map(call).max().unwrap() - theirs, allocations() - ours];
        assert!(made.iter().all(|count| (0..=ONCE).contains(count)), "{made:?}");
    }
}
