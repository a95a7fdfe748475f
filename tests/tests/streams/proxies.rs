//! Proxies in arguments, results and constructors.

use crate::table::*;
use futures_lite::future::block_on;
use procworker::{ErrorKind, Func, Restart, Shared, Supervisor, channel, worker};
use procworker_tests::*;

/// It runs the test's code on the proxy that it holds.
#[worker]
struct Holder {
    #[worker(get)]
    table: TableProxy,
}

#[worker]
impl Holder {
    pub fn new(table: TableProxy) -> Self {
        Self { table }
    }

    pub fn owning(rows: u64) -> procworker::Result<Self> {
        TableProxy::new(rows).spawn().map(Self::new)
    }

    pub fn replace(&mut self, table: TableProxy) {
        self.table = table;
    }

    pub fn run(&self, code: Func<TableProxy, ()>) {
        code.call(self.table.clone());
    }

    pub fn ask(&self, holder: HolderProxy) -> Result<usize, ErrorKind> {
        holder.table().and_then(|table| table.count()).map_err(|error| error.kind())
    }
}

impl HolderProxy {
    #[track_caller]
    fn check(&self, code: fn(TableProxy)) {
        self.run(Func::new(code)).unwrap();
    }
}

/// Runs `code` in another process, on a proxy of `table`.
#[track_caller]
fn elsewhere(table: &TableProxy, code: fn(TableProxy)) {
    HolderProxy::new(table.clone()).spawn().unwrap().check(code);
}

#[test]
fn a_holder_calls_in_every_way_and_in_order() {
    with_one_table(0, |spec| {
        let table = spec.spawn().unwrap();
        elsewhere(&table, |table| {
            let calls = Vec::from_iter((0..1000).map(|row| table.send().push(row)));
            assert_eq!(block_on(table.send().count()).unwrap(), 1000);
            assert!(procworker::recv_all(calls).unwrap().into_iter().eq(1..=1000));
            assert!(table.rows().unwrap().map(Result::unwrap).eq(0..1000));
            let floats = Vec::from_iter((0..1 << 20).map(|number| number as f32));
            assert!(table.echo(floats.clone()).unwrap() == floats);
            assert_eq!(table.buffers(500).unwrap().map(Result::unwrap).count(), 500);
            table.send().push(0).detach();
        });
        assert_eq!(table.count().unwrap(), 1001);
    });
}

#[test]
fn a_holder_gets_the_same_errors_and_limits() {
    let spec = TableProxy::new(1).name("ledger").max_message(10_000).restart(Restart::on_crash());
    let table = spec.spawn().unwrap();
    elsewhere(&table, |table| {
        let error =
            expect(table.run(Func::new(PANIC)), ErrorKind::Panicked, "ledger panicked in `run`");
        assert!(error.backtrace().unwrap().contains("Table::run") && !error.state_lost());
        let error = expect(table.run(Func::new(EXIT)), ErrorKind::Died, "");
        assert_eq!(
            (error.exit_code(), error.state_lost(), error.may_have_run()),
            (Some(9), true, true)
        );
        expect(table.with_timeout(ms(50)).run(Func::new(HANG)), ErrorKind::Timeout, "50ms");
        assert!(!expect(table.echo(vec![0.0; 5000]), ErrorKind::TooLarge, "").may_have_run());
        let last = table.failing(Func::new(EXIT)).unwrap().last().unwrap();
        expect(last, ErrorKind::Died, "`failing`");
        assert_eq!((table.count().unwrap(), table.handle().restarts()), (1, 3));
    });
    table.handle().watch().unwrap();
    elsewhere(&table.with_timeout(ms(50)), |table| {
        expect(table.run(Func::new(HANG)), ErrorKind::Timeout, "50ms");
    });
}

#[test]
fn a_holder_cancels_and_is_refused_by_a_full_queue() {
    elsewhere(&TableProxy::new(0).max_queue(1).spawn().unwrap(), |table| {
        let (begun, has_begun) = channel().unwrap();
        let (go, wait) = channel().unwrap();
        let held = table.send().hold(begun, wait);
        has_begun.recv().unwrap();
        let queued = table.send().push(1);
        expect(table.push(2), ErrorKind::Busy, "`max_queue`");
        queued.cancel();
        assert!(!expect(queued.recv(), ErrorKind::Cancelled, "").may_have_run());
        drop(go);
        held.recv().unwrap();
        assert_eq!(table.count().unwrap(), 0);
    });
}

#[test]
fn a_failure_that_a_holder_leaves_shows_in_watch() {
    let table = TableProxy::new(0).spawn().unwrap();
    elsewhere(&table, |table| table.send().run(Func::new(PANIC)).detach());
    eventually("the owner hears of it", || table.handle().watch().is_err());
}

