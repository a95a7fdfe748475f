//! The layout of the memory that a caller shares with one worker.
#![allow(unsafe_code)]

use super::moderation::Moderation;
use crate::sys::{Mapping, SharedMemory};
use crate::wait::Signal;
use crate::wire::{CallNumber, Corruption, Levels, Record, Withdrawal};
use std::cell::UnsafeCell;
use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// One side's view of the memory. The worker may overwrite any of it, so all of it is input.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    /// The start of the mapping, which every call needs.
    start: usize,
    _mapping: Arc<Mapping>,
}

/// Any bytes are valid here, and zeroes are the starting state.
#[repr(C)]
pub(crate) struct Layout {
    /// [`OPEN`] or [`CLOSED`].
    state: Apart<AtomicU64>,
    /// How many requests the worker has begun, beside its complement as a check.
    taken: Apart<AtomicU64>,
    pub(super) yield_cooldown: Apart<AtomicU64>,
    pub(super) crowd: Apart<AtomicU32>,
    /// The caller's side waits on this for an answer.
    pub(super) reply_signal: Apart<Signal>,
    /// The worker waits on this for a request.
    pub(super) request_signal: Apart<Signal>,
    /// The worker waits on this for room in the ring of answers.
    pub(super) room_signal: Apart<Signal>,
    /// The worker waits on this for more credit for a stream.
    pub(super) window_signal: Apart<Signal>,
    pub(super) moderation: Apart<Moderation>,
    /// The buffers that the caller has, each with its count of pins; see `buffers`.
    pub(super) buffers: Apart<[AtomicU64; BUFFERS]>,
    /// Not zero if the worker has failed to keep a buffer, so that the caller has to send them all again.
    pub(super) lost_buffers: Apart<AtomicU32>,
    /// For each request that has been withdrawn, its number and the reason; see [`Layout::withdraw`].
    withdrawn: Apart<[AtomicU64; WITHDRAWALS]>,
    /// The credit of a stream, and the number of its call, which is written last; see `wire::window`.
    credit: Apart<[AtomicU64; 2]>,
    /// Not zero if the worker's loop has something to do beside its requests.
    pub(super) has_chores: Apart<AtomicU32>,
    /// Not zero if the caller has set other log levels than the worker has seen.
    new_levels: Apart<AtomicU32>,
    /// Not zero while others use a worker that this one has spawned.
    pub(super) is_lending: Apart<AtomicU32>,
    /// Not zero if either side has waited for the user's quota since the caller last looked.
    pub(super) held_up: Apart<AtomicU32>,
    /// Not zero once the caller is about to ask the worker's process to end.
    termination: Apart<AtomicU32>,
    pub(super) rings: [Ring; 2],
}

pub(super) const BUFFERS: usize = 64;
pub(crate) const CELLS: usize = 256;
/// More than the requests that can be in the ring, on their way into it, and running.
const WITHDRAWALS: usize = 2 * CELLS;
/// The low bits of a mark in that table, which hold the reason.
const REASON_BITS: u32 = 2;
pub(super) const INLINE: usize = 56;
const _: () = assert!(INLINE < Record::MIN_LEN);
pub(super) const BULK: usize = 256 << 10;

#[repr(C)]
pub(super) struct Ring {
    /// The writer's count of cells. Only an audit reads it.
    pub(super) written: Apart<AtomicU32>,
    /// The reader's position. The writer reads it only when it has run out of room.
    pub(super) consumed: Apart<AtomicU64>,
    pub(super) cells: [Cell; CELLS],
    pub(super) bulk: UnsafeCell<[u8; BULK]>,
}

#[repr(C, align(64))]
pub(super) struct Cell {
    /// A stamp of four bytes, a length of one and a tag of three.
    pub(super) header: AtomicU64,
    pub(super) data: UnsafeCell<[u8; INLINE]>,
}

/// A value with a pair of cache lines to itself, since processors fetch them in pairs.
#[repr(C, align(128))]
pub(super) struct Apart<T>(T);

const OPEN: u64 = u64::from_le_bytes(*b"pw: open");
const CLOSED: u64 = u64::from_le_bytes(*b"pw: shut");

impl Region {
    /// Makes the memory, which is also given for [`Self::open`] in the worker.
    pub(crate) fn create() -> io::Result<(Self, SharedMemory)> {
        let memory = SharedMemory::create(c"procworker", size_of::<Layout>())?;
        let region = Self::in_mapping(memory.map(size_of::<Layout>())?);
        Ok((region.prepared(), memory))
    }

    /// Makes memory for two sides that are both in this process.
    pub(crate) fn private() -> io::Result<Self> {
        Ok(Self::in_mapping(Mapping::private(size_of::<Layout>())?).prepared())
    }

    pub(crate) fn open(memory: &SharedMemory) -> io::Result<Self> {
        let mapping = memory.map(size_of::<Layout>())?;
        // A fork that returned into the serving loop would answer calls a second time.
        mapping.hide_from_forks()?;
        Ok(Self::in_mapping(mapping))
    }

    fn in_mapping(mapping: Mapping) -> Self {
        Self { start: mapping.start().expose_provenance(), _mapping: mapping.into() }
    }

