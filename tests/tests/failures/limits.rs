//! Time limits kill, whoever waits and whatever state the worker is in.

use crate::risky::*;
use procworker::{ErrorKind, Func, Restart};
use procworker_tests::{PATIENCE, ended, eventually, in_both_modes, ms, reaped};
use std::time::{Duration, Instant};

#[test]
fn an_overrun_ends_the_worker_and_the_calls_behind_it() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        let start = Instant::now();
        let overrun = worker.with_timeout(ms(50)).send().hang();
        let behind = worker.send().step();
        let error = overrun.recv().unwrap_err();
        assert!(start.elapsed() >= ms(50));
        assert_eq!(
            error.to_string(),
            "Risky timed out in `hang`: the call overran its limit of 50ms"
        );
        assert_eq!((error.kind(), error.state_lost()), (ErrorKind::Timeout, true));
        let error = behind.recv().unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Timeout, false));
        assert!(!worker.handle().is_alive());
    });
}

#[test]
fn an_overrun_says_where_the_worker_was_and_leaves_no_process() {
    let worker = risky();
    let pid = worker.pid();
    let helper = worker.start_helper().unwrap();
    let error = worker.with_timeout(ms(1000)).hang().unwrap_err();
    assert_has(stack(&error), "stuck_in_the_simulator");
    assert!(reaped(pid));
    eventually("the helper ends", || ended(helper));
}

#[test]
fn with_timeout_outranks_the_attribute_which_outranks_the_spec() {
    in_both_modes(|place| {
        let worker = || place(RiskyProxy::new().timeout(ms(20))).spawn().unwrap();
        assert_has(worker().hang().unwrap_err(), "limit of 20ms");
        assert_has(worker().hang_briefly().unwrap_err(), "limit of 30ms");
        assert_has(worker().with_timeout(ms(40)).hang_briefly().unwrap_err(), "limit of 40ms");
    });
}

#[test]
fn a_limit_holds_although_nobody_waits_for_it_or_for_the_call_before() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        worker.send().step().detach();
        worker.send().hang_briefly().detach();
        eventually("it is killed", || !worker.handle().is_alive());
        let error = worker.handle().watch().unwrap_err();
        assert_eq!((error.kind(), error.method()), (ErrorKind::Timeout, Some("hang_briefly")));
    });
}

#[test]
fn the_clock_starts_at_the_head_of_the_queue() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        let (held, opener) = worker.held();
        let limited = worker.send().hang_briefly();
        assert!(!limited.wait(ms(150)));
        let start = Instant::now();
        drop(opener);
        held.recv().unwrap();
        assert_eq!(limited.recv().unwrap_err().kind(), ErrorKind::Timeout);
        assert!(start.elapsed() >= ms(30));
    });
}

#[test]
fn a_reply_that_came_in_time_may_be_read_late() {
    let worker = risky();
    let clock = risky();
    let call = worker.with_timeout(ms(1000)).send().step();
    // This limit begins later, so once it has been enforced, the first has passed too.
    assert_eq!(clock.with_timeout(ms(1000)).hang().unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!((call.recv().unwrap(), worker.step().unwrap()), (1, 2));
}

#[cfg(unix)]
#[test]
fn a_worker_that_can_give_no_stack_is_killed_all_the_same() {
    extern "C" fn swallow(_: i32) {}
    let workers = [risky(), risky(), risky()];
    workers[0].freeze();
    workers[1].run(Func::new(|()| block_all_signals())).unwrap();
    workers[2].run(Func::new(|()| set_handler(libc::SIGURG, swallow))).unwrap();
    for worker in workers {
        let pid = worker.pid();
        let error = worker.hang_briefly().unwrap_err();
        assert_eq!((error.kind(), error.backtrace()), (ErrorKind::Timeout, None));
        assert!(reaped(pid));
    }
}

#[test]
fn a_limit_still_holds_during_a_shutdown() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        let (_held, opener) = worker.held();
        let call = worker.send().hang_briefly();
        let stop = worker.handle().stop(Duration::MAX);
        drop(opener);
        assert_has(stop.recv().unwrap_err(), "limit of 30ms");
        assert_has(call.recv().unwrap_err(), "limit of 30ms");
    });
}

#[test]
fn an_abandoned_thread_runs_no_further_call() {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
    static STEPS_AT_DROP: AtomicU64 = AtomicU64::new(u64::MAX);
    let worker = RiskyProxy::new().in_thread().spawn().unwrap();
    worker.on_drop(Func::new(|steps| STEPS_AT_DROP.store(steps, SeqCst))).unwrap();
    let (held, opener) = worker.with_timeout(ms(20)).held();
    let behind = worker.send().step();
    assert_eq!(held.recv().unwrap_err().kind(), ErrorKind::Timeout);
    assert!(!behind.recv().unwrap_err().may_have_run());
    drop(opener);
    eventually("the thread ends", || STEPS_AT_DROP.load(SeqCst) != u64::MAX);
    assert_eq!(STEPS_AT_DROP.load(SeqCst), 0);
}

#[test]
fn the_longest_duration_is_no_limit() {
    const MAX: Duration = Duration::MAX;
    in_both_modes(|place| {
        let policy = Restart::on_crash().or_panic().limit(u32::MAX, MAX).backoff(MAX, MAX);
        let spec = RiskyProxy::new().timeout(MAX).start_timeout(MAX).grace(MAX).restart(policy);
        let worker = place(spec).spawn().unwrap();
        assert_eq!((worker.step().unwrap(), worker.with_timeout(MAX).step().unwrap()), (1, 2));
        worker.panic().unwrap_err();
        let resting = worker.send().step();
        assert!(!resting.wait(ms(20)));
        worker.handle().restart().unwrap();
        assert_eq!(resting.recv().unwrap(), 1);
        worker.handle().shutdown(MAX).unwrap();
    });
}

#[test]
fn a_zero_duration_has_passed_already() {
    const ZERO: Duration = Duration::ZERO;
    in_both_modes(|place| {
        let stuck = RiskyProxy::after(Func::new(|()| stuck_in_the_simulator()));
        let error = place(stuck.start_timeout(ZERO)).spawn().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);

        let policy = Restart::on_crash().limit(1, ZERO).backoff(ZERO, ZERO);
        let spec = RiskyProxy::new().timeout(ZERO).grace(ZERO).restart(policy);
        let worker = place(spec).spawn().unwrap();
        for _ in 0..3 {
            assert_eq!(worker.hang().unwrap_err().kind(), ErrorKind::Timeout);
        }
        let call = worker.with_timeout(PATIENCE).stuck();
        assert_eq!(worker.handle().shutdown(ZERO).unwrap_err().kind(), ErrorKind::Timeout);
        assert_eq!(call.recv().unwrap_err().kind(), ErrorKind::Stopped);
    });
}

#[cfg(unix)]
#[test]
fn a_frozen_worker_times_out_while_it_is_being_sent_to() {
    let worker = risky();
    worker.freeze();
    let error = worker.with_timeout(ms(200)).echo(vec![0; 8 << 20]).unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Timeout, false));
}
