//! An object is tied to one life of one worker.

use crate::library::*;
use procworker::{ErrorKind, Fd, Recycle, Restart};
use procworker_tests::*;

#[test]
fn a_proxy_of_an_earlier_life_never_reaches_a_later_ones_object() {
    everywhere(LibraryProxy::new().restart(Restart::on_crash()), |library| {
        let old = library.open("old").unwrap();
        library.handle().restart().unwrap();
        let new = library.open("new").unwrap();
        for _ in 0..2 {
            assert!(old.text().unwrap_err().state_lost());
            assert!(old.send().words().recv().unwrap_err().state_lost());
            assert!(old.visit(|_| true).unwrap_err().state_lost());
            assert!(library.peek(std::slice::from_ref(&old)).unwrap_err().state_lost());
            assert!(new.join(&old).is_err());
        }
        drop(old);
        assert_eq!((new.text().unwrap().as_str(), library.count().unwrap()), ("new", 1));
    });
}

#[test]
fn it_shares_the_limit_and_the_crash_of_its_worker() {
    let library = LibraryProxy::new().restart(Restart::on_crash()).spawn().unwrap();
    let documents = library.open_many(2).unwrap();
    assert_eq!(documents[0].handle().pid(), library.handle().pid());
    let error = expect(documents[0].with_timeout(ms(50)).hang(), ErrorKind::Timeout, "overran");
    assert_eq!(error.method(), Some("hang"));
    assert!(expect(documents[1].text(), ErrorKind::Timeout, "overran").state_lost());
    assert!(!documents[1].handle().is_alive());
    assert_eq!(library.count().unwrap(), 0);
}

/// One document of each of a pool's two workers.
fn one_of_each(pool: &LibraryProxy) -> [DocumentProxy; 2] {
    let (reader, writer) = gate();
    let late = pool.send().open_after(Fd(reader));
    let early = pool.open("early").unwrap();
    drop(writer);
    [early, late.recv().unwrap()]
}

#[test]
fn in_a_pool_a_call_goes_to_the_worker_that_has_its_object() {
    in_a_holder(&LibraryProxy::new().pool(2), use_pool);
    use_pool(LibraryProxy::new().pool(2).spawn().unwrap());

    fn use_pool(pool: LibraryProxy) {
        let documents = one_of_each(&pool);
        assert_ne!(documents[0].process().unwrap(), documents[1].process().unwrap());
        for _ in 0..5 {
            assert_eq!(pool.peek(&documents[..1]).unwrap(), ["early"]);
            assert_eq!(pool.peek(&documents[1..]).unwrap(), ["late"]);
        }
        // The first decides where the call runs, and the other arrives as a proxy of that worker's pool.
        expect(pool.peek(&documents), ErrorKind::Failed, "elsewhere");
        expect(documents[1].join(&documents[0]), ErrorKind::Failed, "its own pool");
    }
}

#[test]
fn a_pin_can_be_passed_the_objects_of_its_life() {
    let session = LibraryProxy::new().pool(2).spawn().unwrap().handle().pinned().recv().unwrap();
    assert_eq!(session.peek(&session.open_many(2).unwrap()).unwrap(), ["0", "1"]);
    assert_eq!(session.count().unwrap(), 0);
}

#[test]
fn its_handle_acts_on_its_own_worker_alone() {
    let pool = LibraryProxy::new().pool(2).spawn().unwrap();
    let [doomed, spared] = one_of_each(&pool);
    doomed.handle().kill();
    assert!(doomed.text().unwrap_err().state_lost());
    assert_eq!(spared.text().unwrap(), "late");
    pool.count().unwrap();
}

#[test]
fn a_worker_that_is_recycled_stays_for_its_objects_and_takes_no_other_call() {
    let pool = LibraryProxy::new().pool(1).recycle(Recycle::new().after_calls(1)).spawn().unwrap();
    let document = pool.open("kept").unwrap();
    let pid = document.process().unwrap();
    assert_ne!(pool.process().unwrap(), pid);
    assert_eq!(pool.peek(std::slice::from_ref(&document)).unwrap(), ["kept"]);
    drop(document);
    eventually("the old worker goes", || reaped(pid));
}

#[test]
fn a_lone_worker_is_not_reloaded_under_its_objects() {
    let library = LibraryProxy::new().spawn().unwrap();
    let document = library.open("in use").unwrap();
    expect(library.handle().reload().recv(), ErrorKind::Busy, "objects");
    assert_eq!(document.text().unwrap(), "in use");
    drop(document);
    library.handle().reload().recv().unwrap();
}
