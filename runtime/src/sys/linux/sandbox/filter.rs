//! The seccomp filter: the system calls that a worker makes without asking the broker.
//!
//! Calls go by name, since some exist on only one of the two architectures.

use crate::sys::Policy;
use nix::libc::{self, c_int};
use seccompiler::{BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp};
use seccompiler::{SeccompCondition, SeccompFilter, SeccompRule};
use std::collections::BTreeMap;
use syscalls::Sysno;

/// These are harmless with any arguments.
const ALWAYS: &[&str] = &[
    // Memory.
    "brk madvise membarrier mincore mprotect mremap msync munmap",
    // Threads. To start one is for the broker.
    "arch_prctl exit exit_group getcpu rseq sched_get_priority_max sched_get_priority_min \
     sched_getaffinity sched_getparam sched_getscheduler sched_yield set_robust_list \
     set_tid_address wait4 waitid",
    // Its own signals. To send one is for the broker.
    "pause restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn rt_sigsuspend \
     rt_sigtimedwait sigaltstack",
    // Time and chance.
    "alarm clock_getres clock_gettime clock_nanosleep getitimer getrandom gettimeofday nanosleep \
     setitimer time timer_create timer_delete timer_getoverrun timer_gettime timer_settime \
     timerfd_create timerfd_gettime timerfd_settime",
    // What it is.
    "getcwd getegid geteuid getgid getgroups getpgrp getpid getppid getresgid getresuid getrlimit \
     getrusage gettid getuid sysinfo times umask uname",
    // The descriptors that it has.
    "close copy_file_range dup dup2 dup3 fadvise64 fdatasync fstat fstatfs fsync ftruncate \
     getdents getdents64 lseek pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readv",
    "accept accept4 getpeername getsockname getsockopt recvfrom recvmsg shutdown",
    // Waiting.
    "epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 pipe \
     pipe2 poll ppoll pselect6 select",
    // What Landlock decides.
    "creat landlock_restrict_self mkdir mkdirat rename renameat renameat2 rmdir unlink unlinkat",
    // What Landlock leaves alone. These tell of any file, but not what is in it.
    "access chdir faccessat faccessat2 fchdir fstatat lstat newfstatat readlink readlinkat stat statfs \
     statx",
];

/// What the argument with an index has to be. The kernel reads only the low 32 bits of an argument that is no
/// pointer.
#[derive(Clone, Copy)]
enum Test {
    Is(u8, c_int),
    IsNot(u8, c_int),
    /// Of the bits of a mask, it has just these.
    Has(u8, c_int, c_int),
    Lacks(u8, c_int),
    Above(u8, c_int),
    IsNull(u8),
}

/// A call goes through if it passes all the tests of any one rule.
type Rules = Vec<Vec<Test>>;

/// The calls that are harmless with some arguments. A worker that may write to files may also lock them.
fn sometimes(policy: &Policy) -> Vec<(&'static str, Rules)> {
    use Test::{Above, Has, Is, IsNot, IsNull, Lacks};
    /// The libc crate lacks it.
    const F_DUPFD_QUERY: c_int = 1027;
    let one_of = |index, values: &[c_int]| {
        Vec::from_iter(values.iter().map(|&value| vec![Is(index, value)]))
    };

    // The broker has to hear of a print to stdout or stderr. A print through another descriptor is read a
    // moment later.
    let write = vec![vec![Above(0, libc::STDERR_FILENO)]];
    // Landlock has no say in an opening that neither reads nor writes, and before its third version none in
    // what a reader truncates.
    let open = |flags| {
        let mode = |mode| Has(flags, libc::O_PATH | 3, mode);
        let reads = vec![mode(libc::O_RDONLY), Lacks(flags, libc::O_TRUNC)];
        vec![reads, vec![mode(libc::O_WRONLY)], vec![mode(libc::O_RDWR)]]
    };
    // Nothing would count memory that is shared and has no file.
    let mmap = vec![vec![Lacks(3, libc::MAP_SHARED)], vec![Lacks(3, libc::MAP_ANONYMOUS)]];
    // A worker can neither move a sleeper of its parent's to another word, nor lend a priority.
    let futex_is = |operation| Has(1, libc::FUTEX_CMD_MASK, operation);
    let waits =
        [libc::FUTEX_WAIT, libc::FUTEX_WAKE, libc::FUTEX_WAIT_BITSET, libc::FUTEX_WAKE_BITSET];
    let moves = [libc::FUTEX_REQUEUE, libc::FUTEX_CMP_REQUEUE, libc::FUTEX_WAKE_OP];
    let mut futex = Vec::from_iter(waits.map(|operation| vec![futex_is(operation)]));
    futex.extend(one_of(1, &moves.map(|operation| operation | libc::FUTEX_PRIVATE_FLAG)));
    // No descriptor of the worker's may signal another process, or lose the lock by which the broker knows it.
    let mut fcntl =
        one_of(1, &[libc::F_DUPFD, libc::F_DUPFD_CLOEXEC, F_DUPFD_QUERY, libc::F_GETFD]);
    fcntl.extend(one_of(1, &[libc::F_SETFD, libc::F_GETFL, libc::F_ADD_SEALS, libc::F_GET_SEALS]));
    fcntl.extend(one_of(1, &[libc::F_GETPIPE_SZ, libc::F_GETLK]));
    if !policy.write.is_empty() {
        fcntl.extend(one_of(1, &[libc::F_SETLK, libc::F_SETLKW]));
    }
    fcntl.push(vec![Is(1, libc::F_SETFL), Lacks(2, libc::O_ASYNC)]);
    let ioctl = [libc::FIOCLEX, libc::FIONBIO, libc::FIONCLEX, libc::FIONREAD];
    let ioctl = ioctl.into_iter().chain([libc::TCGETS, libc::TCGETS2, libc::TIOCGWINSZ]);
    let ioctl = Vec::from_iter(ioctl.map(|request| request as c_int));
    // Pages past the end of a file would come out with a `Sealed` that seems small.
    let fallocate = one_of(1, &[0, libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE]);
    // A worker cannot raise a limit past ours. Under a limit of zero a core dump would go to the system's
    // handler, so it cannot change that limit at all.
    let core = libc::RLIMIT_CORE as c_int;
    let prlimit = vec![vec![Is(0, 0), IsNull(2)], vec![Is(0, 0), IsNot(1, core)]];
    let sends_plainly = |flags| Lacks(flags, libc::MSG_FASTOPEN | libc::MSG_OOB);
    let option = |level, name| vec![Is(1, level), Is(2, name)];
    let options = vec![
        option(libc::SOL_SOCKET, libc::SO_RCVTIMEO),
        option(libc::SOL_SOCKET, libc::SO_SNDTIMEO),
        option(libc::IPPROTO_TCP, libc::TCP_NODELAY),
    ];
    let itself = vec![vec![Is(0, 0)]];
    vec![
        ("fallocate", fallocate),
        ("fcntl", fcntl),
        ("futex", futex),
        ("getpgid", itself.clone()),
        // The first argument, which is zero, is `PRIO_PROCESS`.
        ("getpriority", vec![vec![Is(0, 0), Is(1, 0)]]),
        ("ioctl", one_of(1, &ioctl)),
        ("mmap", mmap),
        ("open", open(1)),
        ("openat", open(2)),
        ("prctl", one_of(0, &[libc::PR_GET_NAME, libc::PR_SET_NAME, libc::PR_SET_VMA])),
        ("prlimit64", prlimit),
        ("sched_setaffinity", itself),
        ("sendmsg", vec![vec![sends_plainly(2)]]),
        ("sendto", vec![vec![sends_plainly(3), IsNull(4)]]),
        ("setsockopt", options),
        ("write", write.clone()),
        ("writev", write),
    ]
}

