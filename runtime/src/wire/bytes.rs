//! The bytes of a packet, kept so that a small call allocates nothing.

use std::cell::Cell;
use std::mem;
use std::ops::Deref;

/// A few bytes in place, or a vector that is reused by the thread that drops it.
#[derive(Clone, Debug)]
pub(crate) enum Bytes {
    /// The length is at most [`Bytes::INLINE`]. Words keep the copies aligned.
    Inline(u8, [u64; Bytes::INLINE / 8]),
    Heap(Vec<u8>),
}

/// A larger vector is freed, so that memory comes back after a large message.
const LARGEST_SPARE: usize = 32 << 10;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Bytes {
    /// As much as one cell of a ring holds.
    pub(crate) const INLINE: usize = 56;

    /// An empty vector, with the capacity of the last that this thread has dropped.
    #[inline]
    pub(crate) fn spare() -> Vec<u8> {
        // A thread that is ending has no spare any more.
        SPARE.try_with(Cell::take).unwrap_or_default()
    }

    #[cfg(test)]
    pub(crate) fn to_mut(&mut self) -> &mut Vec<u8> {
        *self = Self::Heap(self.to_vec());
        let Self::Heap(vector) = self else { unreachable!() };
        vector
    }
}

impl Default for Bytes {
    #[inline]
    fn default() -> Self {
        Self::Inline(0, [0; _])
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(len, words) => &bytemuck::bytes_of(words)[..usize::from(*len)],
            Self::Heap(vector) => vector,
        }
    }
}

impl Drop for Bytes {
    #[inline]
    fn drop(&mut self) {
        if let Self::Heap(vector) = self
            && (1..=LARGEST_SPARE).contains(&vector.capacity())
        {
            vector.clear();
            let _ = SPARE.try_with(|spare| spare.set(mem::take(vector)));
        }
    }
}

#[test]
fn a_small_vector_comes_back_empty_and_a_large_one_does_not() {
    drop([100, LARGEST_SPARE + 1].map(|len| Bytes::Heap(vec![1; len])));
    let (first, second) = (Bytes::spare(), Bytes::spare());
    assert_eq!((first.len(), first.capacity(), second.capacity()), (0, 100, 0));
}
