//! Messages of any size, cut into pieces and put together again.
//!
//! On the wire a parcel is its head, its packet's bytes and then each blob. Before each of these
//! parts comes a word with its length, a blob's element type, and whether it is the last.

use crate::wire::{Blob, Packet};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::VecDeque;
use std::sync::Arc;

/// What we have to say, and the user's value that goes with it. Attachments do not travel.
#[derive(Debug, Default)]
pub(super) struct Parcel {
    head: Vec<u8>,
    packet: Packet,
}

/// A head is decoded as it arrives, so it has a limit of its own.
pub(super) const LARGEST_HEAD: usize = 4 << 20;

/// What a part costs beyond its bytes, so that a limit also bounds a flood of empty ones.
const PART_OVERHEAD: usize = 96;

const WORD: usize = size_of::<u64>();

impl Parcel {
    pub(super) fn new(head: &impl Serialize, packet: Packet) -> Self {
        Self { head: postcard::to_stdvec(head).expect("our own messages always encode"), packet }
    }

    pub(super) fn bare(head: &impl Serialize) -> Self {
        Self::new(head, Packet::default())
    }

    pub(super) fn open<T: DeserializeOwned>(self) -> Result<(T, Packet), String> {
        match postcard::take_from_bytes(&self.head) {
            Ok((head, [])) => Ok((head, self.packet)),
            _ => Err("its head makes no sense".into()),
        }
    }

    /// The memory that it takes, as limits count it.
    pub(super) fn weight(&self) -> usize {
        self.head.len() + self.packet.size() + self.parts() * PART_OVERHEAD
    }

    /// The greatest weight of a parcel whose packet has at most this size.
    pub(super) fn limit_for(size: usize) -> usize {
        // A blob is far longer than its overhead.
        size.saturating_add(size / 8).saturating_add(LARGEST_HEAD)
    }

    fn parts(&self) -> usize {
        2 + self.packet.blobs().len()
    }

    fn part(&self, index: usize) -> (u8, &[u8]) {
        match index {
            0 => (0, &self.head),
            1 => (0, &self.packet.bytes),
            _ => self.packet.blobs().get(index - 2).map(|it| (it.number(), it.as_bytes())).unwrap(),
        }
    }
}

/// Parcels that wait to be sent.
#[derive(Default)]
pub(super) struct Cutter {
    parcels: VecDeque<Arc<Parcel>>,
    pub(super) weight: usize,
    part: usize,
    /// How much of that part is sent, once its word is.
    sent: Option<usize>,
}

impl Cutter {
    pub(super) fn push(&mut self, parcel: Arc<Parcel>) {
        self.weight += parcel.weight();
        self.parcels.push_back(parcel);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.parcels.is_empty()
    }

    /// Appends to `piece` until it is about `size` long. Gives the weight of what it finished.
    pub(super) fn cut(&mut self, piece: &mut Vec<u8>, size: usize) -> usize {
        let mut finished = 0;
        while let Some(parcel) = self.parcels.front().filter(|_| piece.len() + WORD < size) {
            let ((number, part), is_last) =
                (parcel.part(self.part), self.part + 1 == parcel.parts());
            let sent = self.sent.take().unwrap_or_else(|| {
                let word = (part.len() as u64) << 9 | u64::from(is_last) << 8 | u64::from(number);
                piece.extend(word.to_le_bytes());
                0
            });
            let end = part.len().min(sent + size - piece.len());
            piece.extend_from_slice(&part[sent..end]);
            if end < part.len() {
                self.sent = Some(end);
            } else if is_last {
                finished += parcel.weight();
                self.part = 0;
                self.parcels.pop_front();
            } else {
                self.part += 1;
            }
        }
        self.weight -= finished;
        finished
    }
}

/// The parcel that is arriving.
#[derive(Default)]
pub(super) struct Joiner {
    parcel: Parcel,
    parts: usize,
    weight: usize,
    /// How many bytes the newest part lacks.
    missing: usize,
    is_last: bool,
}

impl Joiner {
    pub(super) fn is_empty(&self) -> bool {
        self.parts == 0
    }

    /// Takes bytes off `piece` until a parcel is whole. None may weigh more than `limit`.
    pub(super) fn join(
        &mut self,
        piece: &mut &[u8],
        limit: usize,
    ) -> Result<Option<Parcel>, String> {
        while !piece.is_empty() {
            if self.missing == 0 {
                let (word, rest) = piece.split_first_chunk().ok_or("a length is cut short")?;
                *piece = rest;
                self.start_part(u64::from_le_bytes(*word), limit)?;
            }
            let (bytes, rest) = piece.split_at(self.missing.min(piece.len()));
            let Parcel { head, packet } = &mut self.parcel;
            match self.parts {
                1 => head.extend_from_slice(bytes),
                2 => packet.bytes.extend_from_slice(bytes),
                parts => packet.extras_mut().blobs[parts - 3].extend(bytes),
            }
            (*piece, self.missing) = (rest, self.missing - bytes.len());
            if self.missing == 0 && self.is_last {
                return Ok(Some(std::mem::take(self).parcel));
            }
        }
        Ok(None)
    }

