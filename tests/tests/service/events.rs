//! What an observer hears, and what it cannot harm.

use crate::clerk::*;
use procworker::{ErrorKind, EventKind, Func};
use procworker_tests::*;
use std::sync::{Mutex, mpsc};

#[test]
fn an_observer_hears_each_event_in_order_and_takes_none_from_a_caller() {
    in_both_modes(|place| {
        let (clerk, events) =
            observed(place(ClerkProxy::new().restart(FRAGILE.limit(1, PATIENCE))));
        clerk.send().echo(1, true).detach();
        eventually("it is back", || clerk.handle().restarts() == 1);
        assert!(clerk.count().unwrap_err().state_lost());
        clerk.echo(2, true).unwrap_err();
        clerk.handle().restart().unwrap();
        clerk.handle().restart().unwrap();
        drop(clerk);
        let crashes = ["started", "crashed", "started", "crashed", "gave up"];
        assert_eq!(
            events.rest(),
            [&crashes[..], &["started", "stopped", "started", "stopped"]].concat()
        );
    });
}

#[test]
fn an_event_names_its_worker_and_process() {
    let (pool, events) = observed(ClerkProxy::new().pool(1));
    let pid = pool.pid().unwrap();
    assert_eq!(events.next().to_string(), format!("Clerk-0 started (process {pid})"));
    pool.ask(Func::new(|()| std::process::exit(3))).unwrap_err();
    assert_eq!(
        events.next().to_string(),
        format!("Clerk-0 died in `ask`: exit code 3 (process {pid})")
    );
    assert_eq!(events.next().pid, Some(pool.pid().unwrap()));
}

#[test]
fn a_pool_tells_when_a_workers_starts_have_used_up_its_limit() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("expired");
    let (pool, events) = observed(ClerkProxy::unless_exists(path.clone()).pool(1).restart(FRAGILE));
    std::fs::write(&path, "").unwrap();
    pool.echo(0, true).unwrap_err();
    assert!(
        matches!(events.skip_to("gave up").kind, EventKind::GaveUp(it) if it.kind() == ErrorKind::Failed)
    );
    std::fs::remove_file(&path).unwrap();
    events.skip_to("started");
}

#[test]
fn an_observer_that_blocks_or_panics_delays_nothing_and_misses_nothing() {
    let (opener, gate) = mpsc::channel::<()>();
    let (sender, heard) = mpsc::channel();
    let gate = Mutex::new(gate);
    let spec = ClerkProxy::new().pool(1).on_event(move |event| {
        _ = (gate.lock().unwrap().recv(), sender.send(event.clone()));
    });
    let pool = spec.spawn().unwrap();
    let error = pool.with_timeout(ms(20)).ask(Func::new(|()| forever())).unwrap_err();
    assert_eq!((error.kind(), pool.count().unwrap()), (ErrorKind::Timeout, 1));
    drop((pool, spec, opener));
    assert_eq!(heard.iter().count(), 4);

    let (sender, heard) = mpsc::channel();
    drop(ClerkProxy::new().on_event(move |_| panic!("{:?}", sender.send(()))).spawn().unwrap());
    assert_eq!(heard.iter().count(), 2);
}

#[test]
fn only_a_pool_with_no_observer_logs_its_crashes() {
    struct Logger(mpsc::Sender<String>);
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            _ = self.0.send(format!("{} {}", record.level(), record.args()));
        }
        fn flush(&self) {}
    }
    isolated(|()| {
        let (sender, logged) = mpsc::channel();
        log::set_logger(Box::leak(Box::new(Logger(sender)))).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let spec = |name| ClerkProxy::new().name(name);
        for spec in [spec("lone"), spec("heard").pool(1).on_event(|_| ()), spec("pool").pool(1)] {
            spec.spawn().unwrap().ask(Func::new(|()| std::process::exit(3))).unwrap_err();
        }
        let expected = "WARN [pool-0]: pool-0 died in `ask`: exit code 3";
        let line = logged.recv_timeout(PATIENCE).unwrap();
        assert!(line.starts_with(expected), "{line}");
    });
}
