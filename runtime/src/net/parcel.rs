//! Splits parcels, the messages of the network, into datagrams and reassembles them.
//!
//! A parcel is sent as a sequence of *parts*: its head, its packet's bytes and then each blob. In a
//! datagram, each part's data directly follows its header.

use crate::wire::{Corruption, FrameReader, FrameWriter, Packet, Part, Piece};
use crate::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// A protocol message (the *head*) and the user's value, if any. Attachments are not sent.
#[derive(Debug, Default)]
pub(super) struct Parcel {
    head: Vec<u8>,
    packet: Packet,
    /// If there is one, the parcel has only this range of this blob of the packet, as its bytes.
    excerpt: Option<(usize, Range<usize>)>,
}

pub(super) const LARGEST_MESSAGE: usize = 1 << 30;

/// A head is decoded as it arrives, so it has a limit of its own.
pub(super) const LARGEST_HEAD: usize = 4 << 20;

/// The memory that a queued part takes in addition to its bytes.
const PART_OVERHEAD: usize = 96;

const HEADER: usize = size_of::<u64>();

impl Parcel {
    pub(super) fn new(head: &impl Serialize, packet: Packet) -> Self {
        let head = postcard::to_stdvec(head).expect("our own messages always encode");
        Self { head, packet, excerpt: None }
    }

    /// A parcel of some bytes of one of the blobs of `packet`, which it shares.
    pub(super) fn excerpt(
        head: &impl Serialize,
        packet: &mut Packet,
        blob: usize,
        range: Range<usize>,
    ) -> Self {
        Self { excerpt: Some((blob, range)), ..Self::new(head, packet.share()) }
    }

    pub(super) fn bare(head: &impl Serialize) -> Self {
        Self::new(head, Packet::default())
    }

    pub(super) fn decode<T: DeserializeOwned>(self) -> Result<(T, Packet), String> {
        match postcard::take_from_bytes(&self.head) {
            Ok((head, [])) => Ok((head, self.packet)),
            _ => Err("its head makes no sense".into()),
        }
    }

    /// The parcel's size in memory, with overhead. The limits on queues use this measure.
    pub(super) fn weight(&self) -> usize {
        let size =
            self.excerpt.as_ref().map_or_else(|| self.packet.size(), |(_, range)| range.len());
        self.head.len() + size + self.parts() * PART_OVERHEAD
    }

    /// The greatest weight of a parcel whose packet has at most this size.
    pub(super) fn limit_for(size: usize) -> usize {
        // An eighth covers the overhead of the blobs, since each is far longer than its overhead.
        size.saturating_add(size / 8).saturating_add(LARGEST_HEAD)
    }

    fn parts(&self) -> usize {
        if self.excerpt.is_some() { 2 } else { 2 + self.packet.blobs().len() }
    }

    fn part(&self, index: usize) -> Part<'_> {
        let part = match (index, self.excerpt.clone()) {
            (0, _) => Part::bytes(&self.head),
            (_, Some((blob, range))) => Part::bytes(&self.packet.blobs()[blob].as_bytes()[range]),
            (1, _) => Part::bytes(&self.packet.content().bytes),
            _ => Part::blob(&self.packet.blobs()[index - 2]),
        };
        Part { is_last: index + 1 == self.parts(), ..part }
    }
}

/// Refuses a packet with attachments, which are valid only on this machine.
pub(super) fn check_portable(packet: &Packet) -> Result<()> {
    if packet.attachments().is_empty() {
        return Ok(());
    }
    let cause =
        "an `Fd`, `Shared`, `Func`, proxy or channel end cannot cross the network; send plain data";
    Err(Error::new(ErrorKind::Codec, cause))
}

/// Parcels that wait to be sent.
#[derive(Default)]
pub(super) struct ParcelQueue {
    parcels: VecDeque<Arc<Parcel>>,
    pub(super) weight: usize,
    writer: FrameWriter,
}

impl ParcelQueue {
    pub(super) fn push(&mut self, parcel: Arc<Parcel>) {
        self.weight += parcel.weight();
        self.parcels.push_back(parcel);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.parcels.is_empty()
    }

    /// Fills `datagram` to about `size` bytes. Returns the weight of the parcels that it completed.
    pub(super) fn fill(&mut self, datagram: &mut Vec<u8>, size: usize) -> usize {
        let mut finished = 0;
        while let Some(parcel) = self.parcels.front().filter(|_| datagram.len() + HEADER < size) {
            let (piece, next) =
                self.writer.cut(parcel.part(self.writer.parts), size - datagram.len());
            match piece {
                Piece::Header(header) => datagram.extend(header),
                Piece::Data(data) => datagram.extend_from_slice(data),
            }
            self.writer = next;
            if next.parts == parcel.parts() {
                finished += parcel.weight();
                self.writer = FrameWriter::default();
                self.parcels.pop_front();
            }
        }
        self.weight -= finished;
        finished
    }
}

/// Reassembles the parcels of one lane from the datagrams that carry them.
pub(super) struct ParcelReader {
    reader: FrameReader,
    /// `None` until the first part is complete.
    head: Option<Vec<u8>>,
    is_last: bool,
}

impl ParcelReader {
    /// No parcel may be larger than `limit`.
    pub(super) fn new(limit: usize) -> Self {
        Self { reader: FrameReader::new(limit), head: None, is_last: false }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.head.is_none() && self.reader.is_empty()
    }

