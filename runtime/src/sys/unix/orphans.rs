//! Reaps the processes that die with a worker, in a program that adopts them.
//!
//! A process whose parent has ended goes to PID 1, or to the nearest subreaper. If that is this
//! program, what is killed with a worker stays a zombie until it is reaped here. It is told from the
//! program's own children by its process group, and by a mark that it has inherited from the worker.
//!
//! The workers of a worker lead groups of their own. So each worker reports the groups that begin and
//! end below it, and passes on such reports.

use super::thread::{self, Role};
use super::{retry, send_report};
use crate::deadline::Deadline;
use crate::sys::report::Tag;
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::killpg;
use nix::unistd::Pid;
use std::time::Duration;
use std::{io, mem};

/// The process groups that end with one worker: its own, and then each after that of its parent.
#[derive(Debug, Default)]
pub(super) struct Groups(Vec<Pid>);

/// A report is a list of these: a group's number when it begins, and the negative when it is killed.
type Change = i32;

impl Groups {
    /// For a worker that has just been spawned, and has started nothing yet.
    pub(super) fn of(worker: Pid) -> Self {
        system::mark(worker);
        report(&[worker.as_raw()]);
        Self(vec![worker])
    }

    /// Takes in the body of the worker's [`Tag::Groups`].
    pub(super) fn follow(&mut self, body: &[u8]) {
        let mut ended = Vec::new();
        for change in body.chunks_exact(size_of::<Change>()).map(bytemuck::pod_read_unaligned) {
            let group = Pid::from_raw(Change::wrapping_abs(change));
            if change > 0 {
                report(&[change]);
                self.0.push(group);
            } else if let Some(index) = self.0.iter().rposition(|known| *known == group) {
                ended.push(self.0.remove(index));
            }
        }
        reap(ended);
    }

    /// Call it once the worker has been reaped, and its group killed. It does not block.
    pub(super) fn end(&mut self) {
        reap(mem::take(&mut self.0));
    }
}

fn report(changes: &[Change]) {
    for changes in changes.chunks(1024) {
        send_report(&Tag::Groups.with(bytemuck::cast_slice(changes)));
    }
}

fn reap(groups: Vec<Pid>) {
    report(&Vec::from_iter(groups.iter().map(|group| -group.as_raw())));
    if groups.iter().copied().any(has_members) && system::adopts_orphans() {
        // A process may take any time to die.
        let reap_all = move || {
            for group in groups {
                reap_group(group);
            }
        };
        let _ = thread::spawn("procworker-reap", Role::Background, reap_all);
    }
}

fn has_members(group: Pid) -> bool {
    killpg(group, None) != Err(Errno::ESRCH)
}

/// Reaps the members of `group` as they become children of this process.
///
/// One whose parent is still dying is not ours yet, and nothing tells us when it is. The pauses are too
/// short for the group's number to come round again.
fn reap_group(group: Pid) {
    const PAUSE: Duration = Duration::from_millis(5);
    let deadline = Deadline::after(Duration::from_secs(5));
    loop {
        reap_children_in(group);
        if !has_members(group) || deadline.has_passed() {
            return;
        }
        std::thread::sleep(PAUSE);
    }
}

/// Blocks until no child is left in `group`.
fn reap_children_in(group: Pid) {
    const LONGEST_PAUSE: Duration = Duration::from_secs(30);
    let mut pause = Duration::from_millis(1);
    while let Ok(child) = wait_for_end(group) {
        if system::is_marked(child) {
            // SAFETY: a null status is allowed.
            unsafe { libc::waitpid(child.as_raw(), std::ptr::null_mut(), libc::WNOHANG) };
        } else if pause < LONGEST_PAUSE {
            // The program has put a child of its own in the group. That hides the others until the
            // program has reaped it.
            std::thread::sleep(pause);
            pause *= 2;
        } else {
            return;
        }
    }
}

/// Blocks until a child in `group` has ended, and leaves it as it is. An error if no child is in the group.
fn wait_for_end(group: Pid) -> io::Result<Pid> {
    // SAFETY: zeroes are a valid `siginfo_t`.
    let mut info: libc::siginfo_t = unsafe { mem::zeroed() };
    let flags = libc::WEXITED | libc::WNOWAIT;
    let group = group.as_raw() as libc::id_t;
    // SAFETY: `info` is live and writable.
    retry(|| Errno::result(unsafe { libc::waitid(libc::P_PGID, group, &mut info, flags) }))?;
    // SAFETY: `waitid` sets this field, or leaves it zero.
    Ok(Pid::from_raw(unsafe { info.si_pid() }))
}

/// The mark is a limit on file locks that is one lower than the parent's. Linux has not enforced that
/// limit since 2.4, each process inherits it, and even a zombie shows it.
#[cfg(target_os = "linux")]
mod system {
    use super::{Pid, libc};
    use std::ptr;

    pub(super) fn adopts_orphans() -> bool {
        #[cfg(not(procworker_posix))]
        if crate::sys::fork::has_adopted() {
            return true;
        }
        std::process::id() == 1 || nix::sys::prctl::get_child_subreaper().unwrap_or(false)
    }

    pub(super) fn mark(worker: Pid) {
        let Some(own) = limit_of(Pid::this()) else { return };
        let lower = libc::rlimit { rlim_cur: own.rlim_cur.saturating_sub(1), ..own };
        // SAFETY: the call reads one `rlimit`.
        unsafe { libc::prlimit(worker.as_raw(), libc::RLIMIT_LOCKS, &lower, ptr::null_mut()) };
    }

    /// The limit of another user's process cannot be read, so such a process is judged by its group alone.
    pub(super) fn is_marked(child: Pid) -> bool {
        let limits = limit_of(child).zip(limit_of(Pid::this()));
        limits.is_none_or(|(theirs, own)| theirs.rlim_cur < own.rlim_cur)
    }

    fn limit_of(process: Pid) -> Option<libc::rlimit> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call writes one `rlimit`.
        let code =
            unsafe { libc::prlimit(process.as_raw(), libc::RLIMIT_LOCKS, ptr::null(), &mut limit) };
        (code == 0).then_some(limit)
    }
}

/// These systems have nothing to mark a process with, so it is judged by its group alone.
#[cfg(not(target_os = "linux"))]
mod system {
    use super::Pid;

    #[cfg(target_os = "freebsd")]
    pub(super) fn adopts_orphans() -> bool {
        use nix::libc;
        const REAPER_STATUS_OWNED: u32 = 1;
        // This is a `procctl_reaper_status`, which begins with its flags.
        let mut status = [0u32; 20];
        let own = Pid::this().as_raw().into();
        let into = status.as_mut_ptr().cast();
        // SAFETY: the call writes one such struct.
        let code = unsafe { libc::procctl(libc::P_PID, own, libc::PROC_REAP_STATUS, into) };
        code == 0 && status[0] & REAPER_STATUS_OWNED != 0
    }

    /// On macOS only launchd adopts orphans.
    #[cfg(target_vendor = "apple")]
    pub(super) fn adopts_orphans() -> bool {
        false
    }

    pub(super) fn mark(_worker: Pid) {}

    pub(super) fn is_marked(_child: Pid) -> bool {
        true
    }
}
