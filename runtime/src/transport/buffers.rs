//! The buffers that both sides of a link have, so that a message can name one by a small number.
//!
//! The caller decides which buffer has which slot. It lists a buffer when that first crosses, either
//! way, and holds nothing that the user has dropped.
//!
//! - **Requests.** The worker keeps a buffer that it is told to, until it is told to forget it. The
//!   ring puts those orders in sequence with the requests.
//! - **Answers.** The caller shows its list in the region. The worker *pins* a slot there before it
//!   names it, and the caller keeps a slot's memory until it has taken out every pin.

use super::region::{BUFFERS, Region};
use crate::sync::lock;
use crate::sys::{Generation, SharedMemory};
use crate::wire::{Attachment, Buffer, Cargo, DropListener};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

/// How one attachment crosses. In the ring it is one byte.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mark {
    /// The attachment goes beside the ring.
    Sent,
    /// The buffer goes beside the ring, and the worker is to keep it in this slot.
    Keep(u8),
    /// The buffer is not sent, since the other side has it in this slot.
    Known(u8),
}

/// The caller's list of the buffers that have crossed one link.
#[derive(Debug)]
pub(super) struct BufferTable {
    pub(super) region: Region,
    slots: Mutex<Entries>,
    /// Whether the worker may have buffers to forget. `attention` is woken when it gets some.
    has_dropped: AtomicBool,
    pub(super) attention: Waker,
    generation: Generation,
}

#[derive(Debug, Default)]
struct Entries {
    entries: Vec<Option<Entry>>,
    next_evicted: usize,
}

#[derive(Debug)]
struct Entry {
    /// The attachment's kind and words, which the worker cannot change.
    label: (u64, [u64; 2]),
    buffer: Weak<Buffer>,
    /// `None` once the buffer is dropped and has no pins.
    memory: Option<SharedMemory>,
    /// Whether the worker was told to keep the buffer, and so has to be told to forget it.
    is_kept: bool,
    /// Whether the worker is believed to have the buffer, so that a request need only name its slot.
    is_known: bool,
}

/// What to do with a new buffer when every slot is taken.
#[derive(Clone, Copy, PartialEq)]
enum WhenFull {
    Evict,
    LeaveUnlisted,
}

/// A slot in the region holds the top bits of a buffer's id, and below them its number of pins.
const PINS: u64 = 0xFFFF;

impl BufferTable {
    pub(super) fn new(region: Region, attention: Waker) -> Arc<Self> {
        Arc::new(Self {
            region,
            slots: Mutex::default(),
            has_dropped: AtomicBool::new(false),
            attention,
            generation: Generation::current(),
        })
    }

    /// How `attachment` is to cross in the next request.
    pub(super) fn mark(self: &Arc<Self>, attachment: &Attachment) -> Mark {
        if self.region.lost_buffers.load(SeqCst) != 0 {
            self.region.lost_buffers.store(0, SeqCst);
            self.doubt();
        }
        let mut slots = lock(&self.slots);
        let Some((slot, entry)) = self.list(&mut slots, attachment, WhenFull::Evict) else {
            return Mark::Sent;
        };
        let was_known = entry.is_known;
        entry.is_kept = true;
        entry.is_known = true;
        if was_known { Mark::Known(slot) } else { Mark::Keep(slot) }
    }

    /// Takes note that some buffers did not reach the worker, so that all are sent again.
    pub(super) fn doubt(&self) {
        for entry in lock(&self.slots).entries.iter_mut().flatten() {
            entry.is_known = false;
        }
    }

    /// Lists a buffer that has come with an answer, if a slot is vacant.
    pub(super) fn note(self: &Arc<Self>, attachment: &Attachment) {
        self.list(&mut lock(&self.slots), attachment, WhenFull::LeaveUnlisted);
    }

    /// The buffer that an answer names, whose pin is taken out.
    pub(super) fn take_pinned(self: &Arc<Self>, slot: u8) -> Option<Attachment> {
        let mut slots = lock(&self.slots);
        let entry = slots.entries.get_mut(usize::from(slot))?.as_mut()?;
        let memory = entry.memory.as_ref()?;
        let buffer = entry.buffer.upgrade().unwrap_or_else(|| Buffer::of(memory.clone()));
        self.observe(entry, &buffer);
        unpin(&self.region, slot);
        Some(Attachment { kind: entry.label.0, words: entry.label.1, cargo: Cargo::Buffer(buffer) })
    }

    /// Gives `tell` each slot that the worker is to forget, until it says that it has no room.
    #[inline]
    pub(super) fn flush(&self, mut tell: impl FnMut(u8) -> bool) {
        if !self.has_dropped.swap(false, SeqCst) {
            return;
        }
        for (slot, entry) in (0..).zip(&mut lock(&self.slots).entries) {
            if entry.as_ref().is_some_and(|entry| entry.memory.is_none()) {
                if !tell(slot) {
                    self.has_dropped.store(true, SeqCst);
                    return;
                }
                *entry = None;
            }
        }
    }

