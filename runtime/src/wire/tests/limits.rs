//! Size, nesting, attachments, and use from within a `Serialize`.

use super::*;
use crate::error::ErrorKind;
use crate::wire::attachment::{KEY, MAX_ATTACHMENTS};
use crate::wire::depth::MAX_LEVELS;
use crate::wire::{Attachment, Format, encode_streaming};
use serde::{Deserialize, Deserializer, Serializer};

#[test]
fn the_size_limit_is_exact_and_named() {
    let value = (vec![1u8; 10_000], "text");
    for codec in CODECS {
        let size = packet(codec, &value).size();
        assert!(encode(codec, &value, size).is_ok());
        let error = encode(codec, &value, size - 1).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLarge);
        let sizes = format!("{size} bytes, and `max_message` is {}", size - 1);
        assert!(error.cause().contains(&sizes), "{error}");
        assert!(
            encode_streaming(
                &mut Packet::default(),
                &Format::for_anyone(codec, 9_999),
                &value,
                &mut |_, _| panic!("past the limit")
            )
            .is_err()
        );
    }
}

#[test]
fn an_endless_sequence_stops_at_the_limit() {
    struct Endless;
    impl Serialize for Endless {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(std::iter::repeat(()))
        }
    }
    for codec in CODECS {
        assert_eq!(encode(codec, &Endless, 1000).unwrap_err().kind(), ErrorKind::TooLarge);
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Tree {
    name: String,
    children: Vec<Option<Tree>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Chain(Option<Box<Chain>>);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Leaf,
    Branch { weight: f64, next: Box<Tagged> },
}

fn on_a_default_stack(test: fn()) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn deep_values_cross_and_deeper_ones_are_refused() {
    on_a_default_stack(|| {
        let grow = |tree, _| Tree { name: "node".into(), children: vec![Some(tree)] };
        assert_round_trip(&((0..128).fold(Tree::default(), grow),));
        let tree = (0..MAX_LEVELS).fold(Tree::default(), grow);
        let chain = (0..1000).fold(Chain(None), |chain, _| Chain(Some(chain.into())));
        for codec in CODECS {
            assert_eq!(convert::<Tree>(codec, &tree).unwrap_err().kind(), ErrorKind::TooLarge);
            assert_eq!(convert::<Chain>(codec, &chain).unwrap_err().kind(), ErrorKind::TooLarge);
        }
        // Serde reads these from a buffer of its own, where the codec cannot watch the stack.
        let grow = |next, _| Tagged::Branch { weight: 1.0, next: Box::new(next) };
        let tagged = (1..MAX_LEVELS).fold(Tagged::Leaf, grow);
        assert_eq!(convert::<Tagged>(Codec::SelfDescribing, &tagged).unwrap(), tagged);
    });
}

#[test]
fn bytes_that_nest_without_end_are_refused() {
    #[derive(Debug, Deserialize)]
    #[expect(dead_code)]
    struct Wide(Option<Box<Wide>>, [[u128; 32]; 8]);

    fn refusal<T: DeserializeOwned + Debug>(codec: Codec, pattern: &[u8]) -> ErrorKind {
        let mut packet = Packet::default();
        packet.bytes.extend(pattern.repeat(100_000));
        decode::<T>(codec, packet).unwrap_err().kind()
    }
    on_a_default_stack(|| {
        let array_of_one = [0x91];
        let refusals = [
            refusal::<Chain>(Codec::Compact, &[1]),
            refusal::<Chain>(Codec::SelfDescribing, &[1]),
            refusal::<Wide>(Codec::Compact, &[0x20, 1]),
            refusal::<serde_json::Value>(Codec::SelfDescribing, &array_of_one),
            refusal::<serde::de::IgnoredAny>(Codec::SelfDescribing, &array_of_one),
        ];
        assert_eq!(refusals, [ErrorKind::TooLarge; 5]);
    });
}

#[test]
fn a_false_length_neither_loops_nor_allocates() {
    let compact = [0xf0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    for (codec, bytes) in CODECS.into_iter().zip([&compact[..], &[0xdd, 0xff, 0xff, 0xff, 0xff]]) {
        let mut packet = Packet::default();
        packet.bytes.extend(bytes);
        assert!(decode::<Vec<()>>(codec, packet.clone()).unwrap_err().cause().contains("too soon"));
        assert!(decode::<Vec<u64>>(codec, packet).unwrap_err().cause().contains("too soon"));
    }
}

#[test]
fn leftover_bytes_and_blobs_are_refused() {
    for codec in CODECS {
        let mut bytes = packet(codec, &1u8);
        bytes.bytes.push(0);
        let mut blobs = packet(codec, &1u8);
        blobs.extras = packet(codec, &vec![0u8; 5000]).extras;
        for packet in [bytes, blobs] {
            assert!(decode::<u8>(codec, packet).unwrap_err().cause().contains("left over"));
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Ticket<const KIND: u8>(u64);

impl<const KIND: u8> crate::wire::Attaches for Ticket<KIND> {}

impl<const KIND: u8> Serialize for Ticket<KIND> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Attachment::attach::<Self, S>([self.0, 0], crate::wire::Cargo::None, serializer)
    }
}

impl<'de, const KIND: u8> Deserialize<'de> for Ticket<KIND> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Attachment::claim::<Self, D>(deserializer).map(|attachment| Self(attachment.words[0]))
    }
}

#[test]
fn an_attachment_can_be_neither_forged_nor_retyped() {
    assert_round_trip(&vec![Ticket::<0>(5); MAX_ATTACHMENTS]);
    for codec in CODECS {
        assert!(convert::<Ticket<1>>(codec, &Ticket::<0>(5)).is_err());
        let index = match codec {
            Codec::Compact => serde_json::json!(0),
            _ => serde_json::json!({ KEY: 0 }),
        };
        assert!(convert::<Ticket<0>>(codec, &index).is_err());
        assert!(convert::<(Ticket<0>, Ticket<0>)>(codec, &(Ticket::<0>(5), &index)).is_ok());
        assert!(encode(codec, &vec![Ticket::<0>(5); MAX_ATTACHMENTS + 1], usize::MAX).is_err());
    }
    assert!(serde_json::to_string(&Ticket::<0>(5)).is_err());
    assert!(serde_json::from_str::<Ticket<0>>("0").is_err());
}

#[test]
fn a_serialize_may_use_the_codec_and_may_panic() {
    struct Busy;
    impl Serialize for Busy {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            assert_round_trip(&Ticket::<1>(8));
            assert!(
                std::panic::catch_unwind(|| packet(Codec::Compact, &(Ticket::<1>(9), Bomb)))
                    .is_err()
            );
            serializer.serialize_unit()
        }
    }
    struct Bomb;
    impl Serialize for Bomb {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            panic!("in a `Serialize`")
        }
    }
    let packet = packet(Codec::Compact, &(Ticket::<0>(1), Busy, Ticket::<0>(2)));
    assert_eq!(packet.attachments().len(), 2);
    let read: (Ticket<0>, (), Ticket<0>) = decode(Codec::Compact, packet).unwrap();
    assert_eq!(read, (Ticket(1), (), Ticket(2)));
}
