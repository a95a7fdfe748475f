//! The same behaviour from workers in a process, on a thread and on a host.

use crate::support::*;
use procworker::net::{Host, Remote};
use procworker::{Batch, ErrorKind, Output, OutputStream, Recycle, Restart, Spec, Supervisor};
use procworker_tests::*;
use std::sync::Mutex;

type Place<'a> = &'a dyn Fn(Spec<Env>) -> Spec<Env>;

macro_rules! tests {
    (anywhere: $($any:ident)*; with a process: $($own:ident)*; isolated: $($alone:ident)*) => {
        mod process {
            $(#[test] fn $any() { super::$any(&|spec| spec) })*
            $(#[test] fn $own() { super::$own(&|spec| spec) })*
            $(#[test] fn $alone() { super::isolated(|()| super::$alone(&|spec| spec)) })*
        }
        mod template {
            $(#[test] fn $own() { super::$own(&|spec| spec.template()) })*
            $(#[test] fn $alone() { super::isolated(|()| super::$alone(&|spec| spec.template())) })*
        }
        mod thread {
            $(#[test] fn $any() { super::$any(&|spec| spec.in_thread()) })*
        }
        mod remote {
            $(#[test] fn $any() { super::remotely(super::$any) })*
            $(#[test] fn $own() { super::remotely(super::$own) })*
            $(#[test] fn $alone() { super::isolated(|()| super::remotely(super::$alone)) })*
        }
    };
}

fn remotely(test: fn(Place)) {
    let host = Host::new(network().listen(ANY_PORT)).offer::<Env>().start().unwrap();
    let remote = Remote::connect(network().connect(&host.endpoints()[0])).unwrap();
    test(&|spec| spec.on(&remote));
}

tests! {
    anywhere:
        calls_run_in_the_order_sent
        values_of_any_size_come_back_whole
        many_large_calls_may_be_in_flight
        a_failing_constructor_fails_the_spawn
        a_failure_or_panic_costs_only_its_call
        a_message_past_the_limit_costs_only_its_call
        to_stop_waiting_is_not_to_kill
        a_reply_is_a_future
        an_overrun_fails_the_calls_behind_it
        shutdown_finishes_the_queue_and_drops_the_struct
        a_panic_restarts_the_worker_if_asked
        a_supervisor_calls_all_and_pools
        one_of_several_large_calls_can_be_taken_back
        a_call_can_be_taken_back_before_and_after_it_has_begun
        a_stream_waits_for_its_reader_and_is_not_cut_for_a_call
        a_stream_that_changes_its_worker_makes_only_what_is_asked_for
        a_reload_replaces_a_worker_and_fails_no_call
        a_pool_recycles_and_grows;
    with a process:
        a_crash_comes_with_its_signal_and_stack
        an_overrun_kills_and_tells_where
        replies_before_a_crash_arrive_and_later_calls_find_a_new_worker
        kill_returns_once_the_process_is_gone
        a_worker_that_will_not_stop_is_forced
        a_death_while_idle_shows_in_watch
        a_running_worker_tells_where_it_is
        output_is_there_with_the_reply
        a_crash_in_a_pool_costs_only_its_item
        a_crash_is_the_last_item_of_a_stream
        a_pool_replaces_workers_that_crash_are_deaf_or_are_too_large;
    isolated:
        logs_reach_the_callers_logger
}

fn calls_run_in_the_order_sent(place: Place) {
    let env = place(EnvProxy::new(10)).spawn().unwrap();
    let calls: Batch<_> = (0..5000).map(|_| env.send().step()).collect();
    assert!(calls.recv_all().unwrap().into_iter().eq(11..=5010));
    assert_eq!(env.steps().unwrap(), 5010);
}

fn values_of_any_size_come_back_whole(place: Place) {
    let env = place(EnvProxy::new(0)).spawn().unwrap();
    for length in [0, 1, 1023, 1024, 11_999, 12_000, 131_072, 1 << 20] {
        let sent = ((0..length).map(|n| n as f32).collect::<Vec<_>>(), "é".repeat(length));
        assert!(env.echo(sent.0.clone(), sent.1.clone()).unwrap() == sent, "{length}");
    }
}

fn many_large_calls_may_be_in_flight(place: Place) {
    let env = place(EnvProxy::new(0)).spawn().unwrap();
    let calls: Vec<_> =
        (0..40).map(|n| env.send().echo(vec![n as f32; 1 << 19], "".into())).collect();
    for (n, call) in calls.into_iter().enumerate() {
        assert_eq!(call.recv().unwrap().0.last(), Some(&(n as f32)));
    }
}

fn a_failing_constructor_fails_the_spawn(place: Place) {
    expect(place(EnvProxy::broken()).spawn(), ErrorKind::Failed, "no licence");
}

fn a_failure_or_panic_costs_only_its_call(place: Place) {
    let env = place(EnvProxy::new(1)).name("lab").spawn().unwrap();
    expect(env.parse("x"), ErrorKind::Failed, "lab failed in `parse`: invalid digit");
    let error = expect(env.trip(), ErrorKind::Panicked, "tripped");
    assert!(error.backtrace().unwrap().contains("Env::trip") && !error.state_lost(), "{error:?}");
    assert_eq!(env.step().unwrap(), 2);
}

fn a_message_past_the_limit_costs_only_its_call(place: Place) {
    let env = place(EnvProxy::new(1)).max_message(10_000).spawn().unwrap();
    assert!(!expect(env.length(&[0; 10_001]), ErrorKind::TooLarge, "").may_have_run());
    assert!(expect(env.zeros(10_001), ErrorKind::TooLarge, "").may_have_run());
    assert_eq!(env.step().unwrap(), 2);
}

fn to_stop_waiting_is_not_to_kill(place: Place) {
    let env = place(EnvProxy::new(1)).spawn().unwrap();
    let error = expect(env.send().nap(ms(500)).recv_timeout(ms(1)), ErrorKind::Timeout, "");
    assert!(!error.state_lost());
    assert_eq!(env.step().unwrap(), 2);
}

fn a_reply_is_a_future(place: Place) {
    let env = place(EnvProxy::new(1)).spawn().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    env.send().nap(ms(50)).detach();
    assert_eq!(runtime.block_on(env.send().step()).unwrap(), 2);
}

fn an_overrun_fails_the_calls_behind_it(place: Place) {
    let env = place(EnvProxy::new(1)).spawn().unwrap();
    let hung = env.with_timeout(ms(200)).send().hang();
    let behind = env.send().step();
    assert!(expect(hung.recv(), ErrorKind::Timeout, "`hang`").state_lost());
    assert!(!expect(behind.recv(), ErrorKind::Timeout, "").may_have_run());
    env.handle().restart().unwrap();
    assert_eq!(env.step().unwrap(), 2);
}

fn shutdown_finishes_the_queue_and_drops_the_struct(place: Place) {
    let scratch = Scratch::new();
    let env = place(EnvProxy::with_diary(scratch.diary())).spawn().unwrap();
    let queued = [env.send().step(), env.send().step()];
    env.handle().shutdown(PATIENCE).unwrap();
    assert_eq!(scratch.read_diary(), "step step drop ");
    assert_eq!(queued.map(|call| call.recv().unwrap()), [1, 2]);
    expect(env.step(), ErrorKind::Stopped, "");
}

fn a_panic_restarts_the_worker_if_asked(place: Place) {
    let env = place(EnvProxy::new(1)).restart(Restart::on_crash().or_panic()).spawn().unwrap();
    env.step().unwrap();
    assert!(expect(env.trip(), ErrorKind::Panicked, "tripped").state_lost());
    assert_eq!((env.step().unwrap(), env.handle().restarts()), (2, 1));
}

fn a_supervisor_calls_all_and_pools(place: Place) {
    let envs = Supervisor::spawn([EnvProxy::new(0), place(EnvProxy::new(10))]).unwrap();
    assert_eq!(envs.all().step().unwrap(), [1, 11]);
    assert_eq!(envs.all().length(&[7; 100_000]).unwrap(), [100_000; 2]);
    let lengths = envs.map(0..50, |env, n| env.send().length(&vec![0; n]));
    assert!(lengths.map(Result::unwrap).eq(0..50));
}

fn a_crash_comes_with_its_signal_and_stack(place: Place) {
    let env = place(EnvProxy::new(0)).spawn().unwrap();
    let crash = env.send().abort();
    let behind = env.send().step();
    let error = expect(crash.recv(), ErrorKind::Died, &format!("Env died in `abort`: {ABORT}"));
    assert_eq!((Death::of(&error), error.may_have_run()), (Some(Death::Abort), true));
    assert!(error.backtrace().unwrap().contains("Env::abort"), "{error:?}");
    assert!(!expect(behind.recv(), ErrorKind::Died, "").may_have_run());
}

fn an_overrun_kills_and_tells_where(place: Place) {
    let env = place(EnvProxy::new(0)).spawn().unwrap();
    let pid = env.process().unwrap();
    let error = expect(env.with_timeout(ms(500)).hang(), ErrorKind::Timeout, "");
    assert!(error.backtrace().unwrap().contains("Env::hang"), "{error:?}");
    eventually("it is reaped", || reaped(pid));
}

fn replies_before_a_crash_arrive_and_later_calls_find_a_new_worker(place: Place) {
    let env = place(EnvProxy::new(0)).restart(Restart::on_crash()).spawn().unwrap();
    let large = env.send().zeros(4 << 20);
    let exit = env.send().exit(7);
    assert_eq!(exit.recv().unwrap_err().exit_code(), Some(7));
    assert_eq!(large.recv().unwrap().len(), 4 << 20);
    assert_eq!((env.step().unwrap(), env.handle().restarts()), (1, 1));
}

fn kill_returns_once_the_process_is_gone(place: Place) {
    let env = place(EnvProxy::new(0)).spawn().unwrap();
    let pid = env.process().unwrap();
    let hung = env.send().hang();
    env.handle().kill();
    assert!(reaped(pid) && !env.handle().is_alive());
    expect(hung.recv(), ErrorKind::Stopped, "");
    env.handle().watch().unwrap();
}

fn a_worker_that_will_not_stop_is_forced(place: Place) {
    let env = place(EnvProxy::new(0)).spawn().unwrap();
    let pid = env.process().unwrap();
    env.send().hang().detach();
    expect(env.handle().shutdown(ms(50)), ErrorKind::Timeout, "");
    assert!(reaped(pid));
}

fn a_death_while_idle_shows_in_watch(place: Place) {
    let env = place(EnvProxy::new(0)).spawn().unwrap();
    procworker_tests::kill(env.process().unwrap());
    eventually("the death is noticed", || !env.handle().is_alive());
    assert_eq!(Death::of(&env.handle().watch().unwrap_err()), Some(Death::Kill));
}

fn a_running_worker_tells_where_it_is(place: Place) {
    let scratch = Scratch::new();
    let env = place(EnvProxy::with_diary(scratch.diary())).spawn().unwrap();
    env.send().hang().detach();
    eventually("it hangs", || scratch.read_diary() == "hang ");
    assert!(env.handle().stack_trace().unwrap().contains("Env::hang"));
    env.handle().kill();
}

fn output_is_there_with_the_reply(place: Place) {
    let env = place(EnvProxy::new(0)).name("lab").output(Output::Collect).spawn().unwrap();
    env.print("one\ntwo").unwrap();
    let line = &env.handle().output()[0];
    assert_eq!((line.to_string().as_str(), line.stream), ("[lab]: one", OutputStream::Stdout));
    let error = env.exit(1).unwrap_err();
    assert!(error.output().iter().map(|line| &line.text).eq(["one", "two"]), "{error:?}");
}

#[cfg(unix)]
#[test]
fn inherited_output_is_the_callers_and_a_flood_loses_no_line() {
    let host = host();
    let scratch = Scratch::new();
    let caller =
        procworker::Task::new((host.endpoint().unwrap(), scratch.diary()), |(endpoint, path)| {
            let file = std::fs::File::create(path).unwrap();
            // SAFETY: both descriptors are open, and nothing holds on to the old stdout.
            assert_eq!(unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&file), 1) }, 1);
            let remote = Remote::connect(network().connect(endpoint)).unwrap();
            let env = EnvProxy::new(0).on(&remote).spawn().unwrap();
            env.print(&format!("{}\n", "x".repeat(999)).repeat(30_000)).unwrap();
        });
    caller.spawn().unwrap().join().unwrap();
    assert!(scratch.read_diary() == format!("{}\n", "x".repeat(999)).repeat(30_000));
}

fn logs_reach_the_callers_logger(place: Place) {
    static RECORDS: Mutex<Vec<(log::Level, String)>> = Mutex::new(Vec::new());
    struct Logger;
    impl log::Log for Logger {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target() == "env"
        }
        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                RECORDS.lock().unwrap().push((record.level(), record.args().to_string()));
            }
        }
        fn flush(&self) {}
    }
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let env = place(EnvProxy::new(0)).spawn().unwrap();
    let text = format!("from {}", env.process().unwrap());
    env.warn(&text).unwrap();
    let record = (log::Level::Warn, format!("[Env]: {text}"));
    eventually("the record arrives", || RECORDS.lock().unwrap().contains(&record));
}

fn a_crash_in_a_pool_costs_only_its_item(place: Place) {
    let envs = Supervisor::spawn([0, 0].map(|n| place(EnvProxy::new(n)))).unwrap();
    let call = |env: &EnvProxy, n| if n == 3 { env.send().exit(1) } else { env.send().nap(ms(1)) };
    let failed = envs.map(0..10, call).enumerate().filter(|(_, outcome)| outcome.is_err());
    assert!(failed.map(|(n, _)| n).eq([3]));
}

#[test]
fn a_host_with_a_password_serves_only_those_who_know_it() {
    let with = |password| network().password("ada", password);
    let host = Host::new(with("right").listen(ANY_PORT)).offer::<Env>().start().unwrap();
    let connect = |password| Remote::connect(with(password).connect(&host.endpoints()[0]));
    assert_eq!(connect("wrong").unwrap_err().kind(), ErrorKind::Unreachable);
    assert_eq!(EnvProxy::new(0).on(&connect("right").unwrap()).spawn().unwrap().step().unwrap(), 1);
}

#[cfg(windows)]
#[test]
fn a_socket_file_is_refused_with_the_way_out() {
    expect(Remote::connect(network().connect("ipc://host")), ErrorKind::Config, "tcp://127.0.0.1");
}

fn a_call_can_be_taken_back_before_and_after_it_has_begun(place: Place) {
    let directory = tempfile::tempdir().unwrap();
    let diary = directory.path().join("diary");
    let env = place(EnvProxy::with_diary(diary.clone())).queue_timeout(ms(2000)).spawn().unwrap();
    let running = env.send().await_cancel();
    eventually("it has begun", || diary.exists());
    let cancelled = env.send().step();
    let expired = env.send().step();
    cancelled.cancel();
    for (call, kind) in [(cancelled, ErrorKind::Cancelled), (expired, ErrorKind::Busy)] {
        let error = call.recv().unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (kind, false));
    }
    running.cancel();
    running.recv().unwrap();
    assert_eq!(env.step().unwrap(), 1);
}

fn one_of_several_large_calls_can_be_taken_back(place: Place) {
    let env = place(EnvProxy::new(0)).spawn().unwrap();
    let running = env.send().await_cancel();
    let floats = |number: u8| vec![f32::from(number); 1 << 18];
    let [first, second, third] =
        [1, 2, 3].map(|number| env.send().echo(floats(number), "é".repeat(9000)));
    second.cancel();
    expect(second.recv(), ErrorKind::Cancelled, "");
    running.cancel();
    for (call, number) in [(first, 1), (third, 3)] {
        assert!(call.recv().unwrap() == (floats(number), "é".repeat(9000)));
    }
}

fn a_stream_waits_for_its_reader_and_is_not_cut_for_a_call(place: Place) {
    let env = place(EnvProxy::new(0)).spawn().unwrap();
    let steps = env.walk(u64::MAX, 64 << 10).unwrap().map(|item| item.unwrap().0);
    assert!(steps.take(200).eq(1..=200));
    assert!(env.steps().unwrap() <= 200 + 32);

    let mut endless = env.walk(u64::MAX, 1 << 20).unwrap();
    endless.next().unwrap().unwrap();
    assert_eq!(env.steps().unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(endless.take(80).map(Result::unwrap).count(), 80);
    env.steps().unwrap();
}

fn a_stream_that_changes_its_worker_makes_only_what_is_asked_for(place: Place) {
    let env = place(EnvProxy::new(0)).spawn().unwrap();
    let mut steps = env.stroll().unwrap();
    assert_eq!(steps.next().unwrap().unwrap(), 1);
    expect(env.steps(), ErrorKind::Busy, "run_ahead");
    assert!(steps.take(4).map(Result::unwrap).eq(2..=5));
    assert_eq!(env.steps().unwrap(), 5);
}

fn a_reload_replaces_a_worker_and_fails_no_call(place: Place) {
    let env = place(EnvProxy::new(0)).spawn().unwrap();
    let before = [(); 3].map(|()| env.send().step());
    env.handle().reload().recv().unwrap();
    assert_eq!(procworker::recv_all(before).unwrap(), [1, 2, 3]);
    assert_eq!(env.step().unwrap(), 1);
    assert_eq!(env.handle().stats().recycled, 1);
}

fn a_crash_is_the_last_item_of_a_stream(place: Place) {
    let mut steps = place(EnvProxy::new(0)).spawn().unwrap().walk(20_000, 0).unwrap();
    assert!(steps.by_ref().take(20_000).map(|item| item.unwrap().0).eq(1..=20_000));
    assert_eq!(steps.next().unwrap().unwrap_err().exit_code(), Some(3));
}

#[test]
fn a_remote_workers_proxy_goes_to_a_local_worker_and_none_goes_the_other_way() {
    remotely(|place| {
        let far = place(EnvProxy::new(7)).spawn().unwrap();
        let near = EnvProxy::new(0).spawn().unwrap();
        assert_eq!(near.befriend(far.clone()).unwrap(), 7);
        expect(far.befriend(near), ErrorKind::Codec, "proxy");
    });
}

#[test]
fn an_item_that_cannot_cross_ends_its_stream_and_slows_no_later_one() {
    remotely(|place| {
        let env = place(EnvProxy::new(0)).timeout(PATIENCE).spawn().unwrap();
        assert_eq!(env.tied().unwrap().next().unwrap().unwrap_err().kind(), ErrorKind::Codec);
        let steps = env.walk(u64::MAX, 64 << 10).unwrap().map(|item| item.unwrap().0);
        assert!(steps.take(200).eq(1..=200));
    });
}

fn a_pool_recycles_and_grows(place: Place) {
    let spec = place(EnvProxy::new(0)).pool(1).grow_to(2, PATIENCE);
    let pool = spec.recycle(Recycle::new().after_calls(2)).spawn().unwrap();
    let _slow = pool.send().await_cancel().cancel_on_drop();
    let steps = procworker::recv_all((0..5).map(|_| pool.send().step())).unwrap();
    // A first life may be cut short.
    assert!(steps == [1, 2, 1, 2, 1] || steps == [1, 1, 2, 1, 2], "{steps:?}");
}

fn a_pool_replaces_workers_that_crash_are_deaf_or_are_too_large(place: Place) {
    let directory = tempfile::tempdir().unwrap();
    let diary = directory.path().join("diary");
    let spec = place(EnvProxy::with_diary(diary.clone())).pool(1).cancel_grace(ms(20));
    let pool = spec.recycle(Recycle::new().above_memory(1)).spawn().unwrap();
    let deaf = pool.send().hang();
    let crash = pool.send().exit(3);
    let steps = [(); 2].map(|()| pool.send().step());
    eventually("it has begun", || diary.exists());
    deaf.cancel();
    assert_eq!(deaf.recv().unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(crash.recv().unwrap_err().exit_code(), Some(3));
    assert_eq!(procworker::recv_all(steps).unwrap(), [1, 1]);
}
