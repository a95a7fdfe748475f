//! Values that are long, deeply nested or too large.

use crate::echoes::*;
use procworker::{Error, ErrorKind, Spec};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Frame {
    pixels: Vec<u8>,
    depths: Option<Vec<f32>>,
    ids: VecDeque<u64>,
    label: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Tree(Vec<Tree>);

#[test]
fn long_and_short_vectors_cross_wherever_they_sit() {
    let frame = |len: usize| Frame {
        pixels: (0..len).map(|n| (n % 251) as u8).collect(),
        depths: Some((0..len).map(|n| n as f32).collect()),
        ids: (0..len.min(5000) as u64).collect(),
        label: "é".repeat(len),
    };
    assert_both_carry(BTreeMap::from([0, 3, 1024, 4096, 300_001].map(|len| (len, frame(len)))));
}

fn tree(depth: usize) -> Tree {
    (0..depth).fold(Tree(Vec::new()), |tree, _| Tree(vec![tree]))
}

#[test]
fn nesting_is_bounded_in_both_directions() {
    assert_both_carry(tree(200));
    let worker = Spec::from_fn(1000, |depth| Described(Some(tree(depth)))).spawn().unwrap();
    for error in [worker.echo(tree(1000)).unwrap_err(), worker.take().unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::TooLarge);
        assert!(error.to_string().contains("nesting"), "{error}");
    }
    assert_eq!(worker.echo(tree(1)).unwrap(), tree(1));
}

#[test]
fn a_message_that_fails_after_its_first_long_vector_leaves_nothing_behind() {
    let long = || vec![vec![1u8; 60_000]; 2];
    let spec = Spec::from_fn((), |()| Compact(Some(vec![vec![1u8; 60_000]; 2])));
    let worker = spec.max_message(100_000).spawn().unwrap();
    let check = |error: Error| {
        assert_eq!(error.kind(), ErrorKind::TooLarge);
        assert!(error.to_string().contains("`max_message` is 100000"), "{error}");
        assert!(worker.echo(vec![vec![2; 60_000]]).unwrap() == [[2; 60_000]]);
    };
    check(worker.echo(long()).unwrap_err());
    check(worker.take().unwrap_err());
}
