//! An encoded value.

use super::{Attachment, Blob, Cargo, SealedMark};
use crate::error::{Error, ErrorKind, Result};
use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;

/// The bytes of one value, and what travels beside them.
///
/// On the path of a call, packets are filled and read in place and then reused. That is why a
/// small call allocates nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Packet {
    pub(crate) bytes: Vec<u8>,
    /// Boxed, because most packets have none.
    pub(crate) extras: Option<Box<Extras>>,
}

/// The parts of a packet that its bytes only point to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    pub(crate) blobs: Vec<Blob>,
    pub(crate) attachments: Vec<Attachment>,
    /// What keeps the objects that it names. No link carries these.
    pub(crate) objects: Vec<Held>,
    /// The real content, if several packets share it. The packet that points to it is otherwise empty.
    shared: Option<Arc<Packet>>,
}

/// A hold on an object. Its type is that of whichever side has the packet.
pub(crate) type Held = Arc<dyn Any + Send + Sync>;

/// A packet that is reused keeps at most this much room, so that memory comes back.
const LARGEST_KEPT: usize = 32 << 10;
/// To copy more bytes than this costs more than to share them.
const LONGEST_COPIED: usize = 4096;
/// Extras with room for more blobs or objects than this are not reused.
const MOST_KEPT: usize = 64;

thread_local! {
    static SPARE: Cell<Option<Box<Extras>>> = const { Cell::new(None) };
    /// Whether this thread may touch `SPARE`; see [`Extras::reuse_on_this_thread`].
    static REUSES: Cell<bool> = const { Cell::new(false) };
}

impl Packet {
    /// A packet that can be sent in place of `whole`, and copies nothing of it.
    pub(crate) fn sharing(whole: Arc<Self>) -> Self {
        let extras = Extras { shared: Some(whole), ..Extras::default() };
        Self { bytes: Vec::new(), extras: Some(extras.into()) }
    }

    /// Another packet that can be sent in place of this one. Neither copies the content.
    pub(crate) fn share(&mut self) -> Self {
        if self.extras.as_ref().is_none_or(|extras| extras.shared.is_none()) {
            *self = Self::sharing(std::mem::take(self).into());
        }
        self.clone()
    }

    /// Makes `copy` a packet that can be sent in place of this one. A long content is shared.
    #[inline]
    pub(crate) fn copy_to(&mut self, copy: &mut Self) {
        if self.extras.is_none() && copy.extras.is_none() && self.bytes.len() <= LONGEST_COPIED {
            copy.bytes.clone_from(&self.bytes);
        } else {
            *copy = self.share();
        }
    }

    /// Whether it keeps a pipe, a channel or a file open.
    pub(crate) fn has_resources(&self) -> bool {
        self.attachments()
            .iter()
            .any(|attachment| matches!(attachment.cargo, Cargo::Resource(_) | Cargo::Control(_)))
    }

    /// Refuses a packet that holds memory which its receiver could write to. A channel has some, and a proxy travels
    /// as a channel.
    pub(crate) fn check_fit_for_sandbox(&self) -> Result<()> {
        const CAUSE: &str = "a `Shared`, a channel or the proxy of another worker cannot go into a sandbox; \
                             use a `Sealed`, a stream or a callback";
        let is_writable = |attachment: &Attachment| match attachment.cargo {
            Cargo::Buffer(_) => !attachment.is_of::<SealedMark>(),
            Cargo::Control(_) => true,
            Cargo::None | Cargo::Resource(_) => false,
        };
        if self.attachments().iter().any(is_writable) {
            return Err(Error::new(ErrorKind::Codec, CAUSE));
        }
        Ok(())
    }

    /// What a sender is to read: this, or the packet that it stands for.
    #[inline]
    pub(crate) fn content(&self) -> &Self {
        self.extras.as_ref().and_then(|extras| extras.shared.as_deref()).unwrap_or(self)
    }

    /// Empties it for the next message.
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.clear_to(LARGEST_KEPT);
    }

    /// Empties it, and frees its room if that is more than `kept` bytes.
    #[inline]
    pub(crate) fn clear_to(&mut self, kept: usize) {
        #[inline(never)]
        fn free(packet: &mut Packet, kept: usize) {
            if let Some(extras) = packet.extras.take() {
                extras.recycle();
            }
            if packet.bytes.capacity() > kept {
                packet.bytes = Vec::new();
            }
        }
        self.bytes.clear();
        if self.extras.is_some() || self.bytes.capacity() > kept {
            free(self, kept);
        }
    }

    /// What counts against `max_message`: the bytes and the blobs.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.content().bytes.len()
            + self.blobs().iter().map(|blob| blob.as_bytes().len()).sum::<usize>()
    }

    #[inline]
    pub(crate) fn blobs(&self) -> &[Blob] {
        self.content().extras.as_ref().map_or(&[], |extras| &extras.blobs)
    }

    #[inline]
    pub(crate) fn attachments(&self) -> &[Attachment] {
        self.content().extras.as_ref().map_or(&[], |extras| &extras.attachments)
    }

    /// Gives each of its objects to `take`. If that leaves nothing beside its bytes, the extras go too, so
    /// that the packet can take the path of small frames.
    #[inline]
    pub(crate) fn take_objects(&mut self, mut take: impl FnMut(Held)) {
        let Some(mut extras) = self.extras.take() else { return };
        for object in extras.objects.drain(..) {
            take(object);
        }
        if extras.blobs.is_empty() && extras.attachments.is_empty() && extras.shared.is_none() {
            extras.recycle();
        } else {
            self.extras = Some(extras);
        }
    }

    #[inline]
    pub(crate) fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_with(Extras::empty)
    }
}

impl Extras {
    /// Has this thread reuse the memory of extras from now on.
    ///
    /// The first use of a thread-local that has a destructor waits for any thread that is loading a library.
    /// That must not hold up an answer or the monitor, so each thread says when it can afford it.
    pub(crate) fn reuse_on_this_thread() {
        REUSES.set(SPARE.try_with(|_| ()).is_ok());
    }

    /// The extras that this thread has recycled, or new ones.
    #[inline]
    pub(super) fn empty() -> Box<Self> {
        let spare = if REUSES.get() { SPARE.try_with(Cell::take).ok().flatten() } else { None };
        spare.unwrap_or_default()
    }

    /// Drops what they hold, and keeps their room for this thread's next message.
    pub(super) fn recycle(mut self: Box<Self>) {
        self.blobs.clear();
        self.attachments.clear();
        self.objects.clear();
        self.shared = None;
        if REUSES.get() && self.blobs.capacity().max(self.objects.capacity()) <= MOST_KEPT {
            let _ = SPARE.try_with(|spare| spare.replace(Some(self)));
        }
    }
}

impl From<Vec<u8>> for Packet {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, extras: None }
    }
}
