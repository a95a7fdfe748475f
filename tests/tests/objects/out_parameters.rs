//! A `&mut` argument is copied in, and comes back with the reply or not at all.

use crate::library::*;
use procworker::{ErrorKind, worker};
use procworker_tests::expect;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The macro sees only its name, which is that of a type of std's.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Path(Vec<u32>);

#[worker]
struct Filter;

#[worker]
impl Filter {
    pub fn new() -> Self {
        Self
    }

    pub fn run(
        &self,
        samples: &mut [f32],
        gain: f32,
        log: &mut Vec<String>,
        runs: &mut u32,
    ) -> &str {
        for sample in samples.iter_mut() {
            *sample *= gain;
        }
        log.push(format!("{} samples", samples.len()));
        *runs += 1;
        "done"
    }

    pub fn tally(
        &self,
        counts: &mut BTreeMap<String, u8>,
        mut next: impl FnMut() -> Option<String>,
    ) {
        while let Some(word) = next() {
            *counts.entry(word).or_default() += 1;
        }
    }

    #[worker(flatten)]
    pub fn spoil(&self, text: &mut String, panics: bool) -> Result<(), &'static str> {
        text.clear();
        assert!(!panics, "spoilt");
        Err("spoilt")
    }

    pub fn half_fill(&self, bytes: &mut [u8; 2]) -> Result<(), String> {
        bytes[0] = 1;
        Err("short".into())
    }

    pub fn extend(&self, path: &mut Path, stop: u32) {
        path.0.push(stop);
    }

    pub fn reverse(&self, points: &mut [[u32; 3]], names: &mut [String], nothing: &mut [()]) {
        points.reverse();
        names.reverse();
        nothing.reverse();
    }
}

#[test]
fn each_comes_back_changed() {
    everywhere(FilterProxy::new(), |filter| {
        let mut log = Vec::new();
        let mut runs = 0;
        for len in [0, 3, 1 << 19] {
            let mut samples = vec![1.5; len];
            assert_eq!(filter.run(&mut samples, 2.0, &mut log, &mut runs).unwrap(), "done");
            assert!(samples == vec![3.0; len]);
        }
        assert_eq!((log.join(", ").as_str(), runs), ("0 samples, 3 samples, 524288 samples", 3));
        let mut counts = BTreeMap::from([("a".into(), 1)]);
        let mut words = vec!["a".to_owned()];
        filter.tally(&mut counts, || words.pop()).unwrap();
        assert_eq!(counts["a"], 2);
    });
}

#[test]
fn after_a_failure_it_is_as_it_was() {
    everywhere(FilterProxy::new(), |filter| {
        let mut text = String::from("kept");
        expect(filter.spoil(&mut text, false), ErrorKind::Failed, "spoilt");
        expect(filter.spoil(&mut text, true), ErrorKind::Panicked, "spoilt");
        assert_eq!(text, "kept");
    });
}

#[test]
fn an_error_that_is_the_methods_value_is_no_failure() {
    let mut bytes = [0; 2];
    assert_eq!(
        FilterProxy::new().spawn().unwrap().half_fill(&mut bytes).unwrap(),
        Err("short".into())
    );
    assert_eq!(bytes, [1, 0]);
}

#[test]
fn each_element_of_a_long_slice_comes_back_to_its_place() {
    let filter = FilterProxy::new().spawn().unwrap();
    let point = |index| [index, index + 1, index + 2];
    let mut points = Vec::from_iter((0..100_001).map(point));
    let mut names = ["first".to_owned(), "last".to_owned()];
    filter.reverse(&mut points, &mut names, &mut [(); 3]).unwrap();
    assert!(points.into_iter().eq((0..100_001).rev().map(point)));
    assert_eq!(names, ["last", "first"]);
}

#[test]
fn a_type_of_the_users_may_be_named_path() {
    let mut path = Path(vec![1]);
    FilterProxy::new().spawn().unwrap().extend(&mut path, 2).unwrap();
    assert_eq!(path, Path(vec![1, 2]));
}
