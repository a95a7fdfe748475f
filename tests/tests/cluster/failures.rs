//! A failure ends the run, and the error names the member that failed first.

use crate::{cluster, idle};
use procworker::{Cluster, ErrorKind, Member, Output, channel};
use procworker_tests::*;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

#[test]
fn a_failure_stops_the_rest_unasked_and_is_not_hidden_by_those_at_the_barrier() {
    let (go, start) = channel().unwrap();
    let run = cluster().spawn(start, |member: Member<()>, start| {
        println!("{member:?}");
        member.barrier().unwrap();
        if member.index() == 1 {
            start.recv().unwrap_or(());
            print!("unfinished");
            panic!("diverged");
        }
        member.barrier().unwrap();
    });
    let run = run.unwrap();
    let chief = run.pid("chief", 0).unwrap();
    run.watch().unwrap();
    go.send(()).unwrap();
    eventually("watch fails", || run.watch().is_err());
    assert!(reaped(chief));
    assert_eq!(run.restart("chief", 0).unwrap_err().kind(), ErrorKind::Stopped);
    for error in [run.watch().unwrap_err(), run.join().unwrap_err()] {
        assert_eq!((error.kind(), error.worker()), (ErrorKind::Panicked, Some("worker-1")));
        assert_eq!(error.output()[3].to_string(), "[worker-1]: unfinished");
    }
}

#[test]
fn a_kill_from_outside_is_a_failure() {
    let run = cluster().spawn((), idle).unwrap();
    kill(run.pid("worker", 0).unwrap());
    let error = run.join().unwrap_err();
    assert_eq!((error.worker(), Death::of(&error)), (Some("worker-0"), Some(Death::Kill)));
}

#[test]
fn the_member_that_failed_first_is_named_and_not_one_that_lost_its_connection() {
    fn fail(how: u8) {
        match how {
            0 => panic!("on purpose"),
            1 => std::process::exit(1),
            _ => kill(std::process::id()),
        }
    }
    for ways in [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2, 1)].repeat(5) {
        let run = cluster().spawn(ways, |member: Member<()>, (cause, effect)| {
            let listener = TcpListener::bind(member.address()).unwrap();
            member.barrier().unwrap();
            if member.index() == 1 {
                let _peers = [listener.accept(), listener.accept()];
                member.barrier().unwrap();
                return fail(cause);
            }
            let stream = TcpStream::connect(&member.addresses("worker")[1]).unwrap();
            member.barrier().unwrap();
            std::io::read_to_string(stream).unwrap();
            fail(effect);
        });
        assert_eq!(run.unwrap().join().unwrap_err().worker(), Some("worker-1"), "{ways:?}");
    }
}

#[test]
fn a_panic_that_was_caught_is_not_blamed_for_a_later_failure() {
    let run = cluster().spawn((), |member: Member<()>, ()| {
        let index = member.index();
        let _ = std::panic::catch_unwind(|| assert_eq!(index, 1));
        member.barrier().unwrap();
        if member.index() == 1 { std::process::exit(1) } else { forever() }
    });
    assert_eq!(run.unwrap().join().unwrap_err().worker(), Some("worker-1"));
}

#[test]
fn a_failure_that_makes_the_leader_return_still_fails_the_run() {
    /// Keeps a panic from being reported until the chief is gone.
    struct Outlast(u32);
    impl Drop for Outlast {
        fn drop(&mut self) {
            eventually("the chief exits", || ended(self.0));
        }
    }
    let cluster = Cluster::new().role("chief", 1).role("worker", 1).until_exit_of("chief");
    let run = cluster.output(Output::Collect).spawn((), |member: Member<()>, ()| {
        let listener = TcpListener::bind(member.address()).unwrap();
        member.barrier().unwrap();
        if member.role() == "chief" {
            let mut stream = listener.accept().unwrap().0;
            stream.write_all(&std::process::id().to_le_bytes()).unwrap();
            return drop(std::io::read_to_string(stream));
        }
        let mut stream = TcpStream::connect(&member.addresses("chief")[0]).unwrap();
        let mut pid = [0; 4];
        stream.read_exact(&mut pid).unwrap();
        let _dropped_in_order = (stream, Outlast(u32::from_le_bytes(pid)));
        panic!("on purpose");
    });
    let error = run.unwrap().join().unwrap_err();
    assert_eq!((error.kind(), error.worker()), (ErrorKind::Panicked, Some("worker-0")));
}