    /// Finds the slot of a buffer, or gives it one. `None` if the attachment is no buffer, or there is no room.
    fn list<'a>(
        self: &Arc<Self>,
        slots: &'a mut Entries,
        attachment: &Attachment,
        when_full: WhenFull,
    ) -> Option<(u8, &'a mut Entry)> {
        let Cargo::Buffer(buffer) = &attachment.cargo else { return None };
        let label = (attachment.kind, attachment.words);
        let has_label =
            |place: &Option<Entry>| place.as_ref().is_some_and(|entry| entry.label == label);
        let slot = match slots.entries.iter().position(has_label) {
            Some(slot) => slot,
            None => self.vacate(slots, when_full)?,
        };
        let entry = slots.entries[slot].get_or_insert_with(|| Entry {
            label,
            buffer: Weak::new(),
            memory: None,
            is_kept: false,
            is_known: false,
        });
        if entry.memory.is_none() {
            entry.memory = Some(buffer.memory.clone());
            self.region.buffers[slot].store(buffer.memory.id & !PINS, SeqCst);
        }
        self.observe(entry, buffer);
        Some((slot as u8, entry))
    }

    /// Has this table told when `buffer` is dropped, unless `entry` follows that buffer already.
    fn observe(self: &Arc<Self>, entry: &mut Entry, buffer: &Arc<Buffer>) {
        if entry.buffer.as_ptr() != Arc::as_ptr(buffer) {
            entry.buffer = Arc::downgrade(buffer);
            buffer.observe(Arc::<Self>::downgrade(self));
        }
    }

    /// Finds or makes a vacant slot. The worker need not be told of an eviction, since it is about to be told
    /// to keep another buffer in that slot.
    fn vacate(&self, slots: &mut Entries, when_full: WhenFull) -> Option<usize> {
        if let Some(slot) = slots.entries.iter().position(Option::is_none) {
            return Some(slot);
        }
        if slots.entries.len() < BUFFERS {
            slots.entries.push(None);
            return Some(slots.entries.len() - 1);
        }
        let slot = slots.next_evicted;
        slots.next_evicted = (slot + 1) % BUFFERS;
        if when_full == WhenFull::LeaveUnlisted || !self.withdraw(slot) {
            return None;
        }
        slots.entries[slot] = None;
        Some(slot)
    }

    /// Takes a slot off the list in the region, unless it is pinned.
    fn withdraw(&self, slot: usize) -> bool {
        let clear = |word| (word & PINS == 0).then_some(0);
        self.region.buffers[slot].fetch_update(SeqCst, SeqCst, clear).is_ok()
    }
}

impl DropListener for BufferTable {
    fn on_drop(&self) {
        // A fork has no part in its parent's links.
        if !self.generation.is_current() {
            return;
        }
        let mut must_tell = false;
        for (slot, place) in lock(&self.slots).entries.iter_mut().enumerate() {
            let Some(entry) = place else { continue };
            let is_newly_dropped = entry.memory.is_some() && entry.buffer.strong_count() == 0;
            if is_newly_dropped && self.withdraw(slot) {
                entry.memory = None;
                if entry.is_kept {
                    // The slot stays taken until the worker has been told to forget the buffer.
                    must_tell = true;
                } else {
                    *place = None;
                }
            }
        }
        if must_tell && !self.has_dropped.swap(true, SeqCst) {
            self.attention.wake_by_ref();
        }
    }
}

/// In the worker: how `attachment` is to cross in an answer.
pub(super) fn pin(region: &Region, attachment: &Attachment) -> Mark {
    let Cargo::Buffer(buffer) = &attachment.cargo else { return Mark::Sent };
    let can_pin = |word| word & !PINS == buffer.memory.id & !PINS && word & PINS < PINS;
    let pin = |word| can_pin(word).then(|| word + 1);
    let slot =
        region.buffers.iter().position(|slot| slot.fetch_update(SeqCst, SeqCst, pin).is_ok());
    slot.map_or(Mark::Sent, |slot| Mark::Known(slot as u8))
}

pub(super) fn unpin(region: &Region, slot: u8) {
    let unpin = |word| (word & PINS > 0).then(|| word - 1);
    let _ = region.buffers[usize::from(slot)].fetch_update(SeqCst, SeqCst, unpin);
}

const SLOTS: u8 = BUFFERS as u8;

impl Mark {
    pub(super) fn to_byte(self) -> u8 {
        match self {
            Self::Known(slot) => slot,
            Self::Keep(slot) => SLOTS + slot,
            Self::Sent => 2 * SLOTS,
        }
    }

    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        match (byte / SLOTS, byte % SLOTS) {
            (0, slot) => Some(Self::Known(slot)),
            (1, slot) => Some(Self::Keep(slot)),
            (2, 0) => Some(Self::Sent),
            _ => None,
        }
    }
}
