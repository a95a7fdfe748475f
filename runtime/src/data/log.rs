//! An unbounded queue of records in shared memory, for one writer and one reader at a time.
//!
//! The memory is cut into *extents*, each twice the size of the one before. The writer fills one from
//! its start, and then goes on in the smallest that holds nothing unread. So a queue that is read
//! promptly goes back and forth between the first two, and a backlog spreads into larger ones, whose
//! pages the reader gives back. A record counts once the tail has moved past it, so a writer that
//! dies leaves none of it. Everything that is read from the memory is checked.
#![allow(unsafe_code)]

use super::Access;
use crate::sys::{Mapping, SharedMemory};
use crate::wire::RawBytes;
use std::io;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// One process's view. The first extent holds no records, but the cursors and an `H`.
pub(super) struct Log<H> {
    pub(super) memory: SharedMemory,
    extents: [OnceLock<Mapping>; EXTENTS],
    front: *const Front<H>,
}

// SAFETY: the pointer leads into a mapping that the log owns, and is only used as a `&Front<H>`.
unsafe impl<H: Sync> Send for Log<H> {}
// SAFETY: as for `Send`.
unsafe impl<H: Sync> Sync for Log<H> {}

#[repr(C)]
struct Front<H> {
    /// The head and the tail are offsets in the memory. Neither is ever at the very end of an extent.
    head: Apart<AtomicUsize>,
    tail: Apart<AtomicUsize>,
    /// Where the reader last saw the tail. Until it gets there, it leaves the tail's cache line to the writer.
    seen_tail: Apart<AtomicUsize>,
    exits: [Exit; EXTENTS],
    /// The numbers of the last exits that the writer and the reader took.
    written_exit: AtomicUsize,
    read_exit: AtomicUsize,
    header: H,
}

/// How the writer last left an extent.
#[repr(C)]
struct Exit {
    /// Where its records end.
    end: AtomicUsize,
    /// The extent that came next.
    next: AtomicUsize,
    /// Exits are counted, so that no stray write can send the reader round in a circle.
    number: AtomicUsize,
}

/// What is known of a record that has been taken.
#[derive(Debug, PartialEq)]
pub(super) struct Popped {
    pub(super) tag: u16,
    /// False if there was no memory for it. Only its last [`REMNANT`] bytes were read then.
    pub(super) is_whole: bool,
}

/// A value with a pair of cache lines to itself.
#[repr(C, align(128))]
pub(super) struct Apart<T>(pub(super) T);

/// The size of the first two extents.
const UNIT: usize = 64 << 10;
const EXTENTS: usize = (SharedMemory::LARGEST / UNIT).ilog2() as usize + 1;
/// Pages from this offset on are given back once they are read, in pieces of [`DISCARDED`] bytes.
const KEPT: usize = 512 << 10;
const DISCARDED: usize = 256 << 10;
/// Before each record: 32 bits of length, 16 of tag, and 16 that check both and the offset.
const PREFIX: usize = size_of::<u64>();
/// Enough of a lost record to say what it was.
const REMNANT: usize = 128;

impl<H> Log<H> {
    /// # Safety
    /// Any bytes must be a valid `H`, also while they change.
    pub(super) unsafe fn create() -> io::Result<Self> {
        // SAFETY: the caller vouches for `H`.
        let log = unsafe { Self::open(SharedMemory::growable(c"procworker-channel", UNIT)?)? };
        let Front { head, tail, seen_tail, .. } = log.front();
        for cursor in [head, tail, seen_tail] {
            cursor.0.store(UNIT, Relaxed);
        }
        Ok(log)
    }

    /// # Safety
    /// As for [`Self::create`], which must have made `memory`.
    pub(super) unsafe fn open(memory: SharedMemory) -> io::Result<Self> {
        const { assert!(size_of::<Front<H>>() <= UNIT) };
        let first = memory.map(UNIT)?;
        let extents = [const { OnceLock::new() }; EXTENTS];
        let front = extents[0].get_or_init(|| first).start().cast();
        Ok(Self { memory, extents, front })
    }

