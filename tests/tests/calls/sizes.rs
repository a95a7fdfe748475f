//! Messages of every size, up to the limit and past it.

use crate::ledger::*;
use procworker::{ErrorKind, Spec};
use procworker_tests::*;

#[test]
fn messages_of_sizes_around_every_boundary_are_in_flight_together() {
    in_both_modes(|place| {
        let ledger = place(LedgerProxy::new()).spawn().unwrap();
        let sizes =
            [3, 56, 4096, 32 << 10, 256 << 10].into_iter().flat_map(|size| size - 3..size + 3);
        let value =
            |len: usize| ((0..len).map(|n| n as u8).collect::<Vec<_>>(), vec![true; len % 70_000]);
        let send = |(bytes, flags)| ledger.send().echo(bytes, flags);
        let calls: Vec<_> = sizes.map(|len| (len, send(value(len)))).collect();
        assert!(calls.into_iter().all(|(len, call)| call.recv().unwrap() == value(len)));
    });
}

#[test]
fn a_result_past_the_limit_fails_its_call_and_leaves_nothing_behind() {
    in_both_modes(|place| {
        let ledger = place(LedgerProxy::new().max_message(1 << 20)).spawn().unwrap();
        // The first vector is on its way by the time that the second is found too large.
        let error = ledger.zeros([600_000, 600_000]).unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::TooLarge, true));
        assert!(error.to_string().contains("max_message"), "{error}");
        assert_eq!(ledger.zeros([5000, 1]).unwrap().map(|zeros| zeros.len()), [5000, 1]);
    });
}

#[test]
fn constructor_arguments_past_the_limit_are_refused() {
    let spec = Spec::from_fn(vec![0; 1000], |entries| Ledger { entries }).max_message(100);
    let error = spec.spawn().unwrap_err();
    assert_eq!((error.kind(), error.worker()), (ErrorKind::TooLarge, Some("Ledger")));
}
