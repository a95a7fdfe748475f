//! Vectors of numbers and strings, inline and as blobs.

use super::*;
use crate::wire::encoder::BLOB_SIZE;
use crate::wire::{Blob, Format, encode_flat, encode_streaming};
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
        let mut blobs = Vec::new();
        let mut lent = Vec::new();
        let mut sink = |number, run: &[u8]| {
            lent.push(run.as_ptr());
            blobs.extend(Blob::copy_of(number, run));
        };
        let mut packet = Packet::default();
        encode_streaming(&mut packet, &Format::for_anyone(codec, usize::MAX), &value, &mut sink)
            .unwrap();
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
fn small_arrays_cross_as_one_run_however_they_are_read() {
    macro_rules! check {
        ($($type:ty, $width:literal, $is_small:literal;)*) => {$(
            for (codec, len) in CODECS.into_iter().flat_map(|codec| [0, 63, 64, 3000].map(|len| (codec, len))) {
                let rows = Vec::from_iter((0..len).map(|row| std::array::from_fn::<_, $width, _>(|at| (row + at) as $type)));
                let packet = packet(codec, &rows);
                assert!(len < 3000 || packet.blobs().len() == usize::from($is_small));
                let blob = packet.blobs().first().map(|blob| blob.as_bytes().as_ptr());
                let read: Vec<[$type; $width]> = decode(codec, packet).unwrap();
                assert!(read == rows && blob.is_none_or(|blob| blob == read.as_ptr().cast()));
                assert_eq!(convert::<VecDeque<[$type; $width]>>(codec, &rows).unwrap(), rows);
            }
        )*};
    }
    check!(f32, 3, true; u8, 2, true; f64, 16, true; u8, 32, true; isize, 4, true; i16, 17, false;);

    let points = vec![[1.5f32, 2.5]; 1000];
    for codec in CODECS {
        assert_eq!(convert::<Vec<(f32, f32)>>(codec, &points).unwrap(), [(1.5, 2.5); 1000]);
        assert!(convert::<Vec<[f32; 4]>>(codec, &points).is_err());
        assert!(convert::<Vec<f32>>(codec, &points).is_err());
    }
    let described = convert::<serde_json::Value>(Codec::SelfDescribing, &points).unwrap();
    assert_eq!(described, serde_json::json!(points));
}

#[test]
fn numbers_that_come_one_by_one_are_gathered_unless_they_turn_out_otherwise() {
    /// So many numbers are promised, and 2,000 come. The last may be of another type.
    struct Uneven(usize, bool);
    impl Serialize for Uneven {
        fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            use serde::ser::SerializeSeq;
            let mut seq = to.serialize_seq(Some(self.0))?;
            for number in 0..1999u32 {
                seq.serialize_element(&number)?;
            }
            if self.1 { seq.serialize_element(&1999u64) } else { seq.serialize_element(&1999u32) }?;
            seq.end()
        }
    }
    for codec in CODECS {
        let cases = [
            (2000, false, 1),
            (3000, false, 1),
            (1500, false, 0),
            (2000, true, 0),
            (usize::MAX >> 8, false, 0),
        ];
        for (promised, is_mixed, blobs) in cases {
            let value = (Uneven(promised, is_mixed), 7u8);
            assert_eq!(packet(codec, &value).blobs().len(), blobs);
            assert_eq!(convert::<(Vec<u32>, u8)>(codec, &value).unwrap(), ((0..2000).collect(), 7));
        }
        assert_eq!(packet(codec, &VecDeque::from(vec![0.5f32; 2000])).blobs().len(), 1);
    }
}

#[test]
fn a_type_that_reads_from_a_run_is_told_of_the_same_codec() {
    let addresses =
        convert::<Vec<std::net::Ipv4Addr>>(Codec::Compact, &vec![[10u8, 0, 0, 1]; 2000]);
    assert_eq!(addresses.unwrap(), [std::net::Ipv4Addr::new(10, 0, 0, 1); 2000]);
}

#[test]
fn small_integers_stay_packed_where_a_run_of_them_would_use_up_the_limit() {
    let value =
        (vec![[1usize, 2]; 100_000], VecDeque::from(vec![1u64; 100_000]), "x".repeat(300_000));
    for codec in CODECS {
        let packet = crate::wire::encode(codec, &value, 1 << 20).unwrap();
        assert!(decode::<(Vec<_>, VecDeque<_>, String)>(codec, packet).unwrap() == value);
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
