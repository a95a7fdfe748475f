//! How frames name objects.
//!
//! A life *exports* an object each time that it puts the object's proxy in an answer, and numbers its exports
//! from 0. A [`Kind::Objects`] frame comes before that answer, so the caller knows of them even if nobody
//! ever decodes it. The caller *imports* them, and a [`Kind::DropObjects`] frame gives them back.

use super::{Description, Frame, Kind, Packet};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// One export. No other has the same id, in any life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ObjectId {
    /// A number that the caller has made up for the life.
    pub(crate) life: u64,
    pub(crate) number: u64,
}

/// The exports that one answer holds, in the order of the indices in its bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Exports {
    pub(crate) life: u64,
    pub(crate) numbers: Range<u64>,
}

/// What ends the packet of a [`Kind::ObjectCall`]. A ring carries nothing else that could name the object.
/// Each call from a holder of another build to the owner has one too.
#[derive(Debug)]
pub(crate) struct Address {
    pub(crate) number: u64,
    /// The method in full, where its id may not be enough: for another build, or for the owner of a passed
    /// proxy, which knows nothing of the object's type.
    pub(crate) method: Option<Box<Described>>,
}

/// The method in an [`Address`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Described {
    pub(crate) description: Description,
    /// Whether the caller may be of another build than the worker, and so uses the codec for that.
    pub(crate) is_foreign: bool,
}

/// Set in an address's last word if a description and its length come before that.
const IS_DESCRIBED: u64 = 1 << 63;

impl ObjectId {
    /// The most that one frame gives back, so that it fits in one chunk of a ring.
    pub(crate) const PER_FRAME: usize = 1024;

    /// Makes `frame` the one that gives `ids` back.
    #[inline]
    pub(crate) fn write_drop(ids: impl Iterator<Item = Self>, frame: &mut Frame) {
        frame.kind = Kind::DropObjects;
        frame.packet.clear();
        for id in ids {
            frame.packet.bytes.extend_from_slice(bytemuck::bytes_of(&[id.life, id.number]));
        }
    }

    /// Undoes [`Self::write_drop`].
    pub(crate) fn read_drop(frame: &Frame) -> impl Iterator<Item = Self> {
        frame.packet.bytes.chunks_exact(size_of::<[u64; 2]>()).map(|bytes| {
            let [life, number]: [u64; 2] = bytemuck::pod_read_unaligned(bytes);
            Self { life, number }
        })
    }
}

impl Exports {
    /// The fewest bytes that one export takes in a message.
    pub(crate) const SMALLEST: usize = 24;

    pub(crate) fn only(id: ObjectId) -> Self {
        Self { life: id.life, numbers: id.number..id.number + 1 }
    }

    pub(crate) fn len(&self) -> u64 {
        self.numbers.end - self.numbers.start
    }

    /// Makes `frame` the one that announces them.
    pub(crate) fn write(&self, frame: &mut Frame) {
        frame.kind = Kind::Objects;
        frame.packet.clear();
        let words = [self.life, self.numbers.start, self.numbers.end];
        frame.packet.bytes.extend_from_slice(bytemuck::bytes_of(&words));
    }

    /// Undoes [`Self::write`].
    pub(crate) fn read(frame: &Frame) -> Option<Self> {
        let [life, start, end]: [u64; 3] =
            bytemuck::try_pod_read_unaligned(&frame.packet.bytes).ok()?;
        (start < end).then_some(Self { life, numbers: start..end })
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.numbers.clone().map(|number| ObjectId { life: self.life, number })
    }
}

impl Address {
    /// Appends it to the arguments in `packet`.
    #[inline]
    pub(crate) fn push(&self, packet: &mut Packet) {
        let bytes = &mut packet.bytes;
        let Some(method) = &self.method else {
            bytes.extend_from_slice(&self.number.to_le_bytes());
            return;
        };
        let start = bytes.len();
        postcard::to_io(method, &mut *bytes).expect("it is plain data");
        bytes.extend(((bytes.len() - start) as u64).to_le_bytes());
        bytes.extend((self.number | IS_DESCRIBED).to_le_bytes());
    }

    /// Takes it off the end of `packet`. `None` if that is damaged.
    #[inline]
    pub(crate) fn pop(packet: &mut Packet) -> Option<Self> {
        let (address, start) = Self::read(&packet.bytes)?;
        packet.bytes.truncate(start);
        Some(address)
    }

    /// The address at the end of `bytes`, and where it starts.
    #[inline]
    pub(crate) fn read(bytes: &[u8]) -> Option<(Self, usize)> {
        let (rest, word) = split_last_word(bytes)?;
        if word & IS_DESCRIBED == 0 {
            return Some((Self { number: word, method: None }, rest.len()));
        }
        let (method, start) = read_description(rest)?;
        Some((Self { number: word & !IS_DESCRIBED, method: Some(method) }, start))
    }
}

#[inline(never)]
fn read_description(bytes: &[u8]) -> Option<(Box<Described>, usize)> {
    let (rest, len) = split_last_word(bytes)?;
    let start = rest.len().checked_sub(usize::try_from(len).ok()?)?;
    Some((postcard::from_bytes(&rest[start..]).ok()?, start))
}

#[inline]
fn split_last_word(bytes: &[u8]) -> Option<(&[u8], u64)> {
    let (rest, word) = bytes.split_last_chunk()?;
    Some((rest, u64::from_le_bytes(*word)))
}
