//! Several workers behind one proxy.

use crate::clerk::*;
use procworker::{ErrorKind, Func, Output, Recycle, Restart, channel, recv_all};
use procworker_tests::*;
use std::time::Duration;

#[test]
fn a_crash_costs_only_its_own_call_however_many_there_are() {
    in_both_modes(|place| {
        let pool = place(ClerkProxy::new().pool(2).restart(FRAGILE)).spawn().unwrap();
        let calls = Vec::from_iter((0..200).map(|n| pool.send().echo(n, n % 10 == 3)));
        let outcomes = calls.into_iter().map(|call| call.recv().ok());
        assert!(outcomes.eq((0..200).map(|n| (n % 10 != 3).then_some(n))));
        eventually("all are back", || pool.handle().restarts() == 20);
        let stats = pool.handle().stats();
        assert_eq!((stats.workers, stats.calls, stats.crashes), (2, 200, 20));
        pool.handle().watch().unwrap();
    });
}

#[test]
fn calls_begin_in_order_and_pass_a_slow_one() {
    in_both_modes(|place| {
        let pool = place(ClerkProxy::new().pool(2)).spawn().unwrap();
        let _slow = pool.occupy();
        assert!(recv_all((0..500).map(|_| pool.send().count())).unwrap().into_iter().eq(1..=500));
    });
}

#[test]
fn the_queue_moves_on_although_nobody_waits() {
    let pool = ClerkProxy::new().pool(1).spawn().unwrap();
    let (begun, has_begun) = channel().unwrap();
    let held = pool.occupy();
    for _ in 0..100 {
        pool.send().count().detach();
    }
    pool.send().hold(begun, channel().unwrap().1).detach();
    drop(held);
    has_begun.recv_timeout(PATIENCE).unwrap();
    assert_eq!(pool.count().unwrap(), 101);
}

#[test]
fn a_call_that_was_given_to_a_dying_worker_goes_to_the_next() {
    let pool = ClerkProxy::new().pool(1).spawn().unwrap();
    for size in [0, 100_000, 4 << 20] {
        let pid = pool.pid().unwrap();
        freeze(pid);
        let call = pool.send().measure(vec![7; size]);
        kill(pid);
        assert_eq!(call.recv().unwrap(), size);
        assert_eq!(pool.handle().watch().unwrap_err().kind(), ErrorKind::Died);
    }
}

#[test]
fn a_channel_closes_when_the_worker_drops_it_although_the_pool_had_kept_a_copy() {
    let pool = ClerkProxy::new().pool(1).spawn().unwrap();
    let (begun, has_begun) = channel().unwrap();
    let (_go, wait) = channel().unwrap();
    let call = pool.send().hold(begun, wait);
    assert_eq!(has_begun.iter().count(), 1);
    assert!(!call.is_ready());
}