    /// Takes bytes off `datagram` until a parcel is whole.
    pub(super) fn read(&mut self, datagram: &mut &[u8]) -> Result<Option<Parcel>, String> {
        if !self.read_parts(datagram).map_err(|Corruption(cause)| cause)? {
            return Ok(None);
        }
        let packet = self.reader.finish().map_err(|Corruption(cause)| cause)?;
        let head = self.head.take().unwrap_or_default();
        Ok(Some(Parcel { head, packet: packet.map_err(|fault| fault.cause)?, excerpt: None }))
    }

    /// True once the last part is whole.
    fn read_parts(&mut self, datagram: &mut &[u8]) -> Result<bool, Corruption> {
        while !datagram.is_empty() {
            if self.reader.missing() == 0 {
                let (header, rest) = datagram
                    .split_first_chunk::<HEADER>()
                    .ok_or(Corruption("a length is cut short"))?;
                self.is_last = self.reader.begin(header)?;
                *datagram = rest;
                if self.head.is_none() && self.reader.missing() > LARGEST_HEAD {
                    return Err(Corruption("its head is too large"));
                }
            }
            let (data, rest) = datagram.split_at(self.reader.missing().min(datagram.len()));
            self.reader.fill(data.into())?;
            *datagram = rest;
            if self.reader.missing() == 0 {
                if self.head.is_none() {
                    self.head = Some(self.reader.take_bytes()?);
                }
                if self.is_last {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::wire::Blob;

    pub(in crate::net) struct TestRng(fastrand::Rng);

    impl TestRng {
        pub(in crate::net) fn new(seed: u64) -> Self {
            Self(fastrand::Rng::with_seed(seed))
        }

        pub(in crate::net) fn below(&mut self, bound: usize) -> usize {
            self.0.usize(..bound)
        }

        /// Changes, inserts or cuts off a few bytes.
        pub(in crate::net) fn mutate(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
            for _ in 0..=self.below(3) {
                let at = self.below(bytes.len() + 1);
                let byte = self.below(256) as u8;
                match self.below(4) {
                    0 => bytes.truncate(at),
                    1 => drop(bytes.splice(at..at, vec![byte; 1 + self.below(10)])),
                    _ if at < bytes.len() => bytes[at] = byte,
                    _ => {}
                }
            }
            bytes
        }

        fn bytes(&mut self) -> Vec<u8> {
            (0..self.below(2) * self.below(12) * 8).map(|_| self.below(256) as u8).collect()
        }

        fn parcels(&mut self) -> ParcelQueue {
            let mut queue = ParcelQueue::default();
            for _ in 0..=self.below(4) {
                let mut packet = Packet::from(self.bytes());
                for _ in 0..self.below(3) {
                    let blob = Blob::copy_of(self.below(8) as u8, &self.bytes());
                    packet.extras_mut().blobs.extend(blob);
                }
                queue.push(Arc::new(Parcel { head: self.bytes(), packet, excerpt: None }));
            }
            queue
        }
    }

    /// Decodes mutated copies of each head, and checks that some are read and some refused.
    pub(in crate::net) fn decode_mutants<T: Serialize + DeserializeOwned>(heads: &[T]) {
        let mut rng = TestRng::new(5);
        let mut read = 0;
        for head in heads.iter().cycle().take(20_000) {
            let head = rng.mutate(Parcel::bare(head).head);
            read += usize::from(Parcel { head, ..Parcel::default() }.decode::<T>().is_ok());
        }
        assert!((100..19_000).contains(&read), "{read}");
    }

    fn parts(parcel: &Parcel) -> Vec<Part<'_>> {
        (0..parcel.parts()).map(|index| parcel.part(index)).collect()
    }

    #[test]
    fn parcels_survive_any_size_of_piece() {
        let mut rng = TestRng::new(1);
        for _ in 0..2000 {
            let mut queue = rng.parcels();
            let sent = queue.parcels.clone();
            let mut parcels = ParcelReader::new(1000);
            let mut joined = Vec::new();
            let mut finished = 0;
            while !queue.is_empty() {
                let mut piece = Vec::new();
                let size = HEADER + 1 + rng.below(150);
                finished += queue.fill(&mut piece, size);
                assert!(piece.len() <= size);
                let mut piece = &piece[..];
                joined.extend(std::iter::from_fn(|| parcels.read(&mut piece).unwrap()));
            }
            assert!(joined.iter().map(parts).eq(sent.iter().map(|parcel| parts(parcel))));
            assert_eq!(finished, joined.iter().map(Parcel::weight).sum::<usize>());
        }
    }

    #[test]
    fn mutated_pieces_never_take_more_than_the_limit() {
        let mut rng = TestRng::new(2);
        let mut refused = 0;
        for _ in 0..20_000 {
            let mut piece = Vec::new();
            rng.parcels().fill(&mut piece, 4096);
            let piece = rng.mutate(piece);
            let mut parcels = ParcelReader::new(1000);
            let mut piece = &piece[..];
            while !piece.is_empty() {
                let Ok(parcel) = parcels.read(&mut piece) else {
                    refused += 1;
                    break;
                };
                let size = parcel.unwrap_or_default().packet.size();
                assert!(size + parcels.reader.missing() <= 1000);
            }
        }
        assert!(refused > 1000);
    }
}
