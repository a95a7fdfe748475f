//! One call as the worker's generated code sees it.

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
    /// The weight of the items of all streams so far.
    streamed: u64,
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
        Self { frame, begun: true, ended: None, streamed: 0, codec, max_message, replies, cancel }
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
    pub fn stream(&mut self, items: impl Iterator<Item: Serialize>) -> Result<()> {
        self.stream_as(false, items)
    }

    /// As [`Self::stream`]. The monitor is woken when a stream opens, to withdraw it if its reader has
    /// left. That `can_wait` for a reader that stays.
    pub(crate) fn stream_as(
        &mut self,
        can_wait: bool,
        mut items: impl Iterator<Item: Serialize>,
    ) -> Result<()> {
        let start = self.streamed;
        self.frame.packet.clear();
        self.frame.packet.bytes.extend(start.to_le_bytes());
        self.send(Kind::Open, can_wait)?;
        loop {
            let Self { streamed, replies, cancel, .. } = &*self;
            let is_in_window = |taken: u64| streamed.saturating_sub(taken.max(start)) < WINDOW;
            let waited = replies.wait_for_reader(|taken| is_in_window(taken) || cancel.is_set());
            self.check(waited)?;
            if self.cancel.is_set() {
                return Err(Error::new(ErrorKind::Cancelled, "its caller withdrew the stream"));
            }
            let Some(item) = items.next() else { return Ok(()) };
            let size = self.encode(&item)?;
            self.streamed += item_weight(size, self.frame.packet.attachments().len());
            self.send(Kind::Item, false)?;
        }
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
        Ok(ahead + self.frame.packet.bytes.len())
    }

    #[inline]
    fn send(&mut self, kind: Kind, is_quiet: bool) -> Result<()> {
        self.frame.kind = kind;
        let sent = self.replies.send_as(is_quiet, &mut self.frame);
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

impl fmt::Debug for Incoming<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").field("method", &self.frame.method).finish_non_exhaustive()
    }
}

/// The user's struct, as the loop sees it.
pub(crate) trait Service {
    /// Reads the arguments of one call, runs it and replies.
    fn serve(&mut self, call: &mut Incoming<'_>) -> Result<()>;
}
