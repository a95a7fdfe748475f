//! Workers that are another program: `src/bin/plugin-one.rs`, and its later build `plugin-two.rs`.
#![deny(warnings)]

mod builds;
mod calls;
mod starting;

use procworker::Spec;
use procworker_tests::editor::Editor;
use std::path::Path;

const ONE: &str = env!("CARGO_BIN_EXE_plugin-one");
const TWO: &str = env!("CARGO_BIN_EXE_plugin-two");

fn editor(path: impl AsRef<Path>) -> Spec<dyn Editor> {
    Spec::program(path, "first".to_owned())
}
