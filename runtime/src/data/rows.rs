//! A shared table whose rows are lent to workers for the length of a call, in place of a lock.
//!
//! This is sound because `vec_env` keeps two rules. The owner takes a row back only when the call
//! that it was lent for can no longer write: it was answered, or its process is gone. And a worker
//! touches only the rows named by the call that it is serving.
#![allow(unsafe_code)]

use super::Shared;
use crate::error::Result;
use crate::wire::Attaches;
use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use std::{ptr, slice};

/// The owner's side. It gives no access to a row that is lent.
pub(crate) struct Rows<T> {
    table: LentRows<T>,
    lent: Vec<bool>,
    lent_count: usize,
}

/// A worker's side.
#[derive(Serialize, Deserialize)]
#[serde(bound = "T: Pod")]
pub(crate) struct LentRows<T> {
    #[serde(serialize_with = "Shared::attach::<LentRows<T>, _>")]
    #[serde(deserialize_with = "Shared::claim::<LentRows<T>, _>")]
    buffer: Shared<T>,
    width: usize,
}

impl<T: Pod> Attaches for LentRows<T> {}

impl<T: Pod> Rows<T> {
    pub(crate) fn zeroed(count: usize, width: usize) -> Result<Self> {
        let buffer = Shared::zeroed(count.saturating_mul(width))?;
        Ok(Self { table: LentRows { buffer, width }, lent: vec![false; count], lent_count: 0 })
    }

    /// The worker's side, which is sent once to each of its processes.
    pub(crate) fn table(&self) -> &LentRows<T> {
        &self.table
    }

    pub(crate) fn lend(&mut self, index: usize) {
        if !self.lent[index] {
            self.lent[index] = true;
            self.lent_count += 1;
        }
    }

    pub(crate) fn take_back(&mut self, index: usize) {
        if self.lent[index] {
            self.lent[index] = false;
            self.lent_count -= 1;
        }
    }

    /// `None` while any row is lent.
    pub(crate) fn all(&self) -> Option<&[T]> {
        let buffer = &self.table.buffer;
        // SAFETY: no worker has a row, and none can be lent one while `self` is borrowed.
        (self.lent_count == 0)
            .then(|| unsafe { slice::from_raw_parts(buffer.as_ptr(), buffer.len()) })
    }

    /// `None` while it is lent.
    pub(crate) fn row(&self, index: usize) -> Option<&[T]> {
        // SAFETY: no worker has the row, and none can be lent it while `self` is borrowed.
        (!self.lent[index]).then(|| unsafe { &*self.table.locate(index) })
    }

    /// Takes a row back, to change it.
    pub(crate) fn reclaim(&mut self, index: usize) -> &mut [T] {
        self.take_back(index);
        self.table.row(index)
    }
}

impl<T: Pod> LentRows<T> {
    /// A row, which the call being served must have named.
    pub(crate) fn row(&mut self, index: usize) -> &mut [T] {
        // SAFETY: the owner keeps off the row, and lends it to nobody else, until it is answered.
        unsafe { &mut *self.locate(index) }
    }

    /// Points to a row. It is in bounds and aligned, and any bytes are a valid `T`.
    fn locate(&self, index: usize) -> *mut [T] {
        let start = index.saturating_mul(self.width);
        assert!(start.saturating_add(self.width) <= self.buffer.len(), "there is no row {index}");
        ptr::slice_from_raw_parts_mut(self.buffer.as_ptr().wrapping_add(start), self.width)
    }
}