    fn prepared(self) -> Self {
        self.state.store(OPEN, Relaxed);
        self.taken.store(checked(0), Relaxed);
        self
    }
}

impl Layout {
    /// From now on the worker begins no request that [`Self::taken`] does not count.
    pub(super) fn close(&self) {
        let _ = self.state.compare_exchange(OPEN, CLOSED, SeqCst, SeqCst);
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.state.load(SeqCst) == CLOSED
    }

    /// Has the worker obey the next request to end that its process gets.
    pub(crate) fn announce_termination(&self) {
        self.termination.store(1, SeqCst);
    }

    pub(crate) fn has_termination(&self) -> bool {
        self.termination.load(SeqCst) != 0
    }

    /// Counts the worker's `count`th request as begun. False if it must not begin.
    #[inline]
    pub(super) fn begin(&self, count: u32) -> bool {
        // The first look keeps the count exact. The second decides a race with `close`.
        if self.is_closed() {
            return false;
        }
        self.taken.store(checked(count), SeqCst);
        !self.is_closed()
    }

    /// How many requests the worker has begun, wrapping; `None` if that was overwritten.
    pub(super) fn taken(&self) -> Option<u32> {
        let word = self.taken.load(SeqCst);
        (word == checked(word as u32)).then_some(word as u32)
    }

    /// Withdraws the request with this number. True if it is sure never to run.
    ///
    /// This writes the mark and then reads the count, and the worker does the opposite. So either
    /// the request is seen to have begun here, or the worker sees the mark before it runs it.
    pub(super) fn withdraw(&self, number: u64, why: Withdrawal) -> bool {
        // A request that has ended must get no mark, since a later one may have its place in the table by now.
        // A running request is marked only if it is cancelled, which `is_cancelled` reads.
        if self.has_begun(number.wrapping_add(u64::from(why == Withdrawal::Cancelled))) {
            return false;
        }
        let mark = number << REASON_BITS | why as u64;
        self.withdrawn[number as usize % WITHDRAWALS].store(mark, SeqCst);
        !self.has_begun(number)
    }

    #[inline]
    pub(super) fn withdrawal(&self, number: u64) -> Option<Withdrawal> {
        let mark = self.withdrawn[number as usize % WITHDRAWALS].load(SeqCst);
        if mark >> REASON_BITS != number || number == 0 {
            return None;
        }
        Withdrawal::from_number(mark % (1 << REASON_BITS))
    }

    pub(super) fn set_credit(&self, call: CallNumber, weight: u64) {
        self.credit[0].store(weight, SeqCst);
        self.credit[1].store(call, SeqCst);
    }

    /// The credit that the stream of `call` has been given since it opened.
    #[inline]
    pub(super) fn credit(&self, call: CallNumber) -> u64 {
        if self.credit[1].load(SeqCst) == call { self.credit[0].load(SeqCst) } else { 0 }
    }

    pub(crate) fn set_levels(&self, levels: Levels) {
        self.new_levels.store(u32::from_le_bytes([levels.log, levels.tracing, 1, 0]), SeqCst);
        self.has_chores.store(1, SeqCst);
    }

    pub(super) fn take_new_levels(&self) -> Option<Levels> {
        if self.new_levels.load(Relaxed) == 0 {
            return None;
        }
        let [log, tracing, is_new, _] = self.new_levels.swap(0, SeqCst).to_le_bytes();
        (is_new != 0).then_some(Levels { log, tracing })
    }

    /// Whether the worker may have begun the request with this number, which is a recent one.
    pub(crate) fn has_begun(&self, number: u64) -> bool {
        self.taken().is_none_or(|taken| taken.wrapping_sub(number as u32) < 1 << 31)
    }

    /// Whether the worker says that others use a worker which it has spawned.
    pub(crate) fn is_lending(&self) -> bool {
        self.is_lending.load(SeqCst) != 0
    }

    /// Whether either side has waited for the user's quota since this was last asked.
    pub(crate) fn take_held_up(&self) -> bool {
        self.held_up.swap(0, SeqCst) != 0
    }

    pub(super) fn audit(&self) -> Result<(), Corruption> {
        match self.state.load(Relaxed) {
            OPEN | CLOSED => Ok(()),
            _ => Err(Corruption("its header was overwritten")),
        }
    }
}

/// Puts `count` beside its complement, so that a stray write to the word is noticed.
#[inline]
fn checked(count: u32) -> u64 {
    u64::from(!count) << 32 | u64::from(count)
}

impl Deref for Region {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        // SAFETY: the mapping is kept. It is page-aligned and as long as a `Layout`, which is made of atomics
        // and `UnsafeCell`s of bytes only.
        unsafe { &*std::ptr::with_exposed_provenance(self.start) }
    }
}

impl<T> Deref for Apart<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

#[test]
fn to_withdraw_a_request_that_has_ended_leaves_the_marks_of_later_ones() {
    let region = Region::private().unwrap();
    let later = 48 + WITHDRAWALS as u64;
    region.begin(later as u32 - 10);
    assert!(region.withdraw(later, Withdrawal::Expired));
    assert!(!region.withdraw(48, Withdrawal::Cancelled));
    assert_eq!(region.withdrawal(later), Some(Withdrawal::Expired));
}
