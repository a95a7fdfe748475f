//! Saved state, standbys and forks, for workers on other machines.

use crate::support::*;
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
    let hosts = [host(), host()];
    let (sender, events) = std::sync::mpsc::channel();
    let slow = Restart::on_crash().backoff(PATIENCE * 10, PATIENCE * 10);
    let spec = TabProxy::new().on(&connect(&hosts)).restart(slow).standby();
    let tab = spec.on_event(move |event| _ = sender.send(event.clone())).spawn().unwrap();
    assert!(
        events
            .iter()
            .any(|event| event.worker == "Tab standby" && matches!(event.kind, EventKind::Started))
    );
    tab.add(5).unwrap();
    kill(tab.parent().unwrap());
    assert!(events.iter().any(|event| matches!(event.kind, EventKind::Crashed(_))));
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
    let before = tab.send().add(5);
    let crash = tab.send().add_and_panic();
    let behind = tab.send().add(1);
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

#[test]
fn the_lives_of_a_template_are_forked_on_its_host() {
    let hosts = [host(), host()];
    let scratch = Scratch::new();
    let spec = EnvProxy::with_diary(scratch.diary()).on(&connect(&hosts)).template();
    let pool = spec.pool(2).recycle(Recycle::new().after_calls(1)).spawn().unwrap();
    let template = pool.parent().unwrap();
    assert!(hosts.iter().all(|host| pid(host) != template));
    for _ in 0..10 {
        assert_eq!((pool.step().unwrap(), pool.parent().unwrap()), (1, template));
    }
    let error = pool.abort().unwrap_err();
    assert!(error.backtrace().unwrap().contains("abort"), "{error:?}");
    assert_eq!(pool.exit(3).unwrap_err().exit_code(), Some(3));
    drop(pool);
    assert_eq!(scratch.read_diary(), "step ".repeat(10) + "drop ");
}

#[test]
fn a_template_whose_host_is_killed_is_built_on_another() {
    let hosts = [host(), host()];
    let remote = connect(&hosts);
    let tab = TabProxy::new().on(&remote).template().restart(Restart::on_crash()).spawn().unwrap();
    tab.add(3).unwrap();
    let template = tab.parent().unwrap();
    kill(status_field(format!("/proc/{template}"), "PPid").parse().unwrap());
    eventually("it has been restarted", || tab.handle().restarts() == 1);
    assert_ne!(tab.parent().unwrap(), template);
    assert_eq!(tab.add(1).unwrap(), 4);
}

#[test]
fn a_remote_worker_forks_on_its_host_and_the_fork_outlives_it() {
    let hosts = [host(), host()];
    let origin = EnvProxy::new(5).on(&connect(&hosts)).spawn().unwrap();
    let host = origin.parent().unwrap();
    origin.send().step().detach();
    let branch = origin.handle().fork();
    drop(origin);
    let branch = branch.recv().unwrap();
    assert_eq!((branch.step().unwrap(), branch.parent().unwrap()), (7, host));
    let process = branch.process().unwrap();
    assert_eq!(branch.exit(3).unwrap_err().exit_code(), Some(3));
    assert!(reaped(process));
}
