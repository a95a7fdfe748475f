//! Plays a worker that writes any chunks and scribbles on its memory, against a real caller's end.

use super::attachments::between_threads;
use super::frames::{RingReceiver, SLACK};
use super::region::{Layout, Ring};
use super::ring::{Direction, MAX_CHUNK, Tag, Writer};
use super::{CallerEnd, Region};
use crate::sys::Control;
use crate::wait::Step;
use crate::wire::Frame;
use serde::Deserialize;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::task::Waker;

/// A script is a row of these, in postcard, where most bytes mean something.
#[derive(Deserialize)]
enum Act<'a> {
    /// A chunk with these bytes, each of them so many more times.
    Chunk(Tag, &'a [u8], u8),
    /// So many chunks of this length, to go round the ring and to reach the limit.
    Flood(Tag, u16, u8),
    /// Overwrites memory, counting from the start of the replies' ring or else of it all.
    Scribble(bool, u16, &'a [u8]),
    Mail(&'a [u8]),
    Call(u16, u8),
    TakeCalls,
    Poll,
    Audit,
}

const LIMIT: usize = 1000;
const REPLIES: usize = std::mem::offset_of!(Layout, rings) + size_of::<Ring>();

/// Gives `hear` each frame that reaches the caller.
pub(crate) fn replay(mut script: &[u8], mut hear: impl FnMut(Frame)) {
    let (region, memory) = Region::create().unwrap();
    let [ours, theirs] = Control::pair().unwrap();
    let memory = File::from(memory.resource.try_clone().unwrap());
    let mut caller = CallerEnd::new(region.clone(), ours, Waker::noop().clone(), LIMIT);
    let mut calls =
        RingReceiver::new(region.clone(), Direction::Requests, between_threads().1, LIMIT);
    let mut replies = Writer::new(region, Direction::Replies);
    let mut poll = |caller: &mut CallerEnd| loop {
        let mut frame = Frame::default();
        match caller.receive(&mut frame) {
            Step::Idle => break,
            Step::Moved => {}
            Step::Done(()) => {
                assert!(frame.packet.size() <= LIMIT + SLACK + MAX_CHUNK);
                assert!(frame.packet.blobs().iter().all(|blob| blob.missing() == 0));
                hear(frame);
            }
        }
    };
    while let Ok((act, rest)) = postcard::take_from_bytes(script) {
        script = rest;
        match act {
            Act::Chunk(tag, bytes, more) => {
                let bytes = bytes.repeat(1 + usize::from(more));
                _ = replies.push(tag, &bytes[..bytes.len().min(MAX_CHUNK)]);
            }
            Act::Flood(tag, len, count) => {
                let bytes = vec![1; MAX_CHUNK.min(len.into())];
                for _ in 0..count {
                    if replies.push(tag, &bytes) == Ok(false) {
                        poll(&mut caller);
                    }
                }
            }
            Act::Scribble(in_replies, offset, bytes) => {
                let offset = usize::from(in_replies) * REPLIES + usize::from(offset);
                _ = memory.write_at(bytes, offset as u64);
            }
            Act::Mail(bytes) => _ = theirs.send(bytes, &[]),
            Act::Call(len, count) => {
                for _ in 0..count % 16 {
                    if caller.unsent() == 0 {
                        caller.send(&mut Frame::call(0, vec![1; len.into()].into()));
                    }
                }
            }
            Act::TakeCalls => {
                while matches!(calls.read(&mut Frame::default()), Ok(Step::Moved | Step::Done(_))) {
                }
            }
            Act::Poll => poll(&mut caller),
            Act::Audit => caller.audit(),
        }
    }
    poll(&mut caller);
}
