//! One handle to a buffer whose ranges can be locked against every thread of every process.
#![allow(unsafe_code)]

use super::mutex::{Effort, ProcessMutex, RECHECK, contend};
use super::ranges::{Hold, RangeTable, Slot};
use super::waiters::Waiters;
use super::{Access, cannot};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::sys::{self, Generation, Identity, SharedMemory};
use crate::wire::{Attaches, Attachment, Buffer, Cargo};
use serde::{Deserializer, Serializer, de};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;
use std::{io, ptr, slice};

/// The buffer holds a [`Header`], the slots of a [`RangeTable`], and then the elements.
pub(super) struct Segment {
    buffer: Arc<Buffer>,
    /// The address of the mapping, which `buffer` keeps.
    start: usize,
    /// How many elements there are.
    len: usize,
    /// How many bytes they take. An element of no size counts as one, so that this tells `len`.
    extent: usize,
    /// Marks the holds that were taken through this handle, so that its drop can free them.
    number: u64,
    has_locked: AtomicBool,
}

/// Whether a request leaves a free range to an earlier waiter.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Takes,
    Defers,
}

/// Any bytes are valid, and zeroes are the starting state.
#[repr(C)]
struct Header {
    used_slots: AtomicU64,
    /// Until this time of [`sys::clock`], a new request does not defer to earlier waiters.
    unfair_until: AtomicU64,
    /// Held while marks are changed.
    marking: ProcessMutex,
    waiters: Waiters,
}

/// The room for the header, and the alignment of the elements.
pub(super) const PAGE: usize = 4096;
const _: () = assert!(size_of::<Header>() <= PAGE);

/// How long a new request leaves a free range to an earlier waiter, which may need a larger one. It
/// must be bounded: the holder that blocks that waiter may itself be waiting for this request.
const FAIRNESS_WINDOW: u64 = 100_000_000;
/// How long requests stop deferring after one has deferred in vain. Both are in nanoseconds.
const FAIRNESS_COOLDOWN: u64 = 1_000_000_000;
/// Only a frozen process takes this long to change marks. The marks then stay as they are.
const MARKING_LIMIT: Duration = Duration::from_millis(100);

impl Segment {
    /// Makes `len` zeroed elements of `size` bytes, which must leave room for the rest in an `isize`.
    pub(super) fn create(len: usize, size: usize) -> io::Result<Self> {
        let memory = SharedMemory::create(c"procworker-data", data_offset(len) + len * size)?;
        Self::new(Buffer::of(memory), len, size)
    }

    fn new(buffer: Arc<Buffer>, len: usize, size: usize) -> io::Result<Self> {
        let start = buffer.map(data_offset(len) + len * size)?.start().expose_provenance();
        let extent = len * size.max(1);
        Ok(Self { buffer, start, len, extent, number: next_number(), has_locked: false.into() })
    }

