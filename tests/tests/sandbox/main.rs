//! Workers in a sandbox. Each test aims only at files, sockets and processes that it has made.
//!
//! What a worker does by breaking the protocol is tested beside the link, in `runtime/src/launch/confined`.
#![deny(warnings)]

#[cfg(all(target_os = "linux", not(procworker_posix)))]
mod confinement;
#[cfg(all(target_os = "linux", not(procworker_posix)))]
mod features;
#[cfg(all(target_os = "linux", not(procworker_posix)))]
mod libraries;
#[cfg(all(target_os = "linux", not(procworker_posix)))]
mod limits;
#[cfg(all(target_os = "linux", not(procworker_posix)))]
mod probe;

use procworker::{ErrorKind, Sandbox, Spec, worker};
use procworker_tests::*;

#[worker]
struct Idle;

#[worker]
impl Idle {
    pub fn rest(&self) {}
}

#[test]
fn it_never_runs_with_less() {
    let spec = Spec::from_fn((), |()| Idle);
    expect(
        spec.clone().sandbox(Sandbox::new()).in_thread().spawn(),
        ErrorKind::Config,
        "needs a process",
    );
    let refusals = [
        (Sandbox::new().read("/no/such/folder"), "/no/such/folder"),
        (Sandbox::new().allow_syscalls([-1]), "-1, which is no system call"),
        (Sandbox::new().__landlock_abi(0), "Landlock"),
    ];
    for (sandbox, words) in refusals {
        let words = if CAN_FORK { words } else { "needs Linux" };
        let spec = spec.clone().sandbox(sandbox);
        expect(spec.spawn(), ErrorKind::Config, words);
        expect(spec.template().spawn(), ErrorKind::Config, words);
    }
}
