//! Calls to a worker on a host, over loopback TCP.

use crate::case::{Case, OURS};
use crate::program::Program;
use crate::target::Target;
use crate::units::MIB;

const QUERY: &str = "bare Zenoh query";
const TCP: &str = "bare TCP echo";

pub fn cases() -> Vec<Case> {
    let size = 16 * MIB;
    vec![
        Case::new("net-small", "A small call to a remote worker")
            .program(OURS, Program::Net("procworker".into()))
            .program(QUERY, Program::Net("zenoh".into()))
            .target(Target::record(QUERY))
            .headline(true),
        Case::new("net-16m", "Echo of 16 MiB by a remote worker")
            .program(OURS, Program::Net(format!("procworker {size}")))
            .program(TCP, Program::Net(format!("tcp {size}")))
            .target(Target::within(3.0, TCP))
            .turns(5)
            .headline(true),
    ]
}
