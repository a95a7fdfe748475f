//! The locks of a `Shared`, across threads and processes.

use crate::{MOMENT, RunnerProxy, runner};
use procworker::{ErrorKind, Func, Shared, channel};
use procworker_tests::*;
use std::ops::{Bound, Range};
use std::thread;
use std::time::Duration;

/// A worker that holds `range` until it is killed.
fn holder(shared: &Shared<u64>, range: Range<usize>, writes: bool) -> RunnerProxy {
    let worker = runner();
    let (sender, holds) = channel().unwrap();
    let job = Func::with(
        (shared.clone(), range, writes, sender),
        |(shared, range, writes, sender), ()| {
            let _guards = (
                writes.then(|| shared.write(range.clone()).unwrap()),
                (!writes).then(|| shared.read(range.clone()).unwrap()),
            );
            sender.send(()).unwrap();
            forever();
        },
    );
    worker.send().run(job).detach();
    holds.recv_timeout(PATIENCE).unwrap();
    worker
}

fn can_write(shared: &Shared<u64>, range: Range<usize>) -> bool {
    let outcome = shared.write_timeout(range, Duration::ZERO);
    outcome.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Timeout)).is_ok()
}

#[test]
fn only_overlapping_ranges_with_a_writer_exclude_each_other() {
    let shared = Shared::zeroed(10).unwrap();
    let holders = [holder(&shared, 2..4, true), holder(&shared, 6..8, false)];
    let free: Vec<_> = (0..10).filter(|&index| can_write(&shared, index..index + 1)).collect();
    assert_eq!(free, [0, 1, 4, 5, 8, 9]);
    assert_eq!(shared.read(4..).unwrap().len(), 6);
    assert_eq!(shared.read_timeout(3.., MOMENT).unwrap_err().kind(), ErrorKind::Timeout);
    assert!(can_write(&shared, 3..3));
    for holder in &holders {
        holder.handle().kill();
    }
}

#[test]
fn no_update_is_lost_among_processes_and_threads() {
    let shared = Shared::<u64>::zeroed(8).unwrap();
    let job = Func::with(shared.clone(), |shared, ()| {
        let count = |range: Range<usize>| {
            for _ in 0..300 {
                for value in shared.write(range.clone()).unwrap().iter_mut() {
                    let old = *value;
                    thread::yield_now();
                    *value = old + 1;
                }
                let all = shared.read(..).unwrap();
                assert!(all[0] == all[2] && all[3] == all[0] + all[7], "{all:?}");
            }
        };
        thread::scope(|scope| drop([scope.spawn(|| count(0..5)), scope.spawn(|| count(3..8))]));
    });
    let workers = [runner(), runner(), RunnerProxy::new().in_thread().spawn().unwrap()];
    let calls = workers.each_ref().map(|worker| worker.send().run(job.clone()));
    for call in calls {
        call.recv().unwrap();
    }
    assert_eq!(*shared.read(..).unwrap(), [900, 900, 900, 1800, 1800, 900, 900, 900]);
}

#[test]
fn a_writers_death_frees_its_range_and_marks_it_until_it_is_written_again() {
    let shared = Shared::zeroed(10).unwrap();
    let writer = holder(&shared, 2..6, true);
    let reader = holder(&shared, 8..10, false);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| shared.read_timeout(.., PATIENCE).unwrap().interrupted());
        for holder in [&writer, &reader] {
            holder.handle().kill();
        }
        assert!(waiter.join().unwrap());
    });
    let marked =
        || (0..10).filter(|&at| shared.read(at..=at).unwrap().interrupted()).collect::<Vec<_>>();
    assert_eq!(marked(), [2, 3, 4, 5]);
    assert!(shared.write(3..5).unwrap().interrupted());
    assert_eq!(marked(), [2, 5]);
    assert!(shared.write(..).unwrap().interrupted());
    assert!(!shared.write(..).unwrap().interrupted());
}

#[test]
fn a_writers_panic_marks_its_range() {
    let shared = Shared::<u8>::zeroed(2).unwrap();
    let worker = runner();
    let job = Func::with(shared.clone(), |shared, ()| shared.write(1..).unwrap()[1] = 1);
    assert_eq!(worker.run(job).unwrap_err().kind(), ErrorKind::Panicked);
    assert!(shared.read(1..).unwrap().interrupted() && !shared.read(..1).unwrap().interrupted());
}

#[cfg(unix)]
#[test]
fn a_dead_holders_own_child_does_not_keep_its_lock() {
    let shared = Shared::<u64>::zeroed(1).unwrap();
    let worker = runner();
    let (reader, _keeps_cat_running) = std::io::pipe().unwrap();
    let job = Func::with((shared.clone(), procworker::Fd(reader)), |(shared, reader), ()| {
        use std::os::unix::process::CommandExt;
        let _guard = shared.write(..).unwrap();
        let mut cat = std::process::Command::new("cat");
        cat.stdin(reader.try_clone().unwrap()).process_group(0).spawn().map(drop).unwrap();
        std::process::exit(1);
    });
    assert_eq!(worker.run(job).unwrap_err().kind(), ErrorKind::Died);
    assert!(shared.write_timeout(.., PATIENCE).unwrap().interrupted());
}

#[cfg(unix)]
#[test]
fn a_fork_neither_shares_nor_frees_its_parents_locks() {
    isolated(|()| {
        let shared = Shared::zeroed(2).unwrap();
        let guard = shared.read(..1).unwrap();
        // SAFETY: no other thread of this process holds a lock that the fork takes.
        let fork = unsafe { libc::fork() };
        if fork == 0 {
            drop(guard);
            let is_right = !can_write(&shared, 0..1) && can_write(&shared, 1..2);
            // SAFETY: `_exit` takes an integer.
            unsafe { libc::_exit(if is_right { 0 } else { 1 }) };
        }
        let mut status = -1;
        // SAFETY: the status outlives the call.
        let reaped = unsafe { libc::waitpid(fork, &mut status, 0) };
        assert_eq!((reaped, status), (fork, 0));
    });
}

