//! The CPUs and the memory that this process and its children use.

use super::object::check;
use super::{Resource, process};
use crate::sys::{Cpus, Usage};
use std::io;
use std::os::windows::io::AsRawHandle;
use std::time::Duration;
use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::ProcessStatus::{
    K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS_EX2,
};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThread, GetProcessAffinityMask, GetProcessTimes,
    SetProcessAffinityMask, SetThreadAffinityMask,
};

/// Keeps this thread, or the `whole_process`, to `cpus` of its processor group.
pub(crate) fn run_on(cpus: &Cpus, whole_process: bool) -> io::Result<()> {
    let mut own = 0;
    let mut all = 0;
    // SAFETY: the call writes two integers.
    unsafe { GetProcessAffinityMask(GetCurrentProcess(), &mut own, &mut all) };
    let usable = if whole_process { all } else { own };
    if let Some(cpu) = cpus.iter().find(|cpu| *cpu >= 64 || usable >> cpu & 1 == 0) {
        return Err(io::Error::other(format!("there is no CPU {cpu} that it may use")));
    }
    let mask = cpus.iter().fold(0, |mask, cpu| mask | 1 << cpu);
    // SAFETY: the calls take integers.
    let is_set = unsafe {
        if whole_process {
            SetProcessAffinityMask(GetCurrentProcess(), mask) != 0
        } else {
            SetThreadAffinityMask(GetCurrentThread(), mask) != 0
        }
    };
    if is_set { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The memory that a process has filled for itself.
pub(crate) struct Footprint(Resource);

impl Footprint {
    pub(crate) fn of(pid: u32) -> io::Result<Self> {
        process::open(pid).map(Self)
    }

    /// Its size, or zero once the process has ended.
    pub(crate) fn bytes(&self, _bound: u64) -> u64 {
        private_memory(&self.0).unwrap_or(0)
    }
}

/// Descendants are not looked for, since a job limits each of its processes.
pub(crate) fn descendants(_pid: u32) -> Vec<u32> {
    Vec::new()
}

/// What the child `pid` uses.
pub(crate) fn usage_of(pid: u32) -> Usage {
    let Ok(child) = process::open(pid) else { return Usage::default() };
    Usage { private_memory: private_memory(&child), cpu_time: cpu_time(&child) }
}

fn private_memory(child: &Resource) -> Option<u64> {
    let mut counters = PROCESS_MEMORY_COUNTERS_EX2::default();
    let size = size_of_val(&counters) as u32;
    let into = (&raw mut counters).cast();
    // SAFETY: the call writes at most `size` bytes.
    check(unsafe { K32GetProcessMemoryInfo(child.as_raw_handle(), into, size) }).ok()?;

    // Windows fills this field in since September 2023. Before that, the nearest figure is the
    // private memory that is committed, of which no more than the working set can be resident.
    let bytes = match counters.PrivateWorkingSetSize {
        0 => counters.PagefileUsage.min(counters.WorkingSetSize),
        bytes => bytes,
    };
    (bytes > 0).then_some(bytes as u64)
}

fn cpu_time(child: &Resource) -> Option<Duration> {
    let mut created = FILETIME::default();
    let mut exited = FILETIME::default();
    let mut kernel = FILETIME::default();
    let mut user = FILETIME::default();
    let child = child.as_raw_handle();
    // SAFETY: the call writes these four values.
    let status =
        unsafe { GetProcessTimes(child, &mut created, &mut exited, &mut kernel, &mut user) };
    check(status).ok()?;
    Some(duration(kernel) + duration(user))
}

/// A `FILETIME` counts in steps of 100 ns.
fn duration(time: FILETIME) -> Duration {
    let steps = u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_nanos(steps) * 100
}
