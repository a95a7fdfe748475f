//! A small blocking call makes no heap allocation, on either side.

use procworker::worker;
use procworker_tests::PATIENCE;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

// SAFETY: it leaves all the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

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
        ALLOCATIONS.get()
    }
}

#[test]
fn a_small_blocking_call_allocates_nothing() {
    let plain = MeterProxy::new().spawn().unwrap();
    for meter in [plain.with_timeout(PATIENCE), plain] {
        let call = |round: u32| meter.allocations(round.is_multiple_of(100), [0.5; 4]).unwrap();
        let theirs = (1..20).map(call).max();
        let ours = ALLOCATIONS.get();
        assert_eq!(((0..2000).map(call).max(), ALLOCATIONS.get()), (theirs, ours));
    }
}
