//! Words that several processes read and write with no lock.
#![allow(unsafe_code)]

use super::Shared;
use crate::error::Result;
use serde::{Deserialize, Serialize};
use std::ops::Deref;
use std::sync::atomic::AtomicU64;

/// A message that derefs to a slice of atomics.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Atomics(Shared<u64>);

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
