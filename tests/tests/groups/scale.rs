//! What a large group costs.

use crate::env::*;
use procworker_tests::*;

#[test]
fn three_hundred_workers_need_one_thread_and_fit_1024_descriptors() {
    isolated(|()| {
        let most = 1024 + 300 * (DESCRIPTORS as libc::rlim_t - 3);
        let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
        // SAFETY: the limit is a valid `rlimit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit) }, 0);
        let threads = count("task");
        let envs = group(300, |spec| spec);
        envs.restart().unwrap();
        assert_eq!(envs.all().step().unwrap(), vec![1; 300]);
        eventually("only the monitor is new", || count("task") == threads + 1);
    });
}

#[test]
fn idle_workers_and_their_parent_are_never_scheduled() {
    isolated(|()| {
        let envs = group(64, |spec| spec);
        envs.all().step().unwrap();
        let threads =
            std::fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().file_name());
        let monitor = threads
            .map(|id| id.to_str().unwrap().parse().unwrap())
            .filter(|&id| id != std::process::id());
        let ids: Vec<u32> =
            monitor.chain(envs.iter().map(|env| env.handle().pid().unwrap())).collect();
        // These files count each switch, and the state tells of a thread that never stops running.
        let activity = |id: &u32| {
            let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
            let counted = status.lines().filter(|line| line.contains("ctxt_switches"));
            (process_state(*id), counted.collect::<String>())
        };
        eventually("all rest for longer than an audit takes to come round", || {
            let before: Vec<_> = ids.iter().map(activity).collect();
            std::thread::sleep(ms(1200));
            ids.iter().map(activity).eq(before.clone())
                && before.iter().all(|(state, _)| *state == Some('S'))
        });
    });
}
