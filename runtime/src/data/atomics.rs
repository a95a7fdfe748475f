//! Words that several processes read and write with no lock.
#![allow(unsafe_code)]

use super::Shared;
use crate::error::Result;
use crate::wire::Attaches;
use serde::{Deserialize, Serialize};
use std::ops::Deref;
use std::sync::atomic::AtomicU64;

/// A message that derefs to a slice of atomics.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Atomics(
    #[serde(serialize_with = "Shared::attach::<Atomics, _>")]
    #[serde(deserialize_with = "Shared::claim::<Atomics, _>")]
    Shared<u64>,
);

impl Attaches for Atomics {}

impl Atomics {
    pub(crate) fn zeroed(len: usize) -> Result<Self> {
        Shared::zeroed(len).map(Self)
    }
}

impl Deref for Atomics {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the buffer begins on a page, any bytes are an atomic, and no guard is ever made.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{LentRows, Rows};
    use crate::wire::{Codec, decode, encode};
    use serde::de::DeserializeOwned;

    fn is_read_as<T: DeserializeOwned>(value: &impl Serialize) -> bool {
        decode::<T>(Codec::SelfDescribing, encode(Codec::SelfDescribing, value, 99).unwrap())
            .is_ok()
    }

    #[test]
    fn memory_that_is_used_without_locks_cannot_be_claimed_as_a_shared() {
        #[derive(Deserialize)]
        struct Lookalike {
            #[serde(rename = "buffer")]
            _buffer: Shared<u64>,
        }
        let atomics = Atomics::zeroed(1).unwrap();
        let rows = Rows::<u64>::zeroed(1, 1).unwrap();
        assert!(is_read_as::<Atomics>(&atomics) && is_read_as::<LentRows<u64>>(rows.table()));
        assert!(!is_read_as::<Shared<u64>>(&atomics) && !is_read_as::<Lookalike>(rows.table()));
        assert!(!is_read_as::<Atomics>(&Shared::<u64>::zeroed(1).unwrap()));
    }
}
