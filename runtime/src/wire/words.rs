//! Numbers that travel as one run of bytes.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::fmt;

/// Numbers that are copied whole, which is far quicker than to encode each of them.
pub(crate) struct Words<const N: usize>(pub(crate) [u64; N]);

struct Reader<const N: usize>;

impl<const N: usize> Serialize for Words<N> {
    #[inline]
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(self.0.map(u64::to_le_bytes).as_flattened())
    }
}

impl<'de, const N: usize> Deserialize<'de> for Words<N> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_bytes(Reader)
    }
}

impl<const N: usize> de::Visitor<'_> for Reader<N> {
    type Value = Words<N>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", size_of::<Words<N>>())
    }

    #[inline]
    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Words<N>, E> {
        match bytemuck::try_pod_read_unaligned::<[u64; N]>(bytes) {
            Ok(words) => Ok(Words(words.map(u64::from_le))),
            Err(_) => Err(E::invalid_length(bytes.len(), &self)),
        }
    }
}
