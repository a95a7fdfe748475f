//! Clusters: who the members are, how they meet, and how a run ends.

use procworker::{Cluster, Error, ErrorKind, Member, Output, Report, Restart, Shared, channel};
use procworker_tests::*;
use serde_json::{Value, json};
use std::collections::HashSet;
use std::fmt::Display;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

fn cluster() -> Cluster {
    Cluster::new().role("chief", 1).role("worker", 2).output(Output::Collect).timeout(PATIENCE)
}

fn values<T: Display>(report: &Report<T>) -> Vec<String> {
    report.values.iter().map(|it| format!("{}-{} {}", it.role, it.index, it.value)).collect()
}

fn idle(_: Member<u8>, (): ()) -> u8 {
    forever()
}

fn variable(name: &str) -> Value {
    serde_json::from_str(&std::env::var(name).unwrap()).unwrap()
}

#[track_caller]
fn assert_config<T>(outcome: Result<T, Error>, words: &[&str]) {
    let error = outcome.err().expect("it was accepted");
    let text = error.to_string();
    assert!(
        error.kind() == ErrorKind::Config && words.iter().all(|it| text.contains(it)),
        "{text}"
    );
}

#[test]
fn values_come_by_role_then_index_with_reports_before_the_return() {
    let cluster = Cluster::new().role("z", 2).role("none", 0).role("a", 1);
    let run = cluster.spawn(1000, |member: Member<usize>, count| {
        assert_eq!((member.addresses("none").len(), member.addresses("other").len()), (0, 0));
        (0..count).for_each(|number| member.report(number).unwrap());
        count
    });
    let expected = ["z-0", "z-1", "a-0"].map(|name| (0..=1000).map(move |n| format!("{name} {n}")));
    assert!(values(&run.unwrap().join().unwrap()).into_iter().eq(expected.into_iter().flatten()));
}

#[test]
fn each_member_finds_the_tf_config_layout_and_its_variables() {
    let cluster = cluster().config_var("TF_CONFIG").config_value("rpc_layer", "grpc").env("N", "5");
    let run = cluster.spawn((), |_: Member<Value>, ()| {
        assert_eq!(
            (variable("PROCWORKER_CLUSTER"), variable("N")),
            (variable("TF_CONFIG"), json!(5))
        );
        variable("TF_CONFIG")
    });
    let run = run.unwrap();
    let roles = json!({"chief": run.addresses("chief"), "worker": run.addresses("worker")});
    let expected =
        json!({"cluster": roles, "task": {"type": "worker", "index": 1}, "rpc_layer": "grpc"});
    assert_eq!(run.join().unwrap().values[2].value, expected);
}

