//! An allocator that counts, and that aligns no better than it is asked to.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Counts for [`allocations`] and [`heap_bytes`], in a test program that makes it the global allocator.
///
/// Each address is an odd multiple of the alignment, so code that assumes more fails in such a program.
#[derive(Debug)]
pub struct Counting;

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

/// The block in which one of `layout` lies, one step of its alignment from the start.
fn padded(layout: Layout) -> Option<Layout> {
    Layout::from_size_align(layout.size() + layout.align(), 2 * layout.align()).ok()
}

// SAFETY: each block is an aligned part of one from the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        HEAP_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the padded layout is not empty.
        match padded(layout).map(|padded| unsafe { System.alloc(padded) }) {
            Some(start) if !start.is_null() => start.wrapping_add(layout.align()),
            _ => std::ptr::null_mut(),
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `alloc` has got this block with this layout.
        unsafe { System.dealloc(pointer.sub(layout.align()), padded(layout).unwrap_unchecked()) }
    }
}

/// How many times this thread has allocated through [`Counting`].
pub fn allocations() -> u64 {
    ALLOCATIONS.get()
}

/// How many bytes all threads of this process hold from [`Counting`].
pub fn heap_bytes() -> usize {
    HEAP_BYTES.load(Relaxed)
}
