//! Time limits hold, whatever the members report.

use crate::{cluster, idle};
use procworker::{ErrorKind, Member};
use procworker_tests::*;
use std::time::Duration;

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
        for number in 0..usize::MAX {
            member.report(number).unwrap();
        }
        0
    });
    let report = run.unwrap().join().unwrap();
    let chiefs = report.values.iter().filter(|reported| reported.role == "chief");
    assert!(chiefs.enumerate().all(|(number, reported)| reported.value == number));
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
            for _ in 0..100_000 {
                member.report(Heavy(Some(time))).unwrap();
            }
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