    #[inline]
    pub(super) fn header(&self) -> &H {
        &self.front().header
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        let Front { head, tail, seen_tail, .. } = self.front();
        let head = head.0.load(Acquire);
        head == seen_tail.0.load(Relaxed) && head == tail.0.load(Acquire)
    }

    /// Appends a record of less than 4 GiB. `InvalidData` means that the memory was overwritten.
    #[inline]
    pub(super) fn push(&self, tag: u16, bytes: &[u8]) -> io::Result<()> {
        let tail = self.front().tail.0.load(Relaxed);
        let size = record_size(bytes.len());
        let mut extent = extent_of(tail)?;
        let mut at = tail;
        if at + size >= bounds(extent).end {
            extent = self.leave(extent, tail, size)?;
            at = bounds(extent).start;
        }
        self.with_range(extent, at..at + size, Access::Write, |mapping, offset| {
            // SAFETY: the record is mapped at an aligned offset, and the reader is done with it.
            unsafe {
                let to = mapping.start().add(offset);
                to.cast::<u64>().write(prefix(at, bytes.len() as u32, tag));
                to.add(PREFIX).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            }
        })?;
        self.front().tail.0.store(at + size, Release);
        Ok(())
    }

    /// Notes that the records in `extent` end at `tail`. Gives the next extent, which has room for `size`.
    #[inline(never)]
    fn leave(&self, extent: usize, tail: usize, size: usize) -> io::Result<usize> {
        let Front { head, exits, written_exit, .. } = self.front();
        // A head that is out of date only makes more extents seem to be in use.
        let first = extent_of(head.0.load(Acquire))?;
        let next = |&at: &usize| Some(exits.get(at).filter(|_| at != extent)?.next.load(Relaxed));
        let in_use: Vec<_> = std::iter::successors(Some(first), next).take(EXTENTS).collect();
        let is_fit = |other: &usize| {
            *other != extent && !in_use.contains(other) && size < bounds(*other).len()
        };
        let next = (1..EXTENTS).find(is_fit).ok_or(io::ErrorKind::OutOfMemory)?;
        exits[extent].end.store(tail, Relaxed);
        exits[extent].next.store(next, Relaxed);
        exits[extent].number.store(written_exit.fetch_add(1, Relaxed), Relaxed);
        Ok(next)
    }

    /// Puts the oldest record in place of what `bytes` holds. After `InvalidData`, the memory was
    /// overwritten and the queue is empty. After another error not even a page could be mapped, and the
    /// record stays.
    #[inline]
    pub(super) fn pop(&self, bytes: &mut Vec<u8>) -> io::Result<Option<Popped>> {
        let Front { head, tail, seen_tail, read_exit, .. } = self.front();
        if head.0.load(Relaxed) == seen_tail.0.load(Acquire) {
            seen_tail.0.store(tail.0.load(Acquire), Release);
        }
        let popped = self.pop_before(seen_tail.0.load(Relaxed), bytes);
        if let Err(error) = &popped
            && error.kind() == io::ErrorKind::InvalidData
        {
            // No record behind the damage can be found, so all of them are skipped.
            let tail = tail.0.load(Acquire);
            read_exit.store(0, Relaxed);
            seen_tail.0.store(tail, Release);
            head.0.store(tail, Release);
        }
        popped
    }

