//! Members that return, are killed or are restarted, and a run that is dropped.

use crate::{cluster, values};
use procworker::{Cluster, Member, Restart, channel};
use procworker_tests::*;

#[test]
fn the_rest_follow_the_chief_out_but_not_when_it_is_killed_on_purpose() {
    let (sender, began) = channel().unwrap();
    let run = cluster().until_exit_of("chief").spawn(sender, |member: Member<u32>, began| {
        if member.restarts() == 0 {
            member.report(7).unwrap();
            began.send(()).unwrap();
            forever()
        }
        member.restarts()
    });
    let run = run.unwrap();
    for _ in 0..3 {
        began.recv_timeout(PATIENCE).unwrap();
    }
    let worker = run.pid("worker", 0).unwrap();
    run.kill("chief", 0).unwrap();
    run.restart("chief", 0).unwrap();
    eventually("the workers are stopped", || reaped(worker));
    assert_eq!(
        values(&run.join().unwrap()),
        ["chief-0 7", "chief-0 1", "worker-0 7", "worker-1 7"]
    );
}

#[test]
fn a_member_that_has_returned_can_run_again() {
    let run = Cluster::new().role("a", 1).spawn((), |member: Member<u32>, ()| {
        member.report(member.restarts() * 2).unwrap();
        member.restarts() * 2 + 1
    });
    let run = run.unwrap();
    eventually("it has returned", || run.pid("a", 0).is_none());
    run.restart("a", 0).unwrap();
    assert_eq!(values(&run.join().unwrap()), ["a-0 0", "a-0 1", "a-0 2", "a-0 3"]);
}

#[test]
fn a_policy_restarts_a_member_until_its_limit() {
    let run = |allowed| {
        let cluster = cluster().restart(Restart::on_crash().or_panic().limit(allowed, PATIENCE));
        let run = cluster.spawn((), |member: Member<u32>, ()| {
            assert!(member.role() != "chief" || member.restarts() == 2);
            member.barrier().unwrap();
            member.restarts()
        });
        run.unwrap().join()
    };
    assert_eq!(values(&run(2).unwrap()), ["chief-0 2", "worker-0 0", "worker-1 0"]);
    assert_eq!(run(1).unwrap_err().worker(), Some("chief-0"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_dropped_run_leaves_no_process_descriptor_or_thread() {
    isolated(|()| {
        procworker::spawn((), |()| ()).unwrap().join().unwrap();
        let before = (count("fd"), count("task"));
        let run =
            cluster().output(procworker::Output::Prefix).spawn((), |member: Member<()>, ()| {
                if member.index() == 0 { member.barrier().unwrap() } else { forever() }
            });
        let pid = run.as_ref().unwrap().pid("worker", 1).unwrap();
        drop(run);
        assert!(reaped(pid));
        eventually("all is given back", || (count("fd"), count("task")) == before);
    });
}
