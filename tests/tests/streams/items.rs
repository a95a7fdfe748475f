//! Methods that return an iterator.

use crate::table::*;
use futures_lite::{StreamExt, future::block_on};
use procworker::{ErrorKind, Func, Restart, Result, Shared, Supervisor};
use procworker::{channel, worker};
use procworker_tests::*;

#[test]
fn items_come_in_order_to_a_loop_and_to_a_future() {
    with_one_table(20_000, |spec| {
        let table = spec.spawn().unwrap();
        let mut rows = table.rows().unwrap();
        assert!(all(rows.by_ref()).into_iter().eq(0..20_000));
        assert!(rows.next().is_none());
        let rows: Vec<_> =
            block_on(async { table.send().rows().await?.into_stream().try_collect().await })
                .unwrap();
        assert!(rows.into_iter().eq(0..20_000));
        assert_eq!(table.handle().stats().calls, 2);
    });
}

#[test]
fn a_stream_may_be_empty_change_its_worker_or_fail_to_begin() {
    let table = TableProxy::new(4).spawn().unwrap();
    assert_eq!(all(table.above("1").unwrap()), [2, 3]);
    expect(table.above("one"), ErrorKind::Failed, "`above`: invalid digit");
    assert_eq!(all(table.drain().unwrap()), [3, 2, 1, 0]);
    assert!(table.rows().unwrap().next().is_none());
}

#[test]
fn items_of_any_size_come_whole() {
    let sizes = [0, 1, 254, 255, 70_000, 3, 5 << 20];
    with_one_table(0, |spec| {
        let (items, ..) = blocks(&spec.spawn().unwrap(), &sizes);
        assert!(
            items.zip(sizes.repeat(3)).all(|(item, size)| item.unwrap() == vec![size as u8; size])
        );
    });
}

#[test]
fn an_item_comes_without_waiting_for_the_next() {
    with_one_table(0, |spec| {
        let (sender, receiver) = channel().unwrap();
        let mut items = spec.spawn().unwrap().relay(receiver).unwrap().into_stream();
        for number in 0..200 {
            sender.send(number).unwrap();
            assert_eq!(block_on(items.next()).unwrap().unwrap(), number);
        }
        drop(sender);
        assert!(block_on(items.next()).is_none());
    });
}

#[test]
fn a_worker_stays_within_its_window_and_that_wait_is_no_overrun() {
    const WINDOW: u64 = 32;
    with_one_table(0, |spec| {
        let table = spec.spawn().unwrap();
        let (mut items, made, _) = blocks(&table.with_timeout(ms(1000)), &[64 << 10]);
        items.next().unwrap().unwrap();
        eventually("it has run ahead", || made() > 1);
        // Time has to pass here: more than the limit.
        std::thread::sleep(ms(1200));
        for taken in 1..200 {
            assert!(made() <= taken + WINDOW, "{} made, {taken} taken", made());
            items.next().unwrap().unwrap();
        }
    });
}

#[test]
fn a_drop_ends_the_iterator_and_is_no_failure() {
    with_one_table(1, |spec| {
        let table = spec.spawn().unwrap();
        for taken in [0, 1, 100] {
            let (items, _, closed) = blocks(&table, &[64 << 10]);
            assert_eq!(all(items.take(taken)).len(), taken);
            expect(closed.recv_timeout(PATIENCE), ErrorKind::Stopped, "");
        }
        let (alive, closed) = channel().unwrap();
        table.send().blocks(vec![1], Shared::zeroed(1).unwrap(), alive).detach();
        expect(closed.recv_timeout(PATIENCE), ErrorKind::Stopped, "");
        assert_eq!((table.count().unwrap(), table.handle().restarts()), (1, 0));
        table.handle().watch().unwrap();
    });
}

#[test]
fn items_keep_their_worker_alive() {
    let table = TableProxy::new(5000).spawn().unwrap();
    let pid = table.handle().pid().unwrap();
    let rows = table.wide_rows().unwrap();
    drop(table);
    assert_eq!(all(rows).len(), 5000);
    assert!(reaped(pid));
}

