//! What `/proc` tells of a process. Each answer has a safe default for when it is out of reach.

use super::relaunch::is_under_valgrind;
use crate::sys::unix::signal::TRACE;
use crate::sys::unix::usage::is_own_procfs;
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// Asks the main thread for its stack. False if it is frozen, or cannot get the signal.
pub(in crate::sys) fn request_stack(worker: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{worker}/status"));
    let status = status.ok().filter(|_| is_own_procfs()).unwrap_or_default();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let in_mask = |name| {
        let mask = field(name).and_then(|hex| u128::from_str_radix(hex, 16).ok());
        mask.map(|mask| mask >> (TRACE - 1) & 1 == 1)
    };
    let state = field("State:").unwrap_or_default();
    let frozen = state.starts_with(['T', 't']);
    // A thread that is awake may be blocking signals just for a moment, to start a thread or a
    // process. valgrind blocks them while it runs the program, and looks for them now and then.
    let blocked =
        state.starts_with('S') && in_mask("SigBlk:") == Some(true) && !is_under_valgrind();
    if frozen || blocked || in_mask("SigCgt:") == Some(false) {
        return false;
    }
    // SAFETY: the call takes three integers. musl, and glibc before 2.30, have no wrapper for it.
    unsafe { libc::syscall(libc::SYS_tgkill, worker.as_raw(), worker.as_raw(), TRACE) == 0 }
}

/// The number in the line of a thread's status that has this `name`, such as `PPid:`.
pub(super) fn number_in_status(thread: u32, name: &str) -> Option<u32> {
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    // The kernel escapes a line break in the thread's name, so that cannot forge a line.
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
}

/// Whether the kernel has begun to take the process apart, or has done so.
pub(crate) fn is_exiting(pid: u32) -> bool {
    const PF_EXITING: u64 = 4;
    match Stat::of(pid) {
        Some(stat) => stat.flags & PF_EXITING != 0,
        None => is_gone(pid),
    }
}

fn is_gone(pid: u32) -> bool {
    // To `kill`, a number that is not positive means a group.
    let target = pid.try_into().ok().filter(|pid| *pid > 0).map(Pid::from_raw);
    target.is_none_or(|target| kill(target, None) == Err(Errno::ESRCH))
}

/// When the process began, in any unit; zero if that cannot be learned. `None` once it has ended.
pub(crate) fn start_time(pid: u32) -> Option<u64> {
    if is_gone(pid) {
        return None;
    }
    match Stat::of(pid) {
        Some(Stat { is_zombie: true, threads: ..=1, .. }) => None,
        stat => Some(stat.map_or(0, |stat| stat.start_time)),
    }
}

/// The status of a process that nobody has reaped yet. A clean exit looks like one that may not be read.
pub(super) fn status_of_zombie(pid: Pid) -> Option<ExitStatus> {
    let stat =
        Stat::of(pid.as_raw() as u32).filter(|stat| stat.is_zombie && stat.exit_status != 0)?;
    Some(ExitStatus::from_raw(stat.exit_status as i32))
}

/// A number for the namespace that this process's id is from; zero if that cannot be learned.
pub(crate) fn pid_namespace() -> u64 {
    /// Linux numbers its namespaces from about here. gVisor makes up a low number for each process.
    const LOWEST: u64 = 0xEF00_0000;
    let number = fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino());
    if number < LOWEST { 0 } else { number }
}

/// Some fields of the main thread's `stat`.
struct Stat {
    is_zombie: bool,
    flags: u64,
    threads: u64,
    start_time: u64,
    exit_status: u64,
}

impl Stat {
    fn of(pid: u32) -> Option<Self> {
        if !is_own_procfs() {
            return None;
        }
        // QEMU makes up the `/proc/PID/stat` of the process that it emulates, but not this one.
        let stat = fs::read(format!("/proc/{pid}/task/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split_whitespace().collect();
        let number = |index: usize| fields.get(index)?.parse().ok();
        let is_zombie = matches!(*fields.first()?, "Z" | "X");
        Some(Self {
            is_zombie,
            flags: number(6)?,
            threads: number(17)?,
            start_time: number(19)?,
            exit_status: number(49).unwrap_or(0),
        })
    }
}
