//! Echoes of values that serde hands over piece by piece: structs, small arrays and matrices.

use meter::Result;
use meter::work::{self, floats, large};
use ndarray::Array2;

use crate::case::{Case, OURS};
use crate::mirror::MirrorProxy;
use crate::program::Program;
use crate::target::Target;
use crate::units::MIB;

const POSTCARD: &str = "postcard alone, both ways";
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
    let points = beside_flat("points", "`Vec<[f32; 3]>`").headline(true).contender(OURS, || {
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
    vec![records, points, colors, matrix]
}

fn beside_flat(name: &str, title: &str) -> Case {
    Case::new(name, format!("Echo of 1 MiB, {title}"))
        .contender(FLAT, || {
            let mirror = MirrorProxy::new().spawn()?;
            large(floats(MIB), |sent| Ok(mirror.floats(sent)?))
        })
        .target(Target::ratio("≤ 1.5× the time of a `Vec<f32>`", [OURS, FLAT], |it| it.time, 1.5))
}

fn through_postcard(records: Vec<work::Record>) -> Result<Vec<work::Record>> {
    Ok(postcard::from_bytes(&postcard::to_stdvec(&records)?)?)
}
