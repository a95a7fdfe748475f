//! A template beside the other options, and beside what a handle can do.

use crate::model::*;
use procworker::{ErrorKind, Fd, Output, Restart, channel, worker};
use procworker_tests::*;
use std::sync::Mutex;
use std::time::Duration;

const MIB: usize = 1 << 20;

#[test]
fn a_restart_by_the_policy_runs_no_constructor_and_one_on_request_does() {
    let (spec, counts) = template();
    let model = spec.restart(Restart::on_crash()).spawn().unwrap();
    let first = model.builder().unwrap();
    model.see(1).unwrap();
    assert!(model.abort().unwrap_err().state_lost());
    assert_eq!((model.see(2).unwrap(), model.builder().unwrap()), (vec![2], first));

    model.handle().restart().unwrap();
    assert_eq!([Step::Built, Step::Dropped].map(|step| counts.of(step)), [2, 1]);
    assert!(reaped(first));
    assert_ne!(model.builder().unwrap(), first);
}

#[test]
fn a_restart_keeps_no_fork_that_was_starting() {
    let pool = fresh(template().0, 2).spawn().unwrap();
    for _ in 0..20 {
        // The call has its worker replaced, so another fork is under way.
        let before = pool.builder().unwrap();
        pool.handle().restart().unwrap();
        assert!((0..3).all(|_| pool.builder().unwrap() != before));
    }
}

#[test]
fn a_reload_builds_a_new_template_and_keeps_the_old_one_for_its_last_fork() {
    let (spec, counts) = template();
    let pool = spec.pool(3).spawn().unwrap();
    let pinned = pool.handle().pinned().recv().unwrap();
    let first = pinned.builder().unwrap();
    pool.handle().reload().recv().unwrap();
    assert_ne!(pool.builder().unwrap(), first);
    assert_eq!([Step::Built, Step::Dropped].map(|step| counts.of(step)), [2, 0]);
    assert_eq!(pinned.exit(3).unwrap_err().exit_code(), Some(3));
    eventually("the old template has ended", || reaped(first));
    assert_eq!(counts.of(Step::Dropped), 1);
}

#[test]
fn a_reload_whose_constructor_fails_is_tried_again() {
    let (spec, counts) = template();
    let pool = spec.pool(2).spawn().unwrap();
    counts.add(Step::Broken);
    expect(pool.handle().reload().recv(), ErrorKind::Failed, "no licence");
    pool.see(1).unwrap();
    counts.clear(Step::Broken);
    eventually("the constructor has run again", || counts.of(Step::Built) == 2);
}

#[test]
fn a_pinned_handle_leaves_the_template_alone() {
    let (spec, counts) = template();
    let pool = spec.pool(1).spawn().unwrap();
    pool.handle().pinned().recv().unwrap().handle().kill();
    pool.handle().pinned().recv().unwrap().handle().restart().unwrap();
    pool.see(1).unwrap();
    assert_eq!([Step::Built, Step::Dropped].map(|step| counts.of(step)), [1, 0]);
}

#[test]
fn start_does_not_wait_for_the_constructor_and_a_slow_one_holds_up_no_other_launch() {
    let (held, release) = gate();
    let counts = Counts::new();
    let starting = ModelProxy::slow(counts.clone(), Fd(held)).template().pool(8).start();
    ModelProxy::load(Counts::new()).pool(3).spawn().unwrap();
    assert!(!starting.is_ready());
    drop(release);
    assert_eq!(starting.recv().unwrap().handle().stats().workers, 8);
    assert_eq!(counts.of(Step::Built), 1);
}

#[test]
fn a_constructor_that_hangs_meets_the_start_timeout() {
    let (held, _release) = gate();
    let spec = ModelProxy::slow(Counts::new(), Fd(held)).template().start_timeout(ms(200));
    expect(spec.spawn(), ErrorKind::Timeout, "start_timeout");
}

#[test]
fn a_spawn_that_is_given_up_leaves_no_process() {
    isolated(|()| {
        let (held, _release) = gate();
        drop(ModelProxy::slow(Counts::new(), Fd(held)).template().pool(2).grace(ms(10)).start());
        assert!(is_childless());
    });
}

