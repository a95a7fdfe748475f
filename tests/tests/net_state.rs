//! Saved state and standbys, for workers on other machines.
#![cfg(all(feature = "net", target_os = "linux"))]

mod net_support;

use net_support::*;
use procworker::{ErrorKind, EventKind, Recycle, Restart, recv_all};
use procworker_tests::*;
use std::time::Duration;

#[test]
fn a_worker_whose_host_is_killed_comes_back_on_another_with_its_state() {
    let hosts = [host(), host()];
    let tab = TabProxy::new().on(&connect(&hosts)).restart(Restart::on_crash()).spawn().unwrap();
    let parent = tab.parent().unwrap();
    assert_eq!(tab.add(1 << 20).unwrap(), 1 << 20);
    let calls = (tab.send().add_and_hang(), tab.send().add(10));
    kill(parent);
    // The host had both, and nobody can tell how far it got.
    for error in [calls.0.recv().unwrap_err(), calls.1.recv().unwrap_err()] {
        assert_eq!(
            (error.kind(), error.may_have_run(), error.state_lost()),
            (ErrorKind::Unreachable, true, false)
        );
    }
    assert_eq!(tab.add(1).unwrap(), (1 << 20) + 1);
    assert_ne!(tab.parent().unwrap(), parent);
}

#[test]
fn a_standby_waits_on_the_other_host() {
    let (hosts, (sender, events)) = ([host(), host()], std::sync::mpsc::channel());
    let slow = Restart::on_crash().backoff(PATIENCE * 10, PATIENCE * 10);
    let spec = TabProxy::new().on(&connect(&hosts)).restart(slow).standby();
    let tab = spec.on_event(move |event| _ = sender.send(event.clone())).spawn().unwrap();
    assert!(
        events.iter().any(|it| it.worker == "Tab standby" && matches!(it.kind, EventKind::Started))
    );
    tab.add(5).unwrap();
    kill(tab.parent().unwrap());
    assert!(events.iter().any(|it| matches!(it.kind, EventKind::Crashed(_))));
    assert_eq!(tab.send().add(1).recv_timeout(PATIENCE).unwrap(), 6);
}

#[test]
fn a_crash_on_a_host_that_lives_costs_one_call() {
    let host = host();
    let tab = TabProxy::new()
        .on(&connect([&host]))
        .restart(Restart::on_crash().or_panic())
        .spawn()
        .unwrap();
    let (before, crash, behind) =
        (tab.send().add(5), tab.send().add_and_panic(), tab.send().add(1));
    assert!(!expect(crash.recv(), ErrorKind::Panicked, "tripped").state_lost());
    assert_eq!(recv_all([before, behind]).unwrap(), [5, 6]);
}

#[test]
fn it_is_recycled_and_saved_on_request_and_a_panic_that_it_survives_has_its_stack() {
    let host = host();
    let spec = TabProxy::new().on(&connect([&host])).recycle(Recycle::new().after_calls(2));
    let tab = spec.clone().save_every(Duration::MAX).spawn().unwrap();
    assert_eq!(recv_all((0..5).map(|_| tab.send().add(1))).unwrap(), [1, 2, 3, 4, 5]);
    assert_eq!((tab.handle().save().recv().ok(), tab.handle().restarts()), (Some(()), 2));
    let error = spec.spawn().unwrap().add_and_panic().unwrap_err();
    assert!(error.backtrace().unwrap().contains("add_and_panic"), "{error:?}");
}

#[test]
fn a_state_that_cannot_cross_the_network_fails_its_call() {
    let host = host();
    let tab = TabProxy::new().on(&connect([&host])).spawn().unwrap();
    expect(tab.tie(), ErrorKind::Codec, "its state could not be saved: an `Fd`");
}
