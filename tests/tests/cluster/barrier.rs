//! The barrier at which all members meet.

use crate::{cluster, values};
use procworker::{Cluster, Member, Shared, channel};
use procworker_tests::*;

#[test]
fn the_barrier_holds_everyone_each_time_while_nobody_joins() {
    let (sender, done) = channel().unwrap();
    let args = (Shared::<u32>::zeroed(1).unwrap(), sender);
    let run = cluster().spawn(args, |member: Member<()>, (arrived, done)| {
        for round in 1..=50 {
            arrived.write(..).unwrap()[0] += 1;
            member.barrier().unwrap();
            assert_eq!(arrived.read(..).unwrap()[0], round * 3);
            member.barrier().unwrap();
        }
        done.send(()).unwrap();
    });
    done.recv_timeout(PATIENCE).unwrap();
    assert_eq!(run.unwrap().join().unwrap().values.len(), 3);
}

#[test]
fn the_barrier_fails_and_names_a_member_that_has_returned_or_was_killed() {
    for (killed, how) in [(false, "has returned"), (true, "was killed")] {
        let run = cluster().spawn(killed, |member: Member<String>, killed| match member.role() {
            "chief" if killed => forever(),
            "chief" => String::new(),
            _ => member.barrier().and(member.barrier()).unwrap_err().to_string(),
        });
        let run = run.unwrap();
        if killed {
            run.kill("chief", 0).unwrap();
        }
        let last = run.join().unwrap().values.pop().unwrap().value;
        assert_eq!(last, format!("the barrier cannot be passed: chief-0 {how}"));
    }
}

#[test]
fn the_barrier_waits_for_a_restarted_member_and_not_for_its_past_self() {
    let (sender, waiting) = channel().unwrap();
    let (go, start) = channel().unwrap();
    let cluster = Cluster::new().role("early", 1).role("late", 1).timeout(PATIENCE);
    let run = cluster.spawn((sender, start), |member: Member<u32>, (waiting, start)| {
        match (member.role(), member.restarts()) {
            ("late", _) => start.recv().unwrap(),
            (_, 0) => waiting.send(()).unwrap(),
            _ => {}
        }
        member.barrier().unwrap();
        member.restarts()
    });
    let run = run.unwrap();
    waiting.recv_timeout(PATIENCE).unwrap();
    #[cfg(unix)]
    eventually("it waits", || process_state(run.pid("early", 0).unwrap()) == Some('S'));
    run.restart("early", 0).unwrap();
    go.send(()).unwrap();
    assert_eq!(values(&run.join().unwrap()), ["early-0 1", "late-0 0"]);
}
