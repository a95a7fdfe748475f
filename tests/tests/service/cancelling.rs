//! Taking calls back, before and after they have begun.

use crate::clerk::*;
use procworker::{ErrorKind, Func, Restart, channel};
use procworker_tests::*;

#[test]
fn a_call_that_has_not_begun_resolves_at_once_and_never_runs_wherever_it_waits() {
    with_one_worker(|spec| {
        let clerk = spec.spawn().unwrap();
        let held = clerk.occupy();
        // Far more than a ring holds.
        let calls = Vec::from_iter((0..3000).map(|_| clerk.send().count()));
        let large = clerk.send().measure(vec![0; 1 << 20]);
        let (kept, cancelled): (Vec<_>, Vec<_>) = (0..).zip(calls).partition(|(n, _)| n % 3 == 0);
        for (_, call) in cancelled.into_iter().rev() {
            call.cancel();
            assert!(call.is_ready());
            never_ran(call.recv(), ErrorKind::Cancelled);
        }
        drop(large.cancel_on_drop());
        drop(held);
        assert!(kept.into_iter().map(|(_, call)| call.recv().unwrap()).eq(1..=1000));
        clerk.handle().watch().unwrap();
        assert_eq!((clerk.count().unwrap(), clerk.handle().stats().calls), (1001, 1002));
    });
}

#[test]
fn a_cancel_that_races_the_start_is_truthful_either_way() {
    with_one_worker(|spec| {
        let clerk = spec.spawn().unwrap();
        let mut ran = 0;
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let call = clerk.send().count();
            for _ in 0..random.u8(..40) {
                std::hint::spin_loop();
            }
            call.cancel();
            match call.recv() {
                Ok(count) => assert_eq!(std::mem::replace(&mut ran, count) + 1, count),
                error => drop(never_ran(error, ErrorKind::Cancelled)),
            }
        }
        assert_eq!(clerk.count().unwrap(), ran + 1);
    });
}

#[test]
fn a_running_call_can_notice_and_the_next_is_not_told() {
    with_one_worker(|spec| {
        let clerk = spec.spawn().unwrap();
        let (begun, has_begun) = channel().unwrap();
        let search = clerk.send().search(begun);
        has_begun.recv().unwrap();
        search.cancel();
        assert_eq!(search.recv().unwrap(), "the best so far");
        let ask = Func::new(|()| procworker::is_cancelled().to_string());
        assert_eq!(clerk.ask(ask).unwrap(), "false");
    });
    assert!(!procworker::is_cancelled());
}

#[test]
fn any_thread_of_a_worker_process_can_notice() {
    let clerk = ClerkProxy::new().output(procworker::Output::Collect).spawn().unwrap();
    let call = clerk.send().ask(Func::new(|()| {
        println!("begun");
        std::thread::spawn(|| eventually("the cancel", procworker::is_cancelled)).join().unwrap();
        "noticed".into()
    }));
    eventually("it has begun", || !clerk.handle().output().is_empty());
    call.cancel();
    assert_eq!(call.recv().unwrap(), "noticed");
}

#[test]
fn without_a_grace_a_deaf_call_goes_on() {
    with_one_worker(|spec| {
        let clerk = spec.spawn().unwrap();
        let held = clerk.occupy();
        held.call.cancel();
        assert!(!held.call.wait(ms(50)));
        held.finish().unwrap();
    });
}

#[test]
fn past_its_grace_a_deaf_call_is_a_crash_that_is_never_silent() {
    with_one_worker(|spec| {
        let clerk = spec.cancel_grace(ms(20)).restart(Restart::on_crash()).spawn().unwrap();
        clerk.count().unwrap();
        let held = clerk.occupy();
        held.call.cancel();
        let error = held.call.recv().unwrap_err();
        assert_eq!((error.kind(), error.state_lost()), (ErrorKind::Cancelled, true));
        assert!(error.may_have_run() && error.to_string().contains("`cancel_grace` of 20ms"));
        assert_eq!(clerk.count().unwrap(), 1);

        let Held { call, go: _go, .. } = clerk.occupy();
        drop(call.cancel_on_drop());
        eventually("it is back", || clerk.handle().restarts() == 2);
        assert_eq!(clerk.handle().watch().unwrap_err().kind(), ErrorKind::Cancelled);
    });
}

#[test]
fn a_cancelled_call_does_not_hide_a_frozen_worker_from_the_limits_behind_it() {
    let clerk = ClerkProxy::new().spawn().unwrap();
    freeze(clerk.pid().unwrap());
    let limited = clerk.with_timeout(ms(500));
    let first = limited.send().count();
    let second = limited.send().count();
    first.cancel();
    never_ran(second.recv(), ErrorKind::Timeout);
}

#[test]
fn what_is_no_call_or_is_detached_is_not_cancelled() {
    let start = ClerkProxy::new().start();
    start.cancel();
    let clerk = start.recv().unwrap();
    let held = clerk.occupy();
    clerk.send().count().cancel_on_drop().detach();
    let last = clerk.send().count();
    let stop = clerk.handle().stop(PATIENCE);
    stop.cancel();
    drop(held);
    assert_eq!((last.recv().unwrap(), stop.recv().unwrap()), (2, ()));
}
