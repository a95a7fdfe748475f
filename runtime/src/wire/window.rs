//! How far a stream may run ahead of its reader.
//!
//! Both sides add up the weights of a stream's items. The worker makes another item only while that sum
//! is below its *credit*, which the caller raises. So a credit that is one above the sum buys one item.

use super::{Attachment, Cargo, Packet};

/// The credit that a stream which runs ahead has beyond what its reader has taken.
pub(crate) const WINDOW: u64 = 2 << 20;

/// The least that an attachment counts for, since resources are scarce.
const ATTACHMENT_WEIGHT: u64 = WINDOW / 32;
/// No encoder makes a smaller blob, and each takes memory beside its bytes.
const SMALLEST_BLOB: usize = super::encoder::BLOB_SIZE;
/// No buffer is larger, and the bound keeps a damaged size from overflowing a sum.
const LARGEST_BUFFER: u64 = 1 << 40;

/// What an item of `size` bytes counts for. Even an empty one takes room.
#[inline]
pub(crate) fn item_weight(size: usize, attachments: &[Attachment]) -> u64 {
    let weight_of = |attachment: &Attachment| match attachment.cargo {
        Cargo::Buffer(_) => attachment.words[1].clamp(ATTACHMENT_WEIGHT, LARGEST_BUFFER),
        _ => ATTACHMENT_WEIGHT,
    };
    size as u64 + 1 + attachments.iter().map(weight_of).sum::<u64>()
}

impl Packet {
    #[inline]
    pub(crate) fn item_weight(&self) -> u64 {
        let blobs = self.blobs().iter().map(|blob| blob.as_bytes().len().max(SMALLEST_BLOB));
        item_weight(self.content().bytes.len() + blobs.sum::<usize>(), self.attachments())
    }
}
