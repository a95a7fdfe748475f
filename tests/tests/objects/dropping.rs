//! No object outlasts its last proxy, whatever becomes of that.

use crate::library::*;
use procworker::{ErrorKind, Fd, Restart, object, worker};
use procworker_tests::*;
use std::io::Read;

#[test]
fn it_goes_with_its_last_proxy_and_before_the_next_call() {
    everywhere(LibraryProxy::new(), |library| {
        let mut documents = library.open_many(3000).unwrap();
        let clone = documents[7].clone();
        documents.truncate(2);
        assert_eq!(library.count().unwrap(), 3);
        drop(documents);
        assert_eq!((library.count().unwrap(), clone.text().unwrap().as_str()), (1, "7"));
    });
}

#[test]
fn a_call_that_was_sent_before_the_drop_still_finds_it() {
    everywhere(LibraryProxy::new(), |library| {
        let documents = library.open_many(2).unwrap();
        // More than a link takes at once, so that the later calls wait in a queue.
        let large = documents[0].send().append(&"x".repeat(8 << 20));
        let text = documents[1].send().text();
        let texts = library.send().peek(&documents[1..]);
        drop(documents);
        assert_eq!((text.recv().unwrap(), texts.recv().unwrap()), ("1".into(), vec!["1".into()]));
        assert_eq!((large.recv().unwrap(), library.count().unwrap()), (1 + (8 << 20), 0));
    });
}

#[test]
fn one_that_nobody_takes_is_dropped() {
    everywhere(LibraryProxy::new(), |library| {
        library.send().open("detached").detach();
        let come = library.send().open("has come");
        assert!(come.wait(PATIENCE));
        drop(come);
        let mut items = library.open_endlessly().unwrap();
        let kept = items.next().unwrap().unwrap();
        drop(items);
        eventually("only the one that was taken is left", || library.count().unwrap() == 1);
        assert_eq!(kept.text().unwrap(), "one of many");
    });
}

#[test]
fn one_whose_call_is_cancelled_is_dropped() {
    in_every_way(LibraryProxy::new(), |library| {
        let (reader, writer) = gate();
        drop(library.send().open_after(Fd(reader)).cancel_on_drop());
        drop(writer);
        eventually("it is dropped", || library.count().unwrap() == 0);
    });
}

#[test]
fn one_whose_reply_is_too_large_is_dropped() {
    everywhere(LibraryProxy::new().max_message(1 << 20), |library| {
        assert_eq!(library.open_beside(2 << 20).unwrap_err().kind(), ErrorKind::TooLarge);
        assert_eq!(library.count().unwrap(), 0);
    });
}

#[test]
fn those_of_a_holder_are_dropped_when_that_dies() {
    let library = LibraryProxy::new().spawn().unwrap();
    let holder =
        procworker::spawn((library.clone(), library.open("lent").unwrap()), |(library, _lent)| {
            let _own = library.open_many(10).unwrap();
            assert_eq!(library.count().unwrap(), 11);
            kill(std::process::id());
        });
    assert_eq!(Death::of(&holder.unwrap().join().unwrap_err()), Some(Death::Kill));
    eventually("they are dropped", || library.count().unwrap() == 0);
}

#[test]
fn objects_keep_their_worker_alive_and_go_before_it() {
    in_both_modes(|place| {
        let (mut diary, writer) = gate();
        let library = place(LibraryProxy::new()).spawn().unwrap();
        library.keep_diary(Fd(writer)).unwrap();
        let documents = library.open_many(3).unwrap();
        drop(library);
        assert_eq!(documents[0].text().unwrap(), "0");
        documents[0].handle().shutdown(PATIENCE).unwrap();
        let mut dropped = String::new();
        diary.read_to_string(&mut dropped).unwrap();
        assert_eq!(dropped, "2;1;0;the library;");
    });
}

#[test]
fn a_reply_that_outlasts_its_worker_gives_a_proxy_that_says_so() {
    let pending = LibraryProxy::new().spawn().unwrap().send().open("too late");
    assert!(expect(pending.recv().unwrap().text(), ErrorKind::Stopped, "last proxy").state_lost());
}

#[cfg(target_os = "linux")]
#[test]
fn many_objects_cost_no_thread_and_no_descriptor() {
    isolated(|()| {
        let library = LibraryProxy::new().spawn().unwrap();
        let pid = library.process().unwrap().to_string();
        let counts = || {
            ["self", &pid].map(|pid| {
                ["task", "fd"]
                    .map(|kind| std::fs::read_dir(format!("/proc/{pid}/{kind}")).unwrap().count())
            })
        };
        let before = counts();
        let documents = library.open_many(100_000).unwrap();
        assert_eq!((documents[99_999].text().unwrap().as_str(), counts()), ("99999", before));
        drop(documents);
        assert_eq!(library.count().unwrap(), 0);
    });
}

#[worker]
struct Bomb;

#[worker]
impl Bomb {
    pub fn tick(&self) {}
}

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("a bad drop")
    }
}

#[worker]
struct Depot(Option<BombProxy>);

#[worker]
impl Depot {
    pub fn new() -> Self {
        Self(None)
    }
    pub fn make(&self) -> BombProxy {
        object(Bomb)
    }
    pub fn stock(&mut self) {
        self.0 = Some(self.make());
    }
    #[worker(save)]
    fn save(&self) -> Option<BombProxy> {
        self.0.clone()
    }
    #[worker(restore)]
    fn restore(&mut self, stock: Option<BombProxy>) {
        self.0 = stock;
    }
}

#[test]
fn a_panic_in_its_drop_is_printed_and_costs_no_call() {
    let depot = DepotProxy::new().output(procworker::Output::Collect).spawn().unwrap();
    drop(depot.make().unwrap());
    depot.make().unwrap().tick().unwrap();
    let is_printed = || depot.handle().output().iter().any(|line| line.text.contains("a bad drop"));
    eventually("the panic is printed", is_printed);
}

#[test]
fn it_cannot_be_saved() {
    let depot = DepotProxy::new().restart(Restart::on_crash()).spawn().unwrap();
    expect(depot.stock(), ErrorKind::Codec, "cannot be saved");
}
