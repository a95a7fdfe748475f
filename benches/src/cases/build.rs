//! What procworker costs at build time: the macro on a 50-method worker, and the crates it brings.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use meter::{Result, Turn};

use crate::HOME;
use crate::case::Case;
use crate::program::{cargo, output};
use crate::target::{Target, Verdict};
use crate::units;

const WITH: &str = "with `#[worker]`";
const WITHOUT: &str = "as a plain struct";
const DEFAULT: &str = "procworker";
const LEAN: &str = "procworker, `default-features = false`";

pub fn cases() -> Vec<Case> {
    let case = Case::new("build", "Debug build of a 50-method worker")
        .contender(WITH, || build("#[procworker::worker]", "SimProxy::new().spawn().unwrap()"))
        .contender(WITHOUT, || build("", "Sim::new()"))
        .target(Target::new("time that the macro adds", [WITH, WITHOUT], |[with, without]| {
            Verdict { measured: units::time(with.time - without.time), met: None }
        }))
        .target(Target::new("crates in a default build, ours included", [], |[]| Verdict {
            measured: crates().map_or_else(|error| error.to_string(), |count| count.to_string()),
            met: None,
        }))
        .turns(3);
    let clean = Case::new("build-clean", "Clean debug build of a small program, on one core")
        .contender(DEFAULT, || clean_build("true"))
        .contender(LEAN, || clean_build("false"))
        .target(Target::ratio(
            "≤ 2/3 of the default build",
            [LEAN, DEFAULT],
            |figures| figures.time,
            2.0 / 3.0,
        ))
        .turns(3);
    vec![case, clean]
}

/// Builds the README's program and all that it depends on.
fn clean_build(default_features: &str) -> Result<Turn> {
    let root = new_package("clean", default_features)?;
    let readme = fs::read_to_string(Path::new(HOME).join("../README.md"))?;
    let program = readme.split("```").find_map(|block| block.strip_prefix("rust"));
    let program = program.ok_or("the README has no program")?;
    let target = root.join("target");
    if target.exists() {
        fs::remove_dir_all(target)?;
    }
    measure(|| compile(&root, program, &["--jobs=1"]))
}

/// The directory of a package that depends on procworker.
fn new_package(name: &str, default_features: &str) -> Result<PathBuf> {
    let root = env::current_exe()?.with_file_name(name);
    fs::create_dir_all(root.join("src"))?;
    let manifest = format!(
        "[package]\nname = '{name}'\nedition = '2024'\n[workspace]\n[dependencies]\n\
         procworker = {{ path = '{HOME}/../runtime', default-features = {default_features} }}\n"
    );
    fs::write(root.join("Cargo.toml"), manifest)?;
    fs::copy(Path::new(HOME).join("Cargo.lock"), root.join("Cargo.lock"))?;
    Ok(root)
}

fn compile(root: &Path, source: &str, options: &[&str]) -> Result<String> {
    fs::write(root.join("src/main.rs"), source)?;
    let args = ["build", "--offline", "--target-dir=target"];
    output(cargo().args(args).args(options).current_dir(root).env("CARGO_INCREMENTAL", "0"))
}

fn measure(build: impl FnOnce() -> Result<String>) -> Result<Turn> {
    // The memory is the harness's own, not the compiler's.
    Ok(Turn { peak: 0.0, held: 0.0, ..meter::once(build)? })
}

/// Builds a program that calls each method once, with its dependencies already built.
fn build(attribute: &str, start: &str) -> Result<Turn> {
    let root = new_package("fifty", "true")?;
    compile(&root, "fn main() {}", &[])?;

    let mut methods = String::new();
    let mut calls = String::new();
    for n in 0..50 {
        methods += &format!(
            "pub fn m{n}(&self, name: &str, count: u32) -> Vec<u32> {{
                vec![name.len() as u32, count, {n}]
            }}\n"
        );
        calls += &format!("println!(\"{{:?}}\", sim.m{n}(\"up\", 1));\n");
    }
    let source = format!(
        "{attribute} struct Sim;
        {attribute} impl Sim {{ pub fn new() -> Self {{ Self }} {methods} }}
        fn main() {{ let sim = {start}; {calls} }}"
    );
    measure(|| compile(&root, &source, &[]))
}

fn crates() -> Result<usize> {
    let tree = ["tree", "--package=procworker", "--edges=normal,build", "--prefix=none"];
    let tree = output(cargo().args(tree).arg("--manifest-path=../Cargo.toml"))?;
    Ok(tree.lines().map(|line| line.trim_end_matches(" (*)")).collect::<BTreeSet<_>>().len())
}
