//! The CPUs and the memory that this process uses.

use crate::sys::Cpus;
use std::io;
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThread, GetProcessAffinityMask, SetProcessAffinityMask,
    SetThreadAffinityMask,
};

/// Keeps this thread, or the `whole_process`, to `cpus` of its processor group.
pub(crate) fn run_on(cpus: &Cpus, whole_process: bool) -> io::Result<()> {
    let (mut own, mut all) = (0, 0);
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

/// Tells how much of this process is in memory.
pub(crate) struct Resident;

impl Resident {
    pub(crate) fn open() -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn bytes(&self) -> u64 {
        let mut counters = PROCESS_MEMORY_COUNTERS::default();
        let size = size_of_val(&counters) as u32;
        // SAFETY: the call writes at most `size` bytes.
        unsafe { K32GetProcessMemoryInfo(GetCurrentProcess(), &mut counters, size) };
        counters.WorkingSetSize as u64
    }
}
