//! What procworker costs at build time: the macro on a 50-method worker, and the crates it brings.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use meter::{Result, Turn};

use crate::HOME;
use crate::case::Case;
use crate::program::{cargo, output};
use crate::target::{Target, Verdict};
use crate::units;

const WITH: &str = "with `#[worker]`";
const WITHOUT: &str = "as a plain struct";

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
    vec![case]
}

/// Builds a program that calls each method once, with its dependencies already built.
fn build(attribute: &str, start: &str) -> Result<Turn> {
    let root = env::current_exe()?.with_file_name("fifty");
    fs::create_dir_all(root.join("src"))?;
    let manifest = format!(
        "[package]\nname = 'fifty'\nedition = '2024'\n[workspace]\n\
         [dependencies]\nprocworker = {{ path = '{HOME}/../runtime' }}\n"
    );
    fs::write(root.join("Cargo.toml"), manifest)?;
    fs::copy(Path::new(HOME).join("Cargo.lock"), root.join("Cargo.lock"))?;
    let compile = |source: &str| {
        fs::write(root.join("src/main.rs"), source)?;
        let args = ["build", "--offline", "--target-dir=target"];
        output(cargo().args(args).current_dir(&root).env("CARGO_INCREMENTAL", "0"))
    };
    compile("fn main() {}")?;

    let (mut methods, mut calls) = (String::new(), String::new());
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
    // The memory is the harness's own, not the compiler's.
    Ok(Turn { peak: 0.0, held: 0.0, ..meter::once(|| compile(&source))? })
}

fn crates() -> Result<usize> {
    let tree = ["tree", "--package=procworker", "--edges=normal,build", "--prefix=none"];
    let tree = output(cargo().args(tree).arg("--manifest-path=../Cargo.toml"))?;
    Ok(tree.lines().map(|line| line.trim_end_matches(" (*)")).collect::<BTreeSet<_>>().len())
}
