//! Decides a system call that the filter has not let through.
//!
//! It goes only by the caller's id and by the values in its registers, which no other thread can change before
//! the call goes on.

use nix::errno::Errno;
use nix::libc;
use syscalls::Sysno;

/// What the broker is to do with a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// To let it go on.
    Allow,
    /// The same, once it has taken note of the print.
    Print,
    /// The same, unless the process has too many threads.
    Thread,
    /// The same, if the process is a template that has been asked to fork.
    Fork,
    /// To make a memory file in its place.
    Memory,
    /// To fail it, and have its name logged.
    Refuse(Errno),
    /// To fail it, where the C library or procworker knows another way.
    Decline(Errno),
}

/// What a thread must share with its process, so that none has memory, descriptors or handlers of its own.
const THREAD: i32 =
    libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
/// What the C libraries add to that, and to a fork.
const BOOKKEEPING: i32 = libc::CLONE_SYSVSEM
    | libc::CLONE_SETTLS
    | libc::CLONE_DETACHED
    | libc::CLONE_PARENT_SETTID
    | libc::CLONE_CHILD_SETTID
    | libc::CLONE_CHILD_CLEARTID;

/// The name of the call with this number.
pub(super) fn name_of(number: i32) -> Option<&'static str> {
    Some(Sysno::new(number.try_into().ok()?)?.name())
}

/// `first` is the call's first argument, and `is_own_process` says whether an id is that of the caller's.
pub(super) fn decide(
    name: Option<&str>,
    first: u64,
    thread: u32,
    is_own_process: impl Fn(i32) -> bool,
) -> Verdict {
    let flags = first & !(BOOKKEEPING as u64);
    // The kernel reads no more of an id than this.
    let id = first as i32;
    match name {
        Some("write" | "writev") => Verdict::Print,
        Some("clone") if flags == THREAD as u64 => Verdict::Thread,
        Some("clone") if flags == libc::SIGCHLD as u64 => Verdict::Fork,
        Some("fork") => Verdict::Fork,
        Some("memfd_create") => Verdict::Memory,
        Some("tkill") if id.cast_unsigned() == thread => Verdict::Allow,
        // A template kills the group of each fork that ends, in which there is no other process here.
        Some("kill") if id < -1 => Verdict::Decline(Errno::EPERM),
        Some("kill" | "tgkill" | "rt_sigqueueinfo" | "rt_tgsigqueueinfo")
            if id > 0 && is_own_process(id) =>
        {
            Verdict::Allow
        }
        // The arguments of the first two lie in memory, where the filter cannot read them.
        Some("clone3" | "openat2" | "kcmp") => Verdict::Decline(Errno::ENOSYS),
        Some(_) => Verdict::Refuse(Errno::EPERM),
        None => Verdict::Refuse(Errno::ENOSYS),
    }
}

#[test]
fn a_clone_is_a_plain_thread_a_plain_fork_or_refused() {
    let of = |flags: i32| decide(Some("clone"), u64::from(flags.cast_unsigned()), 7, |_| false);
    assert_eq!(of(THREAD | BOOKKEEPING), Verdict::Thread);
    assert_eq!(of(libc::SIGCHLD | libc::CLONE_CHILD_SETTID), Verdict::Fork);
    let others = [
        THREAD & !libc::CLONE_FILES,
        THREAD | libc::CLONE_NEWNET,
        libc::SIGCHLD | libc::CLONE_VM | libc::CLONE_VFORK,
        libc::SIGCHLD | libc::CLONE_NEWUSER,
        libc::SIGCHLD | libc::CLONE_PARENT,
    ];
    assert_eq!(others.map(of), [Verdict::Refuse(Errno::EPERM); 5]);
}
