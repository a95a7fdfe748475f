//! No worker outlives its host, and none ends before it.

use crate::host::{Host, await_finish, host, tell};
use crate::risky::*;
use procworker::Func;
use procworker_tests::*;

/// Has workers in each state, with processes of theirs, and drops none of them.
fn exit_amid_workers_of_every_kind(wait: fn()) {
    let [idle, deaf, frozen, nesting] = [(); 4].map(|()| risky());
    let mut pids = Vec::from([&idle, &deaf, &frozen, &nesting].map(RiskyProxy::pid));
    #[cfg(unix)]
    deaf.run(Func::new(|()| block_all_signals())).unwrap();
    pids.extend([&idle, &deaf].map(|worker| worker.start_helper().unwrap()));
    let _call = deaf.stuck();
    frozen.freeze();
    let inner = Func::new(|()| Box::leak(Box::new(risky())).pid());
    pids.push(nesting.ask(inner).unwrap());
    tell(&pids);
    let starting = RiskyProxy::after(Func::new(|()| {
        tell(&[std::process::id()]);
        forever()
    }));
    let _starting = starting.start();
    wait();
    std::process::exit(0);
}

#[test]
fn workers_and_their_processes_go_quietly_however_the_host_ends() {
    let endings: &[fn(&Host)] = &[
        |_| {},
        |host| kill(host.pid()),
        #[cfg(unix)]
        |host| host.signal_group(libc::SIGINT),
    ];
    for (index, end) in endings.iter().enumerate() {
        let mut host = host(|| exit_amid_workers_of_every_kind(await_finish));
        let pids = [host.hear(), host.hear()].concat();
        assert!(!pids.iter().copied().any(ended));
        end(&host);
        let (status, stderr) = host.finish();
        assert_eq!((status.success(), &*stderr), (index == 0, ""));
        eventually("all have ended", || pids.iter().copied().all(ended));
    }
}

#[test]
fn a_host_killed_in_the_middle_of_spawning_leaves_nothing() {
    for _ in 0..20 {
        let mut host = host(|| {
            let spawn = || {
                loop {
                    std::mem::forget(RiskyProxy::new().start());
                    tell(&[]);
                }
            };
            std::thread::spawn(spawn);
            spawn();
        });
        host.hear();
        kill(host.pid());
        // Every worker holds the host's stderr, so this returns only when none is left.
        assert_eq!(host.finish().1, "");
    }
}

#[cfg(unix)]
#[test]
fn a_fork_of_the_host_does_not_keep_its_workers_alive() {
    let mut host = host(|| {
        let worker = risky();
        tell(&[worker.pid(), fork(|| forever())]);
        await_finish();
    });
    let [worker, fork] = host.hear()[..] else { panic!("two pids") };
    kill(host.pid());
    eventually("the worker ends", || ended(worker));
    assert!(!ended(fork));
    kill(fork);
}

#[cfg(all(target_os = "linux", not(procworker_posix)))]
#[test]
fn a_fork_in_the_midst_of_a_start_holds_no_lifeline() {
    // A lifeline is the only thing that this process has open just for writing.
    fn is_lifeline(fd: i32) -> bool {
        // SAFETY: the call takes integers, and changes nothing.
        let flags = unsafe { libc::fcntl(fd, libc::F_GETFL) };
        flags & libc::O_ACCMODE == libc::O_WRONLY
    }
    isolated(|()| {
        drop(risky());
        std::thread::spawn(|| std::iter::repeat_with(|| drop(risky())).count());
        for _ in 0..500 {
            assert_eq!(wait_for(fork(|| assert!(!(3..32).any(is_lifeline)))), 0);
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_fork_of_the_host_has_workers_of_its_own_and_leaves_the_hosts_alone() {
    isolated(|()| {
        let mut worker = Some(risky());
        await_sleep_of("procworker");
        let status = wait_for(fork(|| {
            let own = risky();
            drop(worker.take());
            assert_eq!(own.step().unwrap(), 1);
            assert_eq!(own.exit(3).unwrap_err().exit_code(), Some(3));
        }));
        assert_eq!((status, worker.unwrap().step().unwrap()), (0, 1));
    });
}

#[cfg(unix)]
#[test]
fn a_host_that_handles_ctrl_c_keeps_its_workers() {
    extern "C" fn note(_: i32) {}
    let mut host = host(|| {
        set_handler(libc::SIGINT, note);
        let worker = risky();
        let (held, opener) = worker.held();
        tell(&[]);
        await_finish();
        drop(opener);
        held.recv().unwrap();
        assert_eq!(worker.step().unwrap(), 1);
    });
    host.hear();
    host.signal_group(libc::SIGINT);
    host.succeeds_quietly();
}

#[cfg(target_os = "linux")]
#[test]
fn a_worker_outlives_the_thread_that_spawned_it() {
    let spawn = || {
        let thread = std::fs::canonicalize("/proc/thread-self").unwrap();
        (RiskyProxy::new().restart(procworker::Restart::on_crash()).spawn().unwrap(), thread)
    };
    let (worker, thread) = std::thread::spawn(spawn).join().unwrap();
    // The kernel signals a thread's children before it takes the thread off this list.
    eventually("the thread is gone", || !thread.exists());
    assert_eq!((worker.step().unwrap(), worker.handle().restarts()), (1, 0));
}
