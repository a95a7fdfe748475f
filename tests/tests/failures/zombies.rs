//! A program that adopts orphans, as PID 1 does, is left no zombie and keeps its own children.

use crate::risky::*;
use procworker::{ErrorKind, Func};
use procworker_tests::*;
use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

/// Starts a shell that waits for a child of its own, and gives that child's pid.
#[expect(clippy::zombie_processes, reason = "it is killed with the worker")]
fn start_grandchild((): ()) -> u32 {
    let shell = shell("sleep 600 & echo $!; wait").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(shell.stdout.unwrap()).lines().next().unwrap().unwrap().parse().unwrap()
}

#[test]
fn what_is_killed_with_a_worker_is_reaped_however_that_ends() {
    isolated(|()| {
        adopt_orphans();
        let endings: [fn(&RiskyProxy); 4] = [
            |worker| assert_eq!(worker.hang_briefly().unwrap_err().kind(), ErrorKind::Timeout),
            |worker| assert_eq!(worker.segfault().unwrap_err().kind(), ErrorKind::Died),
            |worker| worker.handle().kill(),
            |worker| worker.handle().shutdown(PATIENCE).unwrap(),
        ];
        for end in endings {
            let worker = risky();
            let helper = worker.start_helper().unwrap();
            let grandchild = worker.ask(Func::new(start_grandchild)).unwrap();
            end(&worker);
            eventually("they are reaped", || reaped(helper) && reaped(grandchild));
        }
        eventually("no thread is left to reap", || !has_thread("procworker-reap"));
        assert!(is_childless());
    });
}

fn has_thread(name: &str) -> bool {
    let mut threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    threads.any(|thread| {
        std::fs::read_to_string(thread.path().join("comm")).is_ok_and(|comm| comm.trim() == name)
    })
}

#[test]
fn the_workers_of_a_worker_are_reaped_with_their_processes() {
    fn start_two_levels((): ()) -> u32 {
        let start_one = Func::new(|()| Box::leak(Box::new(risky())).start_helper().unwrap());
        let inner = Box::leak(Box::new(risky()));
        let helper = inner.ask(start_one).unwrap();
        // Its stack comes behind its report of the worker that it has started.
        inner.handle().stack_trace().unwrap();
        helper
    }
    isolated(|()| {
        adopt_orphans();
        let worker = risky();
        let helper = worker.ask(Func::new(start_two_levels)).unwrap();
        worker.handle().kill();
        eventually("it is reaped", || reaped(helper));
        eventually("no thread is left to reap", || !has_thread("procworker-reap"));
        assert!(is_childless());
    });
}

#[test]
fn what_a_worker_kills_with_a_worker_of_its_own_is_reaped_while_it_lives_on() {
    isolated(|()| {
        adopt_orphans();
        let worker = risky();
        let helper = worker.ask(Func::new(|()| risky().start_helper().unwrap())).unwrap();
        eventually("it is reaped", || reaped(helper));
        assert_eq!(worker.step().unwrap(), 1);
    });
}

#[test]
fn the_programs_own_children_are_left_to_it_even_in_a_workers_group() {
    isolated(|()| {
        adopt_orphans();
        let worker = risky();
        let mut apart = shell("exit 6").spawn().unwrap();
        let mut inside = Command::new("sleep");
        let mut inside = inside.arg("600").process_group(worker.pid() as i32).spawn().unwrap();
        let helper = worker.start_helper().unwrap();
        worker.handle().kill();
        eventually("all have ended", || [apart.id(), inside.id(), helper].into_iter().all(ended));
        // It has seen the program's child, and pauses for it.
        await_sleep_of("procworker-reap");

        assert_eq!(inside.wait().unwrap().signal(), Some(libc::SIGKILL));
        eventually("the helper is reaped", || reaped(helper));
        assert_eq!(apart.wait().unwrap().code(), Some(6));
    });
}
