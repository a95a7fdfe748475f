//! What `workers` and `stats` count, and which process an error names.

use crate::clerk::*;
use procworker::{ErrorKind, Func, Recycle, Restart, Spec, recv_all};
use procworker_tests::*;

const ENDLESS: Restart = FRAGILE.limit(1000, PATIENCE);

fn names(clerk: &ClerkProxy) -> Vec<String> {
    let mut names = Vec::from_iter(clerk.handle().workers().into_iter().map(|worker| worker.name));
    names.sort();
    names
}

/// Runs `check` here, and through a passed proxy.
fn with_a_process(spec: Spec<Clerk>, check: fn(ClerkProxy)) {
    check(spec.spawn().unwrap());
    in_a_holder(&spec, check);
}

#[test]
fn each_worker_of_a_pool_is_listed_with_its_process_and_its_calls() {
    with_a_process(ClerkProxy::new().pool(3), |pool| {
        let visits = recv_all((0..60).map(|_| pool.send().visit())).unwrap();
        assert_eq!(names(&pool), ["Clerk-0", "Clerk-1", "Clerk-2"]);
        for worker in pool.handle().workers() {
            let own = visits.iter().filter(|(pid, _)| worker.pid == Some(*pid));
            assert_eq!(worker.calls, own.count() as u64);
        }
        assert_eq!(pool.handle().workers().iter().map(|worker| worker.calls).sum::<u64>(), 60);
    });
}

#[test]
fn an_entry_is_for_one_life_and_a_worker_that_is_down_has_none() {
    in_every_way(ClerkProxy::new().restart(ENDLESS), |clerk| {
        clerk.count().unwrap();
        clerk.echo(0, true).unwrap_err();
        clerk.count().unwrap();
        eventually("the old life is gone", || names(&clerk) == ["Clerk"]);
        let worker = clerk.handle().workers().remove(0);
        assert_eq!(worker.calls, 1);
        assert_eq!(worker.pid, clerk.handle().pid());
        clerk.handle().kill();
        assert!(clerk.handle().workers().is_empty());
    });
}

#[test]
fn a_standby_is_listed_too() {
    in_every_way(ClerkProxy::new().restart(FRAGILE).standby(), |clerk| {
        eventually("it is listed", || names(&clerk) == ["Clerk", "Clerk standby"]);
    });
    in_every_way(ClerkProxy::new().restart(FRAGILE).standby().pool(2), |pool| {
        eventually("it is listed", || names(&pool) == ["Clerk-0", "Clerk-1", "Clerk-2 standby"]);
    });
}

#[test]
fn a_thread_has_no_process_to_measure() {
    let clerk = ClerkProxy::new().in_thread().spawn().unwrap();
    let worker = clerk.handle().workers().remove(0);
    assert_eq!(worker.pid, None);
    assert_eq!(worker.private_memory, None);
    assert_eq!(worker.cpu_time, None);
}

#[cfg_attr(target_os = "freebsd", ignore = "FreeBSD does not tell which pages are shared")]
#[test]
fn private_memory_grows_with_what_the_worker_holds() {
    with_a_process(ClerkProxy::new(), |clerk| {
        let memory = || clerk.handle().workers()[0].private_memory.unwrap();
        let before = memory();
        clerk.hoard(64 << 20).unwrap();
        assert!(memory() > before + (32 << 20));
    });
}

#[test]
fn cpu_time_grows_while_a_call_runs() {
    with_a_process(ClerkProxy::new(), |clerk| {
        let cpu_time = || clerk.handle().workers()[0].cpu_time.unwrap();
        let before = cpu_time();
        let spin = Func::new(|()| {
            while !procworker::is_cancelled() {}
            String::new()
        });
        let _spinning = clerk.send().ask(spin).cancel_on_drop();
        eventually("it has used the CPU", || cpu_time() > before + ms(50));
    });
}

#[test]
fn each_call_that_gets_busy_counts_as_refused() {
    let check = |clerk: ClerkProxy| {
        let held = clerk.occupy();
        for refused in 1..=3 {
            never_ran(clerk.count(), ErrorKind::Busy);
            assert_eq!(clerk.handle().stats().refused, refused);
        }
        held.finish().unwrap();
        assert_eq!(clerk.handle().stats().calls, 1);
        assert_eq!(clerk.handle().stats().timeouts, 0);
    };
    for spec in [ClerkProxy::new(), ClerkProxy::new().pool(1)] {
        in_every_way(spec.clone().max_queue(0), check);
        in_every_way(spec.queue_timeout(std::time::Duration::ZERO), check);
    }
}

