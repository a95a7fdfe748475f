//! An encoded value.

use super::{Attachment, Blob, Bytes};

/// The bytes of one value, and what travels beside them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Packet {
    pub(crate) bytes: Bytes,
    /// Boxed, because most packets have none and are moved often.
    pub(crate) extras: Option<Box<Extras>>,
}

/// The parts of a packet that its bytes only point to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    pub(crate) blobs: Vec<Blob>,
    pub(crate) attachments: Vec<Attachment>,
}

impl Packet {
    /// What counts against `max_message`: the bytes and the blobs.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.bytes.len() + self.blobs().iter().map(|blob| blob.as_bytes().len()).sum::<usize>()
    }

    #[inline]
    pub(crate) fn blobs(&self) -> &[Blob] {
        self.extras.as_ref().map_or(&[], |extras| &extras.blobs)
    }

    #[inline]
    pub(crate) fn attachments(&self) -> &[Attachment] {
        self.extras.as_ref().map_or(&[], |extras| &extras.attachments)
    }

    pub(crate) fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }
}

impl From<Vec<u8>> for Packet {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes: Bytes::Heap(bytes), extras: None }
    }
}