#[test]
fn a_limit_starts_when_the_call_leaves_the_queue_and_kills_only_its_worker() {
    let pool = ClerkProxy::new().pool(1).spawn().unwrap();
    let held = pool.occupy();
    let hung = pool.with_timeout(ms(20)).send().ask(Func::new(|()| forever()));
    let behind = pool.send().count();
    assert!(!hung.wait(ms(100)));
    held.finish().unwrap();
    assert_eq!(hung.recv().unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(behind.recv().unwrap(), 1);
}

#[test]
fn it_grows_while_calls_wait_and_shrinks_when_idle_again_and_again() {
    in_both_modes(|place| {
        let pool = place(ClerkProxy::new().pool(1).grow_to(3, ms(20))).spawn().unwrap();
        for _ in 0..2 {
            let held = [(); 3].map(|()| pool.occupy());
            let waiting = pool.send().count();
            assert_eq!(pool.load(), (3, 3, 1));
            drop((held, waiting));
            eventually("it has shrunk", || pool.load() == (1, 0, 0));
        }
        assert_eq!((pool.handle().restarts(), pool.handle().stats().crashes), (0, 0));
    });
}

#[test]
fn it_grows_before_it_refuses() {
    in_every_way(ClerkProxy::new().pool(1).grow_to(3, PATIENCE * 10).max_queue(0), |pool| {
        let _held = [(); 3].map(|()| pool.occupy());
        never_ran(pool.count(), ErrorKind::Busy);
        assert_eq!(pool.load(), (3, 3, 0));
    });
}

#[test]
fn a_burst_is_refused_only_past_the_workers_that_may_come_and_the_queue() {
    in_both_modes(|place| {
        let switch = Switch::new();
        let spec = place(switch.holds_starts()).pool(1).grow_to(4, PATIENCE * 10).max_queue(2);
        let pool = spec.spawn().unwrap();
        switch.turn_on();
        let held = pool.occupy();
        let burst = [(); 5].map(|()| pool.send().count());
        never_ran(pool.count(), ErrorKind::Busy);
        switch.turn_off();
        recv_all(burst).unwrap();
        held.finish().unwrap();
    });
}

#[test]
fn it_shrinks_although_its_workers_are_recycled_sooner_than_they_count_as_idle() {
    in_both_modes(|place| {
        let spec = place(ClerkProxy::new()).pool(1).grow_to(3, ms(400));
        let pool = spec.recycle(Recycle::new().after(ms(50))).spawn().unwrap();
        let held = [(); 3].map(|()| pool.occupy());
        drop(held);
        // A worker is missing for a moment while it is replaced, so one look proves nothing.
        let mut alone_since = pool.handle().stats().recycled;
        eventually("it stays at one worker through several recyclings", || {
            let stats = pool.handle().stats();
            if stats.workers > 1 {
                alone_since = stats.recycled;
            }
            stats.recycled >= alone_since + 4
        });
    });
}

#[test]
fn resizing_lets_busy_workers_finish_and_lifts_growth() {
    let pool = ClerkProxy::new().pool(1).grow_to(9, PATIENCE).spawn().unwrap();
    pool.handle().resize(3).unwrap();
    let held = [(); 3].map(|()| pool.occupy());
    let pids = held.each_ref().map(|held| held.pid);
    pool.handle().resize(1).unwrap();
    let waiting = pool.send().count();
    assert_eq!(pool.load(), (3, 3, 1));
    for call in held {
        call.finish().unwrap();
    }
    assert_eq!(waiting.recv().unwrap(), 1);
    eventually("two have gone", || pids.map(reaped) == [true, true, false]);
}

#[test]
fn while_no_worker_can_start_calls_fail_and_it_keeps_trying() {
    let endless = Restart::on_crash().limit(u32::MAX, Duration::MAX);
    for policy in [Restart::never(), endless.backoff(ms(10), ms(50))] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("expired");
        let spec = ClerkProxy::unless_exists(path.clone()).restart(policy);
        let pool = spec.pool(2).spawn().unwrap();
        let held = [pool.occupy(), pool.occupy()];
        let waiting = pool.send().count();
        std::fs::write(&path, "").unwrap();
        for call in &held {
            kill(call.pid);
        }
        let error = never_ran(waiting.recv(), ErrorKind::Failed).to_string();
        assert!(error.contains("no worker of its pool can start: the licence is gone"), "{error}");
        never_ran(pool.count(), ErrorKind::Failed);
        assert!((0..3).all(|_| pool.handle().watch().is_err()));

        std::fs::remove_file(&path).unwrap();
        eventually("it is back", || pool.count().is_ok());
    }
}

#[test]
fn a_shutdown_does_not_wait_for_workers_that_cannot_start() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("expired");
    let pool = ClerkProxy::unless_exists(path.clone()).pool(1).spawn().unwrap();
    let held = pool.occupy();
    let waiting = pool.send().count();
    let stop = pool.handle().stop(Duration::MAX);
    std::fs::write(&path, "").unwrap();
    kill(held.pid);
    let error = never_ran(waiting.recv_timeout(PATIENCE), ErrorKind::Failed);
    assert!(error.to_string().contains("the licence is gone"), "{error}");
    assert!(stop.wait(PATIENCE));
}

#[cfg(target_os = "linux")]
#[test]
fn a_call_that_a_dying_worker_has_not_begun_outlives_the_last_proxy() {
    let pool = ClerkProxy::new().pool(1).grace(PATIENCE).spawn().unwrap();
    let pid = pool.pid().unwrap();
    freeze(pid);
    let call = pool.send().count();
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .name("dropper".into())
            .spawn_scoped(scope, || drop(pool))
            .unwrap();
        await_sleep_of("dropper");
        kill(pid);
    });
    assert_eq!(call.recv().unwrap(), 1);
}

#[test]
fn a_first_start_that_fails_leaves_no_worker() {
    isolated(|()| {
        let error = ClerkProxy::unless_exists(".".into()).pool(3).spawn().unwrap_err();
        assert_eq!((error.kind(), error.method()), (ErrorKind::Failed, Some("unless_exists")));
        assert!(is_childless());
    });
}

#[test]
fn a_shutdown_works_off_the_queue_and_takes_no_more() {
    in_both_modes(|place| {
        let pool = place(ClerkProxy::new().pool(2)).spawn().unwrap();
        let held = [pool.occupy(), pool.occupy()];
        let waiting = Vec::from_iter((0..50).map(|n| pool.send().echo(n, false)));
        let stop = pool.handle().stop(PATIENCE);
        never_ran(pool.count(), ErrorKind::Stopped);
        assert_eq!(pool.load(), (2, 2, 50));
        drop(held);
        stop.recv().unwrap();
        assert!(recv_all(waiting).unwrap().into_iter().eq(0..50));
        assert_eq!((pool.handle().is_alive(), pool.load()), (false, (0, 0, 0)));
    });
}

