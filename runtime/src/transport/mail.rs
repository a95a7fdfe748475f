//! The socket beside the rings, for what shared memory cannot carry or must not be trusted with.
//!
//! Attachments go both ways on it, each message's ahead of its mark in the ring. The worker's
//! reports of crashes and stacks come on it too.

use crate::sys::report::MAX_LEN;
use crate::sys::socket::{Socket, Wait};
use crate::wire::Attachment;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

const ATTACHMENTS: u8 = b'A';
const _: () = assert!(Attachment::MAX_PACKED < MAX_LEN);

pub(super) fn post(socket: &Socket, attachments: &[Attachment]) -> io::Result<()> {
    let (bytes, fds) = Attachment::pack(&[ATTACHMENTS], attachments);
    socket.send(&bytes, &fds, Wait::No)
}

/// What has come on the socket and is not used yet.
#[derive(Debug)]
pub(super) struct Mailbox {
    socket: Arc<Socket>,
    /// `None` for a message whose descriptors this process had no room for.
    attachments: VecDeque<Option<Vec<Attachment>>>,
    /// The newest report of each tag.
    reports: BTreeMap<u8, Vec<u8>>,
    pub(super) hung_up: bool,
}

impl Mailbox {
    pub(super) fn new(socket: Arc<Socket>) -> Self {
        Self { socket, attachments: VecDeque::new(), reports: BTreeMap::new(), hung_up: false }
    }

    /// The attachments of the next message that has any; `None` if they were never sent.
    pub(super) fn take_attachments(&mut self) -> Option<Option<Vec<Attachment>>> {
        while self.attachments.is_empty() && self.fetch() {}
        self.attachments.pop_front()
    }

    pub(super) fn fetch_all(&mut self) {
        while self.fetch() {}
    }

    pub(super) fn take_report(&mut self, tag: u8) -> Option<Vec<u8>> {
        self.reports.remove(&tag)
    }

    fn fetch(&mut self) -> bool {
        let mut buffer = [0; MAX_LEN];
        let Ok(received) = self.socket.receive(&mut buffer, Wait::No) else { return false };
        match &buffer[..received.len] {
            [] => self.hung_up = true,
            [ATTACHMENTS, labels @ ..] => {
                self.attachments.push_back(Attachment::unpack(labels, received.fds))
            }
            [tag, body @ ..] => drop(self.reports.insert(*tag, body.to_vec())),
        }
        !self.hung_up
    }
}
