//! Tests of the codec as a whole, and what they share.

mod attributes;
mod builds;
mod floats;
mod limits;
mod properties;
mod runs;

use super::{Codec, Packet, decode, encode};
use crate::error::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt::Debug;

const CODECS: [Codec; 2] = [Codec::Compact, Codec::SelfDescribing];

fn packet(codec: Codec, value: &(impl Serialize + ?Sized)) -> Packet {
    encode(codec, value, usize::MAX).unwrap()
}

fn convert<T: DeserializeOwned>(codec: Codec, value: &(impl Serialize + ?Sized)) -> Result<T> {
    decode(codec, encode(codec, value, usize::MAX)?)
}

#[track_caller]
fn assert_round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    for codec in CODECS {
        assert_eq!(&convert::<T>(codec, value).unwrap(), value, "{codec:?}");
    }
}