#[test]
fn a_holder_that_waits_for_several_workers_hears_of_a_failure_in_any() {
    let tables = [(); 2].map(|()| TableProxy::new(0).spawn().unwrap());
    let holder = procworker::spawn(tables.clone(), |[stuck, failing]| {
        let (begun, _has_begun) = channel().unwrap();
        let (go, wait) = channel::<()>().unwrap();
        let held = stuck.send().hold(begun, wait);
        let late = |()| (std::thread::sleep(ms(1200)), PANIC(())).1;
        let calls = [held, failing.send().run(Func::new(late))];
        expect(procworker::recv_all(calls), ErrorKind::Panicked, "a bad row");
        drop(go);
    });
    let holder = holder.unwrap();
    assert!(holder.wait(PATIENCE));
    holder.join().unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn the_threads_of_a_holder_wait_for_room_as_the_owners_do() {
    elsewhere(&TableProxy::new(0).spawn().unwrap(), |table| {
        let (begun, has_begun) = channel().unwrap();
        let (go, wait) = channel().unwrap();
        let held = table.send().hold(begun, wait);
        has_begun.recv().unwrap();
        std::thread::scope(|scope| {
            for number in 0..8 {
                let echo = || assert_eq!(table.echo(vec![0.5; 6 << 20]).unwrap().len(), 6 << 20);
                let name = format!("sender-{number}");
                std::thread::Builder::new().name(name.clone()).spawn_scoped(scope, echo).unwrap();
                await_sleep_of(&name);
            }
            // The third call of 24 MiB passes the bound of 64.
            let queued = table.handle().stats().queued;
            drop(go);
            assert!(queued <= 3, "{queued}");
        });
        held.recv().unwrap();
    });
}

#[test]
fn a_holders_handle_controls_the_worker() {
    elsewhere(&TableProxy::new(0).spawn().unwrap(), |table| {
        let handle = table.handle();
        let pid = table.handle().pid().unwrap();
        table.push(1).unwrap();
        assert_eq!((handle.name(), handle.stats().calls), ("Table", 1));
        assert!(!handle.stack_trace().unwrap().is_empty());
        handle.kill();
        assert!(reaped(pid) && !handle.is_alive());
        handle.restart().unwrap();
        assert_eq!(table.count().unwrap(), 0);
        handle.shutdown(PATIENCE).unwrap();
        expect(table.count(), ErrorKind::Stopped, "");
    });
    elsewhere(&TableProxy::new(0).pool(1).spawn().unwrap(), |pool| {
        pool.handle().resize(2).unwrap();
        let pinned = pool.handle().pinned().recv().unwrap();
        assert_eq!([pinned.push(0), pinned.push(0), pool.push(0)].map(Result::unwrap), [1, 2, 1]);
    });
}

#[test]
fn a_holders_stream_waits_for_its_reader_and_ends_with_its_holder() {
    let table = TableProxy::new(10_000).spawn().unwrap();
    let holder = HolderProxy::new(table.clone()).spawn().unwrap();
    holder.check(|table| {
        let mut rows = table.wide_rows().unwrap();
        rows.next().unwrap().unwrap();
        assert_eq!(table.count().unwrap(), 10_000);
        assert_eq!(rows.map(Result::unwrap).count(), 9999);

        let made = Shared::zeroed(1).unwrap();
        let mut items = table.blocks(vec![64 << 10], made.clone(), channel().unwrap().0).unwrap();
        for taken in 0..500 {
            assert!(made.read(..).unwrap()[0] <= taken + 70);
            items.next().unwrap().unwrap();
        }
        std::mem::forget(items);
    });
    holder.handle().kill();
    eventually("the stream has ended", || table.handle().stats().busy == 0);
}

#[test]
fn a_proxy_keeps_its_worker_alive_until_its_holder_drops_it_or_dies() {
    let ends: [fn(&HolderProxy); 2] = [
        |holder| holder.replace(TableProxy::new(0).in_thread().spawn().unwrap()).unwrap(),
        |holder| kill(holder.handle().pid().unwrap()),
    ];
    for end in ends {
        let holder = HolderProxy::owning(0).spawn().unwrap();
        let table = TableProxy::new(7).spawn().unwrap();
        let pid = table.handle().pid().unwrap();
        holder.replace(table).unwrap();
        holder.check(|table| assert_eq!(table.count().unwrap(), 7));
        end(&holder);
        eventually("the table is gone", || reaped(pid));
    }
}

#[test]
fn no_worker_outlives_the_last_proxy_in_its_owner() {
    let table = TableProxy::new(0).spawn().unwrap();
    let pid = table.handle().pid().unwrap();
    elsewhere(&table, |table| assert_eq!(table.push(0).unwrap(), 1));
    drop(table);
    assert!(reaped(pid));
}

#[test]
fn a_proxy_follows_restarts_of_either_side() {
    let table = TableProxy::new(0).restart(Restart::on_crash()).spawn().unwrap();
    let holder = HolderProxy::new(table.clone()).restart(Restart::on_crash()).spawn().unwrap();
    holder.check(|table| assert_eq!(table.push(0).unwrap(), 1));
    holder.run(Func::new(|_| std::process::exit(1))).unwrap_err();
    holder.check(|table| assert_eq!(table.push(0).unwrap(), 2));
    kill(table.handle().pid().unwrap());
    eventually("it is back", || table.handle().restarts() == 1);
    holder.check(|table| {
        assert!(table.push(0).unwrap_err().state_lost());
        assert_eq!(table.push(0).unwrap(), 1);
    });
}

#[test]
fn a_proxy_comes_back_goes_on_and_fails_once_its_owner_is_gone() {
    let owner = HolderProxy::owning(3).spawn().unwrap();
    let table = owner.table().unwrap();
    let second = HolderProxy::new(table.clone()).spawn().unwrap();
    let pid = table.handle().pid().unwrap();
    assert_eq!(second.table().unwrap().push(0).unwrap(), 4);
    owner.replace(second.table().unwrap()).unwrap();
    owner.check(|table| assert_eq!(table.count().unwrap(), 4));

    let waiting = table.send().run(Func::new(HANG));
    owner.handle().kill();
    assert!(expect(waiting.recv(), ErrorKind::Died, "the process that spawned it").state_lost());
    assert!(!expect(table.count(), ErrorKind::Died, "").may_have_run());
    second.check(|table| drop(expect(table.count(), ErrorKind::Died, "")));
    assert!(!table.handle().is_alive());
    eventually("it is no orphan", || ended(pid));
}

#[cfg(all(target_os = "linux", not(procworker_posix)))]
#[test]
fn an_answer_that_finds_no_memory_in_its_holder_costs_only_its_call() {
    HolderProxy::new(TableProxy::new(3).spawn().unwrap()).spawn().unwrap().check(|table| {
        let limit = libc::rlimit { rlim_cur: 64 << 20, rlim_max: 64 << 20 };
        // SAFETY: the call reads one `rlimit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_DATA, &limit) }, 0);
        // The first has no room as a record, and the second none for the copy of its numbers.
        for floats in [20 << 20, 9 << 20] {
            let [lost, next] = [floats, 2].map(|count| table.send().zeros(count));
            let error = expect(lost.recv().map(drop), ErrorKind::TooLarge, "`zeros`");
            assert!(error.may_have_run() && !error.state_lost());
            assert_eq!(next.recv().unwrap(), [0.0; 2]);
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_message_that_finds_no_descriptor_in_the_owner_or_the_holder_costs_only_its_call() {
    isolated(|()| {
        let holder = HolderProxy::new(TableProxy::new(3).spawn().unwrap()).spawn().unwrap();
        holder.check(|table| {
            allow_descriptors(std::process::id(), 3);
            let mut buffers = table.buffers(1000).unwrap();
            expect(buffers.next().unwrap(), ErrorKind::Codec, "`buffers`");
            assert_eq!((buffers.count(), table.count().unwrap()), (0, 3));
            allow_descriptors(std::process::id(), 1024);

            let owner = std::os::unix::process::parent_id();
            let buffer = Shared::zeroed(1).unwrap();
            allow_descriptors(owner, 3);
            let refused = table.send().first(buffer.clone()).recv();
            allow_descriptors(owner, 1024);
            assert!(!expect(refused, ErrorKind::Codec, "`first`").may_have_run());
            assert_eq!(table.first(buffer).unwrap(), 0);
        });
    });
}

#[test]
fn a_frozen_holder_delays_no_other() {
    let table = TableProxy::new(0).spawn().unwrap();
    let holders = Supervisor::spawn(vec![HolderProxy::new(table.clone()); 2]).unwrap();
    holders[0].check(|table| {
        for _ in 0..20 {
            std::mem::forget(table.send().echo(vec![0.0; 1 << 18]));
        }
    });
    freeze(holders[0].handle().pid().unwrap());
    holders[1].check(|table| assert_eq!(table.push(0).unwrap(), 1));
    holders[0].handle().kill();
}

#[test]
fn a_worker_that_would_wait_for_itself_is_refused() {
    in_both_modes(|place| {
        for spec in [HolderProxy::owning(2), HolderProxy::owning(2).pool(2)] {
            let [one, other] = [(); 2].map(|()| place(spec.clone()).spawn().unwrap());
            assert_eq!(one.ask(other).unwrap(), Ok(2));
            assert_eq!(one.ask(one.clone()).unwrap(), Err(ErrorKind::Config));
        }
    });
}

#[test]
fn a_proxy_goes_to_a_task_but_not_through_a_channel_or_another_serializer() {
    let table = TableProxy::new(5).spawn().unwrap();
    let task = procworker::spawn(vec![table.clone(); 3], |tables| tables[2].count().unwrap());
    assert_eq!(task.unwrap().join().unwrap(), 5);
    let (sender, _receiver) = channel().unwrap();
    expect(sender.send(table.clone()), ErrorKind::Codec, "a proxy cannot go through a channel");
    assert!(serde_json::to_string(&table).is_err());
}
