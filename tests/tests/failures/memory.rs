//! The caller's memory grows no faster than its job.

use crate::risky::*;
use procworker::{Func, Output, Supervisor};
use procworker_tests::*;

/// How many MiB the peak of this process's memory rises by during `job`.
fn growth(job: impl FnOnce()) -> u64 {
    let peak = || status_field("self", "VmHWM").trim_end_matches(" kB").parse::<u64>().unwrap();
    let before = peak();
    job();
    (peak() - before) >> 10
}

#[test]
fn errors_share_the_output_that_they_carry() {
    isolated(|()| {
        let worker = RiskyProxy::new().output(Output::Collect).max_message(1000).spawn().unwrap();
        let fail = |_| {
            worker.run(Func::new(|()| eprintln!("a bad header, which will be skipped"))).unwrap();
            let error = worker.echo(vec![0; 2000]).unwrap_err();
            assert_has(format!("{error:?}"), "a bad header");
            error
        };
        let mut errors = Vec::new();
        let mib = growth(|| errors.extend((0..3000).map(fail)));
        assert!(mib < 20, "{mib} MiB");
        assert_eq!([4, 2999].map(|index| errors[index].output().len()), [5, 1001]);
    });
}

#[test]
fn workers_that_start_together_share_the_arguments_of_their_spec() {
    isolated(|()| {
        let spec = procworker::Spec::from_fn(vec![1u8; 16 << 20], |_| Risky::new());
        let mib = growth(|| drop(Supervisor::spawn(vec![spec.clone(); 16]).unwrap()));
        assert!(mib < 32, "{mib} MiB");
    });
}

#[test]
fn a_batch_keeps_nothing_of_the_calls_that_have_passed_a_stuck_one() {
    isolated(|()| {
        let stuck = risky();
        let quick = risky();
        let (held, _opener) = stuck.held();
        let mut batch = procworker::Batch::from_iter([held.map(|()| 0)]);
        let mib = growth(|| {
            for slot in 1..100_000 {
                batch.push(quick.send().step());
                assert_eq!(batch.recv_any().unwrap().slot, slot);
            }
        });
        assert!(mib < 3, "{mib} MiB");
    });
}