    fn start_part(&mut self, word: u64, limit: usize) -> Result<(), String> {
        let length = usize::try_from(word >> 9).unwrap_or(usize::MAX);
        self.weight = self.weight.saturating_add(length).saturating_add(PART_OVERHEAD);
        if self.weight > limit || (self.parts == 0 && length > LARGEST_HEAD) {
            return Err(format!("a part of {length} bytes makes it too large"));
        }
        let Parcel { head, packet } = &mut self.parcel;
        let room = match self.parts {
            0 => head.try_reserve_exact(length).ok(),
            1 => packet.bytes.try_reserve_exact(length).ok(),
            _ => {
                Blob::with_capacity(word as u8, length).map(|it| packet.extras_mut().blobs.push(it))
            }
        };
        room.ok_or_else(|| format!("no room can be made for a part of {length} bytes"))?;
        (self.parts, self.missing, self.is_last) = (self.parts + 1, length, word >> 8 & 1 == 1);
        Ok(())
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::net) struct Dice(fastrand::Rng);

    impl Dice {
        pub(in crate::net) fn new(seed: u64) -> Self {
            Self(fastrand::Rng::with_seed(seed))
        }

        pub(in crate::net) fn below(&mut self, bound: usize) -> usize {
            self.0.usize(..bound)
        }

        /// Changes, inserts or cuts off a few bytes.
        pub(in crate::net) fn mutate(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
            for _ in 0..=self.below(3) {
                let (at, byte) = (self.below(bytes.len() + 1), self.below(256) as u8);
                match self.below(4) {
                    0 => bytes.truncate(at),
                    1 => drop(bytes.splice(at..at, vec![byte; 1 + self.below(10)])),
                    _ => bytes.get_mut(at).into_iter().for_each(|old| *old = byte),
                }
            }
            bytes
        }

        fn bytes(&mut self) -> Vec<u8> {
            (0..self.below(2) * self.below(12) * 8).map(|_| self.below(256) as u8).collect()
        }

        fn parcels(&mut self) -> Cutter {
            let mut cutter = Cutter::default();
            for _ in 0..=self.below(4) {
                let mut packet = Packet::default();
                packet.bytes.extend(self.bytes());
                for _ in 0..self.below(3) {
                    let blob = Blob::copy_of(self.below(8) as u8, &self.bytes());
                    packet.extras_mut().blobs.extend(blob);
                }
                cutter.push(Arc::new(Parcel { head: self.bytes(), packet }));
            }
            cutter
        }
    }

    /// Opens mutants of each head, and checks that some are read and some refused.
    pub(in crate::net) fn open_mutants<T: Serialize + DeserializeOwned>(heads: &[T]) {
        let (mut dice, mut read) = (Dice::new(5), 0);
        for head in heads.iter().cycle().take(20_000) {
            let head = dice.mutate(Parcel::bare(head).head);
            read += usize::from(Parcel { head, packet: Packet::default() }.open::<T>().is_ok());
        }
        assert!((100..19_000).contains(&read), "{read}");
    }

    fn parts(parcel: &Parcel) -> Vec<(u8, &[u8])> {
        (0..parcel.parts()).map(|index| parcel.part(index)).collect()
    }

    #[test]
    fn parcels_survive_any_size_of_piece() {
        let mut dice = Dice::new(1);
        for _ in 0..2000 {
            let mut cutter = dice.parcels();
            let sent = cutter.parcels.clone();
            let (mut joiner, mut joined, mut finished) = (Joiner::default(), Vec::new(), 0);
            while !cutter.is_empty() {
                let (mut piece, size) = (Vec::new(), WORD + 1 + dice.below(150));
                finished += cutter.cut(&mut piece, size);
                assert!(piece.len() <= size);
                let mut piece = &piece[..];
                joined.extend(std::iter::from_fn(|| joiner.join(&mut piece, 1000).unwrap()));
            }
            assert!(joined.iter().map(parts).eq(sent.iter().map(|parcel| parts(parcel))));
            assert_eq!(finished, joined.iter().map(Parcel::weight).sum::<usize>());
        }
    }

    #[test]
    fn mutated_pieces_never_take_more_than_the_limit() {
        let (mut dice, mut refused) = (Dice::new(2), 0);
        for _ in 0..20_000 {
            let mut piece = Vec::new();
            dice.parcels().cut(&mut piece, 4096);
            let (piece, mut joiner) = (dice.mutate(piece), Joiner::default());
            let mut piece = &piece[..];
            while !piece.is_empty() {
                let Ok(parcel) = joiner.join(&mut piece, 1000) else {
                    refused += 1;
                    break;
                };
                assert!(parcel.unwrap_or_default().weight() <= 1000 && joiner.missing <= 1000);
            }
        }
        assert!(refused > 1000);
    }
}