#[test]
fn a_failure_is_the_last_item() {
    let spec = TableProxy::new(1).restart(Restart::on_crash()).timeout(ms(1000));
    for spec in [spec.clone(), spec.pool(1)] {
        let table = spec.spawn().unwrap();
        for (fault, kind, words) in [
            (PANIC, ErrorKind::Panicked, "a bad row"),
            (EXIT, ErrorKind::Died, "`failing`"),
            (HANG, ErrorKind::Timeout, "next item overran"),
        ] {
            let mut items = table.failing(Func::new(fault)).unwrap();
            assert_eq!(all(items.by_ref().take(3)), [0, 1, 2]);
            let error = expect(items.next().unwrap(), kind, words);
            assert_eq!(
                (error.may_have_run(), error.state_lost()),
                (true, kind != ErrorKind::Panicked)
            );
            assert!(items.next().is_none());
            assert_eq!(table.count().unwrap(), 1);
        }
        table.handle().watch().unwrap();
    }
}

#[test]
fn the_limit_is_for_each_item_and_not_for_all() {
    let table = TableProxy::new(0).spawn().unwrap();
    let (sender, receiver) = channel().unwrap();
    let mut items = table.with_timeout(ms(1500)).relay(receiver).unwrap();
    for number in 0..20 {
        std::thread::sleep(ms(100));
        sender.send(number).unwrap();
        assert_eq!(items.next().unwrap().unwrap(), number);
    }
}

#[test]
fn a_worker_that_freezes_while_it_waits_for_the_reader_still_times_out() {
    let table = TableProxy::new(0).spawn().unwrap();
    let (items, ..) = blocks(&table.with_timeout(ms(500)), &[64 << 10]);
    freeze(table.handle().pid().unwrap());
    expect(items.last().unwrap(), ErrorKind::Timeout, "");
}

#[test]
fn an_item_past_the_size_limit_ends_only_its_stream() {
    let table = TableProxy::new(1).max_message(1000).spawn().unwrap();
    let (mut items, ..) = blocks(&table, &[1, 1001]);
    assert_eq!(items.next().unwrap().unwrap(), [1]);
    expect(items.next().unwrap(), ErrorKind::TooLarge, "`blocks`");
    assert!(items.next().is_none());
    assert_eq!(table.count().unwrap(), 1);
}

#[test]
fn a_call_from_inside_the_loop_buffers_the_rest_and_is_refused_past_a_bound() {
    with_one_table(5000, |spec| {
        let table = spec.spawn().unwrap();
        let mut rows = table.wide_rows().unwrap();
        rows.next().unwrap().unwrap();
        assert_eq!(table.push(7).unwrap(), 5001);
        assert!(all(rows).into_iter().map(|(row, _)| row).eq(1..5000));

        let (mut items, ..) = blocks(&table, &[1 << 20]);
        items.next().unwrap().unwrap();
        assert!(!expect(table.push(8), ErrorKind::Busy, "").may_have_run());
        assert_eq!(items.take(100).map(Result::unwrap).count(), 100);
        assert_eq!(table.count().unwrap(), 5001);
    });
}

#[test]
fn a_pool_runs_calls_beside_a_stream_without_buffering_it() {
    let pool = TableProxy::new(1).pool(2).spawn().unwrap();
    let (items, made, _) = blocks(&pool, &[1 << 20]);
    assert_eq!(procworker::recv_all((0..100).map(|_| pool.send().count())).unwrap(), [1; 100]);
    assert!(made() <= 2);
    assert_eq!(all(items.take(100)).len(), 100);
}

#[test]
fn streams_of_a_group_are_read_side_by_side() {
    let tables = Supervisor::spawn([2, 3].map(TableProxy::new)).unwrap();
    let streams = tables.all().rows().unwrap();
    assert_eq!(Vec::from_iter(streams.into_iter().rev().map(all)), [vec![0, 1, 2], vec![0, 1]]);
    let counts =
        tables.map(0..6, |table, _| table.send().rows()).map(|rows| all(rows.unwrap()).len());
    assert_eq!(counts.filter(|count| [2, 3].contains(count)).count(), 6);
}

#[test]
fn a_map_gets_past_streams_that_nobody_reads() {
    let tables = Supervisor::spawn([5000; 2].map(TableProxy::new)).unwrap();
    let unread = tables.all().wide_rows().unwrap();
    assert_eq!(all(tables.map(0..4, |table, _| table.send().count())), [5000; 4]);
    assert!(unread.into_iter().all(|rows| all(rows).len() == 5000));
}

