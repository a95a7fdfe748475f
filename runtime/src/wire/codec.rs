//! Encodes and decodes whole messages.

use super::decoder::Decoder;
use super::encoder::{Encoder, Sink};
use super::error::CodecError;
use super::scope::{Audience, Scope};
use super::{Blob, Packet, arrays};
use crate::error::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A value that can be sent to or from a worker.
///
/// Every type that is `Serialize + DeserializeOwned + Send + 'static` is one; there is nothing to
/// implement.
///
/// ```
/// use procworker::{Message, Spec, worker};
///
/// #[worker]
/// struct Cell<T: Message>(Option<T>);
///
/// #[worker]
/// impl<T: Message> Cell<T> {
///     pub fn replace(&mut self, value: T) -> Option<T> { self.0.replace(value) }
/// }
///
/// let cell = Spec::from_fn((), |()| Cell(Some(vec![0.5f32]))).spawn()?;
/// assert_eq!(cell.replace(vec![])?, Some(vec![0.5]));
/// # Ok::<(), procworker::Error>(())
/// ```
///
/// # What a codec refuses
///
/// A value arrives as its `Serialize` wrote it, or its call fails with `Codec`.
///
/// | A type with | Compact | Self-describing |
/// |---|---|---|
/// | `skip`, `default`, `rename`, `alias`, `transparent`, an iterator of unknown length | works | works |
/// | `skip_serializing_if`, `skip_serializing` or `skip_deserializing` on a named field | refused | works |
/// | `untagged`, `tag`, `flatten`, `serde_json::Value` | refused | works |
/// | a field of a tuple struct or variant that is skipped in one direction | refused | refused |
/// | two variants that serde gives one name | those are refused | those are refused |
/// | one name for writing and another for reading, with no `alias` | refused | as in JSON |
///
/// The self-describing codec keeps `Some(None)` apart from `None`, and tells types that it is human
/// readable.
///
/// A path need not be UTF-8, except where serde hides it from the codec: directly inside a wrapper such
/// as a `#[serde(transparent)]` struct or a `Mutex`, and inside an untagged or internally tagged enum
/// or a flattened field. Use an `OsString` there. Neither such a path nor an `OsString` can pass
/// between Unix and Windows.
///
/// A `SocketAddr` keeps its IPv6 scope id. A bare `SocketAddrV6` that has one is refused by the compact
/// codec, and a flow label by the self-describing one. The codec cannot see that inside such a wrapper
/// or a `Box`, so hold a `SocketAddr` there.
///
/// # Speed
///
/// Strings, vectors and slices of floats or of integers up to 64 bits, and those of arrays of 2 to 16
/// or of 32 such numbers, are copied as one block. An integer then takes its whole width. Inside an
/// untagged or tagged enum or a flattened field, serde reads them number by number.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent to or from a worker",
    label = "not `Serialize + DeserializeOwned + Send + 'static`",
    note = "derive `serde::Serialize` and `serde::Deserialize` for it, wrap a file or a socket in \
            `procworker::Fd`, or mark the method `#[worker(skip)]`",
    note = "for the error type of a `Result`, mark the method `#[worker(flatten)]`"
)]
pub trait Message: Serialize + DeserializeOwned + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Send + 'static> Message for T {}

/// How a message is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    /// Postcard: the reader's type says what comes next.
    Compact,
    /// MessagePack: the bytes do.
    SelfDescribing,
    /// The same bytes, for a reader whose types may be of another build. It refuses to pass over a field.
    BetweenBuilds,
}

/// All that decides how a message is written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    pub(crate) codec: Codec,
    pub(crate) audience: Audience,
    /// The most bytes that the message may have.
    pub(crate) limit: usize,
    /// Whether the message goes into a sandbox, and the answers to it come from one.
    pub(crate) is_for_sandbox: bool,
}

/// The blobs of a message. One is `None` if there was no memory for it.
pub(crate) type Copies = Vec<Option<Blob>>;

impl Codec {
    /// Undoes `as u8`.
    #[inline]
    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        [Self::Compact, Self::SelfDescribing, Self::BetweenBuilds].get(usize::from(byte)).copied()
    }
}

impl Format {
    #[inline]
    pub(crate) fn new(codec: Codec, audience: Audience, limit: usize) -> Self {
        Self { codec, audience, limit, is_for_sandbox: false }
    }

    pub(crate) fn for_anyone(codec: Codec, limit: usize) -> Self {
        Self::new(codec, Audience::ANYONE, limit)
    }

