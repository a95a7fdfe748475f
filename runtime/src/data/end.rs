//! What both ends of a channel have: the queue, and the rule for the codec of its values.
//!
//! Each value ends with a byte that names its codec, since the senders may be of several builds. A *foreign*
//! end is one whose type of value may differ from that of the channel's maker. It reads and writes only values
//! that describe themselves.

use super::queue::{MAX_PACKET, PacketQueue};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::Build;
use crate::wire::{self, Codec, Message, Packet, scope};
use serde::{Deserialize, Serialize};
use std::any::type_name;

#[derive(Serialize, Deserialize)]
pub(super) struct End {
    pub(super) queue: PacketQueue,
    /// The codec that the channel was made with.
    codec: Codec,
    /// The id of the build that has made the channel.
    build: u64,
    /// What [`kind_of_values`] gave in that build.
    values: u64,
    #[serde(skip)]
    is_foreign: bool,
}

impl End {
    pub(super) fn new<T>(queue: PacketQueue, codec: Codec) -> Self {
        let build = Build::own().id;
        Self { queue, codec, build, values: kind_of_values::<T>(), is_foreign: false }
    }

    /// Prepares for a receiver to go in the message that is being encoded.
    pub(super) fn see_receiver_off(&self) {
        if scope::is_between_builds() && self.queue.is_empty() {
            self.queue.ask_for_descriptions();
        }
    }

    /// Makes an end that has just been decoded a sender of `T`s.
    pub(super) fn into_sender<T>(self) -> Self {
        // A type that is made only of std's types is encoded alike in every build.
        let is_alike =
            wire::names_only_std(type_name::<T>()) && self.values == kind_of_values::<T>();
        Self { is_foreign: self.build != Build::own().id && !is_alike, ..self }
    }

    /// Makes such an end a receiver of `T`s. It fails if the receiver could not read what it is sent.
    pub(super) fn into_receiver<T>(self) -> Result<Self> {
        let end = self.into_sender::<T>();
        if end.is_foreign && end.codec == Codec::Compact && !end.queue.wants_descriptions() {
            return Err(undescribed::<T>());
        }
        Ok(end)
    }

    /// Writes `value` to a `packet` that is empty.
    #[inline]
    pub(super) fn encode<T: Message>(&self, value: &T, packet: &mut Packet) -> Result<()> {
        let codec = if self.is_foreign {
            Codec::BetweenBuilds
        } else if self.queue.wants_descriptions() {
            Codec::SelfDescribing
        } else {
            self.codec
        };
        wire::encode_flat(packet, codec, value, MAX_PACKET)?;
        packet.bytes.push(codec as u8);
        Ok(())
    }

    /// Undoes [`Self::encode`].
    #[inline]
    pub(super) fn decode<T: Message>(&self, packet: &mut Packet) -> Result<T> {
        let codec = match packet.bytes.pop().and_then(Codec::from_byte) {
            Some(Codec::Compact) if self.is_foreign => return Err(undescribed::<T>()),
            Some(_) if self.is_foreign => Codec::BetweenBuilds,
            Some(codec) => codec,
            None => return Err(Error::new(ErrorKind::Protocol, "a channel's memory is damaged")),
        };
        wire::decode_from(codec, packet)
    }
}

fn kind_of_values<T>() -> u64 {
    wire::portable_kind_of::<*const T>("channel")
}

#[cold]
fn undescribed<T>() -> Error {
    let cause = format!(
        "another program has written this channel's values for a type that may not be this one's `{}`; \
         pass the receiver before anything is sent, or make it with `self_describing_channel`",
        wire::without_paths(type_name::<T>())
    );
    Error::new(ErrorKind::Codec, cause)
}
