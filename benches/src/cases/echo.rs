//! A large vector, sent to a worker and returned.

use meter::work::{bytes, floats, frame, large};
use meter::{Result, Turn, check};

use crate::case::{Case, OURS};
use crate::floors;
use crate::mirror::MirrorProxy;
use crate::program::Program;
use crate::target::Target;
use crate::units::MIB;

const SERDE_BYTES: &str = "ipc-channel with serde_bytes";

type Echo = fn(&MirrorProxy, usize) -> Result<Turn>;

/// Each shape of message: its name, which the peers know too, its title, and procworker's turn.
const SHAPES: [(&str, &str, Echo); 4] = [
    ("u8", "`Vec<u8>`", |mirror, size| large(bytes(size), |sent| Ok(mirror.bytes(sent)?))),
    ("f32", "`Vec<f32>`", |mirror, size| large(floats(size), |sent| Ok(mirror.floats(sent)?))),
    ("struct-u8", "`Vec<u8>` in a struct", |mirror, size| {
        large(frame(bytes(size)), |sent| Ok(mirror.byte_frame(sent)?))
    }),
    ("struct-f32", "`Vec<f32>` in a struct", |mirror, size| {
        large(frame(floats(size)), |sent| Ok(mirror.float_frame(sent)?))
    }),
];

pub fn cases() -> Vec<Case> {
    let sizes = [(1, 7.0), (16, 5.0)].into_iter();
    let echoes = sizes.flat_map(|(mib, memcpys)| SHAPES.map(|shape| case(mib, memcpys, shape)));
    echoes.chain([argument()]).collect()
}

fn argument() -> Case {
    Case::new("argument", "A `&[u8]` argument of 1 MiB")
        .contender(OURS, || {
            let mirror = MirrorProxy::new().spawn()?;
            let message = bytes(MIB);
            meter::repeat(|| check(mirror.last_byte(&message)? == message.last().copied()))
        })
        .contender("memcpy", || floors::memcpy(MIB))
        .target(Target::within(2.5, "memcpy"))
        .turns(15)
}

fn case(mib: usize, memcpys: f64, (shape, title, echo): (&str, &str, Echo)) -> Case {
    let size = mib * MIB;
    let case = Case::new(format!("echo-{mib}m-{shape}"), format!("Echo of {mib} MiB, {title}"))
        .contender(OURS, move || echo(&MirrorProxy::new().spawn()?, size))
        .contender("memcpy", move || floors::memcpy(size))
        .program("ipc-channel", Program::peer(format!("ipc-channel {shape} {size}")))
        .program(SERDE_BYTES, Program::peer(format!("ipc-channel serde_bytes {size}")))
        .program("tarpc", Program::peer(format!("tarpc {shape} {size}")))
        .target(Target::within(memcpys, "memcpy"))
        .target(Target::faster(15.0, "ipc-channel"))
        .target(Target::faster(15.0, "tarpc"))
        .target(Target::faster(5.0, SERDE_BYTES))
        .turns(5);
    if shape != "u8" {
        return case;
    }
    case.program("multiprocessing", Program::Python("multiprocessing", size.to_string()))
        .charted(mib == 1)
        .headline(true)
}
