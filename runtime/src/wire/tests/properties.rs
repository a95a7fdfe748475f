//! Seeded random values cross unchanged, and damaged packets are refused or read, nothing worse.

use super::*;
use crate::error::ErrorKind;
use fastrand::Rng;
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Value {
    Unit,
    Scalars(bool, u8, i16, u32, i64, u128, char, f64),
    Text(String),
    Bytes(Vec<u8>),
    Floats(Vec<f32>),
    Units(Vec<()>),
    Maybe(Option<Option<Box<Value>>>),
    List(Vec<Value>),
    Map(BTreeMap<i32, Value>),
    Fields { left: Box<Value>, right: (Box<Value>, [u16; 2]) },
}

fn random(rng: &mut Rng, depth: u32) -> Value {
    // Lengths gather around the edges of each kind of head, and of a blob.
    let len = rng.choice([0, 6, 14, 30, 254, 1022, 4094]).unwrap() + rng.usize(..4);
    let child = |rng: &mut Rng| random(rng, depth - 1);
    match rng.u8(..if depth == 0 { 6 } else { 12 }) {
        0 => Value::Unit,
        1 => {
            let wide = rng.u128(..) >> rng.u32(..128);
            let bits = rng.i64(..) >> rng.u32(..64);
            Value::Scalars(
                rng.bool(),
                bits as u8,
                bits as i16,
                bits as u32,
                bits,
                wide,
                rng.char(..),
                rng.f64(),
            )
        }
        2 => Value::Text((0..len).map(|_| rng.alphanumeric()).collect()),
        3 => Value::Bytes((0..len).map(|_| rng.u8(..)).collect()),
        4 => Value::Floats((0..len).map(|_| rng.f32()).collect()),
        5 => Value::Units(vec![(); len % 300]),
        6 | 7 => Value::Maybe(rng.bool().then(|| rng.bool().then(|| child(rng).into()))),
        8 | 9 => Value::List((0..len % 5).map(|_| child(rng)).collect()),
        10 => Value::Map((0..len % 5).map(|_| (rng.i32(..), child(rng))).collect()),
        _ => {
            Value::Fields { left: child(rng).into(), right: (child(rng).into(), [rng.u16(..); 2]) }
        }
    }
}

#[test]
fn random_values_cross_unchanged() {
    for seed in 0..1500 {
        assert_round_trip(&random(&mut Rng::with_seed(seed), 4));
    }
}

#[test]
fn a_packet_cut_short_is_refused() {
    for (codec, seed) in CODECS.into_iter().cycle().zip(0..1000) {
        let rng = &mut Rng::with_seed(seed);
        let mut packet = packet(codec, &random(rng, 3));
        let len = rng.usize(..packet.bytes.len());
        packet.bytes.truncate(len);
        assert_eq!(decode::<Value>(codec, packet).unwrap_err().kind(), ErrorKind::Codec, "{seed}");
    }
}

#[test]
fn a_damaged_packet_never_panics() {
    let mut refused = 0;
    for (codec, seed) in CODECS.into_iter().cycle().zip(0..600) {
        let rng = &mut Rng::with_seed(seed);
        let whole = packet(codec, &random(rng, 3));
        for _ in 0..20 {
            let mut packet = whole.clone();
            // Heads are densest at the front.
            let at = rng.usize(..packet.bytes.len()) >> rng.u32(..8);
            match rng.u8(..5) {
                0 => packet.bytes[at] = rng.u8(..),
                1 => packet.bytes[at] ^= 1 << rng.u8(..8),
                2 => _ = packet.bytes.remove(at),
                3 => _ = packet.bytes.splice(at..at, vec![rng.u8(0xc0..); rng.usize(1..10)]),
                _ => rng.shuffle(&mut packet.extras_mut().blobs),
            }
            let _ = decode::<serde_json::Value>(codec, packet.clone());
            refused += usize::from(decode::<Value>(codec, packet).is_err());
        }
    }
    assert!(refused > 5000, "only {refused} packets were damaged enough to tell");
}
