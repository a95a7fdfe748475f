//! Keeps each environment's last good observation, for a step that fails with its row half written.
//!
//! The worker copies a row before the user's code may change it, and then counts the copy. The caller
//! counts the results that it has been given. So after a failure, a copy that it has not counted is of the
//! last row that came with a result. If there is none, the row has not been touched.

use crate::data::{LentRows, Rows};
use crate::error::Result;
use bytemuck::Pod;
use serde::Deserialize;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

/// The caller's side. It reads an environment's copy only while no worker has that one's row.
pub(super) struct Backups {
    /// For each environment, its copy, and in the last byte the wrapping count.
    records: Rows<u8>,
    /// For each environment, the wrapping count of the results that the caller has been given.
    results: Vec<u8>,
}

/// A worker's side.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct LentBackups(LentRows<u8>);

/// The size of a cache line. No two records share one, which workers on two cores would fight over.
const LINE: usize = 64;

impl Backups {
    pub(super) fn new(count: usize, row_bytes: usize) -> Result<Self> {
        let width = (row_bytes / LINE + 1).saturating_mul(LINE);
        Ok(Self { records: Rows::zeroed(count, width)?, results: vec![0; count] })
    }

    /// What is sent to a worker, which reads it as [`LentBackups`].
    pub(super) fn table(&self) -> &LentRows<u8> {
        self.records.table()
    }

    /// Notes that the environment's row is that of a result.
    #[inline]
    pub(super) fn confirm(&mut self, id: usize) {
        self.results[id] = self.results[id].wrapping_add(1);
    }

    /// Undoes what has been written to `row` with no result.
    pub(super) fn restore<T: Pod>(&mut self, id: usize, row: &mut [T]) {
        let record = self.records.row(id).expect("a record is never marked as lent");
        let (&copies, copy) = record.split_last().expect("a record has its count");
        if std::mem::replace(&mut self.results[id], copies) != copies {
            let row = bytemuck::cast_slice_mut(row);
            row.copy_from_slice(&copy[..row.len()]);
        }
    }
}

impl LentBackups {
    /// Copies the environment's `row`, before the user's code may change it.
    #[inline]
    pub(super) fn save<T: Pod>(&mut self, id: usize, row: &[T]) {
        let (copies, copy) = self.0.row(id).split_last_mut().expect("a record has its count");
        let row = bytemuck::cast_slice(row);
        copy[..row.len()].copy_from_slice(row);
        // The process can be killed at any instruction, so the three writes must keep their order.
        compiler_fence(SeqCst);
        *copies = copies.wrapping_add(1);
        compiler_fence(SeqCst);
    }
}
