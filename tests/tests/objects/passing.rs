//! An object's proxy as a message.

use crate::library::*;
use procworker::{ErrorKind, Fd, Sender, Task, channel, object};
use procworker_tests::*;
use std::io::PipeReader;

#[test]
fn it_comes_back_to_its_worker_as_the_object_itself() {
    everywhere(LibraryProxy::new(), |library| {
        let document = library.open("kept").unwrap();
        assert!(library.keep(Some(document)).unwrap().is_none());
        assert_eq!(library.count().unwrap(), 1);
        let again = library.keep(None).unwrap().unwrap();
        assert_eq!(library.peek(&[again.clone(), again]).unwrap(), ["kept", "kept"]);
        assert_eq!(library.count().unwrap(), 0);
    });
}

#[test]
fn another_worker_can_use_it_and_pass_it_on() {
    in_every_way(LibraryProxy::new(), |library| {
        let other = LibraryProxy::new().spawn().unwrap();
        other.keep(Some(library.open("one two").unwrap())).unwrap();
        let document = other.keep(None).unwrap().unwrap();
        let word = procworker::spawn(document.clone(), |document| {
            assert_eq!(document.visit(|_| true).unwrap(), 2);
            document.take_words().unwrap().next().unwrap().unwrap()
        });
        let documents = [document, word.unwrap().join().unwrap()];
        assert_eq!(other.ask(&documents).unwrap(), ["one", "two"]);
        assert_eq!(library.peek(&documents).unwrap(), ["one", "two"]);
        drop(documents);
        eventually("both are dropped", || library.count().unwrap() == 0);
    });
}

#[test]
fn another_thread_of_its_worker_reaches_it_between_calls() {
    in_every_way(LibraryProxy::new(), |library| {
        let (sender, done) = channel().unwrap();
        let document = library.open_for_thread(sender).unwrap();
        assert_eq!(done.recv().unwrap(), 2);
        assert_eq!(document.text().unwrap(), "from afar");
        drop(document);
        eventually("it is dropped", || library.count().unwrap() == 0);
    });
}

#[test]
fn one_that_a_thread_has_used_still_goes_before_the_next_call() {
    let library = LibraryProxy::new().spawn().unwrap();
    let (sender, done) = channel().unwrap();
    let document = library.open_for_thread(sender).unwrap();
    done.recv().unwrap();
    drop(document);
    assert_eq!(library.count().unwrap(), 0);
}

#[test]
fn a_pinned_proxy_comes_back_to_its_owner_with_its_life_and_its_objects() {
    let pool = LibraryProxy::new().pool(2).spawn().unwrap();
    let pinned = pool.handle().pinned().recv().unwrap();
    let process = pinned.process().unwrap();
    let holder = procworker::spawn(pinned, |pinned| {
        let document = pinned.open("abroad").unwrap();
        (pinned, document)
    });
    let (pinned, abroad) = holder.unwrap().join().unwrap();
    assert_eq!(pinned.process().unwrap(), process);
    assert_ne!(pool.process().unwrap(), process);
    let at_home = pinned.open("at home").unwrap();
    assert_eq!(pinned.peek(&[abroad, at_home]).unwrap(), ["abroad", "at home"]);
    drop(pinned);
    eventually("the pin is let go", || pool.handle().stats().busy == 0);
}

#[procworker::worker]
struct Turnstile;

#[procworker::worker]
impl Turnstile {
    pub fn new() -> Self {
        Self
    }

    pub fn wait(&self, begun: Sender<()>, gate: Fd<PipeReader>) {
        begun.send(()).unwrap();
        pass(gate.0);
    }

    /// Has another thread wait in a new object, under a short limit. `done` tells whether that went well.
    pub fn wait_on_thread(&self, begun: Sender<()>, gate: Fd<PipeReader>, done: Sender<bool>) {
        let theirs = object(Self).with_timeout(ms(1));
        std::thread::spawn(move || done.send(theirs.wait(begun, gate).is_ok()).unwrap());
    }

    pub fn ping(&self) {}
}

#[test]
fn a_call_from_a_thread_of_its_worker_has_no_time_limit_and_takes_its_turn() {
    let turnstile = TurnstileProxy::new().spawn().unwrap();
    let (begin, begun) = channel().unwrap();
    let (finish, done) = channel().unwrap();
    let (gate, key) = gate();
    turnstile.wait_on_thread(begin, Fd(gate), finish).unwrap();
    begun.recv().unwrap();
    let behind = turnstile.send().ping();

    // Once a longer limit that began later has passed, so has the thread's.
    let document = LibraryProxy::new().spawn().unwrap().open("").unwrap();
    assert_eq!(document.with_timeout(ms(50)).hang().unwrap_err().kind(), ErrorKind::Timeout);
    assert!(!behind.is_ready());

    drop(key);
    assert!(done.recv().unwrap());
    behind.recv().unwrap();
}

#[procworker::worker]
struct Publisher(Library, Option<Task<()>>);

#[procworker::worker]
impl Publisher {
    pub fn new() -> Self {
        Self(Library::new(), None)
    }

    /// Starts a process that uses a document of this one's, and says through `done` when it is through.
    pub fn hire(&mut self, done: Sender<[String; 2]>) {
        let reader = procworker::spawn((self.0.open("by post"), done), |(document, done)| {
            let word = document.take_words().unwrap().next().unwrap().unwrap();
            done.send([document.text().unwrap(), word.text().unwrap()]).unwrap();
        });
        self.1 = Some(reader.unwrap());
    }

    pub fn count(&self) -> usize {
        self.0.count()
    }
}

#[test]
fn a_worker_can_pass_one_to_others_than_its_caller() {
    in_every_way(PublisherProxy::new(), |publisher| {
        let (sender, done) = channel().unwrap();
        publisher.hire(sender).unwrap();
        assert_eq!(done.recv().unwrap(), ["by", "post"]);
        eventually("both are dropped", || publisher.count().unwrap() == 0);
    });
}
