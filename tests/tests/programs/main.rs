//! Workers that are another program: `src/bin/plugin-one.rs`, and its later build `plugin-two.rs`.
#![deny(warnings)]

mod builds;
mod calls;
mod starting;

use procworker::Spec;
use procworker_tests::editor::Editor;
use std::path::{Path, PathBuf};

const ONE: &str = env!("CARGO_BIN_EXE_plugin-one");
const TWO: &str = env!("CARGO_BIN_EXE_plugin-two");

/// Where a program that Cargo has `built` can be run. `.ci/as-user` names a copy.
fn locate(built: &str) -> PathBuf {
    let built = Path::new(built);
    match std::env::var_os("PROCWORKER_TEST_FIXTURES") {
        Some(copies) => Path::new(&copies).join(built.file_name().unwrap()),
        None => built.into(),
    }
}

fn editor(path: impl AsRef<Path>) -> Spec<dyn Editor> {
    Spec::program(path, "first".to_owned())
}
