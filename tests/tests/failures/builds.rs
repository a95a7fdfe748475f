//! Programs that are built, started or replaced in unusual ways. They are in `tests/fixtures`.

use crate::fixtures::{BUILT, run};
use crate::risky::{Scratch, assert_has};
use std::path::PathBuf;
use std::process::Command;

fn program() -> PathBuf {
    BUILT.join("fixture-program")
}

#[test]
fn under_panic_abort_a_panic_is_a_crash_with_its_message_and_stack() {
    let report = run(Command::new(program()).arg("panic"));
    assert_has(&report, "Catalog panicked in `price`: no price for pear (at ");
    assert_has(&report, "kind: Panicked, may have run: yes, state lost: yes");
    assert_has(&report, "price\n        at ");
    assert_has(&report, "after a restart: 3");
}

#[test]
fn a_stripped_build_has_its_cpp_statics_and_gives_addresses() {
    let scratch = Scratch::new("stripped");
    let stripped = scratch.0.join("program");
    run(Command::new("strip").arg("-o").args([&stripped, &program()]));
    assert_eq!(run(Command::new(&stripped).arg("statics")), "apple: 3, initialized: 1\n");
    let report = run(Command::new(&stripped).arg("panic"));
    assert_has(&report, "no price for pear");
    assert_has(&report, ": executable+0x");
}

#[cfg(not(procworker_posix))]
#[test]
fn a_restart_runs_the_hosts_own_build_after_it_was_deleted_and_replaced() {
    let scratch = Scratch::new("replaced");
    let link = scratch.0.join("program");
    std::fs::hard_link(program(), &link).unwrap();
    assert_eq!(run(Command::new(&link).arg("replace")), "deleted: 3\nreplaced: 3\n");
    assert!(std::fs::read(link).unwrap().starts_with(b"#!"));
}

#[cfg(not(procworker_posix))]
#[test]
fn a_program_started_through_the_loader_is_told_so() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let loader = maps.split_whitespace().find(|path| path.contains("/ld-")).unwrap();
    let report = run(Command::new(loader).arg(program()).arg("statics"));
    assert_has(&report, "Catalog could not start: this program was started through `ld.so`");
}
