//! How values become packets, and packets values.

mod address;
mod arrays;
mod attachment;
mod blob;
mod buffer;
mod bulk;
mod codec;
mod compact;
mod compound;
mod decoder;
mod depth;
mod deserializer;
mod embedded;
mod encoder;
mod error;
mod fault;
mod frame;
mod handle_request;
mod items;
mod method;
mod msgpack;
mod packet;
mod path;
mod pieces;
mod record;
mod sequence;
mod serializer;
#[cfg(test)]
mod tests;
mod token;
mod whole_error;
mod window;

pub(crate) use attachment::{Attachment, Cargo, ProxyMark, kind_of};
pub(crate) use blob::{Blob, RawBytes};
pub(crate) use buffer::{Buffer, DropListener};
pub use codec::{Codec, Message};
pub(crate) use codec::{decode, decode_from, encode, encode_flat, encode_into, encode_streaming};
pub(crate) use embedded::Embedded;
pub(crate) use fault::{Corruption, Fault};
pub(crate) use frame::{CallNumber, Frame, Header, Kind, Object, SpareFrame, Terms, Withdrawal};
pub(crate) use handle_request::HandleRequest;
pub use method::Method;
pub(crate) use packet::{Extras, Packet};
pub(crate) use pieces::{FrameReader, FrameWriter, Part, Piece};
pub(crate) use record::{Field, Levels, Record, Site};
#[cfg(feature = "tracing")]
pub(crate) use record::{Level, TRACING_LEVELS, tracing_level};
pub(crate) use whole_error::WholeError;
pub(crate) use window::{WINDOW, item_weight};
