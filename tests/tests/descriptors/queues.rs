//! What waiting calls and replies cost of the caller's own descriptors.

use crate::clerk::*;
use crate::user::*;
use procworker::{ErrorKind, Fd};
use procworker_tests::*;
use std::fs::File;
use std::io::{Seek, SeekFrom};

fn duplicates(files: &[Fd<File>]) -> Vec<Fd<File>> {
    files.iter().map(|file| Fd(file.try_clone().unwrap())).collect()
}

#[test]
fn queued_calls_share_one_descriptor_for_each_thing() {
    as_a_user(|()| {
        for spec in [ClerkProxy::new(), ClerkProxy::new().in_thread()] {
            let busy = spec.spawn().unwrap();
            let kit = Kit::new();
            let (gate, opener) = gate();
            busy.send().wait(Fd(gate)).detach();
            let before = count("fd");
            let calls: Vec<_> = (0..5000).map(|_| busy.send().take(&kit)).collect();
            // A worker on a thread makes its own copy of the gate in this process.
            assert!(count("fd") <= before + 2);
            drop(opener);
            receive_all(calls);
        }
    });
}

#[test]
fn unreceived_replies_share_one_descriptor_for_each_thing() {
    as_a_user(|()| {
        let clerk = clerk();
        let before = count("fd");
        let calls: Vec<_> = (0..5000).map(|_| clerk.send().kit()).collect();
        clerk.open(0).unwrap();
        assert!(count("fd") <= before + 5);
        receive_all(calls);
        assert_eq!(count("fd"), before);
    });
}

#[test]
fn two_openings_of_one_file_stay_apart_and_duplicates_stay_together() {
    as_a_user(|()| {
        let clerk = clerk();
        let mut some = files(3);
        for (position, file) in (0..).zip(&mut some) {
            file.seek(SeekFrom::Start(position)).unwrap();
        }
        some.extend(duplicates(&some[1..]));
        assert_eq!(clerk.positions(&some).unwrap(), [0, 1, 2, 1, 2]);
    });
}

#[test]
fn unreceived_replies_leave_descriptors_for_other_workers() {
    as_a_user(|()| {
        let bystander = clerk();
        let clerk = clerk();
        let calls: Vec<_> = (0..2 * LIMIT).map(|_| clerk.send().open(1)).collect();
        clerk.open(0).unwrap();
        assert_eq!(bystander.exit().unwrap_err().kind(), ErrorKind::Died);
        bystander.open(0).unwrap();
        let errors: Vec<_> = calls.into_iter().filter_map(|call| call.recv().err()).collect();
        assert!((LIMIT..LIMIT + 100).contains(&errors.len()), "{}", errors.len());
        for error in errors {
            assert_eq!((error.kind(), error.state_lost()), (ErrorKind::Codec, false));
            assert!(error.to_string().contains("no descriptors are left"), "{error}");
        }
        clerk.open(1).unwrap();
    });
}

#[test]
fn queued_calls_leave_descriptors_for_other_workers() {
    as_a_user(|()| {
        let bystander = clerk();
        let busy = clerk();
        let (gate, opener) = gate();
        busy.send().wait(Fd(gate)).detach();
        let calls: Vec<_> = (0..LIMIT).map(|_| busy.send().positions(&files(1))).collect();
        assert_eq!(bystander.exit().unwrap_err().kind(), ErrorKind::Died);
        bystander.open(0).unwrap();
        drop(opener);
        let errors: Vec<_> = calls.into_iter().filter_map(|call| call.recv().err()).collect();
        assert!((1..100).contains(&errors.len()), "{}", errors.len());
        assert!(errors[0].to_string().contains("no descriptors are left"), "{}", errors[0]);
    });
}
