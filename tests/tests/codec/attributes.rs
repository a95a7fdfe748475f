//! Types with serde's attributes, or with their own `Serialize` and `Deserialize`.

use crate::echoes::*;
use procworker::{ErrorKind, Message, Spec};
use serde::{Deserialize, Serialize};
use std::fmt::Debug;

#[track_caller]
fn assert_needs_description<T: Message + Clone + Debug + PartialEq>(value: T, cause: &str) {
    let worker = compact();
    let error = worker.echo(value.clone()).unwrap_err();
    assert_eq!((error.kind(), error.method()), (ErrorKind::Codec, Some("echo")));
    let text = error.to_string();
    assert!(text.contains(cause) && text.contains("self-describing"), "{text}");
    assert!(!error.may_have_run() && !error.state_lost(), "{error:?}");
    assert_eq!(worker.take().unwrap(), None);
    assert_eq!(described().echo(value.clone()).unwrap(), value);
}

macro_rules! messages {
    ($($item:item)*) => { $(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)* };
}

messages! {
    struct Point { x: u8, y: Option<Option<u8>> }
    #[serde(untagged)] enum Untagged { Number(u8), Point(Point) }
    #[serde(tag = "type")] enum Internal { Point(Point) }
    #[serde(tag = "type", content = "of")] enum Adjacent { At { point: Point } }
    #[serde(tag = "type")] struct Tagged { name: String }
    struct Flat { id: u8, #[serde(flatten)] point: Point }
    struct Sparse { #[serde(default, skip_serializing_if = "Option::is_none")] note: Option<u8>, id: u8 }
    struct Derived { #[serde(skip_deserializing)] sum: u8, id: u8 }
    enum Gap { First, #[serde(skip)] #[expect(dead_code)] Local, Third(u8), Fourth(u8) }
    #[serde(try_from = "u8")] struct Even(u8);
}

impl TryFrom<u8> for Even {
    type Error = String;

    fn try_from(number: u8) -> Result<Self, String> {
        if number.is_multiple_of(2) { Ok(Self(number)) } else { Err(format!("{number} is odd")) }
    }
}

#[test]
fn what_the_compact_codec_refuses_the_self_describing_one_carries() {
    let point = || Point { x: 1, y: Some(None) };
    assert_needs_description(Untagged::Point(point()), "untagged");
    assert_needs_description(Internal::Point(point()), "tagged");
    assert_needs_description(Adjacent::At { point: point() }, "tagged");
    assert_needs_description(Tagged { name: "a".into() }, "`tag`");
    assert_needs_description(Flat { id: 2, point: point() }, "`flatten`");
    assert_needs_description(Sparse { note: None, id: 3 }, "`note` has `skip_serializing_if`");
    assert_needs_description(Derived { sum: 0, id: 4 }, "`skip_deserializing`");
    assert_needs_description(serde_json::json!({"a": [null, 0.5]}), "`serde_json::Value`");
}

#[test]
fn variants_after_a_skipped_one_and_nested_options_keep_their_meaning() {
    assert_both_carry(vec![Gap::First, Gap::Third(3), Gap::Fourth(4)]);
    assert_both_carry(vec![None, Some(None), Some(Some(()))]);
}

#[test]
fn a_reply_that_cannot_be_read_fails_only_its_call() {
    let worker = Spec::from_fn((), |()| Compact(Some(Even(7)))).spawn().unwrap();
    let error = worker.take().unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Codec, true));
    assert!(error.to_string().ends_with("7 is odd"), "{error}");
    assert!(worker.echo(Even(9)).unwrap_err().to_string().ends_with("9 is odd"));
    assert_eq!(worker.echo(Even(8)).unwrap(), Even(8));
}

#[test]
fn serializing_an_argument_may_itself_call_a_worker() {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Relayed(Vec<u8>);

    impl Serialize for Relayed {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            compact().echo(self.0.clone()).unwrap().serialize(serializer)
        }
    }
    let (before, relayed) = compact().echo((vec![1u8; 50_000], Relayed(vec![2; 50_000]))).unwrap();
    assert!(before == [1; 50_000] && relayed.0 == [2; 50_000]);
}

#[test]
fn a_type_that_borrows_as_it_decodes_reads_text_and_bytes_of_any_length() {
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    struct Lent {
        #[serde(deserialize_with = "copy_text")]
        text: String,
        #[serde(deserialize_with = "copy_bytes")]
        bytes: Vec<u8>,
    }
    fn copy_text<'de, D: serde::Deserializer<'de>>(from: D) -> Result<String, D::Error> {
        <&str>::deserialize(from).map(Into::into)
    }
    fn copy_bytes<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        <&[u8]>::deserialize(from).map(Into::into)
    }
    for len in [4095, 4096, 100_000] {
        assert_both_carry(Lent { text: "a".repeat(len), bytes: vec![7; len] });
    }
}
