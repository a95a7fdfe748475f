//! Sorts what comes on the `Control` beside the rings: attachments, and the worker's reports.

use crate::sys::Control;
use crate::sys::report::{MAX_LEN, Tag};
use crate::wire::Attachment;
use std::collections::VecDeque;

/// What has come and is not used yet.
#[derive(Debug)]
pub(super) struct ControlReader {
    control: Control,
    /// `None` for a frame whose resources this process had no room for.
    attachments: VecDeque<Option<Vec<Attachment>>>,
    /// The newest report of each tag, or for [`Tag::Groups`] all of them.
    reports: [Option<Vec<u8>>; Tag::COUNT],
    hung_up: bool,
}

const _: () = assert!(Attachment::MAX_PACKED < MAX_LEN);

impl ControlReader {
    pub(super) fn new(control: Control) -> Self {
        Self { control, attachments: VecDeque::new(), reports: Default::default(), hung_up: false }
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

    pub(super) fn has_report(&self, tag: Tag) -> bool {
        self.reports[tag as usize].is_some()
    }

    pub(super) fn take_report(&mut self, tag: Tag) -> Option<Vec<u8>> {
        self.reports[tag as usize].take()
    }

    fn read_one(&mut self) -> bool {
        let mut buffer = [0; MAX_LEN];
        let Ok(received) = self.control.receive(&mut buffer) else { return false };
        match &buffer[..received.len] {
            [] => self.hung_up = true,
            [tag, labels @ ..] if *tag == Tag::Attachments as u8 => {
                self.attachments.push_back(Attachment::unpack(labels, received.resources));
            }
            [tag, body @ ..] if *tag == Tag::Groups as u8 => {
                self.reports[Tag::Groups as usize].get_or_insert_default().extend(body);
            }
            [tag, body @ ..] => {
                self.reports.get_mut(usize::from(*tag)).map(|report| report.insert(body.to_vec()));
            }
        }
        !self.hung_up
    }
}
