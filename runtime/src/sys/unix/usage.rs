//! The memory and the CPU time that a child uses. POSIX has no call for the former.

use crate::sys::Usage;
use nix::unistd::Pid;

#[cfg(target_os = "linux")]
pub(super) use system::{is_own_procfs, total};

/// What the child `pid` uses. On Linux this walks the child's page tables, so hold no lock.
pub(crate) fn usage_of(pid: u32) -> Usage {
    match pid.try_into() {
        // To the system, zero means this process.
        Ok(pid @ 1..) => system::usage_of(Pid::from_raw(pid)),
        _ => Usage::default(),
    }
}

#[cfg(not(target_vendor = "apple"))]
mod system {
    use super::{Pid, Usage};
    use std::fs;
    use std::time::Duration;

    pub(super) fn usage_of(child: Pid) -> Usage {
        Usage { private_memory: private_memory(child), cpu_time: cpu_time(child) }
    }

    fn cpu_time(child: Pid) -> Option<Duration> {
        let clock = nix::time::clock_getcpuclockid(child).ok()?;
        clock.now().ok().map(Duration::from)
    }

    /// FreeBSD counts the pages of each memory object, and not which of them are shared.
    fn private_memory(child: Pid) -> Option<u64> {
        if !cfg!(target_os = "linux") || !is_own_procfs() {
            return None;
        }
        if let Ok(rollup) = fs::read(format!("/proc/{child}/smaps_rollup")) {
            return total(&rollup, &["Private_Clean:", "Private_Dirty:", "Private_Hugetlb:"]);
        }
        // gVisor and Linux before 4.14 have no rollup. gVisor also calls every page private, even
        // one of shared memory, so the pages that belong to no file are the nearest figure.
        let mappings = fs::read(format!("/proc/{child}/smaps")).ok()?;
        total(&mappings, &["Anonymous:"])
    }

    /// The `/proc` of another pid namespace would describe a stranger.
    pub(crate) fn is_own_procfs() -> bool {
        let own = std::process::id().to_string();
        fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == own.as_str())
    }

    /// Adds up the lines such as `Anonymous:  12 kB` that have one of the `names`, in bytes. A process
    /// that has ended has no such line.
    pub(crate) fn total(smaps: &[u8], names: &[&str]) -> Option<u64> {
        let mut total = None;
        // The path of a mapped file need not be UTF-8.
        for line in String::from_utf8_lossy(smaps).lines() {
            let mut words = line.split_whitespace();
            if words.next().is_some_and(|name| names.contains(&name)) {
                let kibibytes: u64 = words.next()?.parse().ok()?;
                *total.get_or_insert(0) += kibibytes * 1024;
            }
        }
        total
    }
}

#[cfg(target_vendor = "apple")]
mod system {
    use super::{Pid, Usage};
    use nix::libc;
    use std::time::Duration;
    use std::{mem, ptr};

    pub(super) fn usage_of(child: Pid) -> Usage {
        // SAFETY: the struct holds only integers.
        let mut info: libc::rusage_info_v0 = unsafe { mem::zeroed() };
        let into = (&raw mut info).cast();
        // SAFETY: whatever its type says, the call takes the address of the struct of that version.
        if unsafe { libc::proc_pid_rusage(child.as_raw(), libc::RUSAGE_INFO_V0, into) } != 0 {
            return Usage::default();
        }
        // The footprint is what macOS charges to the process alone. It includes compressed pages.
        let private_memory = Some(info.ri_phys_footprint);
        let cpu_time = duration(info.ri_user_time + info.ri_system_time);
        Usage { private_memory, cpu_time }
    }

    /// The kernel counts in ticks of the hardware's timer. Under Rosetta, `mach_timebase_info` gives
    /// the rate of an Intel machine instead of that one's.
    fn duration(ticks: u64) -> Option<Duration> {
        let mut per_second = 0u64;
        let mut size = size_of_val(&per_second);
        let name = c"hw.tbfrequency".as_ptr();
        let into = (&raw mut per_second).cast();
        // SAFETY: the name ends with a NUL, and the call writes at most `size` bytes.
        if unsafe { libc::sysctlbyname(name, into, &mut size, ptr::null_mut(), 0) } != 0 {
            return None;
        }
        let nanos = (u128::from(ticks) * 1_000_000_000).checked_div(per_second.into())?;
        nanos.try_into().ok().map(Duration::from_nanos)
    }
}