#[test]
fn a_map_leaves_out_the_workers_whose_streams_its_own_caller_reads() {
    let tables = Supervisor::spawn([3, 5].map(TableProxy::new)).unwrap();
    let counts = || Vec::from_iter(tables.map(0..4, |table, _| table.send().count()));
    let mut first = tables[0].drain().unwrap();
    assert_eq!(first.next().unwrap().unwrap(), 2);
    assert_eq!(all(counts().into_iter()), [5; 4]);

    let mut second = tables[1].drain().unwrap();
    assert_eq!(second.next().unwrap().unwrap(), 4);
    for count in counts() {
        assert!(!expect(count, ErrorKind::Busy, "its own caller reads").may_have_run());
    }
    assert_eq!([all(first).len(), all(second).len()], [2, 4]);
    assert_eq!(all(counts().into_iter()), [0; 4]);
}

#[test]
fn a_sender_that_waits_for_room_gets_past_a_stream_that_nobody_reads() {
    with_one_table(5000, |spec| {
        let table = spec.spawn().unwrap();
        let unread = table.wide_rows().unwrap();
        let calls = Vec::from_iter((0..3).map(|_| table.send().echo(vec![0.5; 8 << 20])));
        assert!(calls.into_iter().all(|call| call.recv().unwrap().len() == 8 << 20));
        assert_eq!(all(unread).len(), 5000);
    });
}

#[test]
fn a_queue_does_not_make_the_stream_of_a_pinned_worker_spill() {
    let pool = TableProxy::new(5000).pool(2).spawn().unwrap();
    let pinned = pool.handle().pinned().recv().unwrap();
    let (_kept, made, _) = blocks(&pinned, &[1 << 20]);
    let _spilled = pool.wide_rows().unwrap();
    assert_eq!(pool.count().unwrap(), 5000);
    assert!(made() <= 2);
}

#[test]
fn items_may_hold_more_resources_than_a_process_can_have_open() {
    let buffers = TableProxy::new(0).spawn().unwrap().buffers(3000).unwrap();
    assert!(buffers.map(|buffer| buffer.unwrap().read(..).unwrap()[0]).eq(0..3000));
}

#[test]
fn a_kill_a_restart_and_a_shutdown_each_end_a_stream_that_nobody_reads() {
    let ends: [fn(&TableProxy); 3] = [
        |table| table.handle().kill(),
        |table| table.handle().restart().unwrap(),
        |table| _ = table.handle().shutdown(ms(10)),
    ];
    with_one_table(0, |spec| {
        for end in ends {
            let table = spec.clone().spawn().unwrap();
            let (items, _, closed) = blocks(&table, &[1 << 20]);
            end(&table);
            assert!(items.last().unwrap().is_err());
            expect(closed.recv_timeout(PATIENCE), ErrorKind::Stopped, "");
        }
    });
}

#[test]
fn a_stream_that_has_not_begun_can_be_cancelled() {
    with_one_table(3, |spec| {
        let table = spec.spawn().unwrap();
        let (begun, _has_begun) = channel().unwrap();
        let (go, wait) = channel().unwrap();
        table.send().hold(begun, wait).detach();
        let stream = table.send().drain();
        stream.cancel();
        assert!(!expect(stream.recv(), ErrorKind::Cancelled, "").may_have_run());
        drop(go);
        assert_eq!(table.count().unwrap(), 3);
    });
}

#[test]
fn a_request_that_is_chosen_at_run_time_streams_too() {
    let response = TableProxy::new(2).spawn().unwrap().handle().request(TableRequest::Rows).recv();
    let TableResponse::Rows(rows) = response.unwrap() else { panic!("another variant") };
    assert_eq!(all(rows), [0, 1]);
}

#[test]
fn a_trait_and_a_generic_worker_stream() {
    #[worker]
    trait Source {
        fn letters(&self, skip: usize) -> impl Iterator<Item = char>;
        fn size(&self) -> usize;
    }

    impl Source for String {
        fn letters(&self, skip: usize) -> impl Iterator<Item = char> {
            self.chars().skip(skip)
        }
        fn size(&self) -> usize {
            self.len()
        }
    }

    #[worker]
    struct List<T>(Vec<T>);

    #[worker]
    impl<T: Clone> List<T> {
        pub fn new(items: Vec<T>) -> Self {
            Self(items)
        }
        pub fn items(&self) -> impl ExactSizeIterator<Item = T> + use<T> {
            self.0.clone().into_iter()
        }
    }

    let source = SourceProxy::from_fn(String::from("abc"), |text| text).spawn().unwrap();
    assert_eq!((all(source.letters(1).unwrap()), source.size().unwrap()), (vec!['b', 'c'], 3));
    assert_eq!(all(ListProxy::new(vec![true]).spawn().unwrap().items().unwrap()), [true]);
}
