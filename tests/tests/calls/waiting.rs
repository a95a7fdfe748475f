//! Waiting for a call that was sent earlier.

use crate::ledger::*;
use procworker::Fd;
use procworker_tests::*;

#[test]
fn waiting_can_be_given_up_and_taken_up_again() {
    in_both_modes(|place| {
        let ledger = place(LedgerProxy::new()).spawn().unwrap();
        let (held, release) = gate();
        let call = ledger.send().hold(Fd(held));
        assert!(!call.is_ready() && !call.wait(ms(0)) && !call.wait(ms(20)));
        drop(release);
        assert!(call.wait(PATIENCE) && call.is_ready());
        call.recv().unwrap();
    });
}

#[test]
fn threads_that_wait_for_one_call_come_and_go_as_they_please() {
    let ledger = LedgerProxy::new().spawn().unwrap();
    let (held, release) = gate();
    let call = ledger.send().hold(Fd(held));
    std::thread::scope(|scope| {
        for _ in 0..20 {
            let impatient = scope.spawn(|| call.wait(ms(5)));
            scope.spawn(|| assert!(call.wait(std::time::Duration::MAX)));
            assert!(!impatient.join().unwrap());
        }
        drop(release);
    });
}
