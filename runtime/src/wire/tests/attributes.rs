//! Every serde attribute either works or is refused.

use super::*;
use crate::error::ErrorKind;
use serde::{Deserialize, Deserializer, Serializer};
use std::collections::BTreeMap;
use std::net::IpAddr;

macro_rules! messages {
    ($($item:item)*) => { $(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)* };
}

/// The compact codec refuses `value` and names `cause`; the other reads it as `read`.
#[track_caller]
fn assert_needs_description<T>(value: &T, read: &T, cause: &str)
where
    T: Serialize + DeserializeOwned + PartialEq + Debug,
{
    // The bytes after the value are there for a misreading to feed on.
    let padded = (value, [0u8; 16]);
    let error = convert::<(T, [u8; 16])>(Codec::Compact, &padded).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Codec);
    assert!(error.cause().contains(cause) && error.cause().contains("self-describing"), "{error}");
    assert_eq!(&convert::<(T, [u8; 16])>(Codec::SelfDescribing, &padded).unwrap().0, read);
}

#[test]
fn fields_skipped_in_one_direction_need_description() {
    messages! {
        struct Sometimes { #[serde(default, skip_serializing_if = "Option::is_none")] a: Option<u8>, b: u8 }
        struct Unread { #[serde(skip_deserializing)] a: u8, b: u8 }
        struct Unwritten { #[serde(default, skip_serializing)] a: u8, #[serde(default)] b: u8 }
        struct Crossed { #[serde(default, skip_serializing)] a: u8, #[serde(skip_deserializing)] b: u8 }
        struct Aliased { #[serde(skip_deserializing)] a: u8, #[serde(alias = "c")] b: u8 }
        enum Variant { Of { #[serde(skip_deserializing)] a: u8, b: u8 } }
    }
    let sometimes = Sometimes { a: None, b: 1 };
    assert_needs_description(&sometimes, &sometimes, "`a` has `skip_serializing_if`");
    assert_needs_description(&Unread { a: 1, b: 2 }, &Unread { a: 0, b: 2 }, "`Unread`");
    assert_needs_description(&Unwritten { a: 1, b: 2 }, &Unwritten { a: 0, b: 2 }, "`Unwritten`");
    assert_needs_description(&Crossed { a: 1, b: 2 }, &Crossed { a: 0, b: 0 }, "`Crossed`");
    assert_needs_description(&Aliased { a: 1, b: 2 }, &Aliased { a: 0, b: 2 }, "`Aliased`");
    assert_needs_description(&Variant::Of { a: 1, b: 2 }, &Variant::Of { a: 0, b: 2 }, "`Of`");
}

#[test]
fn unnamed_fields_skipped_in_one_direction_are_refused_by_both() {
    messages! {
        struct Pair(#[serde(default, skip_serializing_if = "Option::is_none")] Option<u8>, #[serde(default)] Option<u8>);
        enum Lone { Of(#[serde(skip_serializing)] u8) }
    }
    for codec in CODECS {
        let pair = convert::<(Pair, u8)>(codec, &(Pair(None, Some(1)), 0u8));
        assert!(pair.unwrap_err().cause().contains("`Pair`"));
        assert!(convert::<Lone>(codec, &Lone::Of(1)).unwrap_err().cause().contains("`Of`"));
    }
}

#[test]
fn tags_and_flatten_need_description() {
    messages! {
        struct Inner { address: IpAddr, maybe: Option<Option<()>>, numbers: Vec<f32>, unit: Unit }
        struct Unit;
        #[serde(untagged)] enum Untagged { Number(u8), Inner(Inner) }
        #[serde(tag = "type")] enum Internal { Bare, Inner(Inner) }
        #[serde(tag = "type", content = "of")] enum Adjacent { Bare, Fields { inner: Inner } }
        #[serde(tag = "type")] struct Tagged { name: String }
        struct Flat { id: u8, #[serde(flatten)] inner: Inner, #[serde(flatten)] more: BTreeMap<String, u8> }
    }
    fn check<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T, cause: &str) {
        assert_needs_description(&value, &value, cause);
    }
    for (maybe, len) in [(None, 0), (Some(None), 3), (Some(Some(())), 5000)] {
        let inner =
            Inner { address: [10, 0, 0, 1].into(), maybe, numbers: vec![0.1; len], unit: Unit };
        check(Untagged::Inner(inner.clone()), "untagged");
        check(Internal::Inner(inner.clone()), "tagged");
        check(Adjacent::Fields { inner: inner.clone() }, "tagged");
        check(Flat { id: 1, inner, more: [("extra".into(), 2)].into() }, "`flatten`");
    }
    check(Internal::Bare, "tagged");
    check(Adjacent::Bare, "tagged");
    check(Tagged { name: "x".into() }, "`tag`");
    check(serde_json::json!({"a": [null, 1.5, -2, u64::MAX], "b": {}}), "`serde_json::Value`");
}

#[test]
fn skips_aliases_and_renames_work_in_both() {
    messages! {
        enum Gap { A, #[serde(skip)] #[expect(dead_code)] B, #[serde(alias = "Also", alias = "Z")] C(u8), D(u8), E { a: u8 } }
        #[serde(rename_all = "UPPERCASE", deny_unknown_fields)]
        struct Named { #[serde(alias = "A", alias = "z")] first: u8, #[serde(skip)] gone: u8, #[serde(alias = "zz")] last: u8 }
        #[serde(transparent)] struct Clear { only: Vec<u16> }
        struct Holed(u8, #[serde(skip)] u8, u8);
    }
    assert_round_trip(&vec![Gap::A, Gap::C(1), Gap::D(2), Gap::E { a: 3 }]);
    assert_round_trip(&(
        Named { first: 1, gone: 0, last: 2 },
        Clear { only: vec![3] },
        Holed(4, 0, 5),
    ));
}

#[test]
fn a_variant_that_is_never_read_is_not_taken_for_the_next() {
    messages! { enum Gap { #[serde(skip_deserializing)] A, B } }
    for codec in CODECS {
        assert_eq!(convert::<Gap>(codec, &Gap::A).unwrap_err().kind(), ErrorKind::Codec);
    }
    assert_round_trip(&Gap::B);
}

#[test]
fn options_keep_every_layer() {
    assert_round_trip(&vec![None, Some(None), Some(Some(None)), Some(Some(Some(())))]);
    assert_round_trip(&vec![None, Some(None), Some(Some(0u8))]);
    let null = Some(serde_json::Value::Null);
    assert_eq!(convert::<Option<_>>(Codec::SelfDescribing, &null).unwrap(), null);
}

#[test]
fn the_types_of_std_work_in_both() {
    use std::{ffi, ops, path, time};
    assert_round_trip(&(
        time::Duration::new(1, 2),
        time::SystemTime::now(),
        1..5u8,
        ops::Bound::Included('é'),
    ));
    assert_round_trip(&(path::PathBuf::from("/a"), ffi::OsString::from("b"), c"c".to_owned()));
    assert_round_trip(&("[::1]:80".parse::<std::net::SocketAddr>().unwrap(), u128::MAX, i128::MIN));
    assert_round_trip(&(vec![(); 300], vec![[0u8; 0]; 3], BTreeMap::from([((), ())])));
}

#[test]
fn an_unknown_or_wrong_length_is_corrected() {
    struct Promising(Option<usize>);
    impl Serialize for Promising {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            use serde::ser::SerializeSeq;
            let mut seq = serializer.serialize_seq(self.0)?;
            for item in 0..100u8 {
                seq.serialize_element(&item)?;
            }
            seq.end()
        }
    }
    for codec in CODECS {
        for promise in [None, Some(1), Some(1 << 20)] {
            let read: (Vec<u8>, u8) = convert(codec, &(Promising(promise), 7u8)).unwrap();
            assert_eq!(read, ((0..100).collect(), 7));
        }
    }
}

#[test]
fn the_text_of_a_types_own_error_is_kept() {
    #[derive(Debug)]
    struct Fussy;
    impl Serialize for Fussy {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("not today"))
        }
    }
    impl<'de> Deserialize<'de> for Fussy {
        fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
            Err(serde::de::Error::custom("nor tomorrow"))
        }
    }
    for codec in CODECS {
        let writing = convert::<()>(codec, &Fussy);
        let reading = convert::<Fussy>(codec, &());
        assert_eq!(writing.unwrap_err().cause(), "cannot encode the message: not today");
        assert_eq!(reading.unwrap_err().cause(), "cannot decode the message: nor tomorrow");
    }
}

#[test]
#[allow(unreachable_patterns)]
fn variants_that_share_a_name_are_refused_and_their_siblings_are_not() {
    messages! {
        #[serde(rename_all = "lowercase")]
        enum Unit { #[serde(skip)] Bit, Mb, MB, Kb }
        enum Aliased { #[serde(alias = "Second")] First, Second }
    }
    assert_round_trip(&Unit::Kb);
    assert_round_trip(&Aliased::First);
    for codec in CODECS {
        let error = convert::<Unit>(codec, &Unit::MB).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Codec);
        assert!(error.cause().contains("`Unit` has several variants that serde calls `mb`"));
        assert!(convert::<Unit>(codec, &Unit::Bit).is_err());
        assert!(convert::<Aliased>(codec, &Aliased::Second).is_err());
    }
}
