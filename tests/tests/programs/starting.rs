//! Programs that do not give the worker that was asked for.

use crate::{ONE, editor};
use procworker::{ErrorKind, Spec, worker};
use procworker_tests::editor::*;
use procworker_tests::*;

#[worker]
trait Viewer {
    fn version(&self) -> u8;
}

#[test]
fn a_file_that_is_missing_or_no_program_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let text = directory.path().join("notes.txt");
    std::fs::write(&text, "no program").unwrap();
    for (path, name) in [(directory.path().join("absent"), "absent"), (text, "notes.txt")] {
        expect(editor(path).spawn(), ErrorKind::Spawn, name);
    }
}

#[test]
fn a_program_that_ends_without_serving_is_named_with_how_it_ended() {
    let error =
        expect(editor(locate(ONE)).arg("--bad-usage").spawn(), ErrorKind::Spawn, "is no worker");
    assert!(error.exit_code() == Some(64) && error.to_string().contains("plugin-one"), "{error:?}");
    let error = editor(locate(ONE)).arg("--crash-in-main").spawn().unwrap_err();
    assert!(error.backtrace().unwrap().contains("fail_in_the_plugin"), "{error:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_program_that_is_half_written_is_called_damaged() {
    let directory = tempfile::tempdir().unwrap();
    let half = directory.path().join("half");
    // Another process writes it. A fork of this one could keep it open, and then it could not be run.
    let mut cut = std::process::Command::new("sh");
    cut.args(["-c", r#"head -c 65536 "$0" >"$1" && chmod +x "$1""#]).arg(locate(ONE)).arg(&half);
    assert!(cut.status().unwrap().success());
    let error = expect(editor(half).spawn(), ErrorKind::Spawn, "damaged or half written");
    assert!(!error.to_string().contains("overflow"), "{error}");
}

#[test]
fn one_that_never_serves_is_named_when_its_time_is_up() {
    let spec = editor(locate(ONE)).arg("--never-serve").start_timeout(ms(300));
    let error = expect(spec.spawn(), ErrorKind::Timeout, "has not called `procworker::serve`");
    assert!(error.to_string().contains("plugin-one"));
}

#[test]
fn one_that_serves_another_type_or_takes_other_arguments_says_so() {
    let viewer = Spec::<dyn Viewer>::program(locate(ONE), "first".to_owned()).spawn();
    expect(viewer, ErrorKind::Protocol, "serves `dyn Editor`, and not `dyn Viewer`");
    let editor = Spec::<dyn Editor>::program(locate(ONE), 3).spawn();
    expect(editor, ErrorKind::Codec, "takes other arguments");
}

#[test]
fn a_program_that_is_run_by_hand_says_what_it_is_for() {
    let output = std::process::Command::new(locate(ONE)).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .contains("serves `dyn Editor` to another program")
    );
}

#[test]
fn options_that_do_not_fit_are_refused() {
    expect(editor(locate(ONE)).in_thread().spawn(), ErrorKind::Config, "`program` needs a process");
    expect(editor(locate(ONE)).arg("a\0b").spawn(), ErrorKind::Config, "NUL");
    expect(
        Spec::from_fn(0, Cursor).arg("-x").spawn(),
        ErrorKind::Config,
        "`arg` is for a `program`",
    );
}

#[cfg(unix)]
fn script(lines: &str) -> Spec<dyn Editor> {
    editor("/bin/sh").arg("-c").arg(lines).arg(locate(ONE))
}

#[cfg(unix)]
#[test]
fn a_script_can_start_the_program_and_its_stacks_have_names() {
    let editor =
        script(r#"echo starting; exec "$0""#).output(procworker::Output::Discard).spawn().unwrap();
    let error = editor.fail(Failure::Segfault).unwrap_err();
    assert!(error.backtrace().unwrap().contains("fail_in_the_plugin"), "{error:?}");
    assert_eq!(script(r#""$0"; exit"#).spawn().unwrap().version().unwrap(), 1);
}

#[cfg(unix)]
#[test]
fn a_program_without_procworker_is_named_and_leaves_nothing_running() {
    expect(script("true").spawn(), ErrorKind::Spawn, "/bin/sh is no worker");
    let error =
        expect(script("sleep 600").start_timeout(ms(100)).spawn(), ErrorKind::Timeout, "/bin/sh");
    assert!(reaped(error.pid().unwrap()));
}

/// The script makes the program believe that its caller is of another release.
#[cfg(unix)]
#[test]
fn a_program_of_another_version_tells_its_own() {
    let spec = script(r#"PROCWORKER_PROGRAM=99.0 exec "$0""#);
    expect(spec.spawn(), ErrorKind::Protocol, "/bin/sh has procworker 0.");
}
