//! Builds and starts the programs in which the contenders of cases take their turns.

use std::collections::BTreeSet;
use std::env;
use std::process::Command;

use meter::Result;

use crate::HOME;
use crate::case::{Case, Contender};
use crate::program::{Program, cargo, output, python};

/// The argument that has the harness take one turn as a contender.
pub const TURN_FLAG: &str = "--turn";

/// The command for one turn of `contender`.
pub fn command(case: &Case, contender: &Contender) -> Result<Command> {
    let harness = env::current_exe()?;
    let mut command;
    match &contender.program {
        Program::Harness(_) => {
            command = Command::new(harness);
            command.args([TURN_FLAG, &case.name, &contender.name]);
        }
        Program::Lean(binary, args) | Program::Peer(binary, args) => {
            command = Command::new(harness.with_file_name(binary));
            command.args(args.split_whitespace());
        }
        Program::Net(args) => {
            command = Command::new(harness.with_file_name("net"));
            command.args(args.split_whitespace());
        }
        Program::Python(module, args) => {
            command = python();
            command.arg(format!("{HOME}/peers/peers.py")).arg(module).args(args.split_whitespace());
            // MuJoCo and PufferLib leave files in the working directory.
            command.current_dir(harness.parent().ok_or("the harness is in no directory")?);
        }
    }
    // Cargo's search path would slow the start of every process, and so flatter the ratios.
    command.env_remove("LD_LIBRARY_PATH");
    Ok(command)
}

/// The other end of `command`, for a contender that lives in the harness.
pub fn take_turn(cases: &[Case], case: &str, contender: &str) -> Result {
    let named = cases.iter().filter(|candidate| candidate.name == case);
    let mut contenders = named.flat_map(|case| &case.contenders);
    let found = contenders.find(|candidate| candidate.name == contender);
    match found.map(|contender| &contender.program) {
        Some(Program::Harness(turn)) => println!("{}", turn()?),
        _ => return Err(format!("the harness has no contender {contender} in {case}").into()),
    }
    Ok(())
}

/// Builds the binaries that `cases` need, as `cargo run` builds only the harness.
pub fn build(cases: &[Case]) -> Result {
    let needed: BTreeSet<_> = (cases.iter().flat_map(|case| &case.contenders))
        .filter_map(|contender| match contender.program {
            Program::Lean(binary, _) => Some((env!("CARGO_PKG_NAME"), binary)),
            Program::Peer(binary, _) => Some(("peers", binary)),
            Program::Net(_) => Some(("net", "net")),
            Program::Harness(_) | Program::Python(..) => None,
        })
        .collect();
    for (package, binary) in needed {
        eprintln!("building {binary}");
        output(cargo().args(["build", "--release", "--package", package, "--bin", binary]))?;
    }
    Ok(())
}
