//! The socket beside the rings, for what shared memory cannot carry or must not be trusted with.
//!
//! Attachments go both ways on it, each frame's ahead of its mark in the ring. The worker's
//! reports of crashes and stacks come on it too.

use crate::sys::control::{MAX_LEN, Tag};
use crate::sys::socket::{Socket, Wait};
use crate::wire::Attachment;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

/// What has come on the socket and is not used yet.
#[derive(Debug)]
pub(super) struct ControlReader {
    socket: Arc<Socket>,
    /// `None` for a frame whose descriptors this process had no room for.
    attachments: VecDeque<Option<Vec<Attachment>>>,
    /// The newest report of each tag.
    reports: [Option<Vec<u8>>; Tag::COUNT],
    hung_up: bool,
}

const _: () = assert!(Attachment::MAX_PACKED < MAX_LEN);

impl ControlReader {
    pub(super) fn new(socket: Arc<Socket>) -> Self {
        Self { socket, attachments: VecDeque::new(), reports: Default::default(), hung_up: false }
    }

    /// The attachments of the next frame that has any; `None` if they were never sent.
    pub(super) fn take_attachments(&mut self) -> Option<Option<Vec<Attachment>>> {
        while self.attachments.is_empty() && self.read_one() {}
        self.attachments.pop_front()
    }

    /// Reads all that has come. False once the other side has closed its end.
    pub(super) fn read_all(&mut self) -> bool {
        while self.read_one() {}
        !self.hung_up
    }

    pub(super) fn take_report(&mut self, tag: Tag) -> Option<Vec<u8>> {
        self.reports[tag as usize].take()
    }

    fn read_one(&mut self) -> bool {
        let mut buffer = [0; MAX_LEN];
        let Ok(received) = self.socket.receive(&mut buffer, Wait::No) else { return false };
        match &buffer[..received.len] {
            [] => self.hung_up = true,
            [tag, labels @ ..] if *tag == Tag::Attachments as u8 => {
                self.attachments.push_back(Attachment::unpack(labels, received.fds));
            }
            [tag, body @ ..] => {
                self.reports.get_mut(usize::from(*tag)).map(|report| report.insert(body.to_vec()));
            }
        }
        !self.hung_up
    }
}

pub(super) fn send_attachments(socket: &Socket, attachments: &[Attachment]) -> io::Result<()> {
    let (bytes, fds) = Attachment::pack(&[Tag::Attachments as u8], attachments);
    socket.send(&bytes, &fds, Wait::No)
}
