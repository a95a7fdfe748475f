//! An object's proxy as a message.

use crate::library::*;
use procworker::{Sender, Task, channel};
use procworker_tests::*;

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