    #[inline]
    fn pop_before(&self, tail: usize, bytes: &mut Vec<u8>) -> io::Result<Option<Popped>> {
        let Front { head, exits, .. } = self.front();
        let mut at = head.0.load(Relaxed);
        if at == tail {
            return Ok(None);
        }
        let last = extent_of(tail)?;
        let end =
            |extent: usize| if extent == last { tail } else { exits[extent].end.load(Relaxed) };
        let mut extent = extent_of(at)?;
        if at == end(extent) {
            extent = self.follow_exit(extent, at)?;
            at = bounds(extent).start;
        }
        let found = self.with_range(extent, at..at + PREFIX, Access::Read, |mapping, offset| {
            // SAFETY: the word is mapped at an aligned offset. It is read once.
            unsafe { mapping.start().add(offset).cast::<u64>().read_volatile() }
        })?;
        let len = found as u32;
        let tag = (found >> 32) as u16;
        let next = at + record_size(len as usize);
        if found != prefix(at, len, tag) || next > end(extent).min(bounds(extent).end - PREFIX) {
            return Err(corrupt());
        }
        bytes.clear();
        let content = at + PREFIX..at + PREFIX + len as usize;
        let is_whole = crate::sys::could_hold(content.len())
            && bytes.try_reserve(content.len()).is_ok()
            && self.copy(extent, content.clone(), bytes).is_ok();
        if !is_whole {
            *bytes = Vec::new();
            self.copy(extent, content.start.max(content.end - REMNANT)..content.end, bytes)?;
        }
        head.0.store(next, Release);
        // The writer keeps out of an extent for as long as the head is in it.
        if next >= KEPT && at / DISCARDED != next / DISCARDED {
            self.discard(extent, at..next);
        }
        Ok(Some(Popped { tag, is_whole }))
    }

    #[inline]
    fn copy(&self, extent: usize, range: Range<usize>, bytes: &mut Vec<u8>) -> io::Result<()> {
        let len = range.len();
        self.with_range(extent, range, Access::Read, |mapping, offset| {
            // SAFETY: the range is mapped.
            unsafe { RawBytes::new(mapping.start().add(offset), len) }.append_to(bytes)
        })
    }

    /// Gives the extent after `extent`, which has been read up to its `end`.
    #[inline(never)]
    fn follow_exit(&self, extent: usize, end: usize) -> io::Result<usize> {
        let Front { exits, read_exit, .. } = self.front();
        let next = exits[extent].next.load(Relaxed);
        let number = exits[extent].number.load(Relaxed);
        if read_exit.swap(number, Relaxed) > number
            || next == extent
            || !(1..EXTENTS).contains(&next)
        {
            return Err(corrupt());
        }
        self.discard(extent, end..end.next_multiple_of(DISCARDED));
        Ok(next)
    }

    /// Gives back each piece that `range` has reached the end of.
    #[inline(never)]
    fn discard(&self, extent: usize, range: Range<usize>) {
        if bounds(extent).start < KEPT {
            return;
        }
        for piece in range.start / DISCARDED..range.end / DISCARDED {
            let piece = piece * DISCARDED..(piece + 1) * DISCARDED;
            let _ = self.with_range(extent, piece, Access::Read, |mapping, offset| {
                mapping.discard(offset..offset + DISCARDED)
            });
        }
    }

    /// Gives `act` a mapping that covers `range`, and the offset of the range in it. The range lies in
    /// `extent`. Only the writer may make the memory grow to hold it.
    #[inline(always)]
    fn with_range<T>(
        &self,
        extent: usize,
        range: Range<usize>,
        access: Access,
        act: impl FnOnce(&Mapping, usize) -> T,
    ) -> io::Result<T> {
        match self.extents[extent].get() {
            Some(mapping) => Ok(act(mapping, range.start - bounds(extent).start)),
            None => self.map(extent, range, access, act),
        }
    }

    /// A process that has no address space for the whole extent maps only the range that it needs, each time.
    /// Otherwise one large record would keep it from all the small ones behind.
    #[cold]
    fn map<T>(
        &self,
        extent: usize,
        range: Range<usize>,
        access: Access,
        act: impl FnOnce(&Mapping, usize) -> T,
    ) -> io::Result<T> {
        if access == Access::Write {
            self.memory.grow(bounds(extent).end)?;
        }
        match self.memory.map_grown(bounds(extent)) {
            Ok(whole) => Ok(act(
                self.extents[extent].get_or_init(|| whole),
                range.start - bounds(extent).start,
            )),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(error),
            Err(_) => {
                // Every system can map from a multiple of the unit.
                let window = range.start / UNIT * UNIT..range.end.max(range.start + 1);
                Ok(act(&self.memory.map_grown(window)?, range.start % UNIT))
            }
        }
    }

