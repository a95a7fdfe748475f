//! A stream is never cut for another call's sake.

use crate::table::*;
use futures_lite::{StreamExt, future::block_on};
use procworker::{ErrorKind, Func, Restart, Result};
use procworker_tests::*;
use std::thread;
use std::time::Duration;

/// Longer than a reader may pause before its stream is buffered.
const PAUSE: Duration = ms(200);

#[test]
fn the_call_of_another_thread_waits_once_no_more_can_be_buffered() {
    with_every_table(TableProxy::new(1), |table| {
        let (mut items, made, _) = blocks(&table, &[1 << 20]);
        items.next().unwrap().unwrap();
        thread::scope(|scope| {
            let health_check = scope.spawn(|| table.count());
            eventually("the buffer is nearly full", || made() >= 60);
            // Time has to pass here: the worker would run past the bound.
            thread::sleep(PAUSE);
            assert!(made() <= 140, "{} MiB are buffered", made());
            assert_eq!(items.by_ref().take(150).map(Result::unwrap).count(), 150);
            assert!(!health_check.is_finished());
            drop(items);
            assert_eq!(health_check.join().unwrap().unwrap(), 1);
        });
    });
}

#[test]
fn a_holders_own_call_is_refused_once_no_more_can_be_buffered() {
    in_a_holder(&TableProxy::new(1), |table| {
        let (mut items, ..) = blocks(&table, &[1 << 20]);
        items.next().unwrap().unwrap();
        assert!(!expect(table.push(0), ErrorKind::Busy, "").may_have_run());
        assert_eq!(items.take(150).map(Result::unwrap).count(), 150);
        assert_eq!(table.count().unwrap(), 1);
    });
}

#[test]
fn the_readers_own_call_is_refused_with_the_way_out_and_the_stream_goes_on() {
    with_every_table(TableProxy::new(4), |table| {
        let mut rows = table.drain().unwrap();
        assert_eq!(rows.next().unwrap().unwrap(), 3);
        for outcome in [table.push(9), table.send().push(9).recv()] {
            let error = expect(outcome, ErrorKind::Busy, "#[worker(run_ahead)]");
            assert!(!error.may_have_run() && !error.state_lost());
        }
        assert_eq!(all(rows), [2, 1, 0]);
        assert_eq!(table.count().unwrap(), 0);
        assert_eq!(table.handle().stats().refused, 2);
    });
}

#[test]
fn the_readers_own_pin_and_batch_are_refused_too() {
    in_every_way(TableProxy::new(4).pool(1), |table| {
        let mut rows = table.drain().unwrap();
        assert_eq!(rows.next().unwrap().unwrap(), 3);
        expect(table.handle().pinned().recv(), ErrorKind::Busy, "its own caller reads");
        let batch = procworker::Batch::from_iter((0..2000).map(|_| table.send().count()));
        for count in batch.recv_each() {
            expect(count, ErrorKind::Busy, "its own caller reads");
        }
        assert_eq!(all(rows), [2, 1, 0]);
    });
}

#[test]
fn a_call_that_the_reader_only_sends_runs_after_the_stream() {
    with_every_table(TableProxy::new(4), |table| {
        let mut rows = table.drain().unwrap();
        rows.next().unwrap().unwrap();
        let push = table.send().push(9);
        // Time has to pass here: a stream that runs ahead would be buffered.
        thread::sleep(PAUSE);
        assert!(!push.is_ready());
        assert_eq!(all(rows), [2, 1, 0]);
        assert_eq!(push.recv().unwrap(), 1);
    });
}

#[test]
fn the_reader_is_the_thread_that_asked_last() {
    with_every_table(TableProxy::new(4), |table| {
        let mut rows = table.drain().unwrap();
        rows.next().unwrap().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                rows.next().unwrap().unwrap();
                expect(table.count(), ErrorKind::Busy, "run_ahead");
            });
        });
        let count = table.send().count();
        assert!(!count.wait(PAUSE));
        assert_eq!(all(rows), [1, 0]);
        assert_eq!(count.recv().unwrap(), 0);
    });
}

#[test]
fn a_task_that_awaits_its_own_call_is_refused() {
    with_every_table(TableProxy::new(2), |table| {
        block_on(async {
            let mut rows = table.send().drain().await.unwrap().into_stream();
            assert_eq!(rows.try_next().await.unwrap(), Some(1));
            expect(table.send().count().await, ErrorKind::Busy, "run_ahead");
            assert_eq!(rows.try_next().await.unwrap(), Some(0));
        });
    });
}

#[test]
fn another_task_on_the_readers_thread_waits() {
    with_every_table(TableProxy::new(3), |table| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let reader = runtime.spawn(async move {
            let mut rows = table.send().drain().await.unwrap().into_stream();
            rows.try_next().await.unwrap();
            let other = tokio::spawn(table.send().count());
            // The other task begins to wait meanwhile.
            tokio::time::sleep(PAUSE).await;
            assert!(!other.is_finished());
            assert_eq!(rows.map(Result::unwrap).collect::<Vec<_>>().await, [1, 0]);
            assert_eq!(other.await.unwrap().unwrap(), 0);
        });
        runtime.block_on(reader).unwrap();
    });
}

#[test]
fn a_pool_gives_the_readers_own_call_to_another_worker_even_one_that_is_yet_to_start() {
    let check = |pool: TableProxy| {
        let mut rows = pool.drain().unwrap();
        rows.next().unwrap().unwrap();
        assert_eq!(pool.count().unwrap(), 3);
        assert_eq!(all(rows), [1, 0]);
    };
    in_every_way(TableProxy::new(3).pool(2), check);
    in_every_way(TableProxy::new(3).pool(1).grow_to(2, PATIENCE), check);
}

#[test]
fn a_reload_waits_for_the_end_of_a_stream() {
    with_every_table(TableProxy::new(3), |table| {
        let mut rows = table.drain().unwrap();
        rows.next().unwrap().unwrap();
        let reload = table.handle().reload();
        assert_eq!(all(rows), [1, 0]);
        reload.recv().unwrap();
        assert_eq!(table.count().unwrap(), 3);
    });
}

#[test]
fn no_item_from_fresh_state_comes_before_the_news_of_the_loss() {
    in_every_way(TableProxy::new(3).restart(Restart::on_crash().or_panic()), |table| {
        table.send().run(Func::new(PANIC)).detach();
        eventually("it is back", || table.handle().restarts() == 1);
        table.send().count().detach();
        let first = table.send().rows().recv().and_then(|mut rows| rows.next().unwrap());
        assert!(expect(first, ErrorKind::Panicked, "a bad row").state_lost());
        assert_eq!(all(table.rows().unwrap()), [0, 1, 2]);
    });
}
