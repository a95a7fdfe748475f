//! What the POSIX back end does in a way of its own.

use crate::risky::*;
use procworker::Func;
use std::hint::black_box;

#[test]
fn the_stack_is_the_main_threads_while_other_threads_run() {
    let worker = risky();
    let start = Func::new(|()| drop(std::thread::spawn(|| while black_box(true) {})));
    worker.run(start).unwrap();
    let _call = worker.stuck();
    for _ in 0..20 {
        assert_has(worker.handle().stack_trace().unwrap(), "tell_and_hang");
    }
    worker.handle().kill();
}

#[cfg(target_os = "linux")]
#[test]
fn a_program_whose_file_is_gone_is_told_so_and_runs_no_other() {
    let scratch = Scratch::new("replaced");
    let link = scratch.0.join("program");
    std::fs::hard_link(crate::fixtures::BUILT.join("fixture-program"), &link).unwrap();
    let report = crate::fixtures::run(std::process::Command::new(&link).arg("replace"));
    assert_has(report, "was replaced or removed since it started");
}

#[cfg(target_os = "linux")]
#[test]
fn a_shared_library_is_told_that_it_cannot_start_processes() {
    let scratch = crate::fixtures::install_plugin("refused");
    let report = crate::fixtures::run(crate::fixtures::c_host(&scratch).arg("every-kind"));
    assert_has(report, "Spawn: Doubler could not start: procworker is in a shared library");
}

#[cfg(target_os = "linux")]
#[test]
fn a_request_for_a_stack_is_answered_although_it_names_no_sender() {
    let worker = risky();
    let take_as_macos_delivers_it = Func::new(|()| {
        // SAFETY: the set and the information are filled before they are used.
        unsafe {
            let mut request: libc::sigset_t = std::mem::zeroed();
            libc::sigaddset(&mut request, libc::SIGURG);
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::sigwaitinfo(&request, &mut info);
            info = std::mem::zeroed();
            info.si_signo = libc::SIGURG;
            libc::syscall(libc::SYS_rt_sigqueueinfo, libc::getpid(), libc::SIGURG, &info);
        }
        unblock_once_pending(libc::SIGURG);
    });
    worker.run(Func::new(|()| block_all_signals())).unwrap();
    let call = worker.send().run(take_as_macos_delivers_it);
    assert_has(worker.handle().stack_trace().unwrap(), "unblock_once_pending");
    call.recv().unwrap();
}

/// On macOS, the ends that wait in a channel are shut down once its receiver has no anchor.
#[cfg(target_os = "linux")]
#[test]
fn a_receiver_keeps_its_anchor_while_it_waits_in_a_message() {
    use procworker_tests::{count, isolated};
    isolated(|()| {
        let worker = risky();
        let _running = worker.stuck();
        let (_sender, receiver) = procworker::channel::<u8>().unwrap();
        let before = count("fd");
        let _waiting = worker.send().run(Func::with(receiver, |_, ()| ()));
        assert_eq!(count("fd"), before);
        worker.handle().kill();
    });
}
