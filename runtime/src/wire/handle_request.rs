//! The calls that can be made on [`Object::Handle`](super::Object::Handle).

use super::{CallNumber, CallingThread, Codec, Frame};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What the holder of a passed proxy can ask of the process that owns the worker.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum HandleRequest {
    Status,
    Workers,
    Resize(usize),
    Watch,
    Kill,
    Restart,
    Reload,
    /// Holds the limit of `with_timeout`.
    Save(Option<Duration>),
    /// Holds the limit of `with_timeout`.
    Fork(Option<Duration>),
    Stop(Duration),
    StackTrace,
    Output,
    Pin,
    /// Is answered once all that was sent before has been acted on.
    Ping,
    /// As `Ping`, and it also waits until there is room for another call.
    Room,
    /// Says that the reader of a `stream` waits for another `call`.
    ReaderWaits {
        stream: CallNumber,
        call: CallNumber,
    },
    /// Says that a `thread` waits for a `call` in the midst of a callback.
    CallbackWaits {
        thread: CallingThread,
        call: CallNumber,
    },
}

impl HandleRequest {
    /// The codec of the answers, which have none of the user's types.
    pub(crate) const CODEC: Codec = Codec::Compact;

    pub(crate) fn to_frame(&self) -> Frame {
        Frame::call(0, postcard::to_stdvec(self).expect("it is plain data").into())
    }

    pub(crate) fn from_frame(frame: &Frame) -> Option<Self> {
        postcard::from_bytes(&frame.packet.bytes).ok()
    }

    /// Whether its answer takes too long to spin for.
    pub(crate) fn is_slow(&self) -> bool {
        !matches!(self, Self::Ping | Self::Room)
    }
}