#[test]
fn a_whole_tf_config_is_read_with_a_byte_order_mark_and_crlf() {
    let text = "\u{feff}{\r\n\"task\": {\"type\": \"ps\", \"index\": 0}, \"trial\": 7,\r\n\
                \"cluster\": {\"worker\": [\"w:1\"], \"ps\": [\"p:1\"]}}\r\n";
    let run = Cluster::from_json(text).unwrap().spawn((), |member: Member<String>, ()| {
        format!("{} {}", member.address(), variable("PROCWORKER_CLUSTER")["trial"])
    });
    assert_eq!(values(&run.unwrap().join().unwrap()), ["worker-0 w:1 7", "ps-0 p:1 7"]);
    for text in
        [r#"{"cluster": ["a:1"]}"#, r#"{"cluster": {"a": [""]}, "task": {"type": "evaluator"}}"#]
    {
        assert!(Cluster::from_json(text).is_ok(), "{text}");
    }
}

#[test]
fn bad_json_is_refused_with_which_and_where() {
    for (text, words) in [
        ("", &["line 1 column 0"][..]),
        ("{\r\n\"a\": [\"x\"],\r\n}", &["trailing comma", "line 3 column 1"]),
        ("[1]", &["an object such as", "line 1"]),
        ("{\"ps\": [\"x\"],\n \"ps\": []}", &["`ps` is given twice", "line 2 column 5"]),
        (r#"{"cluster": {"a": ["x"], "a": ["y"]}}"#, &["`a` is given twice", "column 28"]),
        ("{}", &["no members", "line 1 column 2"]),
        (r#"{"cluster": {"ps": []}}"#, &["no members", "column 22"]),
        (r#"{"": ["x"]}"#, &["needs a name", "column 3"]),
        ("{\n\"ps\": [80]}", &["`ps` needs a list", "line 2 column 9"]),
        (r#"{"cluster": {"ps": ["x"]}, "task": {"type": "sp"}}"#, &["`task.type`", "`sp`", "`ps`"]),
    ] {
        assert_config(Cluster::from_json(text), words);
    }
}

#[test]
fn options_that_make_no_sense_are_refused() {
    for (cluster, words) in [
        (Cluster::new().role("ps", 0), &["no members"][..]),
        (cluster().role("worker", 1), &["`worker` is given twice"]),
        (Cluster::from_json(r#"{"chief": ["a", "b"]}"#).unwrap(), &["at most one `chief`"]),
        (cluster().until_exit_of("boss"), &["`until_exit_of`", "`boss`", "`chief`, `worker`"]),
        (cluster().config_value("task", 1), &["`config_value`", "`task`"]),
        (cluster().config_var("A=B"), &["A=B"]),
    ] {
        assert_config(cluster.spawn((), idle), words);
    }
    let run = cluster().spawn((), idle).unwrap();
    assert_config(run.kill("ps", 0), &["`kill`", "`ps`"]);
    assert_config(run.restart("worker", 2), &["`restart`", "worker-2", "worker-1"]);
    assert_eq!(run.pid("worker", usize::MAX), None);
}

#[test]
fn reserved_ports_are_given_to_nobody_else_and_serve_again_after_a_restart() {
    let (sender, listening) = channel().unwrap();
    let run = Cluster::new().role("server", 1).role("idle", 15).spawn(
        sender,
        |member: Member<()>, sender| {
            if member.role() == "server" {
                let listener = TcpListener::bind(member.address()).unwrap();
                sender.send(()).unwrap();
                listener.incoming().for_each(drop);
            }
        },
    );
    let run = run.unwrap();
    // Without a reservation, about ten of these would be hits.
    let reserved: HashSet<_> = run.addresses("idle").iter().cloned().collect();
    let free = || TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    assert!(reserved.len() == 15 && !(0..10_000).any(|_| reserved.contains(&free())));
    for _ in 0..2 {
        listening.recv_timeout(PATIENCE).unwrap();
        std::io::read_to_string(TcpStream::connect(&run.addresses("server")[0]).unwrap()).unwrap();
        run.restart("server", 0).unwrap();
    }
}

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
    let ((sender, waiting), (go, start)) = (channel().unwrap(), channel().unwrap());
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

#[inline(never)]
fn stuck_in_allreduce() -> ! {
    forever()
}

#[test]
fn a_timeout_names_those_still_running_with_their_stacks() {
    let cluster = cluster().timeout(ms(3000)).max_run_time(PATIENCE);
    let run = cluster.spawn((), |member: Member<()>, ()| match (member.role(), member.index()) {
        ("chief", _) => println!("done"),
        (_, 0) => stuck_in_allreduce(),
        _ => freeze(std::process::id()),
    });
    let error = run.unwrap().join().unwrap_err();
    assert_eq!((error.kind(), error.output()[0].text.as_str()), (ErrorKind::Timeout, "done"));
    assert!(error.to_string().ends_with("of 3s; still running: worker-0, worker-1"), "{error}");
    let (first, second) = error.backtrace().unwrap().split_once("worker-1: ").unwrap();
    assert!(first.starts_with("worker-0:") && first.contains("stuck_in_allreduce"), "{first}");
    assert_eq!(second, "no stack could be had\n");
}

#[test]
fn both_limits_act_while_nobody_joins_and_only_the_timeout_fails() {
    for (cluster, fails) in
        [(cluster().timeout(ms(50)), true), (cluster().max_run_time(ms(50)), false)]
    {
        let run = cluster.spawn((), idle).unwrap();
        eventually("it is stopped", || run.pid("worker", 1).is_none());
        assert_eq!(run.join().is_err(), fails);
    }
    let endless = cluster().timeout(Duration::MAX).max_run_time(Duration::MAX);
    assert_eq!(endless.spawn((), |_: Member<u8>, ()| 1).unwrap().join().unwrap().values.len(), 3);
}

#[test]
fn a_flood_of_reports_does_not_put_off_the_limit() {
    let run = cluster().max_run_time(ms(200)).spawn((), |member: Member<usize>, ()| {
        (0..usize::MAX).for_each(|number| member.report(number).unwrap());
        0
    });
    let report = run.unwrap().join().unwrap();
    let chiefs = report.values.iter().filter(|it| it.role == "chief");
    assert!(chiefs.enumerate().all(|(number, it)| it.value == number));
}

/// It takes the given milliseconds to be read, or for none it panics.
#[derive(serde::Serialize)]
struct Heavy(Option<u64>);

impl<'de> serde::Deserialize<'de> for Heavy {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let time = Option::deserialize(from)?;
        std::thread::sleep(ms(time.expect("it is unreadable")));
        Ok(Self(time))
    }
}

#[test]
fn reports_that_are_slow_to_read_do_not_put_off_the_limit() {
    for time in [3, 350] {
        let run = cluster().timeout(ms(500)).spawn(time, |member: Member<Heavy>, time| {
            (0..100_000).for_each(|_| member.report(Heavy(Some(time))).unwrap());
            forever()
        });
        let run = run.unwrap();
        eventually("the limit has come", || run.watch().is_err());
        assert_eq!(run.watch().unwrap_err().kind(), ErrorKind::Timeout);
    }
}

#[test]
fn a_report_that_panics_when_it_is_read_ends_the_run() {
    let run = cluster().spawn((), |member: Member<Heavy>, ()| {
        member.report(Heavy(None)).unwrap();
        forever()
    });
    let run = run.unwrap();
    eventually("it has failed", || run.watch().is_err());
    assert_eq!((run.watch().unwrap_err().kind(), run.pid("chief", 0)), (ErrorKind::Panicked, None));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run.join())).is_err());
}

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
    (0..3).for_each(|_| began.recv_timeout(PATIENCE).unwrap());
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

#[test]
fn output_is_prefixed_by_default() {
    let parent = procworker::Task::new((), |()| {
        let run = Cluster::new().role("ps", 1).spawn((), |_: Member<()>, ()| print!("up"));
        run.unwrap().join().unwrap().output
    });
    let parent = parent.output(Output::Collect).spawn().unwrap();
    assert!(parent.wait(PATIENCE));
    assert_eq!(parent.output()[0].text, "[ps-0]: up");
    assert_eq!(parent.join().unwrap(), []);
}

#[cfg(target_os = "linux")]
#[test]
fn a_dropped_run_leaves_no_process_descriptor_or_thread() {
    isolated(|()| {
        procworker::spawn((), |()| ()).unwrap().join().unwrap();
        let before = (count("fd"), count("task"));
        let run = cluster().output(Output::Prefix).spawn((), |member: Member<()>, ()| {
            if member.index() == 0 { member.barrier().unwrap() } else { forever() }
        });
        let pid = run.as_ref().unwrap().pid("worker", 1).unwrap();
        drop(run);
        assert!(reaped(pid));
        eventually("all is given back", || (count("fd"), count("task")) == before);
    });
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
        let (mut stream, mut pid) =
            (TcpStream::connect(&member.addresses("chief")[0]).unwrap(), [0; 4]);
        stream.read_exact(&mut pid).unwrap();
        let _dropped_in_order = (stream, Outlast(u32::from_le_bytes(pid)));
        panic!("on purpose");
    });
    let error = run.unwrap().join().unwrap_err();
    assert_eq!((error.kind(), error.worker()), (ErrorKind::Panicked, Some("worker-0")));
}

#[test]
fn a_tasks_index_may_be_in_quotes() {
    let read = |index: &str| {
        Cluster::from_json(&format!(
            r#"{{"cluster":{{"a":["a:1"]}},"task":{{"type":"a","index":{index}}}}}"#
        ))
    };
    assert!(read("0").is_ok() && read(r#""0""#).is_ok());
    assert!(read(r#""first""#).unwrap_err().to_string().contains(r#"`task.index` is "first""#));
}
