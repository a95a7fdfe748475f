//! A value that is read as another type, as it may be in another build, is the same value or is refused.

use super::*;
use crate::error::ErrorKind;
use serde::Deserialize;

fn read<T: DeserializeOwned>(value: &(impl Serialize + ?Sized)) -> Result<T> {
    convert(Codec::BetweenBuilds, value)
}

#[track_caller]
fn assert_refused<T: DeserializeOwned + Debug>(value: &(impl Serialize + ?Sized), words: &str) {
    let error = read::<T>(value).unwrap_err();
    assert!(error.kind() == ErrorKind::Codec && error.cause().contains(words), "{error}");
}

#[test]
fn a_number_changes_its_type_only_if_it_keeps_its_value() {
    assert_eq!(read::<i64>(&101u32).unwrap(), 101);
    assert_refused::<u32>(&-1i8, "-1");
    assert_refused::<u8>(&256u16, "256");
    assert_refused::<u32>(&1.5f32, "1.5");
    assert_refused::<u8>(&true, "true");

    assert_eq!(read::<f32>(&0.5f64).unwrap(), 0.5);
    assert_eq!(read::<f32>(&(1u32 << 24)).unwrap(), 16_777_216.0);
    assert_eq!(read::<f64>(&0.1f32).unwrap(), f64::from(0.1f32));
    assert!(read::<f32>(&f64::NAN).unwrap().is_nan());
    assert_refused::<f32>(&0.1f64, "an `f32` cannot hold 0.1 exactly");
    assert_refused::<f32>(&f64::MAX, "cannot hold");
    assert_refused::<f32>(&((1u32 << 24) + 1), "cannot hold 16777217");
    assert_refused::<f64>(&u64::MAX, "an `f64` cannot hold");
    assert_refused::<f64>(&i64::MAX, "an `f64` cannot hold");
}

#[test]
fn so_does_each_number_of_a_run_or_a_blob() {
    for len in [3, 5000] {
        assert_eq!(read::<Vec<i64>>(&vec![101u32; len]).unwrap(), vec![101; len]);
        assert_eq!(read::<Vec<[f64; 2]>>(&vec![[0.5f32; 2]; len]).unwrap(), vec![[0.5; 2]; len]);
        assert_refused::<Vec<u32>>(&vec![-1i32; len], "-1");
        assert_refused::<Vec<f32>>(&vec![0.1f64; len], "cannot hold");
        assert_refused::<Vec<[f32; 2]>>(&vec![[0.1f64; 2]; len], "cannot hold");
        assert_refused::<Vec<[u8; 2]>>(&vec![[1u8; 3]; len], "not read");
        assert_refused::<Vec<u32>>(&"a".repeat(len), "string");
    }
}

#[test]
fn so_does_each_number_of_a_lone_array() {
    let floats = [0.5f32, -2.0];
    assert_eq!(read::<[f32; 2]>(&floats).unwrap(), floats);
    assert_eq!(read::<([f32; 2],)>(&(floats,)).unwrap(), (floats,));
    assert_eq!(read::<Option<[f32; 2]>>(&Some(floats)).unwrap(), Some(floats));
    assert_eq!(read::<[f32; 2]>(&floats.to_vec()).unwrap(), floats);
    assert_eq!(read::<[f32; 2]>(&(0.5, -2)).unwrap(), floats);
    assert_eq!(read::<Vec<f32>>(&floats).unwrap(), floats);
    assert_eq!(read::<(f64, f32)>(&floats).unwrap(), (0.5, -2.0));
    assert_eq!(read::<[f64; 32]>(&[0.1f64; 32]).unwrap(), [0.1; 32]);
    assert_refused::<[f32; 2]>(&[0.1f64; 2], "cannot hold");
    assert_refused::<[f32; 2]>(&[0.5f32; 3], "not read");
    assert_refused::<[f32; 4]>(&[0.5f64; 2], "length");
    assert_refused::<([f32; 2],)>(&floats, "0.5");
}

#[test]
fn fields_go_by_name_and_none_is_lost() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Old {
        from: u8,
        to: u8,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        to: u8,
        from: u8,
        limit: Option<u8>,
    }
    assert_eq!(read::<New>(&Old { from: 1, to: 2 }).unwrap(), New { from: 1, to: 2, limit: None });
    let new = [New { from: 1, to: 2, limit: Some(3) }];
    assert_refused::<[Old; 1]>(&new, "in `Old`, it has a field for which the reader's type has no");
    assert_refused::<Old>(&(1u8, 2u8), "something else");
    assert_refused::<(u8,)>(&(1u8, 2u8), "not read");
}

#[test]
fn variants_go_by_name_and_keep_their_content() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Old {
        Stop,
        Go,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum New {
        Turn,
        Go(u8),
        Stop,
    }
    assert_eq!(read::<New>(&Old::Stop).unwrap(), New::Stop);
    assert_refused::<Old>(&New::Turn, "`Turn`");
    assert_refused::<Old>(&New::Go(3), "no place");
    assert_refused::<New>(&Old::Go, "`Go` has no content");
}
