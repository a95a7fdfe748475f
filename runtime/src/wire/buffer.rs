//! Byte vectors that each thread reuses, so that a small call allocates nothing.

use std::cell::RefCell;
use std::mem;
use std::ops::{Deref, DerefMut};

/// A `Vec<u8>` that goes to the pool of the thread that drops it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Buffer(Vec<u8>);

const POOLED_BUFFERS: usize = 8;
/// A larger buffer is freed, so that memory comes back after a large message.
const POOLED_CAPACITY: usize = 32 << 10;
/// The smallest block that glibc's allocator has.
const FRESH_CAPACITY: usize = 24;

thread_local! {
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

impl Buffer {
    /// An empty buffer with some capacity: a spare one of this thread's, if there is one.
    #[inline]
    pub(crate) fn take() -> Self {
        let spare = POOL.try_with(|pool| pool.borrow_mut().pop()).ok().flatten();
        Self(spare.unwrap_or_else(|| Vec::with_capacity(FRESH_CAPACITY)))
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        // Most are left empty by a move, and are not worth a call.
        if self.0.capacity() > 0 {
            recycle(mem::take(&mut self.0));
        }
    }
}

fn recycle(mut bytes: Vec<u8>) {
    // A thread that is ending has no pool any more.
    let _ = POOL.try_with(|pool| {
        let mut pool = pool.borrow_mut();
        if pool.len() < POOLED_BUFFERS && bytes.capacity() <= POOLED_CAPACITY {
            bytes.clear();
            pool.push(bytes);
        }
    });
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(len: usize) -> Buffer {
        Buffer(vec![1; len])
    }

    #[test]
    fn a_small_buffer_comes_back_empty_and_a_large_one_does_not() {
        drop([filled(100), filled(POOLED_CAPACITY + 1)]);
        let (first, second) = (Buffer::take(), Buffer::take());
        assert_eq!((first.len(), first.capacity(), second.capacity()), (0, 100, FRESH_CAPACITY));
    }

    #[test]
    fn the_pool_keeps_only_a_few() {
        (0..100).for_each(|_| drop(filled(10)));
        assert_eq!(POOL.with_borrow(Vec::len), POOLED_BUFFERS);
    }
}
