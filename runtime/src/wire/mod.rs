//! How values become packets, and packets values.

mod attachment;
mod blob;
mod buffer;
mod bulk;
mod codec;
mod compact;
mod compound;
mod decoder;
mod depth;
mod embedded;
mod encoder;
mod frame;
mod items;
mod method;
mod msgpack;
mod packet;
mod record;
mod refusal;
#[cfg(test)]
mod tests;
mod token;

pub(crate) use attachment::Attachment;
pub(crate) use blob::Blob;
pub(crate) use buffer::Buffer;
pub use codec::{Codec, Message};
pub(crate) use codec::{decode, encode, encode_flat, encode_streaming};
pub(crate) use embedded::Embedded;
pub(crate) use frame::{Fault, Frame, Kind};
pub use method::Method;
pub(crate) use packet::{Extras, Packet};
#[cfg(feature = "tracing")]
pub(crate) use record::{Field, Level, TRACING_LEVELS, tracing_level};
pub(crate) use record::{Levels, Record, Site};
