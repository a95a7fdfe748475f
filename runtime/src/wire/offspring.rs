//! A worker's reply to [`Kind::Fork`](super::Kind::Fork).

use super::{Attachment, Cargo, Packet};
use crate::sys::{Control, unique_number};

/// The ways to a process that has just been forked.
pub(crate) struct Offspring {
    /// The fork waits on this for its first message.
    pub(crate) control: Control,
    /// Leads to the fork's parent process; see `sys::fork`.
    pub(crate) parent: Control,
    /// The id of the origin's process, if that is in a sandbox. It is the caller's link that says this.
    pub(crate) confined_origin: Option<u32>,
}

impl Offspring {
    /// The kind of its attachments, which no value of the user's can claim.
    pub(crate) const KIND: u64 = u64::from_le_bytes(*b"pw: fork");

    pub(crate) fn into_attachments(self) -> Vec<Attachment> {
        let attach = |socket| Attachment {
            kind: Self::KIND,
            words: [unique_number(), self.confined_origin.unwrap_or(0).into()],
            cargo: Cargo::Control(socket),
        };
        [self.control, self.parent].map(attach).into()
    }

    /// The offspring whose attachments `packet` has, if it has no others.
    pub(crate) fn find(packet: &Packet) -> Option<Self> {
        let socket = |attachment: &Attachment| match &attachment.cargo {
            Cargo::Control(socket) if attachment.kind == Self::KIND => Some(socket.clone()),
            _ => None,
        };
        let [control, parent] = packet.attachments() else { return None };
        let confined_origin = Some(control.words[1] as u32).filter(|pid| *pid != 0);
        Some(Self { control: socket(control)?, parent: socket(parent)?, confined_origin })
    }
}
