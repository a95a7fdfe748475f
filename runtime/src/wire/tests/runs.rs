//! Vectors of numbers and strings, inline and as blobs.

use super::*;
use crate::wire::encoder::BLOB_SIZE;
use crate::wire::{Blob, encode_flat, encode_streaming};
use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};
use std::collections::VecDeque;

#[test]
fn every_number_crosses_at_every_size_however_it_is_written_and_read() {
    macro_rules! check {
        ($($type:ty)*) => {$(
            let edge = BLOB_SIZE / size_of::<$type>();
            for (codec, len) in CODECS.into_iter().flat_map(|codec| [0, 1, 2, edge - 1, edge, edge + 1].map(|len| (codec, len))) {
                let extremes = [<$type>::MIN, <$type>::MAX, 7 as $type];
                let vec: Vec<$type> = extremes.into_iter().cycle().take(len).collect();
                assert_eq!(packet(codec, &vec).blobs().len(), usize::from(len >= edge));
                assert_eq!(convert::<Vec<$type>>(codec, &vec[..]).unwrap(), vec);
                assert_eq!(convert::<VecDeque<$type>>(codec, &vec).unwrap(), vec);
                assert_eq!(convert::<Vec<$type>>(codec, &VecDeque::from(vec.clone())).unwrap(), vec);
                let mut flat = crate::wire::Packet::default();
                encode_flat(&mut flat, codec, &vec, 1 << 20).unwrap();
                assert!(flat.extras.is_none());
                assert_eq!(decode::<Vec<$type>>(codec, flat).unwrap(), vec);
            }
        )*};
    }
    check!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize f32 f64);
}

#[test]
fn a_blob_becomes_the_value_without_a_copy() {
    type Value = (Option<Vec<f32>>, String, Box<[u64]>);
    let value: Value = (Some(vec![0.5; 2000]), "é".repeat(3000), vec![9; 600].into());
    for codec in CODECS {
        let packet = packet(codec, &value);
        let blobs: Vec<_> = packet.blobs().iter().map(|blob| blob.as_bytes().as_ptr()).collect();
        let read: Value = decode(codec, packet).unwrap();
        let floats = read.0.as_ref().unwrap().as_ptr();
        assert_eq!(blobs, [floats.cast(), read.1.as_ptr(), read.2.as_ptr().cast()]);
        assert_eq!(read, value);
    }
}

#[test]
fn streamed_blobs_are_lent_in_order() {
    let value = (vec![1u16; 5000], vec![2u8; 10], vec![3i64; 5000]);
    for codec in CODECS {
        let (mut blobs, mut lent) = (Vec::new(), Vec::new());
        let mut sink = |number, run: &[u8]| {
            lent.push(run.as_ptr());
            blobs.extend(Blob::copy_of(number, run));
        };
        let mut packet = Packet::default();
        encode_streaming(&mut packet, codec, &value, usize::MAX, &mut sink).unwrap();
        assert_eq!(lent, [value.0.as_ptr().cast(), value.2.as_ptr().cast()]);
        packet.extras_mut().blobs = blobs;
        assert_eq!(decode::<(_, _, _)>(codec, packet.clone()).ok().as_ref(), Some(&value));
    }
}

#[test]
fn a_users_visitor_that_makes_a_vec_is_not_bypassed() {
    struct Doubled(Vec<u8>);
    struct Doubling;
    impl<'de> Visitor<'de> for Doubling {
        type Value = Vec<u8>;
        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("bytes")
        }
        fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Vec<u8>, A::Error> {
            std::iter::from_fn(|| seq.next_element::<u8>().transpose())
                .map(|n| Ok(n? * 2))
                .collect()
        }
    }
    impl<'de> Deserialize<'de> for Doubled {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_seq(Doubling).map(Self)
        }
    }
    for codec in CODECS {
        for len in [3, BLOB_SIZE] {
            assert_eq!(convert::<Doubled>(codec, &vec![2u8; len]).unwrap().0, vec![4; len]);
        }
    }
}

#[test]
fn a_run_of_another_number_is_converted_and_not_reinterpreted() {
    for codec in CODECS {
        assert_eq!(convert::<Vec<f32>>(codec, &vec![3u32; 2000]).unwrap(), [3.0; 2000]);
        assert!(convert::<Vec<u8>>(codec, &vec![-1i8; 2]).is_err());
    }
}

#[test]
fn a_blob_refuses_a_wrong_tag_or_size() {
    let floats = packet(Codec::Compact, &vec![0f32; BLOB_SIZE]).blobs()[0].number();
    assert_eq!(Blob::with_capacity(floats, 8).unwrap().missing(), 8);
    for (number, bytes) in [(0, 8), (15, 8), (floats, 7), (floats, usize::MAX - 3)] {
        assert!(Blob::with_capacity(number, bytes).is_none(), "{number} {bytes}");
    }
}
