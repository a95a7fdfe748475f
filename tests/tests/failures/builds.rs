//! Programs that are built, started or replaced in unusual ways. They are in `tests/fixtures`.

use crate::risky::{Scratch, assert_has};
use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The fixtures, built with fat LTO and `panic = "abort"`.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fixtures");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--profile=fixture", "-p=fixture-program", "-p=fixture-plugin"]);
    run(cargo.arg("--target-dir").arg(&target));
    target.join("fixture")
});

fn program() -> PathBuf {
    BUILT.join("fixture-program")
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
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

#[test]
fn a_restart_runs_the_hosts_own_build_after_it_was_deleted_and_replaced() {
    let scratch = Scratch::new("replaced");
    let link = scratch.0.join("program");
    std::fs::hard_link(program(), &link).unwrap();
    assert_eq!(run(Command::new(&link).arg("replace")), "deleted: 3\nreplaced: 3\n");
    assert!(std::fs::read(link).unwrap().starts_with(b"#!"));
}

#[test]
fn a_program_started_through_the_loader_is_told_so() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let loader = maps.split_whitespace().find(|path| path.contains("/ld-")).unwrap();
    let report = run(Command::new(loader).arg(program()).arg("statics"));
    assert_has(&report, "Catalog could not start: this program was started through `ld.so`");
}

#[test]
fn a_cdylib_is_told_to_use_a_thread_and_can() {
    let host = procworker::spawn(BUILT.join("libfixture_plugin.so"), |path| {
        let path = path.into_os_string().into_encoded_bytes();
        // SAFETY: the library has this function, of this type, and it leaks the string it gives.
        let report = unsafe {
            let library = libc::dlopen(CString::new(path).unwrap().as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null());
            let entry = libc::dlsym(library, c"try_both_modes".as_ptr());
            let entry = std::mem::transmute::<*mut _, extern "C" fn() -> *const c_char>(entry);
            CStr::from_ptr(entry()).to_str().unwrap()
        };
        assert_has(report, "Spawn: Doubler could not start: procworker is linked into a shared");
        assert_has(report, "use `in_thread()`; in a thread: 42");
    });
    host.unwrap().join().unwrap();
}