    #[inline]
    fn front(&self) -> &Front<H> {
        // SAFETY: the first extent is mapped for as long as `self` lives, and any bytes are valid.
        unsafe { &*self.front }
    }
}

#[inline]
fn bounds(extent: usize) -> Range<usize> {
    UNIT << (extent - 1)..UNIT << extent
}

#[inline]
fn extent_of(offset: usize) -> io::Result<usize> {
    let is_valid = (UNIT..SharedMemory::LARGEST).contains(&offset) && offset.is_multiple_of(PREFIX);
    if is_valid { Ok((offset / UNIT).ilog2() as usize + 1) } else { Err(corrupt()) }
}

#[inline]
fn record_size(len: usize) -> usize {
    PREFIX + len.next_multiple_of(PREFIX)
}

#[inline]
fn prefix(offset: usize, len: u32, tag: u16) -> u64 {
    let fields = u64::from(len) | u64::from(tag) << 32;
    fields | (super::checksum([offset as u64, fields]) | 1 << 48) & 0xFFFF << 48
}

#[cold]
fn corrupt() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    fn log() -> Log<()> {
        // SAFETY: a unit has no bytes.
        unsafe { Log::create() }.unwrap()
    }

    #[test]
    fn records_of_every_size_come_out_as_they_went_in() {
        for seed in 0..6 {
            let log = log();
            let mut random = fastrand::Rng::with_seed(seed);
            let mut model = VecDeque::new();
            let sizes =
                &[0, 8, 4000, UNIT - 2 * PREFIX, DISCARDED - PREFIX, KEPT][..=seed as usize];
            let mut bytes = Vec::new();
            for _ in 0..20 {
                for _ in 0..random.usize(..(8000 >> (2 * seed)).max(12)) {
                    let mut record = vec![0; random.choice(sizes).unwrap() + random.usize(..2)];
                    random.fill(&mut record);
                    let tag = random.u16(..);
                    log.push(tag, &record).unwrap();
                    model.push_back((tag, record));
                }
                for _ in 0..random.usize(..=2 * model.len()) {
                    let popped = log.pop(&mut bytes).unwrap();
                    assert!(
                        popped.map(|popped| (popped.tag, bytes.clone())) == model.pop_front(),
                        "seed {seed}"
                    );
                }
                assert_eq!(log.is_empty(), model.is_empty());
            }
        }
    }

    #[test]
    fn a_queue_that_is_read_promptly_stays_in_two_extents() {
        let log = log();
        for _ in 0..10_000 {
            log.push(0, &[1; 1000]).unwrap();
            log.pop(&mut Vec::new()).unwrap().unwrap();
        }
        assert_eq!(log.extents.iter().filter(|extent| extent.get().is_some()).count(), 3);
    }

    #[test]
    fn noise_in_the_cursors_gives_errors_but_no_crash_and_no_endless_read() {
        let mut noticed = 0;
        for seed in 0..300 {
            let log = log();
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..100 {
                log.push(0, &[1; 3000]).unwrap();
            }
            let Front { head, tail, seen_tail, exits, .. } = log.front();
            let words = [
                &head.0,
                &tail.0,
                &seen_tail.0,
                &exits[1].end,
                &exits[1].next,
                &exits[2].end,
                &exits[2].next,
            ];
            let noise = random.usize(..) >> random.choice([0, 42, 45, 61]).unwrap();
            random.choice(words).unwrap().store(noise & !random.usize(..8), Relaxed);
            let mut reads = (0..1000).map(|_| log.pop(&mut Vec::new()));
            let end = reads.find(|read| !matches!(read, Ok(Some(_))));
            noticed += usize::from(end.expect("the reads end").is_err());
            let _ = log.push(0, &[1; 3000]);
        }
        assert!(noticed > 250, "only {noticed} of the scribbles were noticed");
    }
}
