//! Shared memory whose ranges can be locked against every thread of every process.
//!
//! The locks are the kernel's, so a holder's death frees them and no stray write can break them.
#![allow(unsafe_code)]

use super::cannot;
use super::holders::{Hold, Holders};
use super::waiters::Waiters;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::sys;
use crate::sys::locks::{self, Access};
use crate::sys::memory::{self, Mapping};
use crate::wire::Attachment;
use serde::{Deserializer, Serializer, de};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::marker::PhantomData;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;
use std::{io, process, thread};

/// One process's view of a piece of shared memory: a header, then `len` bytes of data.
pub(super) struct Segment {
    /// Random, and the same in every process.
    id: u64,
    len: usize,
    /// The open file description that all processes share.
    memory: Arc<OwnedFd>,
    mapping: Mapping,
    /// This process's locks. `None` until it first tries to take one.
    holders: Mutex<Option<Holders>>,
    /// Until this time of [`sys::clock`], a new request does not defer to earlier waiters.
    unfair_until: AtomicU64,
}

/// The size of the header, and the alignment of the data.
pub(super) const HEADER: usize = 4096;
const _: () = assert!(size_of::<Waiters>() <= HEADER);

/// How long a new request leaves a free range to an earlier waiter, which may need a larger one. It
/// must be bounded: the holder that blocks that waiter may itself be waiting for this request.
const FAIRNESS_WINDOW: Duration = Duration::from_millis(100);
/// How long requests stop deferring after one has deferred in vain, in nanoseconds.
const FAIRNESS_COOLDOWN: u64 = 1_000_000_000;

/// This process's segments by id, so that one that arrives twice has one set of holders.
static SEGMENTS: Mutex<BTreeMap<u64, Weak<Segment>>> = Mutex::new(BTreeMap::new());

impl Segment {
    /// Makes `len` zeroed bytes, which must leave room for the header in an `isize`.
    pub(super) fn create(len: usize) -> io::Result<Arc<Self>> {
        let id = RandomState::new().hash_one((process::id(), sys::clock()));
        Self::find_or_map(id, len, memory::create(c"procworker-data", HEADER + len)?.into())
    }

    fn find_or_map(id: u64, len: usize, memory: Arc<OwnedFd>) -> io::Result<Arc<Self>> {
        let mut segments = lock(&SEGMENTS);
        if let Some(segment) = segments.get(&id).and_then(Weak::upgrade) {
            return Ok(segment);
        }
        let mapping = Mapping::new(&memory, HEADER + len)?;
        let (holders, unfair_until) = Default::default();
        let segment = Arc::new(Self { id, len, memory, mapping, holders, unfair_until });
        segments.insert(id, Arc::downgrade(&segment));
        Ok(segment)
    }

    /// Serializes the segment as part of a `T`, which alone can claim it.
    pub(super) fn attach<T: 'static, S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Attachment::attach::<T, S>([self.id, self.len as u64], Some(self.memory.clone()), to)
    }

    pub(super) fn claim<'de, T: 'static, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Arc<Self>, D::Error> {
        let ([id, len], memory) = Attachment::claim_fd::<T, D>(from)?;
        Self::find_or_map(id, len as usize, memory)
            .map_err(|error| de::Error::custom(cannot("map shared memory", error)))
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn data(&self) -> *mut u8 {
        self.mapping.start().wrapping_add(HEADER)
    }

    pub(super) fn memory(&self) -> &OwnedFd {
        &self.memory
    }

    /// Waits for a `range` that is not empty. `None` if the deadline comes first.
    pub(super) fn lock(
        &self,
        range: Range<u64>,
        access: Access,
        deadline: Deadline,
    ) -> Result<Option<Lock<'_>>> {
        let hold = Hold { range, access, thread: thread::current().id() };
        let (waiters, since) = (self.waiters(), sys::clock());
        let is_fair = since >= self.unfair_until.load(Relaxed);
        let defer_until = Deadline::after(if is_fair { FAIRNESS_WINDOW } else { Duration::ZERO });
        let mut has_joined = false;
        let outcome = waiters.wait(deadline, || {
            let is_last_try = deadline.has_passed();
            let is_behind = waiters.has_earlier(&hold, since);
            let defers = is_behind && !is_last_try && !defer_until.has_passed();
            match self.try_lock(&hold, defers) {
                Ok(false) if !is_last_try => {}
                Ok(true) if is_behind && is_fair && defer_until.has_passed() => {
                    self.unfair_until.store(sys::clock() + FAIRNESS_COOLDOWN, Relaxed);
                    return Some(Ok(true));
                }
                outcome => return Some(outcome),
            }
            waiters.join(&hold, since);
            has_joined = true;
            None
        });
        if has_joined {
            waiters.leave(since);
        }
        Ok(outcome?.then(|| Lock { segment: self, hold, stays_on_its_thread: PhantomData }))
    }

    fn try_lock(&self, wanted: &Hold, defers: bool) -> Result<bool> {
        let failed = |error| cannot("lock shared memory", error);
        let mut slot = lock(&self.holders);
        let holders = match &mut *slot {
            Some(holders) if !holders.are_inherited() => holders,
            slot => slot.insert(Holders::open(&self.memory).map_err(failed)?),
        };
        if holders.of(wanted.thread).any(|hold| hold.excludes(&wanted.range, wanted.access)) {
            let cause = "this thread would wait for ever for its own guard on an overlapping range \
                         of the `Shared`; drop that guard first";
            return Err(Error::config(cause));
        }
        // A thread that has a guard never defers: the earlier waiter may be waiting for that guard.
        if defers && holders.of(wanted.thread).next().is_none() {
            return Ok(false);
        }
        holders.try_add(wanted).map_err(failed)
    }

    fn waiters(&self) -> &Waiters {
        // SAFETY: the header is mapped and aligned, and holds only atomics, for which any bytes do.
        unsafe { &*self.mapping.start().cast() }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        let mut segments = lock(&SEGMENTS);
        // The same segment may have been mapped again since the last handle to this view went.
        if segments.get(&self.id).is_some_and(|segment| segment.strong_count() == 0) {
            segments.remove(&self.id);
        }
    }
}

/// A locked range, until dropped.
pub(super) struct Lock<'a> {
    segment: &'a Segment,
    hold: Hold,
    /// Keeps the lock from being `Send`, so that a thread that waits for itself can be detected.
    stays_on_its_thread: PhantomData<MutexGuard<'a, ()>>,
}

/// A write in progress is marked by a second lock, this far beyond the range. The description that
/// all processes share holds it, so unlike the real lock it outlives the writer.
const MARK_OFFSET: u64 = 1 << 62;

impl Lock<'_> {
    /// Whether a write to any of the range was begun and not ended.
    pub(super) fn is_marked(&self) -> io::Result<bool> {
        let holders = lock(&self.segment.holders);
        let holders = holders.as_ref().expect("taking the lock opened them");
        locks::is_locked(holders.description(), &self.marks())
    }

    pub(super) fn mark(&self) -> io::Result<()> {
        locks::try_lock(&self.segment.memory, &self.marks(), Access::Write).map(drop)
    }

    pub(super) fn unmark(&self) {
        locks::unlock(&self.segment.memory, &self.marks());
    }

    fn marks(&self) -> Range<u64> {
        MARK_OFFSET + self.hold.range.start..MARK_OFFSET + self.hold.range.end
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        if let Some(holders) = &mut *lock(&self.segment.holders)
            && !holders.are_inherited()
        {
            holders.remove(&self.hold);
        }
        self.segment.waiters().wake();
    }
}