    /// Serializes the segment as part of a `T`, which alone can claim it.
    pub(super) fn attach<T: Attaches, S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let words = [self.buffer.memory.id, self.extent as u64];
        Attachment::attach::<T, S>(words, Cargo::Buffer(self.buffer.clone()), to)
    }

    /// `size` must be that of the elements which a `T` has.
    pub(super) fn claim<'de, T: Attaches, D: Deserializer<'de>>(
        from: D,
        size: usize,
    ) -> Result<Self, D::Error> {
        let Attachment { words: [_, extent], cargo: Cargo::Buffer(buffer), .. } =
            Attachment::claim::<T, D>(from)?
        else {
            return Err(de::Error::custom("a buffer in it did not arrive"));
        };
        Self::new(buffer, extent as usize / size.max(1), size)
            .map_err(|error| de::Error::custom(cannot("map shared memory", error)))
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn data(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start + data_offset(self.len))
    }

    /// Waits for a `range` of elements that is not empty. `None` if `limit` passes first.
    #[inline]
    pub(super) fn lock(
        &self,
        range: Range<u64>,
        access: Access,
        limit: Duration,
    ) -> Result<Option<Lock<'_>>> {
        thread_local! {
            static THREAD: u64 = next_number();
        }
        let hold = Hold {
            range,
            writes: access == Access::Write,
            process: Identity::current(),
            thread: THREAD.with(|thread| *thread),
            handle: self.number,
        };
        if !self.has_locked.load(Relaxed) {
            self.has_locked.store(true, Relaxed);
        }
        if self.header().waiters.is_empty()
            && let Some(lock) = self.try_lock(&hold, Manner::Takes, Effort::Quick)?
        {
            return Ok(Some(lock));
        }
        self.wait_for(&hold, Deadline::after(limit))
    }

    #[inline(never)]
    fn wait_for(&self, hold: &Hold, deadline: Deadline) -> Result<Option<Lock<'_>>> {
        let waiters = &self.header().waiters;
        let since = sys::clock();
        let unfair_until = &self.header().unfair_until;
        let is_fair = !(since..=since + FAIRNESS_COOLDOWN).contains(&unfair_until.load(Relaxed));
        let mut has_joined = false;
        let outcome = contend(&waiters.changed, deadline, RECHECK, |effort| {
            let is_behind = is_fair && waiters.has_earlier(hold, since);
            let is_patient = || sys::clock() < since + FAIRNESS_WINDOW;
            let defers = is_behind && is_patient() && !deadline.has_passed();
            let manner = if defers { Manner::Defers } else { Manner::Takes };
            let outcome = self.try_lock(hold, manner, effort).transpose();
            if outcome.is_some() && is_behind && !is_patient() {
                // It has deferred in vain, so other requests should not for a while.
                unfair_until.store(sys::clock() + FAIRNESS_COOLDOWN, Relaxed);
            } else if outcome.is_none() && (effort == Effort::Thorough || !has_joined) {
                waiters.join(hold, since);
                has_joined = true;
            }
            outcome
        });
        if has_joined {
            waiters.leave(since);
        }
        outcome.transpose()
    }

    #[inline]
    fn try_lock(&self, hold: &Hold, manner: Manner, effort: Effort) -> Result<Option<Lock<'_>>> {
        let table = self.table();
        if effort == Effort::Thorough {
            table.reclaim(Some(hold));
        }
        // Without this first look, waiters would keep waking each other as they withdraw.
        let before = table.survey(hold, None);
        if before.blocks_itself {
            let cause = "this thread would wait for ever for its own guard on an overlapping range \
                         of the `Shared`; drop that guard first";
            return Err(Error::config(cause));
        }
        // A thread that has a guard never defers: the earlier waiter may be waiting for that guard.
        if before.is_blocked || (manner == Manner::Defers && !before.holds_others) {
            return Ok(None);
        }
        let slot = match table.enter(hold) {
            Some(slot) => slot,
            None => self.enter_when_full(hold)?,
        };
        let survey = table.survey(hold, Some(slot));
        let was_marked = survey.is_marked;
        let lock = Lock {
            segment: self,
            slot,
            seal: hold.seal(),
            generation: Generation::current(),
            was_marked,
            leaves_mark: false,
            stays_on_its_thread: PhantomData,
        };
        if survey.is_blocked {
            // A rival has come between the two surveys. Dropping the lock withdraws the hold.
            return Ok(None);
        }
        // From here on the hold stands in for the marks, since it becomes one unless it ends well.
        if was_marked
            && hold.writes
            && let Some(_marking) = self.header().marking.lock(|| Deadline::after(MARKING_LIMIT))
        {
            table.unmark(hold);
        }
        Ok(Some(lock))
    }

    #[cold]
    fn enter_when_full(&self, hold: &Hold) -> Result<usize> {
        // A stray write may have lowered the count, and so hidden slots that it has filled.
        self.header().used_slots.store(slot_count(self.len) as u64, Relaxed);
        self.table().reclaim(None);
        self.table().remove_false_marks(self.len as u64);
        self.table().enter(hold).ok_or_else(|| {
            let most = slot_count(self.len);
            Error::config(format!("this `Shared` has {most} guards already; lock larger ranges"))
        })
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the header is mapped and aligned, and holds only atomics, for which any bytes do.
        unsafe { &*ptr::with_exposed_provenance(self.start) }
    }

    #[inline]
    fn table(&self) -> RangeTable<'_> {
        let first = ptr::with_exposed_provenance(self.start + PAGE);
        // SAFETY: as for the header.
        let slots = unsafe { slice::from_raw_parts(first, slot_count(self.len)) };
        RangeTable { used: &self.header().used_slots, slots }
    }
}

impl Drop for Segment {
    /// Frees what forgotten guards hold.
    fn drop(&mut self) {
        if *self.has_locked.get_mut() {
            self.table().abandon_all(Identity::current(), self.number);
        }
    }
}

/// Enough for a guard on each element of all but a large buffer, and for many readers.
#[inline]
fn slot_count(len: usize) -> usize {
    1024 + len.min(1 << 16)
}

#[inline]
fn data_offset(len: usize) -> usize {
    (PAGE + slot_count(len) * size_of::<Slot>()).next_multiple_of(PAGE)
}

fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// A locked range, until dropped.
pub(super) struct Lock<'a> {
    segment: &'a Segment,
    slot: usize,
    seal: u64,
    /// A fork must not free what its parent holds.
    generation: Generation,
    /// Whether a write to some of the range had been begun and not ended.
    pub(super) was_marked: bool,
    /// Whether the range is to be marked when this is dropped.
    pub(super) leaves_mark: bool,
    /// Keeps the lock from being `Send`, so that a thread that waits for itself can be detected.
    stays_on_its_thread: PhantomData<MutexGuard<'a, ()>>,
}

impl Drop for Lock<'_> {
    #[inline]
    fn drop(&mut self) {
        let table = self.segment.table();
        if self.generation.is_current() && table.has(self.slot, self.seal) {
            if self.leaves_mark {
                table.abandon(self.slot)
            } else {
                table.remove(self.slot)
            }
            self.segment.header().waiters.changed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_in_the_header_and_the_table_withholds_no_lock() {
        for seed in 0..200 {
            let segment = Segment::create(8, 1).unwrap();
            let mut random = fastrand::Rng::with_seed(seed);
            let len = if seed % 4 == 0 { data_offset(8) } else { random.usize(..2 * PAGE) };
            // SAFETY: the range is mapped, and nothing else uses it meanwhile.
            let front = unsafe { slice::from_raw_parts_mut(segment.start as *mut u8, len) };
            match seed % 3 {
                0 => front.fill(random.u8(..)),
                1 => {
                    for word in front.chunks_exact_mut(8) {
                        word.copy_from_slice(&(seed % 5).to_le_bytes());
                    }
                }
                _ => random.fill(front),
            }
            let lock = segment.lock(0..8, Access::Write, Duration::from_secs(60));
            assert!(lock.unwrap().is_some(), "seed {seed}");
        }
    }
}
