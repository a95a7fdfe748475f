//! A value inside a message whose type the message's own type does not tell.

use super::Codec;
use super::decoder::Decoder;
use super::depth::Depth;
use super::encoder::Encoder;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;

/// A self-describing value as a byte string. Its attachments are those of the message in hand.
pub(crate) struct Embedded(Vec<u8>);

impl Embedded {
    pub(crate) fn of(value: &impl Serialize) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let mut encoder = Encoder::new(Codec::SelfDescribing, &mut bytes, u32::MAX as usize, None);
        let written = Depth::embed(|depth| {
            encoder.depth = depth;
            encoder.put_all(value)
        });
        written.map_err(|error| error.to_string())?;
        Ok(Self(bytes))
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, String> {
        let mut decoder = Decoder::new(Codec::SelfDescribing, &self.0, &mut []);
        let value = Depth::embed(|depth| {
            decoder.depth = depth;
            decoder.take_all()
        });
        value.map_err(|error| error.to_string())
    }
}

impl Serialize for Embedded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Embedded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_byte_buf(ByteString)
    }
}

struct ByteString;

impl de::Visitor<'_> for ByteString {
    type Value = Embedded;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an embedded value")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Embedded, E> {
        Ok(Embedded(bytes.to_vec()))
    }

    fn visit_byte_buf<E>(self, bytes: Vec<u8>) -> Result<Embedded, E> {
        Ok(Embedded(bytes))
    }
}
