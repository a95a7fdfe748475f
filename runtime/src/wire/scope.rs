//! The *message in hand*: the one that this thread is encoding or decoding.
//!
//! `Serialize` and `Deserialize` get no context but a generic serializer. So what travels beside a message's
//! bytes, and whom that is for, lie in thread-locals.

use super::{Attachment, Held, Packet};
use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Whom a message is written for, which decides the form that an object's proxy takes in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Audience(u64);

/// Makes a message the one in hand, and puts the one before it back when dropped.
pub(super) struct Scope {
    outer: u64,
}

// Every message pays for its state, so that is one word. It has the count of its attachments in the lowest
// byte, then these flags, and its audience from the third byte on.
const COUNT: u64 = 0xFF;
const HAS_OBJECTS: u64 = 1 << 8;
const ENCODING: u64 = 1 << 9;
const DECODING: u64 = 1 << 10;
const AUDIENCE_SHIFT: u32 = 16;

/// It owns no memory between messages, and with no destructor it also serves those of other locals.
type Stack<T> = RefCell<ManuallyDrop<Vec<T>>>;

thread_local! {
    static CURRENT: Cell<u64> = const { Cell::new(0) };
    /// Those of the message in hand, above those of any that it interrupted.
    static ATTACHMENTS: Stack<Attachment> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    /// The objects of the latest of those messages that has any, and the lists of the others.
    static LATEST_OBJECTS: Stack<Held> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    static OUTER_OBJECTS: Stack<Vec<Held>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

impl Audience {
    pub(crate) const ANYONE: Self = Self(ENCODING);
    /// The caller of the method that is running on this thread.
    pub(crate) const CALLER: Self = Self(ENCODING | 1 << AUDIENCE_SHIFT);
    /// Whoever keeps a worker's saved state.
    pub(crate) const STORE: Self = Self(ENCODING | 2 << AUDIENCE_SHIFT);

    /// One that stands for the workers of one service.
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(3);
        Self(ENCODING | NEXT.fetch_add(1, Relaxed) << AUDIENCE_SHIFT)
    }

    /// One that stands for a single life of the service that this stands for. A life's number is random.
    #[inline]
    pub(crate) fn of_life(self, life: u64) -> Self {
        Self(self.0 ^ (life | 1 << 47) << AUDIENCE_SHIFT)
    }

    /// Whether the message that is being encoded is for it.
    pub(crate) fn is_addressed(self) -> bool {
        CURRENT.get() & !(COUNT | HAS_OBJECTS) == self.0
    }
}

impl Scope {
    #[inline]
    pub(super) fn encoding(audience: Audience) -> Self {
        Self { outer: CURRENT.replace(audience.0) }
    }

    #[inline]
    pub(super) fn decoding() -> Self {
        Self { outer: CURRENT.replace(DECODING) }
    }

    /// Takes the `attachments` and the `objects` of the message to be decoded.
    pub(super) fn offer(&self, attachments: &mut Vec<Attachment>, objects: &mut Vec<Held>) {
        attachments.truncate(COUNT as usize);
        let mut state = DECODING | attachments.len() as u64;
        ATTACHMENTS.with_borrow_mut(|stack| stack.append(attachments));
        if !objects.is_empty() {
            push_objects(mem::take(objects));
            state |= HAS_OBJECTS;
        }
        CURRENT.set(state);
    }

    /// Ends the encoding of a message, and moves what it has attached to `packet`.
    #[inline]
    pub(super) fn finish(self, packet: &mut Packet) {
        let ended = CURRENT.replace(self.outer);
        mem::forget(self);
        if ended & (COUNT | HAS_OBJECTS) != 0 {
            move_to(packet, ended);
        }
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        let ended = CURRENT.replace(self.outer);
        if ended & (COUNT | HAS_OBJECTS) != 0 {
            discard(ended);
        }
    }
}

/// How many attachments the message has so far. `None` unless one is being encoded.
pub(super) fn attached() -> Option<u32> {
    let state = CURRENT.get();
    (state & ENCODING != 0).then_some((state & COUNT) as u32)
}

/// Adds to the message that is being encoded, which must have room for that.
pub(super) fn attach(attachment: Attachment) {
    ATTACHMENTS.with_borrow_mut(|stack| stack.push(attachment));
    CURRENT.set(CURRENT.get() + 1);
}

pub(crate) fn is_decoding() -> bool {
    CURRENT.get() & DECODING != 0
}

pub(super) fn attachment(index: u32) -> Option<Attachment> {
    let count = (CURRENT.get() & COUNT) as usize;
    ATTACHMENTS.with_borrow(|stack| stack[stack.len() - count..].get(index as usize).cloned())
}

/// Adds to the objects of the message that is being encoded, and gives its index among them.
pub(crate) fn hold(object: Held) -> u64 {
    let state = CURRENT.replace(CURRENT.get() | HAS_OBJECTS);
    if state & HAS_OBJECTS == 0 {
        push_objects(vec![object]);
        return 0;
    }
    LATEST_OBJECTS.with_borrow_mut(|objects| {
        objects.push(object);
        objects.len() as u64 - 1
    })
}

/// An object of the message in hand.
pub(crate) fn held(index: u64) -> Option<Held> {
    if CURRENT.get() & HAS_OBJECTS == 0 {
        return None;
    }
    LATEST_OBJECTS.with_borrow(|objects| objects.get(index as usize).cloned())
}

#[cold]
fn move_to(packet: &mut Packet, state: u64) {
    let extras = packet.extras_mut();
    extras.attachments = pop(&ATTACHMENTS, (state & COUNT) as usize);
    extras.objects = pop_objects(state);
}

#[cold]
fn discard(state: u64) {
    // An object's drop runs the user's code, which may use both stacks.
    drop((pop(&ATTACHMENTS, (state & COUNT) as usize), pop_objects(state)));
}

fn push_objects(objects: Vec<Held>) {
    let outer = LATEST_OBJECTS.with_borrow_mut(|latest| mem::replace(&mut **latest, objects));
    if !outer.is_empty() {
        OUTER_OBJECTS.with_borrow_mut(|stack| stack.push(outer));
    }
}

fn pop_objects(state: u64) -> Vec<Held> {
    if state & HAS_OBJECTS == 0 {
        return Vec::new();
    }
    let count = OUTER_OBJECTS.with_borrow(|stack| stack.len().min(1));
    let outer = pop(&OUTER_OBJECTS, count).pop().unwrap_or_default();
    LATEST_OBJECTS.with_borrow_mut(|latest| mem::replace(&mut **latest, outer))
}

fn pop<T>(stack: &'static std::thread::LocalKey<Stack<T>>, count: usize) -> Vec<T> {
    stack.with_borrow_mut(|stack| match stack.len() - count {
        0 => mem::take(&mut **stack),
        start => stack.split_off(start),
    })
}
