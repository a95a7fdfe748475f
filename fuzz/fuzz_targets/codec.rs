//! Any packet is refused, or else gives a value that crosses again unchanged.
#![no_main]

use procworker::__private::Codec;
use procworker::fuzz::{Parts, decode, encode};
use procworker::{ErrorKind, Fd, Func, Message, Shared};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::CString;
use std::fmt::Debug;
use std::fs::File;
use std::time::Duration;

const BOTH: &[Codec] = &[Codec::Compact, Codec::SelfDescribing];

/// An input starts with one of these, in postcard.
#[derive(Deserialize)]
enum Start {
    /// The rest is a packet's bytes. Each blob is a tag, and bytes that are repeated.
    Raw(Vec<(u8, Vec<u8>, u8)>),
    /// The rest is a `Tree`, whose packets get these edits. Names would be too hard to guess.
    Edited(Vec<(u16, Edit)>),
}

#[derive(Deserialize)]
enum Edit {
    Set(u8),
    Insert(u8),
    Remove,
    Cut,
}

#[derive(Debug, Serialize, Deserialize)]
enum Tree {
    Unit,
    Unsigned(bool, u8, u16, u32, u64, u128),
    Signed(i8, i16, i32, i64, i128),
    Floats(f32, f64),
    Text(char, String, CString),
    Runs(Vec<u8>, Vec<i16>, Vec<f32>, VecDeque<u64>),
    Rows(Vec<[f32; 3]>, VecDeque<[u8; 2]>),
    Maybe(Option<Option<Box<Tree>>>, Option<()>),
    List(Vec<Tree>),
    Map(BTreeMap<(i32, String), Tree>),
    Fields { left: Wrapper, right: Result<[u16; 2], Duration> },
}

#[derive(Debug, Serialize, Deserialize)]
struct Wrapper(Box<Tree>);

/// What only the self-describing codec can carry, with names that are short enough to guess.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "t")]
enum Tagged {
    A,
    B {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        x: Option<Box<Tagged>>,
        #[serde(flatten)]
        rest: BTreeMap<String, Untagged>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(i64),
    List(Vec<Untagged>),
    Text(String),
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match postcard::take_from_bytes(input) {
        Ok((Start::Raw(blobs), bytes)) => {
            let repeat = |(tag, bytes, times): (_, Vec<u8>, u8)| (tag, bytes.repeat(times.into()));
            read_raw(&(bytes.to_vec(), blobs.into_iter().map(repeat).collect()));
        }
        // Postcard does not bound its depth, so the length has to.
        Ok((Start::Edited(edits), tree)) if tree.len() <= 1000 => {
            let Ok(tree) = postcard::from_bytes(tree) else { return };
            for &codec in BOTH {
                read_edited(codec, &tree, &edits);
            }
        }
        _ => {}
    }
});

fn read_raw(parts: &Parts) {
    for &codec in BOTH {
        read::<Tree>(codec, parts, BOTH);
        read::<Vec<Vec<f64>>>(codec, parts, BOTH);
        read::<(String, Vec<u8>, CString, [u32; 2])>(codec, parts, BOTH);
        read::<BTreeMap<Option<i8>, Vec<()>>>(codec, parts, BOTH);
        read::<Tagged>(codec, parts, &[codec]);
        read::<serde_json::Value>(codec, parts, &[codec]);
        // The packet has no attachments, and bytes alone must not make one.
        assert!(decode::<Fd<File>>(codec, parts).is_err());
        assert!(decode::<Func<u8, u8>>(codec, parts).is_err());
        assert!(decode::<Shared<u8>>(codec, parts).is_err());
    }
}

fn read_edited(codec: Codec, tree: &Tree, edits: &[(u16, Edit)]) {
    let Some((mut bytes, blobs)) = cross(codec, tree) else { return };
    for (place, edit) in edits {
        let Some(place) = usize::from(*place).checked_rem(bytes.len()) else { break };
        match *edit {
            Edit::Set(byte) => bytes[place] = byte,
            Edit::Insert(byte) => bytes.insert(place, byte),
            Edit::Remove => _ = bytes.remove(place),
            Edit::Cut => bytes.truncate(place),
        }
    }
    read::<Tree>(codec, &(bytes, blobs), BOTH);
}

fn read<T: Message + Debug>(codec: Codec, parts: &Parts, onward: &[Codec]) {
    match decode::<T>(codec, parts) {
        Ok(value) => {
            for &codec in onward {
                cross(codec, &value);
            }
        }
        Err(error) => assert!(matches!(error.kind(), ErrorKind::Codec | ErrorKind::TooLarge)),
    }
}

/// Checks that `value` crosses unchanged, and gives its packet. `None` if it is nested too deeply.
fn cross<T: Message + Debug>(codec: Codec, value: &T) -> Option<Parts> {
    let parts = match encode(codec, value) {
        Ok(parts) => parts,
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::TooLarge);
            return None;
        }
    };
    // As text, because a NaN is not equal to itself.
    assert_eq!(format!("{:?}", decode::<T>(codec, &parts).unwrap()), format!("{value:?}"));
    Some(parts)
}
