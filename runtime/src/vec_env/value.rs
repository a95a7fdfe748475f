//! Options and attributes, whose types the caller and the environment agree on at run time.

use crate::error::{Error, ErrorKind, Result};
use crate::wire::{self, Codec, Packet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Plain data of any serde type. Its reader chooses the type, as for a piece of JSON.
///
/// From Python, a dict can be read as a struct or a map, a list or an array as a `Vec`, and a string as the
/// variant of that name.
///
/// ```
/// use procworker::vec_env::Value;
///
/// let value = Value::new(&[1, 2])?;
/// assert_eq!(value.get::<Vec<f64>>()?, [1.0, 2.0]);
/// assert!(value.get::<String>().is_err());
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Value(Vec<u8>);

impl Value {
    /// Encodes `value`.
    ///
    /// # Errors
    /// `Codec` if it holds anything but plain data, such as an `Fd`.
    pub fn new<T: Serialize>(value: &T) -> Result<Self> {
        let mut packet = Packet::default();
        wire::encode_flat(&mut packet, Codec::SelfDescribing, value, usize::MAX)?;
        if packet.extras.is_some() {
            return Err(Error::new(ErrorKind::Codec, "a `Value` holds only plain data"));
        }
        Ok(Self(packet.bytes))
    }

    /// Reads it as a `T`.
    ///
    /// # Errors
    /// `Codec` if it does not fit that type.
    pub fn get<T: DeserializeOwned>(&self) -> Result<T> {
        wire::decode(Codec::SelfDescribing, self.0.clone().into())
    }
}
