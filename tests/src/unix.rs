//! Looks at processes and signals them, on Unix.

use crate::Death;
use procworker::Error;
use std::io::PipeWriter;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::process::{Command, ExitStatus};

/// A process that the test started. Where the system allows, a later one with its id is not hit.
#[derive(Debug)]
pub struct Target(i32, Option<OwnedFd>);

impl Target {
    /// `None` if it is gone.
    pub fn open(pid: u32) -> Option<Self> {
        #[cfg(target_os = "linux")]
        // SAFETY: the call takes two integers.
        let fd = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) } as i32;
        #[cfg(not(target_os = "linux"))]
        let fd = -1;
        // SAFETY: the descriptor is new.
        let pidfd = (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd) });
        Some(Self(pid.cast_signed(), pidfd)).filter(|target| target.signal(0))
    }

    /// As the kernel does when memory runs out.
    pub fn kill(&self) {
        self.signal(libc::SIGKILL);
    }

    /// Stops all of its threads, soon.
    pub fn freeze(&self) {
        self.signal(libc::SIGSTOP);
    }

    /// Undoes [`Self::freeze`].
    pub fn thaw(&self) {
        self.signal(libc::SIGCONT);
    }

    fn signal(&self, signal: i32) -> bool {
        // SAFETY: the calls take integers, and a null pointer that stands for the usual information.
        unsafe {
            match &self.1 {
                #[cfg(target_os = "linux")]
                Some(fd) => {
                    libc::syscall(libc::SYS_pidfd_send_signal, fd.as_raw_fd(), signal, 0usize, 0)
                        == 0
                }
                _ => libc::kill(self.0, signal) == 0,
            }
        }
    }
}

/// Sends a signal to a process that the test started.
#[track_caller]
pub fn signal(pid: u32, signal: i32) {
    assert!(Target(pid.cast_signed(), None).signal(signal));
}

/// The state letter of a process, such as `S`, `T` or `Z`. `None` once it has been reaped.
pub fn process_state(pid: u32) -> Option<char> {
    if cfg!(target_os = "linux") {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        return stat.rsplit_once(") ")?.1.chars().next();
    }
    let listed = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap();
    listed.stdout.trim_ascii().first().map(|&letter| letter.into())
}

/// Whether [`Target::freeze`] has taken effect.
pub fn is_frozen(pid: u32) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let mut ids =
        threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok()).chain([pid]);
    ids.all(|id| process_state(id) == Some('T'))
}

/// Whether the process has ended and been reaped.
pub fn reaped(pid: u32) -> bool {
    process_state(pid).is_none()
}

/// Whether the process has ended. Whoever adopted it may not have reaped it yet.
pub fn ended(pid: u32) -> bool {
    matches!(process_state(pid), None | Some('Z' | 'X'))
}

/// Whether this process has no child, living or unreaped.
pub fn is_childless() -> bool {
    // It reaps none, or to ask again would hide a zombie.
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: zeroes are a valid `siginfo_t`, and the call writes one.
    unsafe { libc::waitid(libc::P_ALL, 0, &mut std::mem::zeroed(), flags) == -1 }
}

/// Makes this process the parent of its orphaned descendants, as PID 1 is.
#[cfg(target_os = "linux")]
pub fn adopt_orphans() {
    // SAFETY: the call takes integers.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1usize) }, 0);
}

/// How many entries a directory of `/proc/self` has, such as `fd` or `task`.
#[cfg(target_os = "linux")]
pub fn count(directory: &str) -> usize {
    std::fs::read_dir(format!("/proc/self/{directory}")).unwrap().count()
}

/// How many descriptors a worker process costs its parent.
pub const DESCRIPTORS: usize = if cfg!(procworker_posix) { 4 } else { 3 };

/// The name that this worker has in lists of processes.
pub fn own_name() -> String {
    if cfg!(all(target_os = "linux", not(procworker_posix))) {
        return std::fs::read_to_string("/proc/self/comm").unwrap().trim_end().into();
    }
    std::env::args().next().unwrap()
}

/// Points stdout or stderr at a pipe.
pub fn redirect(stream: impl AsFd, pipe: &PipeWriter) {
    // SAFETY: both descriptors are open, and stay so.
    assert!(unsafe { libc::dup2(pipe.as_raw_fd(), stream.as_fd().as_raw_fd()) } >= 0);
}

/// Whether Ctrl-C ended a program.
pub fn was_interrupted(status: ExitStatus) -> bool {
    std::os::unix::process::ExitStatusExt::signal(&status) == Some(libc::SIGINT)
}

impl Death {
    /// `None` for any other error.
    pub fn of(error: &Error) -> Option<Self> {
        match (error.signal()?, error.exit_code()) {
            (libc::SIGSEGV, None) => Some(Self::Segfault),
            (libc::SIGABRT, None) => Some(Self::Abort),
            (libc::SIGKILL, None) => Some(Self::Kill),
            (libc::SIGINT, None) => Some(Self::Interrupt),
            _ => None,
        }
    }
}

/// How an error words a segfault.
pub const SEGFAULT: &str = "SIGSEGV (invalid memory access)";
/// How an error words an abort.
pub const ABORT: &str = "SIGABRT (aborted)";

/// Sets how many descriptors a process of the test's may have, up to 1,024.
#[cfg(target_os = "linux")]
pub fn allow_descriptors(pid: u32, count: libc::rlim_t) {
    let limit = libc::rlimit { rlim_cur: count, rlim_max: 1024 };
    // SAFETY: the limit is a valid `rlimit`, and the process is the test's own.
    let set = unsafe {
        libc::prlimit(pid.cast_signed(), libc::RLIMIT_NOFILE, &limit, std::ptr::null_mut())
    };
    assert_eq!(set, 0);
}

/// A field of the `status` file in a directory of `/proc`.
#[cfg(target_os = "linux")]
pub fn status_field(process: impl AsRef<std::path::Path>, field: &str) -> String {
    let status =
        std::fs::read_to_string(std::path::Path::new("/proc").join(process).join("status"))
            .unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().trim().into()
}

/// Waits until the threads of this process that have this name all sleep.
#[cfg(target_os = "linux")]
pub fn await_sleep_of(name: &str) {
    crate::eventually("the thread sleeps", || {
        // Other threads may end meanwhile.
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let stats =
            threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok());
        let state = |stat: String| stat.split_once(&format!("({name}) "))?.1.chars().next();
        let mut states = stats.filter_map(state).peekable();
        states.peek().is_some() && states.all(|state| state == 'S')
    });
}
