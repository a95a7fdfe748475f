//! A map from numbers to values, whose memory follows its length.

use crate::wire::NumberHashing;
use std::collections::HashMap;

pub(super) struct Table<V>(HashMap<u64, V, NumberHashing>);

/// Room for this many values is kept, however few there are.
const ALWAYS_KEPT: usize = 1024;

impl<V> Table<V> {
    #[inline]
    pub(super) fn insert(&mut self, number: u64, value: V) {
        self.0.insert(number, value);
    }

    #[inline]
    pub(super) fn get(&self, number: u64) -> Option<&V> {
        self.0.get(&number)
    }

    #[inline]
    pub(super) fn remove(&mut self, number: u64) -> Option<V> {
        let value = self.0.remove(&number);
        if self.0.capacity() > ALWAYS_KEPT.max(8 * self.0.len()) {
            self.0.shrink_to(2 * self.0.len());
        }
        value
    }

    pub(super) fn into_values(self) -> impl Iterator<Item = V> {
        self.0.into_values()
    }
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}
