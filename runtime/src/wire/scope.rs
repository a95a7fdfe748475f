//! The *message in hand*: the one that this thread is encoding or decoding.
//!
//! `Serialize` and `Deserialize` get no context but a generic serializer. So what travels beside a message's
//! bytes, and whom that is for, lie in thread-locals.

use super::{Attachment, Blob, Cargo, Codec, Extras, Held, Packet};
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

// Every message has to set and restore this state, so it is packed into one word. From the low bits up, that has
// these flags, the codec that the message is being encoded in, and its audience.
const HAS_EXTRAS: u64 = 1;
const ENCODING: u64 = 1 << 1;
const DECODING: u64 = 1 << 2;
const CODEC_SHIFT: u32 = 3;
const CODEC: u64 = 3 << CODEC_SHIFT;
const AUDIENCE_SHIFT: u32 = 16;

/// The extras of the messages that this thread is in the midst of, of those that have any.
///
/// It owns no memory between messages. So it needs no destructor, and still works while the destructors of other
/// thread-locals run.
struct Stack {
    latest: Option<Box<Extras>>,
    #[expect(clippy::vec_box, reason = "packets have them in boxes")]
    interrupted: Vec<Box<Extras>>,
}

thread_local! {
    static CURRENT: Cell<u64> = const { Cell::new(0) };
    static STACK: RefCell<ManuallyDrop<Stack>> =
        const { RefCell::new(ManuallyDrop::new(Stack { latest: None, interrupted: Vec::new() })) };
}

impl Audience {
    pub(crate) const ANYONE: Self = Self(ENCODING);
    /// The caller of the method that is running on this thread.
    pub(crate) const CALLER: Self = Self(ENCODING | 1 << AUDIENCE_SHIFT);
    /// Whoever keeps a worker's saved state.
    pub(crate) const STORE: Self = Self(ENCODING | 2 << AUDIENCE_SHIFT);

    /// An audience that stands for the workers of one service.
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(3);
        Self(ENCODING | NEXT.fetch_add(1, Relaxed) << AUDIENCE_SHIFT)
    }

    /// The audience for a single life of the service that this one stands for. A life's number is random.
    #[inline]
    pub(crate) fn of_life(self, life: u64) -> Self {
        Self(self.0 ^ (life | 1 << 47) << AUDIENCE_SHIFT)
    }

    /// Whether the message that is being encoded is for this audience.
    #[inline]
    pub(crate) fn is_addressed(self) -> bool {
        CURRENT.get() & !(HAS_EXTRAS | CODEC) == self.0
    }
}

impl Scope {
    #[inline]
    pub(super) fn encoding(audience: Audience, codec: Codec) -> Self {
        Self { outer: CURRENT.replace(audience.0 + ((codec as u64) << CODEC_SHIFT)) }
    }

    #[inline]
    pub(super) fn decoding() -> Self {
        Self { outer: CURRENT.replace(DECODING) }
    }

    /// Takes the `extras` of the message to be decoded, and gives their blobs.
    pub(super) fn offer(&self, mut extras: Box<Extras>) -> Vec<Blob> {
        let blobs = mem::take(&mut extras.blobs);
        push(extras);
        blobs
    }

    /// Ends the encoding of a message, and moves what it has attached to `packet`. True if there is any.
    #[inline]
    pub(super) fn finish(self, packet: &mut Packet) -> bool {
        let ended = CURRENT.replace(self.outer);
        mem::forget(self);
        let has_extras = ended & HAS_EXTRAS != 0;
        if has_extras {
            move_to(packet);
        }
        has_extras
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        if CURRENT.replace(self.outer) & HAS_EXTRAS != 0 {
            discard();
        }
    }
}

/// How many attachments the message has so far. `None` unless one is being encoded.
pub(super) fn attached() -> Option<u32> {
    let count = read(|extras| Some(extras.attachments.len() as u32)).unwrap_or(0);
    (CURRENT.get() & ENCODING != 0).then_some(count)
}

/// Adds to the message that is being encoded, which must have room for that.
pub(super) fn attach(attachment: Attachment) {
    change(|extras| extras.attachments.push(attachment));
}

/// Whether the message that is being encoded may be read by another build.
pub(crate) fn is_between_builds() -> bool {
    CURRENT.get() & CODEC == (Codec::BetweenBuilds as u64) << CODEC_SHIFT
}

#[inline]
pub(crate) fn is_decoding() -> bool {
    CURRENT.get() & DECODING != 0
}

pub(super) fn attachment(index: u32) -> Option<Attachment> {
    read(|extras| extras.attachments.get(index as usize).cloned())
}

/// Has the message that is being decoded let go of what an attachment holds.
pub(super) fn release(index: u32) {
    let cargo =
        change(|extras| mem::replace(&mut extras.attachments[index as usize].cargo, Cargo::None));
    // To close a descriptor can block, so the stack is not borrowed by then.
    drop(cargo);
}

/// Adds to the objects of the message that is being encoded, and gives its index among them.
pub(crate) fn hold(object: Held) -> u64 {
    change(|extras| {
        extras.objects.push(object);
        extras.objects.len() as u64 - 1
    })
}

/// An object of the message in hand.
pub(crate) fn held(index: u64) -> Option<Held> {
    read(|extras| extras.objects.get(index as usize).cloned())
}

/// Looks for something in the extras of the message in hand, if it has any.
#[inline]
fn read<T>(find: impl FnOnce(&Extras) -> Option<T>) -> Option<T> {
    if CURRENT.get() & HAS_EXTRAS == 0 {
        return None;
    }
    STACK.with_borrow(|stack| find(stack.latest.as_ref()?))
}

/// Lets `act` add to the extras of the message in hand.
#[inline]
fn change<T>(act: impl FnOnce(&mut Extras) -> T) -> T {
    if CURRENT.get() & HAS_EXTRAS == 0 {
        push(Extras::empty());
    }
    STACK.with_borrow_mut(|stack| act(stack.latest.as_mut().expect("the flag says so")))
}

/// Makes `extras` those of the message in hand, which has none yet.
#[inline]
fn push(extras: Box<Extras>) {
    CURRENT.replace(CURRENT.get() | HAS_EXTRAS);
    STACK.with_borrow_mut(|stack| {
        if let Some(outer) = stack.latest.replace(extras) {
            stack.interrupted.push(outer);
        }
    });
}

/// Takes the extras of the message that has just ended.
#[inline]
fn pop() -> Box<Extras> {
    STACK.with_borrow_mut(|stack| {
        let outer = stack.interrupted.pop();
        if outer.is_some() {
            stack.interrupted.shrink_to_fit();
        }
        mem::replace(&mut stack.latest, outer).expect("the flag said so")
    })
}

#[cold]
fn move_to(packet: &mut Packet) {
    packet.extras = Some(pop());
}

/// An object's drop runs the user's code, so the stack is not borrowed by then.
#[cold]
fn discard() {
    pop().recycle();
}
