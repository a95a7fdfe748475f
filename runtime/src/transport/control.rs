//! Sorts what comes on the `Control` beside the rings: attachments, and the worker's reports.

use super::region::CELLS;
use crate::error::ErrorKind;
use crate::sys::report::{MAX_LEN, Tag};
use crate::sys::{Control, OUT_OF_RESOURCES, Resource};
use crate::wire::{Attachment, Corruption, Fault};
use std::collections::VecDeque;
use std::fmt;

/// Reads a `Control`, and keeps the attachments and reports that nobody has taken yet.
#[derive(Debug)]
pub(crate) struct ControlReader {
    control: Control,
    attachments: VecDeque<Arrival>,
    /// The newest report of each tag, or for [`Tag::Groups`] all of them.
    reports: [Option<Vec<u8>>; Tag::COUNT],
    /// The listener of the worker's seccomp filter, which has come with its first [`Tag::Confined`].
    pub(crate) listener: Option<Resource>,
    /// The judge of attachments, if the worker is in a sandbox.
    pub(super) screen: Option<Box<dyn Screen>>,
    /// Set once a worker in a sandbox has sent more than an honest one would. Nothing is read after that.
    pub(super) flood: Option<Corruption>,
    hung_up: bool,
}

/// Decides which attachments a worker in a sandbox may send, before anything is done with them.
pub(crate) trait Screen: fmt::Debug + Send {
    /// Takes the place of [`Attachment::unpack`]. A fault takes the place of the frame.
    fn admit(&self, labels: &[u8], resources: Vec<Resource>) -> Result<Vec<Attachment>, Fault>;
}

/// The attachments of one frame.
#[derive(Debug)]
struct Arrival {
    attachments: Result<Vec<Attachment>, Fault>,
    has_resources: bool,
}

const _: () = assert!(Attachment::MAX_PACKED < MAX_LEN);

/// More messages than a socket holds. A worker that goes on sending meanwhile rings the doorbell again.
const MOST_READ_AT_ONCE: usize = 1024;

impl ControlReader {
    pub(super) fn new(control: Control) -> Self {
        Self {
            control,
            attachments: VecDeque::new(),
            reports: Default::default(),
            listener: None,
            screen: None,
            flood: None,
            hung_up: false,
        }
    }

    /// The attachments of the next frame that has any; `None` if they were never sent.
    pub(super) fn take_attachments(&mut self) -> Option<Result<Vec<Attachment>, Fault>> {
        self.read_while(|reader| reader.attachments.is_empty());
        Some(self.attachments.pop_front()?.attachments)
    }

    /// Reads all that has come. False once the other side has closed its end.
    pub(super) fn read_all(&mut self) -> bool {
        self.read_while(|_| true);
        !self.hung_up
    }

    pub(crate) fn has_report(&self, tag: Tag) -> bool {
        self.reports[tag as usize].is_some()
    }

    pub(crate) fn take_report(&mut self, tag: Tag) -> Option<Vec<u8>> {
        self.reports[tag as usize].take()
    }

    fn read_while(&mut self, wants_more: impl Fn(&Self) -> bool) {
        for _ in 0..MOST_READ_AT_ONCE {
            if self.flood.is_some() || !wants_more(self) || !self.read_one() {
                return;
            }
        }
    }

    /// Reads and files one message. False if there was none, or the other side has hung up.
    fn read_one(&mut self) -> bool {
        let mut buffer = [0; MAX_LEN];
        let Ok(received) = self.control.receive(&mut buffer) else { return false };
        let mut resources = received.resources;
        match &buffer[..received.len] {
            [] => self.hung_up = true,
            [tag, labels @ ..] if *tag == Tag::Attachments as u8 => self.unpack(labels, resources),
            [tag] if *tag == Tag::Confined as u8 && !self.has_report(Tag::Confined) => {
                self.reports[Tag::Confined as usize] = Some(Vec::new());
                self.listener = resources.pop();
            }
            _ if !resources.is_empty() => self.note_flood(),
            // A worker in a sandbox starts no process, and must not have others reaped.
            [tag, ..] if *tag == Tag::Groups as u8 && self.screen.is_some() => {}
            [tag, body @ ..] if *tag == Tag::Groups as u8 => {
                self.reports[Tag::Groups as usize].get_or_insert_default().extend(body);
            }
            [tag, body @ ..] => {
                if let Some(report) = self.reports.get_mut(usize::from(*tag)) {
                    *report = Some(body.to_vec());
                }
            }
        }
        !self.hung_up
    }

    fn unpack(&mut self, labels: &[u8], resources: Vec<Resource>) {
        let has_resources = !resources.is_empty();
        let attachments = match &self.screen {
            Some(screen) => screen.admit(labels, resources),
            None => Attachment::unpack(labels, resources).ok_or_else(no_room),
        };
        // An honest worker stays within both bounds: each arrival has a chunk in the ring, and a sender of
        // resources waits until its last ones are taken.
        let unclaimed = || self.attachments.iter().filter(|arrival| arrival.has_resources).count();
        if self.attachments.len() > CELLS || (has_resources && unclaimed() > 1) {
            self.note_flood();
        }
        self.attachments.push_back(Arrival { attachments, has_resources });
    }

    fn note_flood(&mut self) {
        if self.screen.is_some() {
            self.flood = Some(Corruption("attachments came that belong to no message"));
        }
    }
}

/// The fault for a frame whose resources this process could not take.
pub(super) fn no_room() -> Fault {
    let cause = format!("the receiver has no room for what the message holds: {OUT_OF_RESOURCES}");
    Fault::new(ErrorKind::Codec, cause)
}
