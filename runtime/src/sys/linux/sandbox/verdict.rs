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
    /// Let the call go on.
    Allow,
    /// Take note of the print, and let the call go on.
    Print,
    /// Let the call go on, unless the process has too many threads.
    Thread,
    /// Let the call go on if the process is a template that has been asked to fork.
    Fork,
    /// Let the call go on if the process has been connected to. A fork stays in its template's group until then,
    /// and so ends with the template.
    Group,
    /// Let the call go on if the process is still being built. With a pair of sockets or an epoll a worker could
    /// use up the user's quotas, but Tokio and a fork need them.
    SetUp,
    /// Send this signal in the worker's place, if the thread is of the same process.
    Signal { thread: i32, signal: i32 },
    /// Make a memory file in the worker's place.
    Memory,
    /// Fail the call, and have its name logged.
    Refuse(Errno),
    /// Fail the call in silence, since the C library or procworker knows another way.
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

/// The bits of a socket's type that are no flags.
const SOCKET_TYPE: i32 = 0xF;

/// The name of the call with this number.
pub(super) fn name_of(number: i32) -> Option<&'static str> {
    Some(Sysno::new(number.try_into().ok()?)?.name())
}

/// `is_own_process` says whether an id is that of the process of the calling `thread`.
pub(super) fn decide(
    name: Option<&str>,
    [first, second, ..]: [u64; 6],
    thread: u32,
    is_own_process: impl Fn(i32) -> bool,
) -> Verdict {
    let Some(name) = name else { return Verdict::Refuse(Errno::ENOSYS) };
    let flags = first & !(BOOKKEEPING as u64);
    // The kernel reads only 32 bits of the other arguments that are looked at here.
    let first = first as i32;
    let second = second as i32;
    let is_own_thread = first.cast_unsigned() == thread;
    // A pair for datagrams could send to any address.
    let is_connected = [libc::SOCK_STREAM, libc::SOCK_SEQPACKET].contains(&(second & SOCKET_TYPE));
    match name {
        "write" | "writev" => Verdict::Print,
        "clone" if flags == THREAD as u64 => Verdict::Thread,
        "clone" if flags == libc::SIGCHLD as u64 => Verdict::Fork,
        "fork" => Verdict::Fork,
        "setpgid" if first == 0 && second == 0 => Verdict::Group,
        "epoll_create" | "epoll_create1" => Verdict::SetUp,
        "socketpair" if first == libc::AF_UNIX && is_connected => Verdict::SetUp,
        "memfd_create" => Verdict::Memory,
        "sched_setaffinity" | "tkill" if is_own_thread => Verdict::Allow,
        "tkill" => Verdict::Signal { thread: first, signal: second },
        "kill" | "tgkill" | "rt_sigqueueinfo" | "rt_tgsigqueueinfo"
            if first > 0 && is_own_process(first) =>
        {
            Verdict::Allow
        }
        // The arguments of the first two lie in memory, where the filter cannot read them. The last two keep pages
        // that nothing would count.
        "clone3" | "openat2" | "kcmp" | "sendfile" | "splice" => Verdict::Decline(Errno::ENOSYS),
        // With any other error, glibc goes on to use a mutex that lends priority, and aborts.
        "futex" => Verdict::Refuse(Errno::ENOSYS),
        _ => Verdict::Refuse(Errno::EPERM),
    }
}

#[test]
fn a_clone_is_a_plain_thread_a_plain_fork_or_refused() {
    let of = |flags: i32| decide(Some("clone"), [flags.cast_unsigned().into(); 6], 7, |_| false);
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
