//! Objects, callbacks and `&mut` arguments, each beside the plain call that it is made of.

use meter::work::{self, Small};
use meter::{Result, Turn, check};
use procworker::worker;

use super::small::{beside_a_call, small_calls};
use crate::case::{Case, OURS};
use crate::mirror::{Mirror, MirrorProxy};
use crate::target::Target;
use crate::units::MIB;

const ECHO: &str = "procworker, echo of a `Vec<f32>`";
const CALLBACKS: usize = 1000;

#[worker]
struct Shop;

#[worker]
impl Shop {
    pub fn new() -> Self {
        Self
    }
    pub fn mirror(&self) -> MirrorProxy {
        procworker::object(Mirror)
    }
    pub fn ask(&self, times: usize, mut mirror: impl FnMut(Small) -> Small) -> bool {
        (0..times).all(|turn| mirror([turn as f32; 4]) == [turn as f32; 4])
    }
    pub fn count_up(&self, numbers: &mut [f32]) {
        numbers[0] += 1.0;
    }
}

pub fn cases() -> Vec<Case> {
    vec![
        beside_a_call("object-call", "Small call to an object", 1.2, object_call),
        beside_a_call("object-made", "Making an object and dropping it", 3.0, made_and_dropped),
        beside_a_call("callback", "A callback of 16 bytes each way", 1.5, callback),
        Case::new("out-parameter", "A `&mut [f32]` of 1 MiB")
            .contender(OURS, out_parameter)
            .contender(ECHO, || {
                let mirror = MirrorProxy::new().spawn()?;
                work::large(work::floats(MIB), |sent| Ok(mirror.floats(sent)?))
            })
            .target(Target::ratio("≤ 1.3 echoes", [OURS, ECHO], |figures| figures.time, 1.3))
            .headline(true)
            .turns(15),
    ]
}

fn object_call() -> Result<Turn> {
    small_calls(&ShopProxy::new().spawn()?.mirror()?)
}

fn made_and_dropped() -> Result<Turn> {
    let shop = ShopProxy::new().spawn()?;
    meter::repeat(|| Ok(shop.mirror().map(drop)?))
}

fn callback() -> Result<Turn> {
    let shop = ShopProxy::new().spawn()?;
    Ok(meter::repeat(|| check(shop.ask(CALLBACKS, |message| message)?))?.per(CALLBACKS))
}

fn out_parameter() -> Result<Turn> {
    let shop = ShopProxy::new().spawn()?;
    let mut numbers = work::floats(MIB);
    meter::repeat(|| {
        let before = numbers[0];
        shop.count_up(&mut numbers)?;
        check(numbers[0] == before + 1.0)
    })
}
