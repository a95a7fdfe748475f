//! Deaths where `pidfd_open` fails, as it does under gVisor, valgrind and old seccomp profiles.

use crate::risky::{RiskyProxy, assert_has, filter_system_calls, fork, leave_group, risky, stack};
use procworker::{ErrorKind, Func, Restart};
use procworker_tests::{count, ended, eventually, forever, isolated, reaped, signal};

fn refuse_pidfds(errno: i32) {
    let refusal = libc::SECCOMP_RET_ERRNO | errno.cast_unsigned();
    filter_system_calls(&[libc::SYS_pidfd_open], refusal, libc::SECCOMP_RET_ALLOW);
}

#[test]
fn a_worker_starts_whatever_the_refusal_and_takes_two_descriptors() {
    fn check(errno: i32) {
        refuse_pidfds(errno);
        let _first = risky();
        let before = count("fd");
        let second = risky();
        assert_eq!((second.step().unwrap(), count("fd")), (1, before + 2));
    }
    for errno in [libc::ENOSYS, libc::EPERM] {
        procworker::spawn(errno, check).unwrap().join().unwrap();
    }
}

#[test]
fn each_crash_is_explained_reaped_and_restarted() {
    isolated(|()| {
        refuse_pidfds(libc::ENOSYS);
        let worker = RiskyProxy::new().restart(Restart::on_crash()).spawn().unwrap();
        let first = worker.pid();
        assert_eq!(worker.exit(4).unwrap_err().exit_code(), Some(4));
        assert!(reaped(first));
        let error = worker.segfault().unwrap_err();
        assert_eq!(error.signal(), Some(libc::SIGSEGV));
        assert_has(stack(&error), "writes_through_a_bad_pointer");
        assert_eq!(worker.hang_briefly().unwrap_err().kind(), ErrorKind::Timeout);
        assert_eq!(worker.step().unwrap(), 1);
    });
}

#[test]
fn the_death_of_an_idle_worker_is_seen_although_its_fork_lives_on() {
    isolated(|()| {
        refuse_pidfds(libc::ENOSYS);
        let worker = risky();
        let heir = worker.ask(Func::new(|()| leave_group(fork(|| forever())))).unwrap();
        signal(worker.pid(), libc::SIGKILL);
        eventually("the death is seen", || !worker.handle().is_alive());
        assert!(!ended(heir));
        signal(heir, libc::SIGKILL);
    });
}

#[test]
fn a_call_learns_of_a_death_although_a_bare_clone_holds_the_socket() {
    fn clone_without_handlers((): ()) -> u32 {
        // SAFETY: this is a fork, whose child only sleeps.
        match unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) } {
            0 => forever(),
            pid => leave_group(pid.try_into().unwrap()),
        }
    }
    isolated(|()| {
        refuse_pidfds(libc::ENOSYS);
        let worker = risky();
        let heir = worker.ask(Func::new(clone_without_handlers)).unwrap();
        assert_eq!(worker.exit(4).unwrap_err().exit_code(), Some(4));
        assert!(!ended(heir));
        signal(heir, libc::SIGKILL);
    });
}
