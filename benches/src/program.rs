//! The kinds of program that a contender can live in.

use std::env;
use std::process::{Command, Stdio};

use meter::{Result, Turn};

use crate::HOME;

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

pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.arg("--quiet").current_dir(HOME).stderr(Stdio::inherit());
    cargo
}

pub fn python() -> Command {
    let name = env::var_os("PYTHON").unwrap_or_else(|| "python3".into());
    // A turn runs in another directory, where a relative path would lead elsewhere.
    match std::path::absolute(&name) {
        Ok(path) if path.is_file() => Command::new(path),
        _ => Command::new(name),
    }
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
