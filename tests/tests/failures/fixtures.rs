//! Builds and runs the programs in `tests/fixtures`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The directory of the fixtures, built with fat LTO and `panic = "abort"`.
pub static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fixtures");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--profile=fixture", "-p=fixture-program", "-p=fixture-plugin"]);
    run(cargo.arg("--target-dir").arg(&target));
    target.join("fixture")
});

/// What `command` prints. It must succeed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
