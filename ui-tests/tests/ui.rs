//! Each file in `cases/` makes one mistake, and the `.stderr` beside it is what the user reads.
//!
//! `TRYBUILD=overwrite cargo test -p procworker-ui-tests` records them anew.

use std::fs;

#[test]
fn each_mistake_gives_its_recorded_message() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}

#[test]
fn each_mistake_gives_one_error_on_the_users_own_tokens() {
    let files = fs::read_dir("cases").unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = files.filter(|path| path.extension().unwrap() == "rs").collect();
    assert!(!cases.is_empty());
    for case in cases {
        let report = fs::read_to_string(case.with_extension("stderr")).unwrap();
        let count = |start| report.lines().filter(|line| line.starts_with(start)).count();
        // Each impl defines the enums, and the compiler goes on to report each conflict of theirs.
        if case.ends_with("impl_twice.rs") {
            assert!(report.lines().next().unwrap().contains("only_one_impl_of_Env"), "{report}");
            continue;
        }
        assert_eq!((count("error"), count("warning")), (1, 0), "{report}");
        assert!(report.lines().nth(1).unwrap().contains(case.to_str().unwrap()), "{report}");
        assert!(!report.contains("| #[worker]\n  | ^"), "blames the attribute:\n{report}");
    }
}
