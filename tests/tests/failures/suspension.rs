//! Time for which the program is suspended counts against no limit. Each test suspends it for longer
//! than the limit that it is about.

use crate::host::{Host, host};
use crate::risky::*;
use procworker::{ErrorKind, Func, Output, TimeoutGuard};
use procworker_tests::*;
use std::os::unix::process::parent_id;
use std::time::Duration;

const LIMIT: Duration = ms(2000);

/// Waits until the host has been suspended, and resumes it once [`LIMIT`] has passed.
fn resume_late(mut host: Host) {
    eventually("it is suspended", || is_frozen(host.pid()));
    std::thread::sleep(LIMIT + ms(500));
    thaw(host.pid());
    host.succeeds_quietly();
}

/// In a worker: prints more than a pipe holds, to a parent that cannot read it.
fn suspend_the_parent_and_print() {
    freeze(parent_id());
    println!("{}", "x".repeat(200_000));
}

#[test]
fn a_call_that_waits_for_its_suspended_caller_goes_on_and_a_hung_one_still_ends() {
    resume_late(host(|| {
        let spec = RiskyProxy::new().timeout(LIMIT).output(Output::Collect);
        let hung = spec.spawn().unwrap();
        let printing = spec.spawn().unwrap();
        let hang = hung.stuck();
        printing.run(Func::new(|()| suspend_the_parent_and_print())).unwrap();
        assert_eq!(hang.recv().unwrap_err().kind(), ErrorKind::Timeout);
    }));
}

#[test]
fn a_grace_outlasts_a_suspension() {
    resume_late(host(|| {
        let worker = RiskyProxy::new().output(Output::Collect).spawn().unwrap();
        worker.on_drop(Func::new(|_| suspend_the_parent_and_print())).unwrap();
        worker.handle().shutdown(LIMIT).unwrap();
    }));
}

#[test]
fn a_guard_outlasts_a_suspension() {
    resume_late(host(|| {
        let _guard = TimeoutGuard::new(LIMIT);
        signal(std::process::id(), libc::SIGSTOP);
        // The watcher gets time in which to do the wrong thing.
        std::thread::sleep(ms(500));
    }));
}

#[test]
fn a_cluster_whose_barrier_waits_for_the_suspended_program_does_not_time_out() {
    resume_late(host(|| {
        let cluster = procworker::Cluster::new().role("one", 1).timeout(LIMIT);
        let run = cluster.spawn((), |member: procworker::Member<()>, ()| {
            member.barrier().unwrap();
            freeze(parent_id());
            member.barrier().unwrap();
        });
        run.unwrap().join().unwrap();
    }));
}