#[test]
fn a_shutdown_that_runs_out_of_grace_fails_what_is_left() {
    for waiting in [0, 2] {
        let pool = ClerkProxy::new().pool(1).spawn().unwrap();
        let held = pool.occupy();
        let waiting = Vec::from_iter((0..waiting).map(|_| pool.send().count()));
        let error = pool.handle().shutdown(ms(30)).unwrap_err();
        assert!(
            error.to_string().ends_with("not shut down after 30ms, and was forced to"),
            "{error}"
        );
        assert_eq!(held.call.recv().unwrap_err().kind(), ErrorKind::Stopped);
        for call in waiting {
            drop(never_ran(call.recv(), ErrorKind::Stopped));
        }
        assert!(reaped(held.pid));
    }
}

#[test]
fn kill_and_restart_cover_all_workers() {
    let pool = ClerkProxy::new().pool(2).spawn().unwrap();
    let held = [pool.occupy(), pool.occupy()];
    let waiting = pool.send().count();
    pool.handle().restart().unwrap();
    assert!(held.iter().all(|held| reaped(held.pid)));
    assert_eq!((waiting.recv().unwrap(), pool.handle().restarts()), (1, 2));

    let held = [pool.occupy(), pool.occupy()];
    let waiting = pool.send().count();
    pool.handle().kill();
    assert!(held.iter().all(|held| reaped(held.pid)));
    never_ran(waiting.recv(), ErrorKind::Stopped);
    pool.handle().watch().unwrap();
    pool.handle().restart().unwrap();
    assert_eq!((pool.count().unwrap(), pool.load(), pool.handle().pid()), (1, (2, 0, 0), None));
}

#[test]
fn output_and_stacks_name_each_worker() {
    let pool = ClerkProxy::new().pool(2).output(Output::Collect).spawn().unwrap();
    let pins = [(); 2].map(|()| pool.handle().pinned().recv().unwrap());
    let greet = || {
        Func::new(|()| {
            println!("hello");
            String::new()
        })
    };
    for worker in &pins {
        drop(worker.ask(greet()).unwrap());
    }
    let mut lines = Vec::from_iter(pool.handle().output().iter().map(ToString::to_string));
    lines.sort();
    assert_eq!(lines, ["[Clerk-0]: hello", "[Clerk-1]: hello"]);
    let leave = Func::new(|()| {
        println!("bye");
        panic!()
    });
    let error = pins[1].ask(leave).unwrap_err();
    let lines = Vec::from_iter(error.output().iter().map(ToString::to_string));
    assert_eq!(lines, [format!("[{}]: bye", error.worker().unwrap())]);

    let stacks = pool.handle().stack_trace().unwrap();
    assert!(stacks.starts_with("Clerk-0:\n") && stacks.contains("\nClerk-1:\n"), "{stacks}");
}

#[test]
fn futures_on_many_threads_share_it() {
    let pool = ClerkProxy::new().pool(3).spawn().unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let spawn = |n| tokio::spawn(pool.send().echo(n, false));
        for (n, task) in (0..).zip(Vec::from_iter((0..2000).map(spawn))) {
            assert_eq!(task.await.unwrap().unwrap(), n);
        }
    });
}

#[test]
fn a_call_outlives_any_number_of_workers_that_die_before_they_begin_it() {
    let pool = ClerkProxy::new().pool(20).spawn().unwrap();
    let pins = [(); 20].map(|()| pool.handle().pinned().recv().unwrap());
    let pids = pins.map(|pinned| pinned.handle().pid().unwrap());
    for pid in pids {
        freeze(pid);
    }
    let call = pool.send().count();
    let stop = pool.handle().stop(PATIENCE);
    // The worker that came free last has the call.
    for pid in pids.into_iter().rev() {
        kill(pid);
        eventually("it is gone", || reaped(pid));
    }
    assert_eq!(call.recv().unwrap(), 1);
    // One that is still frozen when its turn comes to stop is a crash on the way.
    drop(stop.recv());
}

#[test]
fn growth_pauses_while_the_added_worker_cannot_start() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("expired");
    let spec = ClerkProxy::unless_exists(path.clone()).restart(FRAGILE.limit(1, PATIENCE));
    let (pool, events) = observed(spec.pool(1).grow_to(2, PATIENCE));
    std::fs::write(&path, "").unwrap();
    let _held = pool.occupy();
    let sent = std::time::Instant::now();
    let waiting = pool.send().count();
    for _ in 0..2 {
        drop(events.skip_to("gave up"));
    }
    assert!(sent.elapsed() >= ms(1000));
    std::fs::remove_file(&path).unwrap();
    assert_eq!(waiting.recv().unwrap(), 1);
}
