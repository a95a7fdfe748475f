//! One call as the worker's generated code sees it.

use super::{Pace, lending};
use crate::error::{Error, ErrorKind, Result};
use crate::transport::{CancelFlag, Ended, Replies};
use crate::wire::{self, Codec, Frame, Kind, Packet, WINDOW, item_weight};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt;

/// One call, on the worker's side.
pub struct Incoming<'a> {
    /// The request, whose packet holds the arguments and then the result.
    pub(super) frame: Frame,
    /// Whether the arguments were read, so that the user's code may have run.
    pub(super) begun: bool,
    /// Why the worker cannot go on, if a stream has found that.
    pub(super) ended: Option<Ended>,
    codec: Codec,
    max_message: usize,
    replies: &'a Replies,
    cancel: CancelFlag,
}

impl<'a> Incoming<'a> {
    pub(super) fn new(
        codec: Codec,
        max_message: usize,
        replies: &'a Replies,
        cancel: CancelFlag,
    ) -> Self {
        let frame = Frame::default();
        Self { frame, begun: true, ended: None, codec, max_message, replies, cancel }
    }

    /// Reads the tuple of arguments.
    ///
    /// # Errors
    /// If they cannot be decoded.
    #[inline]
    pub fn args<A: DeserializeOwned>(&mut self) -> Result<A> {
        self.begun = false;
        let args = wire::decode_from(self.codec, &mut self.frame.packet);
        self.frame.packet.clear();
        self.begun = args.is_ok();
        args
    }

    /// Sets the result, which is sent when the call returns.
    ///
    /// # Errors
    /// If it cannot be encoded.
    #[inline]
    pub fn reply<R: Serialize + ?Sized>(&mut self, value: &R) -> Result<()> {
        self.encode(value).map(drop)
    }

    /// Sends each item, for as long as the caller wants them.
    ///
    /// # Errors
    /// If one cannot be encoded, or the stream is cancelled.
    pub fn stream(&mut self, items: impl Iterator<Item: Serialize>, pace: Pace) -> Result<()> {
        self.open(pace)?;
        // The monitor withdraws the stream if its reader has left already.
        self.replies.announce();
        self.send_items(items, pace)
    }

    /// As [`Self::stream`], for a stream that runs ahead of a reader who is sure to stay.
    pub(crate) fn stream_quietly(&mut self, items: impl Iterator<Item: Serialize>) -> Result<()> {
        self.open(Pace::Ahead)?;
        self.send_items(items, Pace::Ahead)
    }

    fn open(&mut self, pace: Pace) -> Result<()> {
        self.frame.packet.clear();
        self.frame.packet.bytes.extend(first_credit(pace).to_le_bytes());
        self.send(Kind::Open)
    }

    fn send_items(&mut self, mut items: impl Iterator<Item: Serialize>, pace: Pace) -> Result<()> {
        let call = self.frame.call;
        let mut streamed = 0;
        loop {
            let waited = self.replies.wait_for_reader(call, |credit| {
                streamed < credit.max(first_credit(pace)) || self.cancel.is_set()
            });
            self.check(waited)?;
            let item = if self.cancel.is_set() { None } else { items.next() };
            let Some(item) = item else { break };
            let size = self.encode(&item)?;
            streamed += item_weight(size, self.frame.packet.attachments());
            self.send(Kind::Item)?;
        }
        // An iterator may end because it has seen the cancel, and must not pass for whole then.
        if self.cancel.is_set() {
            return Err(Error::new(ErrorKind::Cancelled, "its caller withdrew the stream"));
        }
        Ok(())
    }

    /// Puts `value` in the packet, and gives its size. Its blobs are sent ahead.
    #[inline]
    fn encode<R: Serialize + ?Sized>(&mut self, value: &R) -> Result<usize> {
        let (codec, max_message, mut ahead) = (self.codec, self.max_message, 0);
        let mut sink = |number, bytes: &[u8]| {
            ahead += bytes.len();
            // If the transport has ended, sending the rest of the frame will find that too.
            let _ = self.replies.send_blob(number, bytes);
        };
        self.frame.packet.clear();
        wire::encode_streaming(&mut self.frame.packet, codec, value, max_message, &mut sink)?;
        lending::give_out(&self.frame.packet);
        Ok(ahead + self.frame.packet.bytes.len())
    }

    #[inline]
    fn send(&mut self, kind: Kind) -> Result<()> {
        self.frame.kind = kind;
        let sent = self.replies.send(&mut self.frame);
        self.frame.packet.clear();
        self.check(sent)
    }

    #[inline]
    fn check(&mut self, outcome: Result<(), Ended>) -> Result<()> {
        self.ended = outcome.err();
        outcome.map_err(|_| Error::new(ErrorKind::Stopped, "its caller is gone"))
    }

    /// The arguments, while they have not been read.
    pub(crate) fn packet(&self) -> &Packet {
        &self.frame.packet
    }

    /// The id of the method or constructor.
    #[inline]
    pub(crate) fn method(&self) -> u16 {
        self.frame.method
    }
}

fn first_credit(pace: Pace) -> u64 {
    match pace {
        Pace::OnDemand => 0,
        Pace::Ahead => WINDOW,
    }
}

impl fmt::Debug for Incoming<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").field("method", &self.frame.method).finish_non_exhaustive()
    }
}

/// The user's struct, as the loop sees it.
pub(crate) trait Callee {
    /// Reads the arguments of one call, runs it and replies.
    fn serve(&mut self, call: &mut Incoming<'_>) -> Result<()>;
}
