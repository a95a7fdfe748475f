//! The CPUs and the priority of a thread, which a new thread or process takes over.

use crate::sys::Cpus;
use nix::libc::{self, c_int};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use std::{fs, io};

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
        // SAFETY: the call writes one integer, which is live.
        unsafe { libc::syscall(libc::SYS_sched_getparam, 0, &raw mut priority) };
        // SAFETY: the call takes an integer.
        let policy = unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) } as c_int;
        // SAFETY: the call takes two integers.
        let nice = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
        Self { cpus: sched_getaffinity(THIS_THREAD).ok(), nice, policy, priority }
    }

    /// Schedules this thread in the same way, as far as the system allows. An ordinary user cannot raise a
    /// priority.
    pub(crate) fn adopt(&self) {
        if let Some(cpus) = &self.cpus {
            let _ = sched_setaffinity(THIS_THREAD, cpus);
        }
        // SAFETY: the calls take integers, and one reads an integer that is live.
        unsafe {
            libc::syscall(libc::SYS_sched_setscheduler, 0, self.policy, &raw const self.priority);
            libc::setpriority(libc::PRIO_PROCESS, 0, self.nice);
        }
    }
}

/// Keeps this thread, or the `whole_process`, and all that it starts to `cpus`.
pub(crate) fn run_on(cpus: &Cpus, whole_process: bool) -> io::Result<()> {
    let mut set = CpuSet::new();
    for cpu in cpus.iter() {
        set.set(cpu)?;
    }
    // The kernel leaves out in silence the CPUs that it cannot give, unless that is all of them.
    let given = sched_setaffinity(THIS_THREAD, &set).and_then(|()| sched_getaffinity(THIS_THREAD));
    let is_given = |cpu| given.and_then(|given| given.is_set(cpu)) == Ok(true);
    if let Some(cpu) = cpus.iter().find(|&cpu| !is_given(cpu)) {
        return Err(io::Error::other(format!("there is no CPU {cpu} that it may use")));
    }
    // A library's initializer may have started threads.
    if whole_process && let Ok(threads) = fs::read_dir("/proc/self/task") {
        for thread in threads.flatten() {
            if let Ok(id) = thread.file_name().to_string_lossy().parse() {
                let _ = sched_setaffinity(Pid::from_raw(id), &set);
            }
        }
    }
    Ok(())
}
