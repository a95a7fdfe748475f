//! How far a stream may run ahead of its reader.
//!
//! Both sides add up the weights of the items, and the reader acknowledges the sum up to which it
//! has taken them. The writer makes another item only while less than the window is unacknowledged.

use super::Packet;

pub(crate) const WINDOW: u64 = 2 << 20;

/// What an item of `size` bytes counts for. Even an empty one takes room, and resources are scarce.
#[inline]
pub(crate) fn item_weight(size: usize, attachments: usize) -> u64 {
    size as u64 + 1 + attachments as u64 * (WINDOW / 32)
}

impl Packet {
    #[inline]
    pub(crate) fn item_weight(&self) -> u64 {
        item_weight(self.size(), self.attachments().len())
    }
}
