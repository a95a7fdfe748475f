//! One call as the worker's generated code sees it.

use crate::error::Result;
use crate::transport::Replies;
use crate::wire::{self, Codec, Frame, Packet};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt;

/// One call, on the worker's side.
pub struct Incoming<'a> {
    /// The request, whose packet holds the arguments and then the result.
    pub(super) frame: Frame,
    /// Whether the arguments were read, so that the user's code may have run.
    pub(super) begun: bool,
    pub(super) codec: Codec,
    pub(super) max_message: usize,
    pub(super) replies: &'a Replies,
}

impl Incoming<'_> {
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
        let Self { codec, max_message, .. } = *self;
        // If the transport has ended, sending the rest of the reply will find that too.
        let mut sink = |number, bytes: &[u8]| _ = self.replies.send_blob(number, bytes);
        self.frame.packet.clear();
        wire::encode_streaming(&mut self.frame.packet, codec, value, max_message, &mut sink)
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
