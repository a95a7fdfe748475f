//! Echoes of values that serde hands over piece by piece: structs, small arrays and matrices.

use meter::Result;
use meter::work::{self, floats, large};
use ndarray::Array2;
use procworker::Message;
use serde_json::Value;

use crate::case::{Case, OURS};
use crate::mirror::{JsonMirrorProxy, MirrorProxy};
use crate::program::Program;
use crate::target::Target;
use crate::units::MIB;

const POSTCARD: &str = "postcard alone, both ways";
const JSON: &str = "serde_json alone, both ways";
const FLAT: &str = "procworker, `Vec<f32>`";

pub fn cases() -> Vec<Case> {
    let records = Case::new("records", "Echo of 10,000 small structs, each with a string")
        .contender(OURS, || {
            let mirror = MirrorProxy::new().spawn()?;
            large(work::records(), |sent| Ok(mirror.records(sent)?))
        })
        .contender(POSTCARD, || {
            large(work::records(), |sent| through_postcard(through_postcard(sent)?))
        })
        .program("bincode over a socket", Program::peer("bincode records"))
        .program("bitcode over a socket", Program::peer("bitcode records"))
        .target(Target::within(1.5, POSTCARD))
        .turns(15)
        .headline(true)
        .target(Target::record("bincode over a socket"))
        .target(Target::record("bitcode over a socket"));
    let points = beside_flat("points", "`Vec<[f32; 3]>`").contender(OURS, || {
        let mirror = MirrorProxy::new().spawn()?;
        large(floats(MIB).as_chunks().0.to_vec(), |sent| Ok(mirror.points(sent)?))
    });
    let colors = beside_flat("colors", "`Vec<[u8; 4]>`").contender(OURS, || {
        let mirror = MirrorProxy::new().spawn()?;
        large(work::bytes(MIB).as_chunks().0.to_vec(), |sent| Ok(mirror.colors(sent)?))
    });
    let matrix = beside_flat("ndarray", "`ndarray::Array2<f32>`").contender(OURS, || {
        let mirror = MirrorProxy::new().spawn()?;
        large(Array2::from_shape_vec((512, 512), floats(MIB))?, |sent| Ok(mirror.matrix(sent)?))
    });
    vec![records, pairs(), json("json-small", 1), json("json", 10_000), points, colors, matrix]
}

fn pairs() -> Case {
    let pairs = || Vec::from_iter((0..100_000).map(|number| (number, number as f32 / 7.0)));
    Case::new("pairs", "Echo of 100,000 pairs of a `u32` and an `f32`")
        .contender(OURS, move || {
            let mirror = MirrorProxy::new().spawn()?;
            large(pairs(), |sent| Ok(mirror.pairs(sent)?))
        })
        .contender(POSTCARD, move || {
            large(pairs(), |sent| through_postcard(through_postcard(sent)?))
        })
        .target(Target::within(1.5, POSTCARD))
        .turns(15)
}

/// The value is an array of so many of the small structs.
fn json(name: &str, count: usize) -> Case {
    // By default serde_json may read a float with many digits as its neighbour.
    let rounded = |record: work::Record| work::Record { score: record.score.round(), ..record };
    let records = move || Vec::from_iter(work::records().into_iter().take(count).map(rounded));
    let value = move || serde_json::to_value(records());
    let title =
        if count == 1 { "one small object".into() } else { format!("{count} small objects") };
    Case::new(name, format!("Echo of a `serde_json::Value` of {title}"))
        .contender(OURS, move || {
            let mirror = JsonMirrorProxy::new().spawn()?;
            large(value()?, |sent| Ok(mirror.value(sent)?))
        })
        .contender(JSON, move || large(value()?, |sent| through_json(through_json(sent)?)))
        .target(Target::within(1.2, JSON))
        .turns(15)
}

fn beside_flat(name: &str, title: &str) -> Case {
    Case::new(name, format!("Echo of 1 MiB, {title}"))
        .contender(FLAT, || {
            let mirror = MirrorProxy::new().spawn()?;
            large(floats(MIB), |sent| Ok(mirror.floats(sent)?))
        })
        .target(Target::ratio(
            "≤ 1.5× the time of a `Vec<f32>`",
            [OURS, FLAT],
            |figures| figures.time,
            1.5,
        ))
}

fn through_json(value: Value) -> Result<Value> {
    Ok(serde_json::from_slice(&serde_json::to_vec(&value)?)?)
}

fn through_postcard<T: Message>(value: T) -> Result<T> {
    Ok(postcard::from_bytes(&postcard::to_stdvec(&value)?)?)
}
