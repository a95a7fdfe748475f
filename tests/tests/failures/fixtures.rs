//! Builds and runs the programs in `tests/fixtures`.

use crate::risky::Scratch;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The directory of the fixtures, built with fat LTO and `panic = "abort"`.
pub static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    // `.ci/as-user` names a copy, since its user may not run Cargo.
    if let Some(built) = std::env::var_os("PROCWORKER_TEST_FIXTURES") {
        return built.into();
    }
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

/// A directory with the library in it, as `plugin.so`.
pub fn install_plugin(name: &str) -> Scratch {
    let scratch = Scratch::new(name);
    std::fs::hard_link(BUILT.join("libfixture_plugin.so"), scratch.0.join("plugin.so")).unwrap();
    scratch
}

/// The host in C, which loads the library by a relative path.
pub fn c_host(scratch: &Scratch) -> Command {
    c_host_built_with(scratch, &[])
}

/// The same, compiled with these `options`.
pub fn c_host_built_with(scratch: &Scratch, options: &[&str]) -> Command {
    let source = scratch.0.join("host.c");
    let program = scratch.0.join("host");
    std::fs::write(&source, include_str!("../../fixtures/plugin/host.c")).unwrap();
    run(Command::new("cc").args(options).arg(source).arg("-o").arg(&program).arg("-ldl"));
    let mut host = Command::new(program);
    host.current_dir(&scratch.0).arg("./plugin.so");
    host
}
