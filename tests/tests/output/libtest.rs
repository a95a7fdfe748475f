//! Prefixed output under the capture of Rust's test harness.

use crate::printer::*;
use procworker::Output;
use std::process::Command;

/// Runs the two `libtest_` tests side by side in another libtest, where they print and fail.
fn shows_with_its_own_test(name: &str) {
    if std::env::var_os("FAIL_ON_PURPOSE").is_some() {
        printer(Output::Prefix).write(format!("from {name}\n").as_bytes()).unwrap();
        panic!("on purpose");
    }
    let mut libtest = Command::new(std::env::current_exe().unwrap());
    libtest.args(["libtest_", "--test-threads=2"]).env("FAIL_ON_PURPOSE", "1");
    let report =
        String::from_utf8(libtest.env_remove("RUST_TEST_NOCAPTURE").output().unwrap().stdout);
    let report = report.unwrap();
    assert!(report.contains(&format!("_{name} stdout ----\n[Printer]: from {name}\n")), "{report}");
    assert_eq!(report.matches(&format!("from {name}")).count(), 1);
}

#[test]
fn libtest_shows_prefixed_output_with_the_test_that_failed() {
    shows_with_its_own_test("failed");
}

#[test]
fn libtest_keeps_it_apart_from_that_of_another() {
    shows_with_its_own_test("another");
}