#[test]
fn a_thread_is_told_when_it_would_wait_for_itself_even_through_another_handle() {
    let shared = Shared::<u64>::zeroed(4).unwrap();
    let (sender, receiver) = channel().unwrap();
    sender.send(shared.clone()).unwrap();
    let returned = receiver.recv().unwrap();
    let guard = shared.read(..2).unwrap();
    let error = returned.write(1..).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Config && error.to_string().contains("own guard"),
        "{error}"
    );
    assert!(returned.read(..).is_ok() && returned.write(2..).is_ok());
    assert!(!thread::scope(|scope| scope.spawn(|| can_write(&returned, 1..2)).join().unwrap()));
    drop(guard);
    assert!(returned.write(..).is_ok());
}

#[test]
fn a_forgotten_guard_holds_its_range_until_the_process_has_no_handle() {
    let shared = Shared::<u64>::zeroed(2).unwrap();
    let worker = runner();
    let job = Func::with(shared.clone(), |shared, ()| {
        std::mem::forget(shared.write(..1).unwrap());
        assert_eq!(shared.read(..).unwrap_err().kind(), ErrorKind::Config);
    });
    worker.run(job).unwrap();
    assert!(shared.read_timeout(.., PATIENCE).unwrap().interrupted());
}

#[test]
fn writers_in_a_loop_do_not_starve_a_reader_of_everything() {
    let shared = Shared::<u64>::zeroed(3).unwrap();
    let workers = [runner(), runner(), runner()];
    let (sender, started) = channel().unwrap();
    for (row, worker) in workers.iter().enumerate() {
        let job = Func::with((shared.clone(), row, sender.clone()), |(shared, row, sender), ()| {
            sender.send(()).unwrap();
            loop {
                let mut guard = shared.write(*row..=*row).unwrap();
                thread::sleep(Duration::from_millis(5));
                guard[0] += 1;
            }
        });
        worker.send().run(job).detach();
        started.recv_timeout(PATIENCE).unwrap();
    }
    for _ in 0..5 {
        assert!(!shared.read_timeout(.., PATIENCE).unwrap().interrupted());
    }
    for worker in &workers {
        worker.handle().kill();
    }
}

#[test]
fn a_waiter_that_is_stuck_does_not_keep_others_from_a_free_range() {
    let shared = Shared::<u64>::zeroed(2).unwrap();
    let guard = shared.write(..1).unwrap();
    let waiter = runner();
    let waiting =
        waiter.send().run(Func::with(shared.clone(), |all, ()| all.write(..).unwrap().fill(7)));
    assert!(!waiting.wait(MOMENT * 5));
    let job = Func::with(shared.clone(), |shared, ()| {
        for _ in 0..1000 {
            shared.write(1..).unwrap()[0] += 1;
        }
    });
    runner().send().run(job).recv_timeout(PATIENCE).unwrap();
    assert_eq!(*shared.read(1..).unwrap(), [1000]);
    drop(guard);
    waiting.recv_timeout(PATIENCE).unwrap();
    assert_eq!(*shared.read(..).unwrap(), [7, 7]);
}

#[test]
fn bad_ranges_and_sizes_are_refused() {
    let shared = Shared::<u32>::zeroed(4).unwrap();
    assert_eq!(
        shared.read(2..5).unwrap_err().to_string(),
        "2..5 is out of bounds for a `Shared` of 4 elements"
    );
    let after = Bound::Excluded;
    let to = Bound::Included;
    for range in
        [(after(3), to(2)), (after(0), to(usize::MAX)), (after(usize::MAX), Bound::Unbounded)]
    {
        assert_eq!(shared.write(range).unwrap_err().kind(), ErrorKind::Config);
    }
    for len in [usize::MAX, usize::MAX / 4 + 1, usize::MAX / 64] {
        assert_eq!(Shared::<u32>::zeroed(len).unwrap_err().kind(), ErrorKind::TooLarge);
    }
    assert_eq!(Shared::<()>::zeroed(1).unwrap_err().kind(), ErrorKind::Config);
}

#[test]
fn an_empty_buffer_travels_and_a_huge_one_is_not_touched_on_the_way() {
    let buffers = (Shared::<u8>::from_slice(&[]).unwrap(), Shared::<u8>::zeroed(1 << 30).unwrap());
    let job = Func::with(buffers.clone(), |(empty, huge), ()| {
        assert!(empty.is_empty() && empty.write(..).unwrap().is_empty());
        huge.write(..).unwrap()[(1 << 30) - 1] = 1;
        if cfg!(target_os = "linux") {
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let resident = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
            assert!(resident.trim_end_matches("kB").trim().parse::<u32>().unwrap() < 100_000);
        }
    });
    runner().run(job).unwrap();
    assert_eq!(buffers.1.read(..).unwrap().last(), Some(&1));
}

#[test]
fn each_element_can_have_a_guard_and_too_many_readers_are_told_so() {
    let shared = Shared::<u8>::zeroed(100).unwrap();
    let writers: Vec<_> = (1..100).map(|at| shared.write(at..=at).unwrap()).collect();
    let readers: Vec<_> = std::iter::from_fn(|| shared.read(..1).ok()).collect();
    assert_eq!(readers.len(), 1025);
    let error = shared.read(..1).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Config && error.to_string().contains("1124 guards"),
        "{error}"
    );
    drop((writers, readers));
    assert!(!shared.write(..).unwrap().interrupted());
}
