//! Variables and CPUs, and the options that make no sense.

use crate::clerk::*;
use procworker::{ErrorKind, Func, Recycle, Result, Supervisor, Task};
use procworker_tests::*;
use std::time::Duration;

#[track_caller]
fn assert_names<T>(outcome: Result<T>, option: &str) {
    let error = outcome.err().expect("it was not refused");
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains(option), "{error}");
}

#[test]
fn an_option_that_makes_no_sense_is_named() {
    let lone = ClerkProxy::new;
    let rule = Recycle::new();
    let refused = [
        (lone().pool(0), "`pool`"),
        (lone().grow_to(2, PATIENCE), "`grow_to`"),
        (lone().pool(3).grow_to(2, PATIENCE), "`grow_to(2)`"),
        (lone().recycle(rule.after_calls(9)), "`recycle`"),
        (lone().pool(1).recycle(rule.after_calls(0)), "`recycle`"),
        (lone().pool(1).recycle(rule.after(Duration::ZERO)), "`recycle`"),
        (lone().pool(2).recycle(rule.above_memory(1)).in_thread(), "`above_memory`"),
        (lone().env_clear().in_thread(), "`env_clear`"),
        (lone().cpus([]), "`cpus`"),
        (lone().cpus(0..), "`cpus`"),
        (lone().cpus([1023]).pool(2), "`cpus`"),
    ];
    for (spec, option) in refused {
        assert_names(spec.spawn(), option);
    }

    let task = || Task::new((), drop);
    let refused = [
        (task().pool(1), "`pool`"),
        (task().grow_to(2, PATIENCE), "`grow_to`"),
        (task().max_queue(1), "`max_queue`"),
        (task().queue_timeout(PATIENCE), "`queue_timeout`"),
        (task().cancel_grace(PATIENCE), "`cancel_grace`"),
        (task().recycle(rule), "`recycle`"),
    ];
    for (spec, option) in refused {
        assert_names(spec.spawn(), option);
    }

    assert_names(Supervisor::spawn([lone().pool(2)]), "`pool`");
    assert_names(lone().spawn().unwrap().handle().resize(2), "`resize`");
    assert_names(lone().pool(1).spawn().unwrap().handle().resize(0), "`resize`");
}

#[test]
fn a_cleared_environment_has_only_what_is_set_afterwards() {
    let clerk = ClerkProxy::new().env("BEFORE", "1").env_clear().env("AFTER", "2").spawn().unwrap();
    let list = Func::new(|()| {
        let known = ["CARGO_MANIFEST_DIR", "BEFORE", "AFTER"];
        known.into_iter().filter(|name| std::env::var_os(name).is_some()).collect()
    });
    assert_eq!(clerk.ask(list).unwrap(), "AFTER");
}

#[cfg(any(windows, all(target_os = "linux", not(procworker_posix))))]
#[test]
fn a_worker_keeps_to_its_cpus() {
    #[cfg(unix)]
    // SAFETY: the call takes nothing.
    let cpu = unsafe { libc::sched_getcpu() } as usize;
    #[cfg(windows)]
    let cpu = 0;
    with_one_worker(|spec| {
        let clerk = spec.cpus([cpu]).spawn().unwrap();
        let count = Func::new(|()| std::thread::available_parallelism().unwrap().to_string());
        let count = clerk.ask(count).unwrap();
        // Windows tells of all that the machine has.
        assert!(count == "1" || cfg!(windows), "{count}");
    });
}
