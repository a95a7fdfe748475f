//! Batches and supervisors, in processes and in threads.

use procworker::{Batch, ErrorKind, Fd, OnCrash, Restart, Spec, Supervisor, recv_all, worker};
use procworker_tests::*;
use std::io::{PipeReader, PipeWriter};
use std::time::Duration;

#[worker]
struct Env {
    #[worker(get)]
    steps: u64,
    /// Its drop closes the first, and then waits for the second to be closed.
    parting: Option<(PipeWriter, PipeReader)>,
}

#[worker]
impl Env {
    pub fn new() -> Self {
        Self { steps: 0, parting: None }
    }
    /// Returns only once whoever holds the other half of `theirs` has started too.
    pub fn meeting(ours: Fd<PipeWriter>, theirs: Fd<PipeReader>) -> Self {
        use std::io::{Read, Write};
        { ours }.0.write_all(&[1]).unwrap();
        { theirs }.0.read_exact(&mut [0]).unwrap();
        Self::new()
    }
    pub fn broken() -> Result<Self, String> {
        Err("no licence".into())
    }
    pub fn stuck() -> Self {
        forever()
    }
    pub fn step(&mut self) -> u64 {
        self.steps += 1;
        self.steps
    }
    pub fn hold(&self, gate: Fd<PipeReader>) -> u64 {
        pass(gate.0);
        0
    }
    pub fn swallow(&self, bytes: &[u8]) -> u64 {
        bytes.len() as u64
    }
    pub fn panic(&self) -> u64 {
        panic!("bad step")
    }
    pub fn exit_if(&self, name: &str) -> u64 {
        if own_name() == name { std::process::exit(1) } else { forever() }
    }
    pub fn part_with(&mut self, ours: Fd<PipeWriter>, theirs: Fd<PipeReader>) {
        self.parting = Some((ours.0, theirs.0));
    }
}

impl Drop for Env {
    fn drop(&mut self) {
        if let Some((ours, theirs)) = self.parting.take() {
            drop(ours);
            pass(theirs);
        }
    }
}

fn group(count: usize, place: fn(Spec<Env>) -> Spec<Env>) -> Supervisor<Env> {
    Supervisor::spawn(vec![place(EnvProxy::new()); count]).unwrap()
}

fn crash(envs: &Supervisor<Env>, index: usize) -> procworker::Error {
    envs[index].exit_if(envs[index].handle().name()).unwrap_err()
}

#[test]
fn replies_come_as_they_finish_from_workers_of_any_group() {
    in_both_modes(|place| {
        let (left, right) = (group(20, place), group(20, place));
        let (mut batch, mut gates) = (Batch::new(), Vec::new());
        for env in left.iter().chain(&right) {
            let (held, release) = gate();
            gates.push((batch.push(env.send().hold(Fd(held))), release));
        }
        fastrand::Rng::with_seed(2).shuffle(&mut gates);
        for (slot, release) in gates {
            drop(release);
            let reply = batch.recv_any().unwrap();
            assert_eq!((reply.slot, reply.worker, reply.method), (slot, slot % 20, "hold"));
        }
        assert!(batch.is_empty() && batch.recv_any().is_none());
    });
}

#[test]
fn recv_all_fails_at_once_and_recv_each_waits_for_all() {
    in_both_modes(|place| {
        let (envs, (held, release)) = (group(2, place), gate());
        let error = recv_all([envs[0].send().hold(Fd(held)), envs[1].send().panic()]).unwrap_err();
        assert_eq!((error.kind(), error.worker()), (ErrorKind::Panicked, Some("Env-1")));
        let batch = Batch::from_iter([envs[0].send().step(), envs[1].send().panic()]);
        drop(release);
        assert!(matches!(batch.recv_each()[..], [Ok(1), Err(_)]));
    });
}

#[test]
fn a_deadline_stops_the_wait_and_kills_nobody() {
    in_both_modes(|place| {
        let (envs, (held, release)) = (group(2, place), gate());
        let quick = envs[1].send().step();
        assert!(quick.wait(PATIENCE));
        let outcomes =
            Batch::from_iter([envs[0].send().hold(Fd(held)), quick]).timeout(ms(20)).recv_each();
        let [Err(late), Ok(1)] = &outcomes[..] else { panic!("{outcomes:?}") };
        assert_eq!(
            (late.kind(), late.state_lost(), late.worker()),
            (ErrorKind::Timeout, false, Some("Env-0"))
        );
        drop(release);
        assert_eq!(envs.send_all().step().timeout(Duration::MAX).recv_all().unwrap(), [1, 2]);
    });
}

#[test]
fn a_batch_of_very_many_calls_keeps_their_order() {
    let envs = group(3, |spec| spec);
    let batch: Batch<u64> = (0..90_000).map(|call| envs[call % 3].send().step()).collect();
    let outcomes = batch.recv_each_with(|_, _| ());
    assert!(outcomes.into_iter().map(Result::unwrap).eq((0..90_000).map(|call| call / 3 + 1)));
}

#[test]
fn an_empty_group_works() {
    let mut envs = group(0, |spec| spec);
    assert!(envs.all().step().unwrap().is_empty());
    assert!(envs.watch().is_ok() && envs.restart().is_ok() && envs.shutdown(ms(0)).is_ok());
    assert_eq!(envs.add(EnvProxy::new().name("late")).unwrap(), 0);
    assert_eq!((envs[0].handle().name(), envs.all().steps().unwrap()), ("late-0", vec![0]));
}