    /// The most memory that the answer to a message of this format may decode to.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        if self.is_for_sandbox { room_for(self.limit) } else { usize::MAX }
    }
}

/// The most memory that a message from a sandbox may decode to, if it may have `limit` bytes.
pub(crate) fn room_for(limit: usize) -> usize {
    limit.saturating_mul(2).saturating_add(16 << 20)
}

/// Encodes a value of at most `limit` bytes.
pub(crate) fn encode<T: Serialize + ?Sized>(
    codec: Codec,
    value: &T,
    limit: usize,
) -> Result<Packet> {
    let mut packet = Packet::default();
    encode_into(&mut packet, &Format::for_anyone(codec, limit), value)?;
    Ok(packet)
}

/// Like [`encode`], into a packet that is empty.
#[inline]
pub(crate) fn encode_into<T: Serialize + ?Sized>(
    packet: &mut Packet,
    format: &Format,
    value: &T,
) -> Result<()> {
    let mut blobs = None;
    encode_streaming(packet, format, value, &mut keeper_of(&mut blobs))?;
    match blobs {
        None => Ok(()),
        Some(blobs) => add_blobs(packet, blobs),
    }
}

/// A sink that copies each blob. It is made here so that it is compiled once, not for each type.
#[inline]
fn keeper_of(blobs: &mut Option<Copies>) -> impl FnMut(u8, &[u8]) {
    |number, run| blobs.get_or_insert_default().push(Blob::copy_of(number, run))
}

pub(crate) fn add_blobs(packet: &mut Packet, blobs: Copies) -> Result<()> {
    let no_memory = || Error::new(ErrorKind::TooLarge, "no memory for a copy of the message");
    packet.extras_mut().blobs = blobs.into_iter().collect::<Option<_>>().ok_or_else(no_memory)?;
    Ok(())
}

/// Like [`encode_into`], but lends each blob to `sink`, in order, with the tag of its element type.
///
/// After an error, what the sink was given belongs to no message.
#[inline]
pub(crate) fn encode_streaming<T: Serialize + ?Sized>(
    packet: &mut Packet,
    format: &Format,
    value: &T,
    sink: &mut dyn FnMut(u8, &[u8]),
) -> Result<()> {
    encode_message(packet, format, value, Some(sink))
}

/// Like [`encode_into`], but makes no blobs. The `limit` must fit in 32 bits.
#[inline]
pub(crate) fn encode_flat<T: Serialize>(
    packet: &mut Packet,
    codec: Codec,
    value: &T,
    limit: usize,
) -> Result<()> {
    encode_message(packet, &Format::for_anyone(codec, limit), value, None)
}

#[inline]
fn encode_message<T: Serialize + ?Sized>(
    packet: &mut Packet,
    format: &Format,
    value: &T,
    sink: Option<Sink<'_>>,
) -> Result<()> {
    let scope = Scope::encoding(format.audience, format.codec);
    let encoder = Encoder::new(format.codec, &mut packet.bytes, format.limit, sink);
    encoder.put_all(value).map_err(CodecError::in_encoding)?;
    if scope.finish(packet) && format.is_for_sandbox {
        return packet.check_fit_for_sandbox();
    }
    Ok(())
}

/// Decodes a packet that may hold anything at all.
pub(crate) fn decode<T: DeserializeOwned>(codec: Codec, mut packet: Packet) -> Result<T> {
    decode_from(codec, &mut packet)
}

/// Like [`decode`]. The packet is left without its extras.
#[inline]
pub(crate) fn decode_from<T: DeserializeOwned>(codec: Codec, packet: &mut Packet) -> Result<T> {
    decode_within(codec, packet, usize::MAX)
}

/// Like [`decode_from`], for a value that may take only so much `room`, beside its text and its runs of numbers.
#[inline]
pub(crate) fn decode_within<T: DeserializeOwned>(
    codec: Codec,
    packet: &mut Packet,
    room: usize,
) -> Result<T> {
    // An array of floats needs no decoder. To give all small messages a way of their own would
    // compile each of their types twice, and slow a release build by up to a fifth.
    if const { arrays::may_be_floats::<T>() }
        && packet.extras.is_none()
        && let Some(floats) = arrays::as_lone_floats(codec, &packet.bytes)
    {
        return Ok(floats);
    }
    let scope = Scope::decoding();
    let mut blobs = packet.extras.take().map(|extras| scope.offer(extras));
    let mut decoder = Decoder::new(codec, &packet.bytes, blobs.as_deref_mut().unwrap_or_default());
    decoder.room = room;
    decoder.take_all().map_err(CodecError::in_decoding)
}
