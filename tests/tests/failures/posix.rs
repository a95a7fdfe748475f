//! What the POSIX back end does in a way of its own.

use crate::risky::*;
use procworker::Func;
use std::hint::black_box;

#[test]
fn the_stack_is_the_main_threads_while_other_threads_run() {
    let worker = risky();
    let start = Func::new(|()| drop(std::thread::spawn(|| while black_box(true) {})));
    worker.run(start).unwrap();
    let _call = worker.stuck();
    (0..20).for_each(|_| assert_has(worker.handle().stack_trace().unwrap(), "tell_and_hang"));
    worker.handle().kill();
}

#[cfg(target_os = "linux")]
#[test]
fn a_program_whose_file_is_gone_is_told_so_and_runs_no_other() {
    let scratch = Scratch::new("replaced");
    let link = scratch.0.join("program");
    std::fs::hard_link(crate::fixtures::BUILT.join("fixture-program"), &link).unwrap();
    let report = crate::fixtures::run(std::process::Command::new(&link).arg("replace"));
    assert_has(report, "was replaced or removed since it started");
}

#[cfg(target_os = "linux")]
#[test]
fn a_shared_library_is_told_that_it_cannot_start_processes() {
    let scratch = crate::fixtures::install_plugin("refused");
    let report = crate::fixtures::run(crate::fixtures::c_host(&scratch).arg("every-kind"));
    assert_has(report, "Spawn: Doubler could not start: procworker is in a shared library");
}
