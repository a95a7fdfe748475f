//! Nothing leaks, whether a start succeeds or not, and no worker gets what is another's.

use crate::risky::*;
use procworker::{ErrorKind, Func, Restart};
use procworker_tests::{count, eventually, isolated, status_field};
use std::fs::File;
use std::time::Duration;

#[derive(Debug, PartialEq)]
struct Holdings {
    descriptors: usize,
    threads: usize,
    mappings: usize,
    has_children: bool,
}

/// What the process has once its workers are gone. A thread that wakes the last waiter, or that
/// has launched a restart, is done only a moment later.
fn holdings() -> Holdings {
    let maps = || std::fs::read_to_string("/proc/self/maps").unwrap();
    // An isolated test is itself a worker, with one such mapping.
    let has_no_worker = || maps().matches(" rw-s ").count() == 1;
    eventually("all is at rest", || {
        has_no_worker() && count("task") <= 2 + usize::from(cfg!(procworker_posix))
    });
    // SAFETY: zeroes are a valid `siginfo_t`, and `WNOWAIT` reaps nothing.
    let waitable = unsafe {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        libc::waitid(libc::P_ALL, 0, &mut std::mem::zeroed(), flags)
    };
    let mappings = maps().lines().count();
    Holdings {
        descriptors: count("fd"),
        threads: count("task"),
        mappings,
        has_children: waitable == 0,
    }
}

#[cfg(target_env = "gnu")]
type Resource = libc::__rlimit_resource_t;
#[cfg(target_env = "musl")]
type Resource = libc::c_int;

/// Sets a soft limit, and gives the one before.
fn set_limit(resource: Resource, soft: libc::rlim_t) -> libc::rlim_t {
    let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a live `rlimit`.
    unsafe {
        libc::getrlimit(resource, &mut old);
        assert_eq!(libc::setrlimit(resource, &libc::rlimit { rlim_cur: soft, ..old }), 0);
    }
    old.rlim_cur
}

fn at_once() -> Restart {
    Restart::on_crash().or_panic().backoff(Duration::ZERO, Duration::ZERO)
}

#[test]
fn a_thousand_cycles_of_spawn_crash_restart_and_drop_leave_nothing() {
    isolated(|()| {
        let cycle = |round: u32| {
            let worker = RiskyProxy::new().restart(at_once()).spawn().unwrap();
            let crash = match round % 4 {
                0 => worker.exit(1),
                1 => worker.segfault(),
                2 => worker.panic(),
                _ => worker.with_timeout(Duration::ZERO).hang(),
            };
            assert!(crash.unwrap_err().state_lost());
            assert_eq!(worker.step().unwrap(), 1);
        };
        for round in 0..8 {
            cycle(round);
        }
        let before = holdings();
        for round in 0..1000 {
            cycle(round);
        }
        let after = holdings();
        // glibc keeps a few stacks and heaps for the next threads that launch a restart.
        assert!(after.mappings <= before.mappings + 16, "{before:?} became {after:?}");
        assert_eq!(after, Holdings { has_children: false, mappings: after.mappings, ..before });
    });
}

#[test]
fn cycles_of_workers_on_threads_leave_nothing() {
    isolated(|()| {
        drop(risky());
        let before = holdings();
        for _ in 0..300 {
            let worker = RiskyProxy::new().in_thread().restart(at_once()).spawn().unwrap();
            worker.panic().unwrap_err();
            assert_eq!(worker.step().unwrap(), 1);
        }
        eventually("the threads have ended", || count("task") == before.threads);
        assert_eq!(count("fd"), before.descriptors);
        // glibc keeps a few stacks and heaps for the next threads.
        assert!(holdings().mappings < before.mappings + 100);
    });
}