#[test]
fn a_fork_has_limits_stacks_and_cancelling() {
    let pool = template().0.pool(1).spawn().unwrap();
    let (begun, has_begun) = channel().unwrap();
    let call = pool.send().await_cancel(begun);
    has_begun.recv().unwrap();
    assert!(pool.handle().stack_trace().unwrap().contains("await_cancel"));
    call.cancel();
    call.recv().unwrap();
    expect(pool.with_timeout(ms(50)).hang(), ErrorKind::Timeout, "overran");
    expect(pool.recurse(0), ErrorKind::Died, "stack overflow");
}

#[test]
fn a_fork_past_its_memory_limit_does_not_take_the_template_down() {
    let counts = Counts::new();
    let spec = ModelProxy::large(counts.clone(), 8 * MIB).template().memory_limit(64 * MIB as u64);
    let pool = spec.pool(1).spawn().unwrap();
    let pinned = pool.handle().pinned().recv().unwrap();
    let error = (0..1000).find_map(|_| pinned.grow(8 * MIB).err()).unwrap();
    assert!(error.hit_memory_limit(), "{error:?}");
    drop(pinned);
    pool.see(1).unwrap();
    assert_eq!(counts.of(Step::Built), 1);
}

#[test]
fn forks_share_the_memory_of_their_template() {
    let pool = ModelProxy::large(Counts::new(), 64 * MIB).template().pool(4).spawn().unwrap();
    for worker in pool.handle().workers() {
        assert!(worker.private_memory.unwrap() < 8 * MIB as u64, "{worker:?}");
    }
}

#[test]
fn what_the_constructor_prints_and_logs_shows_once() {
    struct Logger;
    static RECORDS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            RECORDS.lock().unwrap().push(record.args().to_string());
        }
        fn flush(&self) {}
    }
    procworker::Task::new((), |()| {
        log::set_logger(&Logger).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let spec = ModelProxy::chatty(Counts::new()).template().output(Output::Collect);
        let pool = fresh(spec, 1).spawn().unwrap();
        pool.say("one").unwrap();
        pool.say("two").unwrap();
        pool.handle().shutdown(PATIENCE).unwrap();
        let mut lines = Vec::from_iter(pool.handle().output().iter().map(ToString::to_string));
        lines.sort();
        assert_eq!(lines, ["[Model-0]: one", "[Model-0]: two", "[Model]: loading"]);
        assert_eq!(
            *RECORDS.lock().unwrap(),
            ["[Model]: loaded", "[Model-0]: one", "[Model-0]: two"]
        );
    })
    .forward_logs(false)
    .spawn()
    .and_then(procworker::Task::join)
    .unwrap();
}

#[worker]
struct Client(Option<tokio::task::JoinHandle<()>>);

#[worker(runtime = "tokio")]
impl Client {
    pub async fn new(leaves_task: bool) -> Self {
        tokio::time::sleep(ms(1)).await;
        Self(leaves_task.then(|| tokio::spawn(std::future::pending())))
    }

    #[worker(after_fork)]
    async fn connect(&mut self) {
        self.0 = Some(tokio::spawn(tokio::time::sleep(ms(1))));
    }

    pub async fn finish(&mut self) -> bool {
        self.0.take().unwrap().await.is_ok()
    }

    pub fn sockets(&self) -> Vec<std::path::PathBuf> {
        let entries = std::fs::read_dir("/proc/self/fd").unwrap();
        let links = entries.filter_map(|entry| entry.ok()?.path().read_link().ok());
        links.filter(|link| link.to_string_lossy().starts_with("socket:")).collect()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        tokio::runtime::Handle::current();
    }
}

#[test]
fn each_fork_has_a_tokio_runtime_of_its_own() {
    let pool = fresh(ClientProxy::new(false).template(), 2).spawn().unwrap();
    assert!(pool.finish().unwrap() && pool.finish().unwrap());
    let sockets = pool.sockets().unwrap();
    assert!(pool.sockets().unwrap().iter().all(|socket| !sockets.contains(socket)));
    pool.handle().shutdown(Duration::MAX).unwrap();
}

#[test]
fn a_live_task_refuses_a_template_and_a_runtime_refuses_a_fork() {
    expect(ClientProxy::new(true).template().spawn(), ErrorKind::Config, "1 Tokio task");
    let client = ClientProxy::new(false).spawn().unwrap();
    expect(client.handle().fork().recv(), ErrorKind::Config, "Tokio runtime");
}
