//! On the thread that holds an object, its proxy calls it directly.

use crate::library::*;
use procworker::{ErrorKind, Result, with_object};
use procworker_tests::expect;

#[test]
fn each_form_of_call_works_without_a_worker() {
    let library = Library::new();
    let document = library.open("one");
    assert_eq!(document.append(" two").unwrap(), 7);
    assert_eq!(document.send().append(" three").recv().unwrap(), 13);
    assert_eq!(futures_lite::future::block_on(document.send().shout()).unwrap(), "ONE TWO THREE");
    assert_eq!(
        document.words().unwrap().collect::<Result<Vec<_>>>().unwrap(),
        ["one", "two", "three"]
    );
    assert_eq!(document.visit(|word| word == "one").unwrap(), 1);
    let last = document.take_words().unwrap().next().unwrap().unwrap();
    assert_eq!((document.join(&last).unwrap(), library.count()), (12, 2));
    assert_eq!(last.append(&"x".repeat(1 << 20)).unwrap(), last.text().unwrap().len());
    expect(document.trip(), ErrorKind::Panicked, "a torn page");
    drop((document, last));
    assert_eq!(library.count(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn it_needs_no_thread() {
    use procworker_tests::{count, isolated};
    isolated(|()| {
        let before = count("task");
        Library::new().open("").send().append("x").recv().unwrap();
        assert_eq!(count("task"), before);
    });
}

#[test]
fn a_call_that_would_enter_it_again_is_refused() {
    let document = Library::new().open("one two");
    expect(document.join(&document), ErrorKind::Failed, "in the midst of another call");
    let refuse = || expect(document.text(), ErrorKind::Config, "in the midst of another call");
    document.visit(|_| !refuse().may_have_run()).unwrap();
    with_object(&document, |_: &mut Document| refuse()).unwrap();
    let words = document.words().unwrap();
    refuse();
    drop(words);
    assert_eq!(document.text().unwrap(), "one two");
}

#[test]
fn one_that_no_worker_holds_cannot_leave_its_thread() {
    let document = Library::new().open("stays");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            expect(document.text(), ErrorKind::Config, "only that thread");
            expect(document.send().words().recv(), ErrorKind::Config, "only that thread");
            expect(with_object(&document, |_: &mut Document| ()), ErrorKind::Config, "elsewhere");
        });
    });
    let library = LibraryProxy::new().spawn().unwrap();
    expect(library.ask(&[document]), ErrorKind::Codec, "only that thread");
}

#[test]
fn the_panic_of_a_callback_goes_on_in_the_caller() {
    let document = Library::new().open("one");
    let visit = std::panic::AssertUnwindSafe(|| {
        document.visit(|_| std::panic::resume_unwind(Box::new(7u8)))
    });
    assert_eq!(std::panic::catch_unwind(visit).unwrap_err().downcast_ref(), Some(&7u8));
    assert_eq!(document.text().unwrap(), "one");
}
