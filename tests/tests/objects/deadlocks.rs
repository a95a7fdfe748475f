//! A call from a callback that could only wait for itself fails, and no other does.

use crate::library::*;
use procworker::{ErrorKind, Result};
use procworker_tests::*;
use std::sync::Barrier;

/// What `call` gives in a callback of `library`.
fn inside<T>(library: &LibraryProxy, mut call: impl FnMut() -> T) -> T {
    let mut outcome = None;
    let each = |n| {
        outcome = Some(call());
        n
    };
    library.count_to(1, each).unwrap();
    outcome.unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>) {
    assert!(!expect(outcome, ErrorKind::Config, "a callback waits for it").may_have_run());
}

#[test]
fn each_wait_for_the_same_worker_is_refused() {
    everywhere(LibraryProxy::new(), |library| {
        let document = library.open("").unwrap();
        assert_refused(inside(&library, || library.count()));
        assert_refused(inside(&library, || library.send().count().recv()));
        assert_refused(inside(&library, || futures_lite::future::block_on(library.send().count())));
        assert_refused(inside(&library, || document.append("x")));
        assert_refused(inside(&library, || library.count_to(1, |n| n)));
        assert_refused(inside(&library, || library.handle().pinned().recv()));
        assert_eq!(document.text().unwrap(), "");
    });
}

#[test]
fn a_wait_for_a_reload_is_refused() {
    let library = LibraryProxy::new().spawn().unwrap();
    assert_refused(inside(&library, || library.handle().reload().recv()));
}

#[test]
fn a_call_that_is_not_waited_for_runs_afterwards() {
    everywhere(LibraryProxy::new(), |library| {
        let document = library.open("").unwrap();
        let pending = inside(&library, || document.send().append("x"));
        assert_eq!(pending.recv().unwrap(), 1);
    });
}

#[test]
fn a_call_that_nobody_ever_waits_for_runs_too() {
    let library = LibraryProxy::new().spawn().unwrap();
    let (sender, done) = procworker::channel().unwrap();
    inside(&library, || library.send().open_for_thread(sender.clone()).detach());
    assert_eq!(done.recv().unwrap(), 2);
}

#[test]
fn two_loans_of_one_worker_are_seen_through() {
    let library = LibraryProxy::new().spawn().unwrap();
    let holder =
        procworker::spawn((library.clone(), library.open("").unwrap()), |(library, document)| {
            assert_refused(inside(&library, || document.text()));
        });
    holder.unwrap().join().unwrap();
}

#[test]
fn a_pool_serves_it_while_any_worker_can() {
    let pool = LibraryProxy::new().pool(2).spawn().unwrap();
    assert_eq!(inside(&pool, || pool.count()).unwrap(), 0);
    assert_refused(inside(&pool, || inside(&pool, || pool.count())));
    let growing = LibraryProxy::new().pool(1).grow_to(2, PATIENCE).spawn().unwrap();
    assert_eq!(inside(&growing, || growing.count()).unwrap(), 0);
}

#[test]
fn of_two_threads_that_wait_for_each_other_one_is_refused() {
    let pool = LibraryProxy::new().pool(2).spawn().unwrap();
    let both_inside = Barrier::new(2);
    let call = || {
        both_inside.wait();
        pool.count()
    };
    let mut outcomes = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| inside(&pool, call))).map(|thread| thread.join().unwrap())
    });
    outcomes.sort_by_key(Result::is_ok);
    let [refused, served] = outcomes;
    assert_refused(refused);
    assert_eq!(served.unwrap(), 0);
}

#[test]
fn a_worker_that_waits_for_a_callback_is_no_way_past_a_stream() {
    let pool = LibraryProxy::new().pool(2).spawn().unwrap();
    let outcome = inside(&pool, || {
        let document = pool.open("a b c")?;
        let mut words = document.take_words()?;
        words.next();
        pool.count()
    });
    expect(outcome, ErrorKind::Busy, "a stream that its own caller reads");
}

#[test]
fn a_holders_callback_is_not_made_to_wait_for_room() {
    in_a_holder(&LibraryProxy::new(), |library| {
        let text = "x".repeat(24 << 20);
        let sent = inside(&library, || [(); 4].map(|()| library.send().open(&text)));
        assert!(sent.into_iter().all(|document| document.recv().is_ok()));
    });
}

#[procworker::worker]
struct Office(Library);

#[procworker::worker]
impl Office {
    pub fn new() -> Self {
        Self(Library::new())
    }

    /// Has another thread use one document from within a callback and a stream of another.
    pub fn delegate(&self, done: procworker::Sender<[Option<ErrorKind>; 3]>) {
        let first = self.0.open("a b");
        let second = self.0.open("");
        std::thread::spawn(move || {
            let append = || second.append("x").err().map(|error| error.kind());
            let mut in_callback = None;
            let each = |_: &str| {
                in_callback = append();
                false
            };
            first.visit(each).unwrap();
            let in_stream_on_demand = first.take_words().unwrap().map(|_| append()).next().unwrap();
            let in_stream = first.words().unwrap().map(|_| append()).next().unwrap();
            done.send([in_callback, in_stream_on_demand, in_stream]).unwrap();
        });
    }
}

#[test]
fn the_same_rules_hold_for_another_thread_of_the_worker() {
    let office = OfficeProxy::new().spawn().unwrap();
    let (sender, done) = procworker::channel().unwrap();
    office.delegate(sender).unwrap();
    assert_eq!(done.recv().unwrap(), [Some(ErrorKind::Config), Some(ErrorKind::Busy), None]);
}