#[test]
fn workers_start_side_by_side() {
    in_both_modes(|place| {
        let ((one, to_one), (other, to_other)) = (gate(), gate());
        let specs =
            [EnvProxy::meeting(Fd(to_other), Fd(one)), EnvProxy::meeting(Fd(to_one), Fd(other))];
        assert_eq!(Supervisor::spawn(specs.map(place)).unwrap().len(), 2);
    });
}

#[test]
fn one_failed_start_leaves_no_worker_and_waits_for_none() {
    isolated(|()| {
        let specs = [EnvProxy::stuck().grace(Duration::MAX), EnvProxy::new(), EnvProxy::broken()];
        let error = Supervisor::spawn(specs).unwrap_err();
        assert_eq!((error.kind(), error.worker()), (ErrorKind::Failed, Some("Env-2")));
        assert!(is_childless());
    });
}

#[test]
fn workers_stop_side_by_side_on_shutdown_and_on_drop() {
    in_both_modes(|place| {
        let envs = Supervisor::spawn(vec![place(EnvProxy::new().grace(Duration::MAX)); 2]).unwrap();
        let entangle = || {
            let ((one, to_one), (other, to_other)) = (gate(), gate());
            envs[0].part_with(Fd(to_other), Fd(one)).unwrap();
            envs[1].part_with(Fd(to_one), Fd(other)).unwrap();
        };
        entangle();
        envs.shutdown(PATIENCE).unwrap();
        assert_eq!(envs.all().step().unwrap_err().kind(), ErrorKind::Stopped);
        envs.restart().unwrap();
        entangle();
    });
}

#[test]
fn a_cloned_proxy_outlives_its_supervisor() {
    let envs = group(2, |spec| spec);
    let (kept, other) = (envs[0].clone(), envs[1].handle().pid().unwrap());
    drop(envs);
    assert!(reaped(other));
    assert_eq!(kept.step().unwrap(), 1);
}

#[test]
fn a_full_queue_or_a_restart_delays_nobody_else() {
    let policy = Restart::on_crash().backoff(Duration::MAX, Duration::MAX);
    let envs = Supervisor::spawn(vec![EnvProxy::new().restart(policy); 3]).unwrap();
    let (held, _release) = gate();
    envs[0].send().hold(Fd(held)).detach();
    crash(&envs, 1);
    let mut batch = envs.send_all().swallow(&vec![0; 8 << 20]);
    assert_eq!(
        batch.recv_any().map(|reply| (reply.worker, reply.result.unwrap())),
        Some((2, 8 << 20))
    );
}

#[test]
fn a_dead_worker_does_not_hide_the_failures_of_others() {
    let envs = group(2, |spec| spec);
    crash(&envs, 0);
    envs[1].send().panic().detach();
    envs[1].step().unwrap();
    let kinds = [(); 3].map(|()| envs.watch().unwrap_err().kind());
    assert_eq!(kinds, [ErrorKind::Panicked, ErrorKind::Died, ErrorKind::Died]);
}

#[test]
fn whoever_hears_of_a_crash_finds_the_whole_group_fresh() {
    let mut envs = group(2, |spec| spec).on_crash(OnCrash::RestartAll);
    envs.add(EnvProxy::new()).unwrap();
    for culprit in ["Env-2", "Env-0", "Env-1"] {
        assert_eq!(envs.all().step().unwrap(), [1, 1, 1]);
        let error = envs.all().exit_if(culprit).unwrap_err();
        assert_eq!((error.kind(), error.worker()), (ErrorKind::Died, Some(culprit)));
    }
    envs.watch().unwrap();
}

#[test]
fn a_group_restart_that_nobody_heard_of_fails_the_next_call() {
    let envs = group(2, |spec| spec).on_crash(OnCrash::RestartAll);
    kill(envs[0].handle().pid().unwrap());
    eventually("the other is restarted", || envs[1].handle().restarts() == 1);
    let error = envs[1].step().unwrap_err();
    assert!(
        error.state_lost() && !error.may_have_run() && error.to_string().contains("Env-0"),
        "{error}"
    );
    assert_eq!(envs.all().step().unwrap(), [1, 1]);
}

#[test]
fn a_group_that_keeps_crashing_stops_at_the_limit() {
    in_both_modes(|place| {
        let policy = Restart::on_crash().or_panic().limit(2, Duration::MAX).backoff(ms(0), ms(0));
        let specs = vec![place(EnvProxy::new().restart(policy)); 2];
        let envs = Supervisor::spawn(specs).unwrap().on_crash(OnCrash::RestartAll);
        for _ in 0..3 {
            assert_eq!(envs.all().step().unwrap(), [1, 1]);
            envs[0].panic().unwrap_err();
        }
        assert_eq!(envs[1].step().unwrap_err().kind(), ErrorKind::Stopped);
        assert_eq!(envs.watch().unwrap_err().kind(), ErrorKind::Panicked);
    });
}

#[test]
fn stop_all_outranks_a_restart_policy() {
    let specs = vec![EnvProxy::new().restart(Restart::on_crash()); 2];
    let envs = Supervisor::spawn(specs).unwrap().on_crash(OnCrash::StopAll);
    crash(&envs, 1);
    let kinds: Vec<_> =
        envs.send_all().step().recv_each().into_iter().map(|it| it.unwrap_err().kind()).collect();
    assert_eq!(kinds, [ErrorKind::Stopped, ErrorKind::Died]);
}

#[cfg(target_os = "linux")]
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

#[cfg(target_os = "linux")]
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
