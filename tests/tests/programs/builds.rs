//! A program whose build is not its caller's.

use crate::{ONE, TWO, editor};
use procworker::{ErrorKind, Fd, Shared, channel};
use procworker_tests::editor::*;
use procworker_tests::*;
use std::fs;
use std::path::Path;

#[test]
fn methods_are_matched_by_name_and_values_arrive_as_the_same() {
    let editor = editor(locate(TWO)).spawn().unwrap();
    assert_eq!((editor.version().unwrap(), editor.add("second").unwrap()), (2, 2));
    assert_eq!(editor.indent(Style { width: 3 }).unwrap(), "...");
}

#[test]
fn what_differs_fails_only_its_own_call_which_does_not_run() {
    let editor = editor(locate(TWO)).spawn().unwrap();
    let other_buffer =
        editor.export(Fd(gate().1), Shared::zeroed(1).unwrap(), channel().unwrap().0);
    let errors = [
        expect(editor.delegate(), ErrorKind::Protocol, "it has no `delegate`"),
        expect(editor.say("text"), ErrorKind::Codec, "say"),
        expect(other_buffer, ErrorKind::Codec, "Shared<f32>"),
    ];
    assert!(errors[0].to_string().contains("plugin-two"));
    assert!(errors.iter().all(|error| !error.may_have_run() && !error.state_lost()));
    assert_eq!(editor.add("second").unwrap(), 2);
}

#[test]
fn a_channels_values_arrive_as_the_same_or_not_at_all() {
    let editor = editor(locate(TWO)).spawn().unwrap();
    let (sender, styles) = channel().unwrap();
    editor.subscribe(sender).unwrap();
    expect(styles.recv(), ErrorKind::Codec, "300");
    expect(styles.recv(), ErrorKind::Codec, "no place");
    assert_eq!(styles.recv().unwrap(), Style { width: 7 });

    let (sender, styles) = channel().unwrap();
    let sum = editor.send().gather(styles);
    sender.send(Style { width: 200 }).unwrap();
    drop(sender);
    assert_eq!(sum.recv().unwrap(), 200);
}

#[test]
fn its_calls_through_a_passed_proxy_are_matched_too() {
    let dictionary = DictionaryProxy::new().spawn().unwrap();
    editor(locate(TWO)).spawn().unwrap().consult(dictionary.clone(), false).unwrap();
    assert_eq!(dictionary.words().unwrap().collect::<Result<Vec<_>, _>>().unwrap(), ["ink"]);
}

/// Puts a program at `path` as a linker does, which a running one does not notice.
fn install(built: &str, path: &Path) {
    // Windows lets the file of a running program be renamed, but not be replaced.
    let _ = fs::rename(path, path.with_extension("old"));
    fs::hard_link(locate(built), path).unwrap();
}

#[test]
fn a_reload_starts_the_new_file_with_the_state_of_the_old_one() {
    for has_template in [false, true] {
        let directory = tempfile::tempdir_in(scratch_root(env!("CARGO_TARGET_TMPDIR"))).unwrap();
        let path = directory.path().join("editor.exe");
        install(ONE, &path);
        let spec = if has_template { editor(&path).template() } else { editor(&path) };
        let editor = spec.spawn().unwrap();
        editor.add("second").unwrap();
        let panic = editor.fail(Failure::Panic).unwrap_err();

        install(TWO, &path);
        assert_eq!(editor.version().unwrap(), 1);
        editor.handle().reload().recv().unwrap();
        assert_eq!((editor.version().unwrap(), editor.add("third").unwrap()), (2, 3));
        // The new file would give wrong names for the old one's addresses.
        assert!(panic.backtrace().unwrap().contains("executable+0x"), "{panic:?}");
    }
}
