//! What a process costs to start and to keep, measured in programs that link nothing else.

use crate::case::{Case, OURS};
use crate::program::Program;
use crate::target::{Target, Verdict};
use crate::units::{self, MIB};

const COMMAND: &str = "a bare `Command`";
const EMPTY: &str = "an empty program";

pub fn cases() -> Vec<Case> {
    vec![
        spawn("spawn", "Spawn, first reply and stop", 0)
            .program("procspawn", Program::Peer("lean_procspawn", String::new()))
            .charted(true)
            .headline(true),
        spawn("spawn-4g", "Spawn, reply and stop, holding 4 GiB", 4096 * MIB).turns(3),
        Case::new("idle", "Half a second with nothing to do")
            .program(OURS, Program::Lean("lean_worker", "idle".into()))
            .program(EMPTY, Program::Lean("lean_command", "idle".into()))
            .target(Target::new("no CPU", [OURS], |[ours]| Verdict {
                measured: units::time(ours.cpu),
                met: Some(ours.cpu == 0.0),
            }))
            .target(Target::new(
                "< 1 MiB beyond an empty program",
                [OURS, EMPTY],
                |[ours, empty]| {
                    let more = ours.held - empty.held;
                    Verdict { measured: units::memory(more), met: Some(more < MIB as f64) }
                },
            ))
            .turns(3),
    ]
}

fn spawn(name: &str, title: &str, ballast: usize) -> Case {
    Case::new(name, title)
        .program(OURS, Program::Lean("lean_worker", format!("spawn {ballast}")))
        .program(COMMAND, Program::Lean("lean_command", format!("spawn {ballast}")))
        .target(Target::within(1.4, COMMAND))
}
