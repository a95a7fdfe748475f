//! Workers run whatever the host has done to its signals and descriptors, and leave both alone.

use crate::host::host;
use crate::risky::*;
use procworker::{ErrorKind, Func, Restart};
use procworker_tests::{
    PATIENCE, ended, eventually, in_both_modes, isolated, ms, signal, status_field,
};
use std::process::Command;

/// One of each thing that depends on a signal or an exit status.
fn go_through_a_life() {
    let worker = RiskyProxy::new().restart(Restart::on_crash()).spawn().unwrap();
    assert_eq!(worker.step().unwrap(), 1);
    assert_eq!(worker.exit(0).unwrap_err().kind(), ErrorKind::Died);
    let error = worker.segfault().unwrap_err();
    assert_eq!((error.signal(), error.backtrace().is_some()), (Some(libc::SIGSEGV), true));
    let call = worker.stuck();
    assert_has(worker.handle().stack_trace().unwrap(), "tell_and_hang");
    signal(worker.pid(), libc::SIGHUP);
    assert_eq!(call.recv().unwrap_err().kind(), ErrorKind::Died);
    assert_eq!(worker.hang_briefly().unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(worker.step().unwrap(), 1);
    worker.handle().shutdown(PATIENCE).unwrap();
    let error = RiskyProxy::new().current_dir("/no/such/directory").spawn().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Spawn);
}

#[test]
fn a_host_may_ignore_sigchld_and_other_signals() {
    isolated(|()| {
        for signal in [libc::SIGCHLD, libc::SIGHUP, libc::SIGURG, libc::SIGSEGV] {
            set_action(signal, libc::SIG_IGN);
        }
        go_through_a_life();
        let wait = Func::new(|()| assert!(Command::new("true").status().unwrap().success()));
        risky().run(wait).unwrap();
    });
}

#[test]
fn a_host_may_reap_every_child() {
    isolated(|()| {
        std::thread::spawn(|| {
            loop {
                // SAFETY: a null status is allowed.
                if unsafe { libc::wait(std::ptr::null_mut()) } < 0 {
                    std::thread::sleep(ms(1));
                }
            }
        });
        go_through_a_life();
    });
}

#[test]
fn a_host_may_block_all_signals() {
    isolated(|()| {
        block_all_signals();
        go_through_a_life();
    });
}

#[test]
fn a_host_may_be_interrupted_by_signals_all_the_time() {
    extern "C" fn tick(_: i32) {}
    isolated(|()| {
        // SAFETY: zeroes are a valid action, without `SA_RESTART`, and the handler does nothing.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = tick as extern "C" fn(i32) as usize;
            libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut());
            let every = libc::timeval { tv_sec: 0, tv_usec: 300 };
            let timer = libc::itimerval { it_interval: every, it_value: every };
            libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut());
        }
        go_through_a_life();
    });
}

#[test]
fn a_host_may_die_of_sigpipe() {
    isolated(|()| {
        set_action(libc::SIGPIPE, libc::SIG_DFL);
        go_through_a_life();
        let worker = risky();
        let pid = worker.pid();
        signal(pid, libc::SIGKILL);
        while !ended(pid) {
            drop(worker.held());
        }
        assert_eq!(worker.held().0.recv().unwrap_err().kind(), ErrorKind::Died);
    });
}

#[test]
fn a_host_may_have_closed_stdin_stdout_and_stderr() {
    isolated(|()| {
        for fd in 0..3 {
            // SAFETY: std treats a closed standard stream as empty.
            unsafe { libc::close(fd) };
        }
        let workers = [risky(), RiskyProxy::new().in_thread().spawn().unwrap()];
        for fd in 0..3 {
            assert!(std::fs::read_link(format!("/proc/self/fd/{fd}")).is_err(), "{fd} was taken");
            let theirs = std::fs::read_link(format!("/proc/{}/fd/{fd}", workers[0].pid()));
            assert_eq!(theirs.unwrap().to_str(), Some("/dev/null"));
        }
        workers[0].run(Func::new(|()| println!("into the void"))).unwrap();
        go_through_a_life();
    });
}

#[test]
fn the_host_gets_no_handler_and_keeps_its_mask() {
    host(|| {
        let signals =
            || ["SigCgt", "SigIgn", "SigBlk"].map(|field| status_field("thread-self", field));
        let before = signals();
        go_through_a_life();
        in_both_modes(|place| drop(place(RiskyProxy::new()).spawn().unwrap().panic()));
        drop(procworker::TimeoutGuard::new(PATIENCE));
        assert_eq!(signals(), before);
    })
    .succeeds_quietly();
}

#[test]
fn background_threads_take_no_signal_that_the_host_waits_for() {
    isolated(|()| {
        let _worker = risky();
        let _guard = procworker::TimeoutGuard::new(PATIENCE);
        block_all_signals();
        signal(std::process::id(), libc::SIGUSR1);
        let pending = u64::from_str_radix(&status_field("self", "ShdPnd"), 16).unwrap();
        assert_eq!(pending, 1 << (libc::SIGUSR1 - 1));
    });
}

