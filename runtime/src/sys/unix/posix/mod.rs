//! What `linux/` does, from calls that macOS and FreeBSD have too.

mod descriptors;
mod memory;
mod reactor;
mod relaunch;
mod tether;

pub(super) use descriptors::{
    Anchor, RECEIVING, close_on_exec, is_duplicate, message_sockets, pipe_capacity,
};
pub(crate) use memory::prefer_huge_pages;
pub(super) use memory::{LARGEST_MEMORY, MEMORY_GROWS, create_memory, hide_from_forks};
pub(crate) use reactor::Reactor;
pub(in crate::sys) use relaunch::library_has_moved;
pub(super) use relaunch::{is_privileged, library_identity, relaunch};
pub(super) use relaunch::{remember_program, undo_preload};
pub(crate) use tether::Doorbell;
pub(super) use tether::{Tether, apply, control_socket};

use super::signal::TRACE;
use super::thread::pthread_self;
use nix::errno::Errno;
use nix::libc::{self, c_int, siginfo_t};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// How long after others have seen a process's sockets close [`is_exiting`] may still be false.
pub(crate) const EXIT_LAG: Duration = Duration::from_millis(100);

/// The directory that has an entry for each descriptor of this process.
#[cfg(feature = "net")]
pub(super) const DESCRIPTORS: &str = "/dev/fd";

/// Whether the signal was sent. Nothing says whether the worker can take it.
pub(super) fn request_stack(worker: Pid) -> bool {
    // SAFETY: the call takes two integers.
    unsafe { libc::kill(worker.as_raw(), TRACE) == 0 }
}

/// In the handler: whether this thread is to give its stack. Any thread may get a signal that was
/// sent to the process, and passes it on to `main`.
pub(super) fn takes_stack_request(info: &siginfo_t, main: usize) -> bool {
    static PASSED_ON: AtomicBool = AtomicBool::new(false);
    // SAFETY: the field is an integer, whoever sent the signal.
    let sender = unsafe { info.si_pid() };
    // macOS names no sender for a signal that was blocked when it was sent.
    let is_parents = [Pid::parent().as_raw(), 0].contains(&sender);
    if pthread_self() == main {
        return PASSED_ON.swap(false, SeqCst) || is_parents;
    }
    if is_parents {
        PASSED_ON.store(true, SeqCst);
        // SAFETY: a worker's main thread never ends.
        unsafe { libc::pthread_kill(main as _, TRACE) };
    }
    false
}

/// Signals that a program is unlikely to want, best first. macOS has no real-time signals.
pub(super) fn spare_signals() -> impl Iterator<Item = c_int> {
    [libc::SIGVTALRM, libc::SIGPROF, libc::SIGUSR2].into_iter()
}

/// When the process began, in any unit; zero if that cannot be learned. `None` once it has been reaped.
pub(crate) fn start_time(pid: u32) -> Option<u64> {
    let pid = Pid::from_raw(pid.try_into().ok().filter(|pid| *pid > 0)?);
    (kill(pid, None) != Err(Errno::ESRCH)).then(|| recorded_start(pid))
}

#[cfg(target_vendor = "apple")]
fn recorded_start(pid: Pid) -> u64 {
    const SIZE: c_int = size_of::<libc::proc_bsdinfo>() as c_int;
    // SAFETY: the struct holds only integers. The call writes at most `SIZE` bytes, or none.
    let info = unsafe {
        let mut info: libc::proc_bsdinfo = std::mem::zeroed();
        libc::proc_pidinfo(pid.as_raw(), libc::PROC_PIDTBSDINFO, 0, (&raw mut info).cast(), SIZE);
        info
    };
    info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec
}

/// FreeBSD's figure moves when the clock is set, which would make a living process look like another.
#[cfg(not(target_vendor = "apple"))]
fn recorded_start(_: Pid) -> u64 {
    0
}

/// POSIX has no call for it, and macOS none at all.
pub(crate) fn run_on(_: &crate::sys::Cpus, _whole_process: bool) -> std::io::Result<()> {
    Err(std::io::Error::other("only Linux and Windows have it"))
}

/// Every process has its id from the same set.
pub(crate) fn pid_namespace() -> u64 {
    0
}

/// Whether a child is known to be on its way out, which here means that it has ended.
pub(crate) fn is_exiting(pid: u32) -> bool {
    // SAFETY: zeroes are a valid `siginfo_t`, and say "no child" if `waitid` leaves them.
    unsafe {
        let mut info: siginfo_t = std::mem::zeroed();
        let peek = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        libc::waitid(libc::P_PID, pid as _, &mut info, peek) != 0
            || [libc::CLD_EXITED, libc::CLD_KILLED, libc::CLD_DUMPED].contains(&info.si_code)
    }
}
