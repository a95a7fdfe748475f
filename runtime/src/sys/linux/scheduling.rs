//! The CPUs and the priority of a thread, which a new thread or process takes over.

use nix::libc::{self, c_int};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// How one thread is scheduled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scheduling {
    cpus: Option<CpuSet>,
    nice: c_int,
    policy: c_int,
    /// The one field of the kernel's `sched_param`.
    priority: c_int,
}

const THIS_THREAD: Pid = Pid::from_raw(0);

// musl's wrappers of the calls for a policy always fail, so those are made by number.
impl Scheduling {
    pub(crate) fn of_this_thread() -> Self {
        let mut priority = 0;
        // SAFETY: the calls take integers, and one writes an integer that is live.
        let (nice, policy) = unsafe {
            libc::syscall(libc::SYS_sched_getparam, 0, &raw mut priority);
            let policy = libc::syscall(libc::SYS_sched_getscheduler, 0) as c_int;
            (libc::getpriority(libc::PRIO_PROCESS, 0), policy)
        };
        Self { cpus: sched_getaffinity(THIS_THREAD).ok(), nice, policy, priority }
    }

    /// Gives this thread as much of it as the system allows. An ordinary user cannot raise a priority.
    pub(crate) fn adopt(&self) {
        self.cpus.inspect(|cpus| _ = sched_setaffinity(THIS_THREAD, cpus));
        // SAFETY: the calls take integers, and one reads an integer that is live.
        unsafe {
            libc::syscall(libc::SYS_sched_setscheduler, 0, self.policy, &raw const self.priority);
            libc::setpriority(libc::PRIO_PROCESS, 0, self.nice);
        }
    }
}
