//! A worker is not idle while others use a worker whose proxy it gave out.

use crate::clerk::*;
use procworker::{ErrorKind, Recycle};
use procworker_tests::*;

/// Has each of two workers give out a session.
fn two_sessions(pool: &ClerkProxy) -> [ClerkProxy; 2] {
    let pins = [(); 2].map(|()| pool.handle().pinned().recv().unwrap());
    pins.map(|pinned| pinned.open_session().unwrap())
}

#[test]
fn an_owner_that_is_due_takes_no_calls_and_lives_beside_its_replacement() {
    let check = |pool: ClerkProxy| {
        let owner = pool.pids()[0];
        let session = pool.open_session().unwrap();
        for count in 1..=3 {
            assert_ne!(pool.pid().unwrap(), owner);
            assert_eq!(session.count().unwrap(), count);
        }
        assert!(pool.pids().contains(&owner));
        drop(session);
        eventually("the owner is gone", || reaped(owner));
        assert_eq!(pool.handle().stats().crashes, 0);
    };
    let spec = ClerkProxy::new().pool(1).recycle(Recycle::new().after_calls(1));
    check(spec.spawn().unwrap());
    in_a_holder(&spec, check);
}

#[test]
fn a_reload_of_a_pool_does_not_wait_for_an_owner() {
    let pool = ClerkProxy::new().pool(1).spawn().unwrap();
    let owner = pool.pid().unwrap();
    let session = pool.open_session().unwrap();
    pool.handle().reload().recv_timeout(PATIENCE).unwrap();
    assert_ne!(pool.pid().unwrap(), owner);
    assert_eq!(session.count().unwrap(), 1);
    drop(session);
    eventually("the owner is gone", || reaped(owner));
}

#[test]
fn an_owner_that_is_resized_away_lives_until_its_session_is_dropped() {
    let pool = ClerkProxy::new().pool(2).spawn().unwrap();
    let sessions = two_sessions(&pool);
    pool.handle().resize(1).unwrap();
    let serving = pool.occupy();
    let waiting = pool.send().pid();
    assert!(!waiting.wait(ms(100)), "both workers take calls");
    let serving_pid = serving.pid;
    serving.finish().unwrap();
    assert_eq!(waiting.recv().unwrap(), serving_pid);
    assert_eq!(sessions.map(|session| session.count().unwrap()), [1, 1]);
    eventually("the other has ended", || pool.pids() == [serving_pid]);
}

#[test]
fn a_pool_that_has_grown_keeps_its_owners_however_long_they_are_idle() {
    let pool = ClerkProxy::new().pool(1).grow_to(2, ms(20)).spawn().unwrap();
    let sessions = two_sessions(&pool);
    // Time has to pass here: more than a worker may be idle.
    std::thread::sleep(ms(200));
    assert_eq!(sessions.map(|session| session.count().unwrap()), [1, 1]);
    eventually("it has shrunk", || pool.handle().workers().len() == 1);
}

#[test]
fn a_lone_owner_refuses_a_reload_until_the_last_clone_is_dropped() {
    let clerk = ClerkProxy::new().spawn().unwrap();
    let session = clerk.open_session().unwrap();
    let clone = session.clone();
    drop(session);
    assert_eq!(clerk.handle().reload().recv().unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(clone.count().unwrap(), 1);
    drop(clone);
    eventually("it can be reloaded", || clerk.handle().reload().recv().is_ok());
}

#[test]
fn an_owner_is_let_go_when_the_holder_of_its_session_dies() {
    let pool = ClerkProxy::new().pool(1).spawn().unwrap();
    let owner = pool.pid().unwrap();
    let holder = procworker::spawn(pool.clone(), |pool| {
        let _session = pool.open_session().unwrap();
        pool.handle().reload().recv().unwrap();
        kill(std::process::id());
    });
    assert_eq!(Death::of(&holder.unwrap().join().unwrap_err()), Some(Death::Kill));
    eventually("the owner is gone", || reaped(owner));
}

#[test]
fn a_kill_does_not_spare_an_owner_that_has_been_replaced() {
    let pool = ClerkProxy::new().pool(1).spawn().unwrap();
    let owner = pool.pid().unwrap();
    let session = pool.open_session().unwrap();
    pool.handle().reload().recv().unwrap();
    pool.handle().kill();
    assert!(reaped(owner));
    assert!(session.count().unwrap_err().state_lost());
}
