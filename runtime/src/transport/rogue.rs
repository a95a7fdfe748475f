//! Plays a worker that has been taken over: it writes any chunk, control message or byte that its process can.
#![allow(unsafe_code)]

use super::attachments::AttachmentSender;
use super::buffers::Mark;
use super::frames::{ATTACHMENTS, RingSender};
use super::region::{Layout, Ring};
use super::ring::{MAX_CHUNK, Tag};
use super::{Region, Replies};
use crate::sync::lock;
use crate::sys::report;
use crate::sys::{Control, Resource, SharedMemory};
use crate::wait::SLEEPING;
use crate::wire::Kind;
use serde::{Deserialize, Serialize};
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// One thing that a rogue does. In postcard most bytes mean one of these, which suits a fuzzer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Act {
    /// A chunk with these bytes, each of them so many more times.
    Chunk(Tag, Vec<u8>, u8),
    /// A reply whose value says how many answers have come before it: `[STAMP, count]`.
    Stamp,
    /// Overwrites memory, counting from the start of the replies' ring or else of it all.
    Scribble(bool, u16, Vec<u8>),
    /// Says how many requests it has begun.
    Begun(u8),
    Mail(Vec<u8>, Vec<Thing>),
    /// Gives the next frame an attachment of this kind, with these words.
    Attach(u64, [u64; 2], Option<Thing>),
    Print(Vec<u8>),
    Close(u8),
    /// Does the act before it again, until it is killed.
    Forever,
    Hang,
    Exit(u8),
}

/// What a descriptor leads to. Memory has so many pages.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Thing {
    Pipe,
    Writable(u8),
    Sealed(u8),
}

pub(crate) const STAMP: u64 = 0x7E57_57A4_7E57_57A4;
/// The offset of the flag by which a worker says that it has waited for the user's quota.
#[cfg(test)]
pub(crate) const HELD_UP: u16 = std::mem::offset_of!(Layout, held_up) as u16;

/// Plays scripts. It holds the lock on the ring of answers, so the worker's own loop and logger wait until it is
/// dropped.
pub(crate) struct Rogue<'a> {
    replies: &'a Replies,
    sender: MutexGuard<'a, RingSender>,
    control: Control,
    region: Region,
    answers: u64,
}

impl<'a> Rogue<'a> {
    pub(crate) fn new(replies: &'a Replies) -> Self {
        let sender = lock(&replies.sender);
        let AttachmentSender::Worker(control, region, _) = &sender.attachments else {
            panic!("only a process can be taken over")
        };
        Self { replies, control: control.clone(), region: region.clone(), sender, answers: 0 }
    }

    /// Plays `script`. True if that has answered any call.
    pub(crate) fn play(mut self, script: &[Act]) -> bool {
        let mut before = &Act::Hang;
        for act in script {
            while let Act::Forever = act {
                self.act(before);
            }
            self.act(act);
            before = act;
        }
        self.answers > 0
    }

    fn act(&mut self, act: &Act) {
        match act {
            Act::Chunk(tag, bytes, more) => self.push(*tag, &bytes.repeat(1 + usize::from(*more))),
            Act::Stamp => {
                let value = postcard::to_stdvec(&[STAMP, self.answers]).expect("it is plain data");
                self.push((Kind::Reply as u8, 0), &value);
            }
            Act::Scribble(in_replies, offset, bytes) => {
                let replies = std::mem::offset_of!(Layout, rings) + size_of::<Ring>();
                let start = usize::from(*in_replies) * replies + usize::from(*offset);
                for (place, byte) in self.memory()[start..].iter().zip(bytes) {
                    place.store(*byte, SeqCst);
                }
            }
            Act::Begun(count) => _ = self.region.begin((*count).into()),
            Act::Mail(bytes, things) => self.mail(bytes, things),
            Act::Attach(kind, [first, second], thing) => {
                let variant = match thing {
                    None => 0,
                    Some(Thing::Pipe) => 1,
                    Some(_) => 2,
                };
                let label = [*kind, *first, *second, variant];
                self.mail(
                    &report::Tag::Attachments.with(bytemuck::bytes_of(&label)),
                    thing.as_slice(),
                );
                self.push((ATTACHMENTS, 0), &[Mark::Sent.to_byte()]);
            }
            Act::Print(bytes) => _ = nix::unistd::write(std::io::stdout(), bytes),
            // SAFETY: whatever uses the descriptor afterwards only fails.
            Act::Close(fd) => _ = unsafe { nix::libc::close((fd % 16).into()) },
            Act::Forever | Act::Hang => std::thread::sleep(Duration::MAX),
            Act::Exit(code) => crate::sys::fork::exit((*code).into()),
        }
        self.region.reply_signal.notify(SLEEPING);
        self.replies.announce();
    }

    /// Writes a chunk, or gives up if the ring stays full for a moment.
    fn push(&mut self, tag: Tag, bytes: &[u8]) {
        let began = Instant::now();
        while self.sender.ring.push(tag, &bytes[..bytes.len().min(MAX_CHUNK)]) == Ok(false) {
            if began.elapsed() > Duration::from_millis(20) {
                return;
            }
            self.replies.announce();
            std::thread::yield_now();
        }
        self.answers += u64::from(Kind::from_byte(tag.0).is_some_and(Kind::ends_call));
    }

    fn mail(&self, bytes: &[u8], things: &[Thing]) {
        let resources = Vec::from_iter(things.iter().filter_map(|thing| thing.make().ok()));
        let _ = self.control.send(bytes, &Vec::from_iter(&resources));
    }

    fn memory(&self) -> &[AtomicU8] {
        // SAFETY: all of a layout may be changed through a shared reference, and any bytes are valid in it.
        unsafe { std::slice::from_raw_parts((&raw const *self.region).cast(), size_of::<Layout>()) }
    }
}

impl Thing {
    fn make(self) -> std::io::Result<Resource> {
        let bytes = |pages: u8| usize::from(pages) << 12;
        let memory = match self {
            Self::Pipe => return Ok(std::io::pipe()?.0.into()),
            Self::Writable(pages) => SharedMemory::create(c"rogue", bytes(pages))?,
            Self::Sealed(pages) => SharedMemory::sealed(&vec![1; bytes(pages)])?,
        };
        memory.resource.try_clone()
    }
}
