//! Looks at processes and stops them, on Windows.

use crate::Death;
use procworker::Error;
use std::io::PipeWriter;
use std::os::windows::io::{AsRawHandle, FromRawHandle, IntoRawHandle, OwnedHandle};
use std::process::ExitStatus;
use windows_sys::Win32::Foundation::{HANDLE, WAIT_OBJECT_0};
use windows_sys::Win32::System::Console::{STD_ERROR_HANDLE, STD_OUTPUT_HANDLE, SetStdHandle};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, PROCESSENTRY32, Process32First, Process32Next, TH32CS_SNAPPROCESS,
};
use windows_sys::Win32::System::Threading::{
    OpenProcess, PROCESS_ALL_ACCESS, TerminateProcess, WaitForSingleObject,
};

/// A process that the test started. While this lives, no other gets its id.
#[derive(Debug)]
pub struct Target(OwnedHandle);

const KILLED: i32 = 137;
const INTERRUPTED: i32 = 0xC000_013A_u32.cast_signed();

#[link(name = "ntdll")]
unsafe extern "system" {
    safe fn NtSuspendProcess(process: HANDLE) -> i32;
    safe fn NtResumeProcess(process: HANDLE) -> i32;
}

impl Target {
    /// `None` if it is gone.
    pub fn open(pid: u32) -> Option<Self> {
        // SAFETY: the handle is new.
        unsafe {
            let process = OpenProcess(PROCESS_ALL_ACCESS, 0, pid);
            (!process.is_null()).then(|| Self(OwnedHandle::from_raw_handle(process)))
        }
    }

    /// As the task manager does.
    pub fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(self.0.as_raw_handle(), KILLED.cast_unsigned()) };
    }

    /// Stops all of its threads.
    pub fn freeze(&self) {
        NtSuspendProcess(self.0.as_raw_handle());
    }

    /// Undoes [`Self::freeze`].
    pub fn thaw(&self) {
        NtResumeProcess(self.0.as_raw_handle());
    }
}

/// Whether [`Target::freeze`] has taken effect. Here it has by the time that it returns.
pub fn is_frozen(_pid: u32) -> bool {
    true
}

/// Whether the process has ended. Windows has nothing to reap.
pub fn reaped(pid: u32) -> bool {
    ended(pid)
}

/// Whether the process has ended.
pub fn ended(pid: u32) -> bool {
    // SAFETY: the handle is open.
    let has_ended =
        |target: Target| unsafe { WaitForSingleObject(target.0.as_raw_handle(), 0) } == WAIT_OBJECT_0;
    Target::open(pid).is_none_or(has_ended)
}

/// Whether no process that this one started is running this program.
pub fn is_childless() -> bool {
    let mut entry =
        PROCESSENTRY32 { dwSize: size_of::<PROCESSENTRY32>() as u32, ..Default::default() };
    let mut all = Vec::new();
    // SAFETY: the handle is new, and the entry states its size.
    unsafe {
        let list = OwnedHandle::from_raw_handle(CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0));
        let mut found = Process32First(list.as_raw_handle(), &mut entry);
        while found != 0 {
            let file: Vec<_> = entry.szExeFile.into_iter().take_while(|&unit| unit != 0).collect();
            all.push((entry.th32ProcessID, entry.th32ParentProcessID, file));
            found = Process32Next(list.as_raw_handle(), &mut entry);
        }
    }
    let (own, _, file) = all.iter().find(|(pid, ..)| *pid == std::process::id()).unwrap();
    all.iter().all(|(pid, parent, other)| parent != own || other != file || ended(*pid))
}

/// The name that this worker has in lists of processes.
pub fn own_name() -> String {
    std::env::args().nth(1).unwrap()
}

/// Points stdout or stderr at a pipe.
pub fn redirect(stream: impl AsRawHandle + 'static, pipe: &PipeWriter) {
    let is_stdout = (&stream as &dyn std::any::Any).is::<std::io::Stdout>();
    let which = if is_stdout { STD_OUTPUT_HANDLE } else { STD_ERROR_HANDLE };
    // SAFETY: the handle is never closed.
    assert_ne!(unsafe { SetStdHandle(which, pipe.try_clone().unwrap().into_raw_handle()) }, 0);
}

/// Whether Ctrl-C ended a program that would not end by itself. Wine 8 gives that no code.
pub fn was_interrupted(status: ExitStatus) -> bool {
    matches!(status.code(), Some(INTERRUPTED | 0))
}

impl Death {
    /// `None` for any other error.
    pub fn of(error: &Error) -> Option<Self> {
        match error.exit_code().filter(|_| error.signal().is_none())? {
            KILLED => Some(Self::Kill),
            INTERRUPTED => Some(Self::Interrupt),
            code if code.cast_unsigned() == 0xC000_0005 => Some(Self::Segfault),
            code if code.cast_unsigned() == 0xC000_0409 => Some(Self::Abort),
            _ => None,
        }
    }
}

/// How an error words a segfault.
pub const SEGFAULT: &str = "STATUS_ACCESS_VIOLATION (invalid memory access)";
/// How an error words an abort.
pub const ABORT: &str = "aborted (0xc0000409)";
