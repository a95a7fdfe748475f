//! All that works for any worker, with one that is a program.

use crate::{ONE, editor};
use procworker::{
    ErrorKind, Fd, Func, Output, Restart, Sender, Shared, channel, self_describing_channel,
};
use procworker_tests::editor::*;
use procworker_tests::*;

#[test]
fn it_streams_calls_back_fills_arguments_and_gives_objects_also_through_a_passed_proxy() {
    fn check(editor: EditorProxy) {
        editor.add("second").unwrap();
        assert_eq!(
            editor.lines().unwrap().collect::<Result<Vec<_>, _>>().unwrap(),
            ["first", "second"]
        );
        let mut longest = String::new();
        let mut visited = 0;
        editor.visit(&mut longest, &mut |_| visited += 1).unwrap();
        assert_eq!((&*longest, visited), ("second", 2));
        let cursor = editor.cursor().unwrap();
        assert_eq!([cursor.advance(2).unwrap(), cursor.advance(3).unwrap()], [2, 5]);
    }
    check(editor(locate(ONE)).spawn().unwrap());
    in_a_holder(&editor(locate(ONE)), check);
}

#[test]
fn it_gets_its_arguments_as_they_are_and_no_variable_of_ours() {
    let args = ["", "two words", r#"a "quote"\"#, r"back\\slash\", "ünï", "-x"];
    let spec = args.into_iter().fold(editor(locate(ONE)), |spec, arg| spec.arg(arg));
    let (got, variables) = spec.env("COLOUR", "red").spawn().unwrap().surroundings().unwrap();
    assert_eq!(got, args);
    assert!(
        variables.contains(&"COLOUR".into()) && !variables.contains(&"PROCWORKER_PROGRAM".into())
    );
}

#[test]
fn descriptors_buffers_and_channels_cross() {
    let (pipe, to) = gate();
    let sizes = Shared::zeroed(1).unwrap();
    let (sender, lines) = channel().unwrap();
    let editor = editor(locate(ONE)).spawn().unwrap();
    editor.export(Fd(to), sizes.clone(), sender).unwrap();
    assert_eq!(std::io::read_to_string(pipe).unwrap(), "first");
    assert_eq!((sizes.read(..).unwrap()[0], lines.recv().unwrap()), (5, "first".into()));
}

#[test]
fn a_sender_of_the_users_own_type_shares_a_channel_with_the_callers() {
    let editor = editor(locate(ONE)).spawn().unwrap();
    let (sender, styles) = channel().unwrap();
    sender.send(Style { width: 1 }).unwrap();
    editor.subscribe(sender.clone()).unwrap();
    sender.send(Style { width: 3 }).unwrap();
    assert_eq!(Vec::from_iter(styles.try_iter().map(|style| style.width)), [1, 2, 3]);
}

#[test]
fn a_receiver_crosses_unless_it_holds_values_that_do_not_describe_themselves() {
    let editor = editor(locate(ONE)).spawn().unwrap();
    let (sender, styles) = channel().unwrap();
    let sum = editor.send().gather(styles);
    for width in 1..=100 {
        sender.send(Style { width }).unwrap();
    }
    drop(sender);
    assert_eq!(sum.recv().unwrap(), 5050);

    let gather_one = |(sender, styles): (Sender<_>, _)| {
        sender.send(Style { width: 4 }).unwrap();
        drop(sender);
        editor.gather(styles)
    };
    let refusal =
        expect(gather_one(channel().unwrap()), ErrorKind::Codec, "self_describing_channel");
    assert!(!refusal.may_have_run());
    assert_eq!(gather_one(self_describing_channel().unwrap()).unwrap(), 4);
}

#[test]
fn it_calls_a_worker_of_the_callers_and_passes_the_proxy_on_and_back() {
    let editor = editor(locate(ONE)).spawn().unwrap();
    for delegates in [false, true] {
        let dictionary = DictionaryProxy::new().restart(Restart::on_crash()).spawn().unwrap();
        let returned = editor.consult(dictionary.clone(), delegates).unwrap();
        assert_eq!(editor.skip(dictionary.find("paper".into()).unwrap()).unwrap(), 11);
        assert_eq!(dictionary.learn("pen", Style { width: 5 }).unwrap(), Style { width: 6 });
        assert_eq!(returned.words().unwrap().count(), 3);
    }
}

#[test]
fn the_caller_calls_a_worker_of_the_programs() {
    let editor = editor(locate(ONE)).spawn().unwrap();
    exercise(&editor.dictionary().unwrap());
    let other = crate::editor(locate(ONE)).spawn().unwrap();
    other.consult(editor.dictionary().unwrap(), false).unwrap();
}

#[test]
fn a_func_does_not_cross_but_goes_to_the_programs_own_workers() {
    let editor = editor(locate(ONE)).spawn().unwrap();
    expect(editor.apply(Func::new(|n| n)), ErrorKind::Codec, "cannot cross to another program");
    assert_eq!(editor.delegate().unwrap(), 2);
}

#[test]
fn its_failures_have_stacks_with_its_own_names_and_its_output() {
    let spec = editor(locate(ONE)).restart(Restart::on_crash()).output(Output::Collect);
    let editor = spec.spawn().unwrap();
    for (how, kind) in [(Failure::Panic, ErrorKind::Panicked), (Failure::Segfault, ErrorKind::Died)]
    {
        editor.say("last words").unwrap();
        let error = editor.fail(how).unwrap_err();
        assert_eq!(error.kind(), kind, "{error:?}");
        assert!(error.backtrace().unwrap().contains("fail_in_the_plugin"), "{error:?}");
        assert!(format!("{error:?}").contains("last words"), "{error:?}");
    }
    editor.send().fail(Failure::Hang).detach();
    eventually("it shows where it hangs", || {
        editor.handle().stack_trace().is_ok_and(|stack| stack.contains("fail_in_the_plugin"))
    });
    editor.handle().kill();
}

#[test]
fn it_can_be_a_template_and_fork() {
    let editor = editor(locate(ONE)).template().restart(Restart::on_crash()).spawn().unwrap();
    assert_eq!(editor.add("second").unwrap(), 2);
    let error = editor.fail(Failure::Segfault).unwrap_err();
    assert!(error.backtrace().unwrap().contains("fail_in_the_plugin"), "{error:?}");
    assert_eq!(editor.add("third").unwrap(), 3);
    if CAN_FORK {
        assert_eq!(editor.handle().fork().recv().unwrap().add("fourth").unwrap(), 4);
    }
}