#[test]
fn a_lack_of_descriptors_is_named_at_whichever_step_it_strikes() {
    /// Frees one more descriptor after each failure, until the start succeeds.
    fn start_with_ever_more(spec: procworker::Spec<Risky>, check: impl Fn()) {
        for free in 0.. {
            let mut ballast: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
            ballast.truncate(ballast.len() - free);
            let Err(error) = spec.spawn() else { return assert!(free > 2) };
            drop(ballast);
            assert_eq!(error.kind(), ErrorKind::Spawn);
            assert_has(error, "no descriptors are left");
            check();
        }
    }
    isolated(|()| {
        set_limit(libc::RLIMIT_NOFILE, 100);
        // The first start also makes the monitor, which stays.
        start_with_ever_more(RiskyProxy::new(), || assert!(!holdings().has_children));
        let before = holdings();
        start_with_ever_more(RiskyProxy::new(), || assert_eq!(holdings(), before));
    });
}

#[test]
fn an_overrun_is_named_although_no_descriptor_is_left() {
    isolated(|()| {
        let worker = risky();
        set_limit(libc::RLIMIT_NOFILE, 100);
        let _ballast = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
        assert_eq!(worker.hang_briefly().unwrap_err().kind(), ErrorKind::Timeout);
    });
}

#[test]
fn a_worker_on_a_thread_needs_no_descriptor() {
    isolated(|()| {
        let job = Func::with(procworker::Shared::from_slice(&[7]).unwrap(), |buffer, ()| {
            buffer.read(..).unwrap()[0]
        });
        set_limit(libc::RLIMIT_NOFILE, 0);
        let worker = RiskyProxy::new().in_thread().restart(at_once()).spawn().unwrap();
        assert_eq!(worker.hang_briefly().unwrap_err().kind(), ErrorKind::Timeout);
        assert_eq!(futures_lite::future::block_on(worker.send().ask(job)).unwrap(), 7);
    });
}

#[test]
fn a_lack_of_memory_is_named() {
    isolated(|()| {
        drop(risky());
        let before = holdings();
        for spec in [RiskyProxy::new(), RiskyProxy::new().in_thread()] {
            let used: libc::rlim_t =
                status_field("self", "VmSize").replace(" kB", "").parse().unwrap();
            let plenty = set_limit(libc::RLIMIT_AS, (used + 300) << 10);
            let outcome = spec.spawn();
            set_limit(libc::RLIMIT_AS, plenty);
            let error = outcome.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Spawn);
            assert_has(error, "no memory is left");
            assert_eq!(holdings(), before);
        }
    });
}

/// The kinds of the descriptors that a process has beyond the standard three, and its shared memory.
fn possessions(pid: u32) -> Vec<String> {
    let entries =
        std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().map(|entry| entry.unwrap().path());
    let links = entries.filter(|path| !["0", "1", "2"].iter().any(|fd| path.ends_with(fd)));
    let targets = links.map(|path| path.read_link().unwrap().display().to_string());
    let mut kinds: Vec<_> = targets.map(|target| target.replace(char::is_numeric, "")).collect();
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    kinds.extend(maps.matches(" rw-s ").map(String::from));
    kinds.sort();
    kinds
}

#[test]
fn workers_spawned_from_many_threads_or_by_workers_hold_only_their_own() {
    isolated(|()| {
        let alone = possessions(risky().pid());
        let spawn_some = || std::thread::spawn(|| [(); 6].map(|()| risky()));
        let workers = [(); 8].map(|()| spawn_some()).map(|thread| thread.join().unwrap());
        for worker in workers.as_flattened() {
            assert_eq!(possessions(worker.pid()), alone);
        }
        let inner = workers[0][0].ask(Func::new(|()| Box::leak(Box::new(risky())).pid())).unwrap();
        assert_eq!(possessions(inner), alone);
    });
}

#[test]
fn a_program_that_a_worker_runs_gets_nothing_of_the_workers() {
    let worker = risky();
    let helper = worker.start_helper().unwrap();
    eventually("it has loaded", || status_field(helper.to_string(), "State").starts_with('S'));
    let variables = std::fs::read(format!("/proc/{helper}/environ")).unwrap();
    assert!(!String::from_utf8_lossy(&variables).contains("PROCWORKER_ENTRY"));
    // Whatever the test runner has left open reaches both.
    assert_eq!(
        possessions(helper).len() + if cfg!(procworker_posix) { 3 } else { 4 },
        possessions(worker.pid()).len()
    );
}
