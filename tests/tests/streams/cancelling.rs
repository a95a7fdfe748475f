//! Cancelling a stream that has begun.

use crate::table::*;
use procworker::{ErrorKind, Func, Items, Pending, Restart, Result, channel};
use procworker_tests::*;

/// A stream that has opened, and whose worker is running `code` to make its first item.
fn stalled(table: &TableProxy, code: fn(())) -> Pending<Items<()>> {
    let (begun, has_begun) = channel().unwrap();
    let call = table.send().stalling(begun, Func::new(code));
    assert!(call.wait(PATIENCE));
    has_begun.recv_timeout(PATIENCE).unwrap();
    call
}

#[test]
fn a_cancelled_stream_gives_what_was_buffered_and_then_says_so() {
    with_every_table(TableProxy::new(1), |table| {
        let made = counter();
        let (alive, closed) = channel().unwrap();
        let call = table.send().blocks(vec![64 << 10], made.clone(), alive);
        assert!(call.wait(PATIENCE));
        eventually("three items are out", || count_of(&made) > 3);
        call.cancel();
        expect(closed.recv_timeout(PATIENCE), ErrorKind::Stopped, "");

        let mut items = Vec::from_iter(call.recv().unwrap().take(1000));
        let error = expect(items.pop().unwrap(), ErrorKind::Cancelled, "`blocks`");
        assert!(error.may_have_run() && !error.state_lost());
        assert!(all(items.into_iter()).len() >= 3);
        assert_eq!(table.count().unwrap(), 1);
        assert_eq!(table.handle().restarts(), 0);
        table.handle().watch().unwrap();
    });
}

#[test]
fn a_stream_that_waits_to_be_asked_is_cancelled_with_nothing_made() {
    with_every_table(TableProxy::new(3), |table| {
        let call = table.send().drain();
        assert!(call.wait(PATIENCE));
        call.cancel();
        let mut items = call.recv().unwrap();
        expect(items.next().unwrap(), ErrorKind::Cancelled, "`drain`");
        assert!(items.next().is_none());
        assert_eq!(table.count().unwrap(), 3);
    });
}

#[test]
fn an_iterator_notices_a_cancel_or_a_drop_in_the_middle_of_an_item() {
    with_every_table(TableProxy::new(1), |table| {
        let listen = |()| eventually("it is cancelled", procworker::is_cancelled);
        let call = stalled(&table, listen);
        call.cancel();
        expect(call.recv().unwrap().take(1000).last().unwrap(), ErrorKind::Cancelled, "");

        drop(stalled(&table, listen).cancel_on_drop());
        drop(stalled(&table, listen).recv().unwrap());
        assert_eq!(table.count().unwrap(), 1);
        table.handle().watch().unwrap();
    });
}

#[test]
fn cancel_on_drop_spares_a_stream_that_has_been_received() {
    with_every_table(TableProxy::new(5000), |table| {
        let rows = table.send().wide_rows().cancel_on_drop().recv().unwrap();
        assert_eq!(rows.map(Result::unwrap).count(), 5000);
    });
}

#[test]
fn an_item_that_outlasts_the_grace_ends_its_worker() {
    let spec = TableProxy::new(1).cancel_grace(ms(20)).restart(Restart::on_crash());
    with_every_table(spec, |table| {
        let call = stalled(&table, HANG);
        call.cancel();
        let last = call.recv().and_then(|mut items| items.next().unwrap());
        let error = expect(last, ErrorKind::Cancelled, "`cancel_grace`");
        assert!(error.may_have_run() && error.state_lost());
        assert_eq!(table.count().unwrap(), 1);

        drop(stalled(&table, HANG).recv().unwrap());
        eventually("it is back", || table.handle().restarts() == 2);
        expect(table.handle().watch(), ErrorKind::Cancelled, "`cancel_grace`");

        drop(stalled(&table, HANG).cancel_on_drop());
        eventually("it is back", || table.handle().restarts() == 3);
    });
}
