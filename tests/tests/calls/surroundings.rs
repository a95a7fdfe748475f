//! What a worker finds around it in its process.

use crate::ledger::*;

#[test]
fn a_worker_has_its_name_and_no_marker() {
    let ledger = LedgerProxy::new().name("the accounts").spawn().unwrap();
    assert_eq!(ledger.surroundings().unwrap(), ("the accounts".into(), vec![]));
}

#[cfg(target_os = "linux")]
#[test]
fn a_worker_runs_on_its_main_thread() {
    procworker_tests::isolated(|()| {
        // SAFETY: `gettid` has no preconditions.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) };
        assert_eq!(thread, libc::c_long::from(std::process::id()));
    });
}
