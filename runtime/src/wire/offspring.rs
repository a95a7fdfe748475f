//! A worker's reply to [`Kind::Fork`](super::Kind::Fork).

use super::{Attachment, Cargo, Packet};
use crate::sys::{Control, unique_number};

/// The ways to a process that has just been forked.
pub(crate) struct Offspring {
    /// It waits on this for its first message.
    pub(crate) control: Control,
    /// Leads to its parent; see `sys::fork`.
    pub(crate) parent: Control,
}

/// The kind of its attachments. It is fixed, since the origin may be another program.
const KIND: u64 = u64::from_le_bytes(*b"pw: fork");

impl Offspring {
    /// Makes it all that an empty `packet` holds.
    pub(crate) fn put_in(self, packet: &mut Packet) {
        let attach = |socket| Attachment {
            kind: KIND,
            words: [unique_number(), 0],
            cargo: Cargo::Control(socket),
        };
        packet.extras_mut().attachments = [self.control, self.parent].map(attach).into();
    }

    pub(crate) fn find(packet: &Packet) -> Option<Self> {
        let socket = |attachment: &Attachment| match &attachment.cargo {
            Cargo::Control(socket) if attachment.kind == KIND => Some(socket.clone()),
            _ => None,
        };
        let [control, parent] = packet.attachments() else { return None };
        Some(Self { control: socket(control)?, parent: socket(parent)? })
    }
}