/// The bytes of the filter for `policy`.
pub(super) fn compile(policy: &Policy) -> Result<Vec<u8>, String> {
    /// x86-64 has the calls of another ABI from here on.
    const NUMBERS: std::ops::Range<i64> = 0..512;
    /// seccompiler cannot name the action that asks the broker, so this one stands for it.
    const ASK: SeccompAction = SeccompAction::Trace(0);
    if let Some(number) = policy.syscalls.iter().find(|number| !NUMBERS.contains(number)) {
        return Err(format!("`allow_syscalls` has {number}, which is no system call"));
    }
    let build = || {
        let always = ALWAYS.iter().flat_map(|names| names.split_whitespace());
        let mut calls = BTreeMap::new();
        for (name, rules) in always.map(|name| (name, Rules::new())).chain(sometimes(policy)) {
            if let Ok(call) = name.parse::<Sysno>() {
                let rules = rules.into_iter().map(rule).collect::<Result<Vec<_>, _>>()?;
                calls.insert(i64::from(call.id()), rules);
            }
        }
        calls.extend(policy.syscalls.iter().map(|&number| (number, Vec::new())));
        let architecture = std::env::consts::ARCH.try_into()?;
        BpfProgram::try_from(SeccompFilter::new(calls, ASK, SeccompAction::Allow, architecture)?)
    };
    let mut bytes = Vec::new();
    for step in build().map_err(|error| format!("seccomp: {error}"))? {
        let asks = u32::from(step.code) == libc::BPF_RET && step.k == u32::from(ASK);
        let value = if asks { libc::SECCOMP_RET_USER_NOTIF } else { step.k };
        bytes.extend(step.code.to_ne_bytes());
        bytes.extend([step.jt, step.jf]);
        bytes.extend(value.to_ne_bytes());
    }
    Ok(bytes)
}

fn rule(tests: Vec<Test>) -> Result<SeccompRule, seccompiler::BackendError> {
    use SeccompCmpArgLen::{Dword, Qword};
    use SeccompCmpOp::{Eq, Gt, MaskedEq, Ne};
    let word = |value: c_int| u64::from(value.cast_unsigned());
    let condition = |test| match test {
        Test::Is(index, value) => SeccompCondition::new(index, Dword, Eq, word(value)),
        Test::IsNot(index, value) => SeccompCondition::new(index, Dword, Ne, word(value)),
        Test::Has(index, mask, bits) => {
            SeccompCondition::new(index, Dword, MaskedEq(word(mask)), word(bits))
        }
        Test::Lacks(index, bits) => SeccompCondition::new(index, Dword, MaskedEq(word(bits)), 0),
        Test::Above(index, value) => SeccompCondition::new(index, Dword, Gt, word(value)),
        Test::IsNull(index) => SeccompCondition::new(index, Qword, Eq, 0),
    };
    SeccompRule::new(tests.into_iter().map(condition).collect::<Result<_, _>>()?)
}

#[test]
fn each_name_is_a_system_call_and_is_listed_once() {
    let always = ALWAYS.iter().flat_map(|names| names.split_whitespace());
    let mut seen = std::collections::BTreeSet::new();
    for name in always.chain(sometimes(&Policy::default()).into_iter().map(|(name, _)| name)) {
        let is_known = name.parse::<syscalls::x86_64::Sysno>().is_ok()
            || name.parse::<syscalls::aarch64::Sysno>().is_ok();
        assert!(is_known && seen.insert(name), "{name}");
    }
}