#[test]
fn only_an_overrun_counts_as_a_timeout() {
    let check = |clerk: ClerkProxy| {
        let held = clerk.occupy();
        let given_up = clerk.send().count().recv_timeout(ms(1));
        assert_eq!(given_up.unwrap_err().kind(), ErrorKind::Timeout);
        held.finish().unwrap();
        clerk.echo(0, true).unwrap_err();
        clerk.count().unwrap();
        assert_eq!(clerk.handle().stats().timeouts, 0);

        let overrun = clerk.with_timeout(ms(20)).ask(Func::new(|()| forever()));
        assert_eq!(overrun.unwrap_err().kind(), ErrorKind::Timeout);
        let stats = clerk.handle().stats();
        assert_eq!(stats.timeouts, 1);
        // A pool gives the call to the next worker if the first had not even begun it in time.
        assert!(stats.crashes >= 2);
        assert_eq!(stats.recycled, 0);
        assert_eq!(stats.refused, 0);
    };
    in_every_way(ClerkProxy::new().restart(ENDLESS), check);
    in_every_way(ClerkProxy::new().restart(ENDLESS).pool(1), check);
}

#[cfg(unix)]
#[test]
fn a_call_that_overruns_in_two_workers_counts_as_one_timeout() {
    let pool = ClerkProxy::new().restart(ENDLESS).pool(1).spawn().unwrap();
    let pid = pool.pid().unwrap();
    Target::open(pid).unwrap().freeze();
    eventually("the worker is frozen", || is_frozen(pid));

    let overrun = pool.with_timeout(ms(20)).ask(Func::new(|()| forever()));
    assert_eq!(overrun.unwrap_err().kind(), ErrorKind::Timeout);
    let stats = pool.handle().stats();
    assert!(stats.crashes >= 2, "{stats:?}");
    assert_eq!(stats.timeouts, 1);
}

#[test]
fn only_a_planned_replacement_counts_as_recycled() {
    in_every_way(ClerkProxy::new().pool(1).recycle(Recycle::new().after_calls(2)), |pool| {
        recv_all((0..7).map(|_| pool.send().count())).unwrap();
        assert_eq!(pool.handle().stats().recycled, 3);
        pool.handle().restart().unwrap();
        assert_eq!(pool.handle().stats().recycled, 3);
    });
}

#[test]
fn an_error_names_the_process_that_failed() {
    let check = |clerk: ClerkProxy| {
        let faults: [fn(()) -> String; 2] = [|()| panic!("on purpose"), |()| std::process::exit(3)];
        for fault in faults {
            let pid = clerk.pid().unwrap();
            assert_eq!(clerk.ask(Func::new(fault)).unwrap_err().pid(), Some(pid));
        }
        let pid = clerk.pid().unwrap();
        let overrun = clerk.with_timeout(ms(20)).ask(Func::new(|()| forever()));
        assert_eq!(overrun.unwrap_err().pid(), Some(pid));
    };
    with_a_process(ClerkProxy::new().restart(Restart::on_crash()), check);
    with_a_process(ClerkProxy::new().pool(1), check);
}

#[test]
fn the_news_of_a_crash_names_the_old_process_and_not_the_new() {
    with_a_process(ClerkProxy::new().restart(FRAGILE), |clerk| {
        let pid = clerk.pid().unwrap();
        kill(pid);
        eventually("it is back", || clerk.handle().restarts() == 1);
        assert_eq!(clerk.count().unwrap_err().pid(), Some(pid));
    });
}

#[test]
fn an_error_names_no_process_if_none_failed() {
    let thread = ClerkProxy::new().in_thread().spawn().unwrap();
    assert_eq!(thread.echo(0, true).unwrap_err().pid(), None);
    assert_eq!(ClerkProxy::new().pool(0).spawn().unwrap_err().pid(), None);

    let pool = ClerkProxy::new().pool(1).max_queue(0).spawn().unwrap();
    let _held = pool.occupy();
    assert_eq!(never_ran(pool.count(), ErrorKind::Busy).pid(), None);
}
