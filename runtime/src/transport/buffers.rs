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
    /// Beside the ring.
    Sent,
    /// Beside the ring, and the worker is to keep it in this slot.
    Keep(u8),
    /// Not at all, since the other side has it in this slot.
    Known(u8),
}

/// The caller's list.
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
    /// Whether the worker was told to keep it, and whether that is known to have worked.
    is_kept: bool,
    is_known: bool,
}

/// A slot in the region holds the top bits of a buffer's id, and below them its number of pins.
const PINS: u64 = 0xFFFF;

impl BufferTable {
    pub(super) fn new(region: Region, attention: Waker) -> Arc<Self> {
        let (slots, has_dropped) = Default::default();
        Arc::new(Self { region, slots, has_dropped, attention, generation: Generation::current() })
    }

    /// How `attachment` is to cross in the next request.
    pub(super) fn mark(self: &Arc<Self>, attachment: &Attachment) -> Mark {
        if self.region.lost_buffers.load(SeqCst) != 0 {
            self.region.lost_buffers.store(0, SeqCst);
            self.doubt();
        }
        let mut slots = lock(&self.slots);
        let Some((slot, entry)) = self.list(&mut slots, attachment, true) else {
            return Mark::Sent;
        };
        let was_known = entry.is_known;
        (entry.is_kept, entry.is_known) = (true, true);
        if was_known { Mark::Known(slot) } else { Mark::Keep(slot) }
    }

    /// Takes note that some buffers did not reach the worker, so that all are sent again.
    pub(super) fn doubt(&self) {
        lock(&self.slots).entries.iter_mut().flatten().for_each(|entry| entry.is_known = false);
    }

    /// Lists a buffer that has come with an answer, if a slot is vacant.
    pub(super) fn note(self: &Arc<Self>, attachment: &Attachment) {
        self.list(&mut lock(&self.slots), attachment, false);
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
                    return self.has_dropped.store(true, SeqCst);
                }
                *entry = None;
            }
        }
    }

    fn list<'a>(
        self: &Arc<Self>,
        slots: &'a mut Entries,
        attachment: &Attachment,
        may_evict: bool,
    ) -> Option<(u8, &'a mut Entry)> {
        let Cargo::Buffer(buffer) = &attachment.cargo else { return None };
        let label = (attachment.kind, attachment.words);
        let is_it = |entry: &Option<Entry>| entry.as_ref().is_some_and(|it| it.label == label);
        let slot =
            slots.entries.iter().position(is_it).or_else(|| self.vacate(slots, may_evict))?;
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

    fn observe(self: &Arc<Self>, entry: &mut Entry, buffer: &Arc<Buffer>) {
        if entry.buffer.as_ptr() != Arc::as_ptr(buffer) {
            entry.buffer = Arc::downgrade(buffer);
            buffer.observe(Arc::<Self>::downgrade(self));
        }
    }

    /// A vacant slot. The worker needs no word of an eviction, since it is told to keep another.
    fn vacate(&self, slots: &mut Entries, may_evict: bool) -> Option<usize> {
        if let Some(slot) = slots.entries.iter().position(Option::is_none) {
            return Some(slot);
        } else if slots.entries.len() < BUFFERS {
            slots.entries.push(None);
            return Some(slots.entries.len() - 1);
        }
        let slot = slots.next_evicted;
        slots.next_evicted = (slot + 1) % BUFFERS;
        (may_evict && self.withdraw(slot)).then(|| slots.entries[slot] = None).map(|()| slot)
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
            let Some(entry) = place.as_mut().filter(|it| it.memory.is_some()) else { continue };
            if entry.buffer.strong_count() == 0 && self.withdraw(slot) {
                (entry.memory, must_tell) = (None, must_tell || entry.is_kept);
                place.take_if(|entry| !entry.is_kept);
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
    let is_it = |word| word & !PINS == buffer.memory.id & !PINS && word & PINS < PINS;
    let pin = |word| is_it(word).then(|| word + 1);
    let slot = region.buffers.iter().position(|it| it.fetch_update(SeqCst, SeqCst, pin).is_ok());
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