#[test]
fn the_hosts_own_children_are_left_for_it_to_reap() {
    let mut child = Command::new("sh").args(["-c", "exit 6"]).spawn().unwrap();
    eventually("it has ended", || ended(child.id()));
    go_through_a_life();
    assert_eq!(child.wait().unwrap().code(), Some(6));
}

#[test]
fn a_host_whose_effective_group_differs_is_told_so_and_runs_no_main() {
    isolated(|()| {
        // SAFETY: the call takes an integer. Only root may make it, and others have nothing to test.
        if unsafe { libc::setegid(libc::getgid() + 1) } == 0 {
            let error = RiskyProxy::new().spawn().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Spawn);
            assert_has(error, "real and effective user or group differ");
        }
    });
}

#[test]
fn a_worker_that_reads_the_terminal_gets_an_error_and_is_not_frozen() {
    host(|| {
        let mut master = 0;
        let mut slave = 0;
        // SAFETY: the calls write two integers, and take integers. A group's leader cannot begin a
        // session, so the host first joins its parent's group.
        unsafe {
            assert_eq!(libc::openpty(&mut master, &mut slave, 0 as _, 0 as _, 0 as _), 0);
            libc::setpgid(0, libc::getpgid(libc::getppid()));
            assert!(libc::setsid() > 0 && libc::ioctl(slave, libc::TIOCSCTTY as _, 0) == 0);
        }
        set_action(libc::SIGHUP, libc::SIG_IGN);
        let read =
            Func::new(|()| std::fs::read("/dev/tty").unwrap_err().raw_os_error().unwrap() as u32);
        assert_eq!(risky().with_timeout(PATIENCE).ask(read).unwrap(), libc::EIO as u32);
    })
    .succeeds_quietly();
}

#[test]
fn sampling_a_workers_stack_on_one_core_leaves_it_running() {
    isolated(|()| {
        // SAFETY: the set is valid, and the calls change only this process and its children.
        unsafe {
            let mut one: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
            libc::sched_setaffinity(0, size_of_val(&one), &one);
        }
        let worker = risky();
        // SAFETY: the call takes an integer. The parent now runs as soon as it has its answer.
        worker.run(Func::new(|()| _ = unsafe { libc::nice(10) })).unwrap();
        for _ in 0..300 {
            drop(worker.handle().stack_trace().unwrap());
        }
        assert_eq!(worker.step().unwrap(), 1);
    });
}

#[cfg(not(procworker_posix))]
#[test]
fn a_restart_has_the_cpus_and_priority_of_the_thread_that_spawned_the_worker() {
    isolated(|()| {
        let place = |worker: &RiskyProxy| {
            let pid = worker.pid();
            // SAFETY: the call takes two integers.
            let nice = unsafe { libc::getpriority(libc::PRIO_PROCESS, pid) };
            (status_field(pid.to_string(), "Cpus_allowed_list"), nice)
        };
        let spec = RiskyProxy::new().restart(Restart::on_crash());
        let plain = spec.spawn().unwrap();
        let spec = spec.clone();
        let humble = std::thread::spawn(move || {
            // SAFETY: the set is valid, and the calls change only this thread.
            unsafe {
                let mut one: libc::cpu_set_t = std::mem::zeroed();
                libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
                libc::sched_setaffinity(0, size_of_val(&one), &one);
                libc::nice(3);
            }
            spec.spawn().unwrap()
        });
        let workers = [plain, humble.join().unwrap()];
        let before = workers.each_ref().map(place);
        for worker in &workers {
            worker.exit(1).unwrap_err();
            worker.step().unwrap();
        }
        assert_eq!(workers.each_ref().map(place), before);
    });
}

#[test]
fn a_host_that_has_given_up_root_can_still_kill_its_workers() {
    isolated(|()| {
        let hung = risky();
        let killed = risky();
        let pids = [hung.pid(), killed.pid()];
        // SAFETY: the call takes an integer. Only root may make it, and others have nothing to test.
        if unsafe { libc::setuid(65534) } == 0 {
            assert_eq!(hung.hang_briefly().unwrap_err().kind(), ErrorKind::Timeout);
            killed.handle().kill();
            assert!(pids.into_iter().all(procworker_tests::reaped));
        }
    });
}

#[test]
fn a_fork_can_spawn_whatever_other_threads_were_doing() {
    isolated(|()| {
        // A spawn that is refused takes the same locks as any, and far more often.
        let take_locks = || {
            drop(procworker::Shared::<u8>::zeroed(1));
            let refused = RiskyProxy::new().env("", "").spawn();
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::Config);
        };
        take_locks();
        std::thread::spawn(move || std::iter::repeat_with(take_locks).count());
        for _ in 0..100 {
            let status = wait_for(fork(|| {
                // SAFETY: the call takes an integer.
                unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
                take_locks();
            }));
            assert_eq!(status, 0);
        }
    });
}
