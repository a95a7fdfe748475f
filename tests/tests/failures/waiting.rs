//! To stop waiting is not to kill, waiting costs nothing, and `watch` tells what nobody heard.

use crate::risky::*;
use procworker::{ErrorKind, Func};
use procworker_tests::*;
use std::time::Duration;

#[test]
fn giving_up_neither_kills_nor_hands_the_reply_to_another_call() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        let (held, opener) = worker.held();
        assert!(!held.wait(ms(5)) && !held.is_ready());
        for limit in [Duration::ZERO, ms(5)] {
            let error = worker.send().step().recv_timeout(limit).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Timeout);
            assert_eq!((error.may_have_run(), error.state_lost()), (true, false));
        }
        let third = worker.send().step();
        drop(opener);
        assert!(held.wait(Duration::MAX));
        assert_eq!(third.recv_timeout(Duration::MAX).unwrap(), 3);
        worker.handle().watch().unwrap();
    });
}

#[test]
fn watch_gives_each_unheard_failure_once_and_in_order() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        worker.send().panic().detach();
        worker.run(Func::new(|()| panic!("heard"))).unwrap_err();
        let unread = worker.send().run(Func::new(|()| panic!("dropped unread")));
        worker.step().unwrap();
        assert_has(worker.handle().watch().unwrap_err(), "out of bounds");
        worker.handle().watch().unwrap();
        drop(unread);
        assert_has(worker.handle().watch().unwrap_err(), "dropped unread");
        worker.handle().watch().unwrap();
    });
}

#[test]
fn watch_does_not_wait_for_a_busy_worker() {
    in_both_modes(|place| {
        let worker = place(RiskyProxy::new()).spawn().unwrap();
        let (held, _opener) = worker.held();
        worker.handle().watch().unwrap();
        assert!(!held.is_ready());
    });
}

#[test]
fn a_death_while_idle_shows_in_watch_and_blames_no_method() {
    let worker = risky();
    worker.step().unwrap();
    kill(worker.pid());
    eventually("watch tells of it", || worker.handle().watch().is_err());
    let error = worker.handle().watch().unwrap_err();
    assert_eq!((Death::of(&error), error.method()), (Some(Death::Kill), None));
    assert_eq!((error.may_have_run(), error.state_lost()), (false, true));
}

#[test]
fn a_stack_trace_leaves_the_worker_running() {
    let worker = risky();
    worker.step().unwrap();
    let (held, opener) = worker.held();
    eventually("it is at the gate", || worker.handle().stack_trace().unwrap().contains("wait_at"));
    drop(opener);
    held.recv().unwrap();
    assert_eq!(worker.step().unwrap(), 2);
}

/// As the C library does while it starts a thread or a process.
#[cfg(unix)]
#[test]
fn a_worker_that_blocks_signals_for_a_moment_gives_its_stack_after_that() {
    let worker = risky();
    worker.run(Func::new(|()| block_all_signals())).unwrap();
    let call = worker.send().run(Func::new(|()| unblock_once_pending(libc::SIGURG)));
    eventually("it gives a stack", || worker.handle().stack_trace().is_ok());
    call.recv().unwrap();
}

#[test]
fn a_stack_trace_that_cannot_be_had_says_why() {
    let workers = [
        risky(),
        #[cfg(unix)]
        risky(),
    ];
    workers[0].freeze();
    #[cfg(unix)]
    workers[1].run(Func::new(|()| block_all_signals())).unwrap();
    for worker in workers {
        let error = worker.handle().stack_trace().unwrap_err();
        assert_eq!((error.kind(), error.state_lost()), (ErrorKind::Timeout, false));
        assert_has(error, "frozen");
        worker.handle().kill();
    }
    let thread = RiskyProxy::new().in_thread().spawn().unwrap();
    assert_eq!(thread.handle().stack_trace().unwrap_err().kind(), ErrorKind::Config);
}

#[cfg(target_os = "linux")]
#[test]
fn idle_workers_and_waiting_callers_sleep() {
    isolated(|()| {
        let idle = risky();
        let busy = risky();
        let _thread = RiskyProxy::new().in_thread().spawn().unwrap();
        let (held, opener) = busy.held();
        let caller = std::thread::spawn(|| held.recv());
        let own = std::fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().path());
        let mut threads: Vec<_> =
            own.filter(|path| !path.ends_with(std::process::id().to_string())).collect();
        threads.push(std::path::PathBuf::from(idle.pid().to_string()));
        let wakes = |thread| status_field(thread, "voluntary_ctxt_switches");
        eventually("no thread has run for a while", || {
            let before: Vec<_> = threads.iter().map(wakes).collect();
            std::thread::sleep(ms(200));
            threads.iter().all(|thread| status_field(thread, "State").starts_with('S'))
                && threads.iter().map(wakes).eq(before)
        });
        drop(opener);
        caller.join().unwrap().unwrap();
    });
}
