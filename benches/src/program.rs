//! Builds and starts the programs in which contenders take their turns.

use std::collections::BTreeSet;
use std::env;
use std::process::{Command, Stdio};

use meter::{Result, Turn};

use crate::HOME;
use crate::case::{Case, Contender};

/// The argument that has the harness take one turn as a contender.
pub const TURN_FLAG: &str = "--turn";

/// A program that takes one turn and prints it. Arguments are separated by spaces.
pub enum Program {
    /// Another run of the harness.
    Harness(Box<dyn Fn() -> Result<Turn>>),
    /// A binary of this package that links only what it measures, and its arguments.
    Lean(&'static str, String),
    /// A binary of the `peers` package, and its arguments.
    Peer(&'static str, String),
    /// The arguments of the `net` package's binary.
    Net(String),
    /// The module that `peers.py` is to use, and further arguments.
    Python(&'static str, String),
}

impl Program {
    /// The main binary of the `peers` package.
    pub fn peer(args: impl Into<String>) -> Self {
        Self::Peer("peers", args.into())
    }

    pub fn is_peer(&self) -> bool {
        matches!(self, Self::Peer(..) | Self::Python(..))
    }

    /// Why it cannot run here, if it cannot.
    pub fn lack(&self) -> Option<String> {
        let Self::Python(module, _) = self else { return None };
        let probe = format!("import importlib.util as u; assert u.find_spec('{module}')");
        let found = output(python().args(["-c", &probe]).stderr(Stdio::null()));
        found.err().map(|_| format!("`PYTHON` names no interpreter with {module}"))
    }
}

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
        }
    }
    // Cargo's search path would slow the start of every process, and so flatter the ratios.
    command.env_remove("LD_LIBRARY_PATH");
    Ok(command)
}

/// The other end of `command`, for a contender that lives in the harness.
pub fn take_turn(cases: &[Case], case: &str, contender: &str) -> Result {
    let mut contenders = cases.iter().filter(|c| c.name == case).flat_map(|c| &c.contenders);
    match contenders.find(|c| c.name == contender).map(|c| &c.program) {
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

pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.arg("--quiet").current_dir(HOME).stderr(Stdio::inherit());
    cargo
}

pub fn python() -> Command {
    Command::new(env::var_os("PYTHON").unwrap_or_else(|| "python3".into()))
}

/// Runs `command` to its end, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        eprint!("{said}");
        return Err(format!("{command:?}: {}", output.status).replace('"', "'").into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
