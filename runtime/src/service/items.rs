//! The items of a stream that its reader has yet to take.

use crate::wire::Packet;
use std::collections::VecDeque;

/// Short items lie side by side, so that millions of them take little more room than their bytes.
#[derive(Debug, Default)]
pub(crate) struct ItemBuffer {
    /// For each item in order, either its length and its bytes, or the mark [`LONG`].
    short: VecDeque<u8>,
    /// The items that have such a mark.
    long: VecDeque<Packet>,
    /// The sum of the items' weights, which is what a stream's credit counts.
    pub(crate) weight: u64,
}

const LONG: u8 = u8::MAX;

impl ItemBuffer {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.short.is_empty()
    }

    /// Adds an item. A short one is copied, and a long one is taken out of `item`.
    #[inline]
    pub(super) fn push(&mut self, item: &mut Packet) {
        self.weight += item.item_weight();
        if item.extras.is_none() && item.bytes.len() < usize::from(LONG) {
            self.short.push_back(item.bytes.len() as u8);
            self.short.extend(&item.bytes);
        } else {
            // The packet may have the capacity of a larger, earlier frame, which its weight does
            // not count.
            item.bytes.shrink_to(2 * item.bytes.len());
            self.short.push_back(LONG);
            self.long.push_back(std::mem::take(item));
        }
    }

    /// Moves the oldest item to `item`, which must be empty. False if there is none.
    #[inline]
    pub(crate) fn pop(&mut self, item: &mut Packet) -> bool {
        match self.short.pop_front() {
            None => return false,
            Some(LONG) => *item = self.long.pop_front().expect("each mark has its packet"),
            Some(len) => {
                // The item may lie across the end of the ring. Extending from a `drain` would hide
                // that, but would copy byte by byte.
                let len = usize::from(len);
                let (front, back) = self.short.as_slices();
                item.bytes.extend_from_slice(&front[..len.min(front.len())]);
                if len > front.len() {
                    item.bytes.extend_from_slice(&back[..len - front.len()]);
                }
                self.short.drain(..len);
            }
        }
        self.weight -= item.item_weight();
        true
    }
}

#[test]
fn an_item_may_lie_across_the_end_of_the_room() {
    let mut buffer = ItemBuffer::default();
    buffer.push(&mut vec![0, 0, 1].into());
    for n in 1..100 {
        let mut packet = Packet::default();
        buffer.push(&mut vec![n, n, n + 1, 7].into());
        assert!(buffer.pop(&mut packet));
        assert_eq!(packet.bytes[..3], [n - 1, n - 1, n]);
    }
}

#[test]
fn items_of_every_length_come_out_as_they_went_in() {
    let mut buffer = ItemBuffer::default();
    let item = |len| vec![len as u8; len];
    for len in 0..300 {
        buffer.push(&mut item(len).into());
    }
    for len in 0..300 {
        let mut packet = Packet::default();
        assert!(buffer.pop(&mut packet));
        assert_eq!(packet.bytes, item(len));
    }
    assert!(!buffer.pop(&mut Packet::default()));
    assert_eq!(buffer.weight, 0);
}
