//! An array of floats moves in one copy, and nothing else about it differs from a tuple of floats.

use super::*;
use crate::wire::depth::MAX_LEVELS;
use serde::Deserialize;

type Array = [f32; 3];
/// It has the size and the format of an [`Array`], but goes through serde number by number.
type Tuple = (f32, f32, f32);

const ARRAY: Array = [1.5, -0.0, f32::INFINITY];
const TUPLE: Tuple = (1.5, -0.0, f32::INFINITY);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Body<T> {
    id: u8,
    position: T,
    speed: [f64; 2],
}

#[derive(Serialize, Deserialize)]
enum Nest<T> {
    Core(T),
    Shell(Box<Self>),
}

/// The value or the error, in a form that can be compared across types.
fn outcome<T>(result: Result<T>) -> Result<(), String> {
    result.map(drop).map_err(|error| error.to_string())
}

#[test]
fn it_can_stand_for_a_tuple() {
    let array = Body { id: 1, position: ARRAY, speed: [0.25, 8.0] };
    let tuple = Body { id: 1, position: TUPLE, speed: [0.25, 8.0] };
    let compact = Codec::Compact;
    assert_eq!(packet(compact, &ARRAY).bytes, packet(compact, &TUPLE).bytes);
    assert_eq!(packet(compact, &array).bytes, packet(compact, &tuple).bytes);
    assert_eq!(packet(compact, &[0.25, 8.0]).bytes, packet(compact, &(0.25, 8.0)).bytes);
    for codec in CODECS {
        assert_eq!(convert::<(f32, f32, f32)>(codec, &ARRAY).unwrap(), TUPLE);
        assert_eq!(convert::<[f32; 3]>(codec, &TUPLE).unwrap(), ARRAY);
    }
    assert_round_trip(&ARRAY);
    assert_round_trip(&(ARRAY,));
    assert_round_trip(&array);
}

#[test]
fn an_array_of_integers_of_the_same_size_is_still_packed() {
    assert_eq!(packet(Codec::Compact, &[1u32, 2, 3]).bytes, [1, 2, 3]);
    assert_round_trip(&[1u32, 2, 3]);
}

#[test]
fn a_wrong_size_fails_as_it_does_for_a_tuple() {
    for size in 0..=size_of::<Array>() + 1 {
        let array = decode::<Array>(Codec::Compact, vec![0; size].into());
        let tuple = decode::<Tuple>(Codec::Compact, vec![0; size].into());
        assert_eq!(outcome(array), outcome(tuple), "reading {size} bytes");
        let array = decode::<(Array,)>(Codec::Compact, vec![0; size].into());
        let tuple = decode::<(Tuple,)>(Codec::Compact, vec![0; size].into());
        assert_eq!(outcome(array), outcome(tuple), "reading {size} bytes of arguments");
        let array = encode(Codec::Compact, &ARRAY, size);
        let tuple = encode(Codec::Compact, &TUPLE, size);
        assert_eq!(outcome(array), outcome(tuple), "a limit of {size} bytes");
    }
}

#[test]
fn it_counts_as_a_level_of_nesting() {
    fn convert_nested<T: Serialize + DeserializeOwned>(core: T, shells: usize) -> Result<Nest<T>> {
        let nest = (0..shells).fold(Nest::Core(core), |nest, _| Nest::Shell(Box::new(nest)));
        convert(Codec::Compact, &nest)
    }
    assert!(convert_nested(ARRAY, MAX_LEVELS - 2).is_ok());
    assert!(convert_nested(ARRAY, MAX_LEVELS - 1).is_err());
    assert!(convert_nested(TUPLE, MAX_LEVELS - 1).is_err());
}
