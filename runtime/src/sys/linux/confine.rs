//! A worker's side of its sandbox: it gives up its rights as its parent has ordered.
//!
//! The parent makes the rules and the filter, so a program needs no feature to be confined.

use crate::sys::report::Tag;
use crate::sys::unix::interrupted::Interrupted;
use crate::sys::unix::signal::{self, HandlerStack};
use crate::sys::unix::{Control, Resource};
use crate::sys::{Doorbell, Orders, QuotaWait, SharedMemory, explain};
use nix::errno::Errno;
use nix::libc::{self, c_int, siginfo_t};
use nix::sys::resource::{Resource as Limit, getrlimit, setrlimit};
use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, io, process, thread};

/// What the kernel holds for a process and counts as none of its memory. The descriptors that are on their way
/// in messages have the same bound, which has to leave the user's other processes room for theirs.
const LIMITS: [(Limit, u64); 3] =
    [(Limit::RLIMIT_MEMLOCK, 0), (Limit::RLIMIT_NOFILE, 512), (Limit::RLIMIT_SIGPENDING, 1024)];

static IS_CONFINED: AtomicBool = AtomicBool::new(false);

/// A thread that has not handled a signal by then is taken to block it.
const THREAD_ANSWERS_WITHIN: Duration = Duration::from_secs(5);

/// The ruleset that the signal handler on another thread is to use.
static RULESET: AtomicI32 = AtomicI32::new(-1);
/// That handler's answer: zero, the number of its error, or [`UNANSWERED`].
static OUTCOME: AtomicI32 = AtomicI32::new(0);
const UNANSWERED: i32 = -1;

/// Confines all threads of this process, for good. After an error it must run none of the user's code.
pub(crate) fn confine(
    orders: Orders,
    resources: Vec<Resource>,
    control: &Control,
    doorbell: &Doorbell,
) -> Result<(), String> {
    if orders.pid != process::id() {
        return Err("it is not the process that was started; have its script use `exec`".into());
    }
    let failed = |step: &'static str| move |error| format!("{step}: {}", explain(&error));
    let mut resources = resources.into_iter();
    let ruleset = resources.next().expect("the resources have been counted");
    let Some((len, filter)) = orders.filter.zip(resources.next()) else {
        // A fork has one thread. A domain of its own keeps its template and its siblings out of its reach.
        return enter_domain(ruleset.as_raw_fd()).map_err(|error| failed("Landlock")(error.into()));
    };
    // Only this limit keeps a core dump from the system's handler too.
    lower(Limit::RLIMIT_CORE, 1).map_err(failed("its limits"))?;
    restrict_other_threads(&ruleset).map_err(failed("its other threads"))?;
    restrict_this_thread(ruleset.as_raw_fd()).map_err(|error| failed("Landlock")(error.into()))?;
    let listener = install_filter(filter, len).map_err(failed("seccomp"))?;
    QuotaWait::send(control, &[Tag::Confined as u8], &[&listener]).map_err(failed("seccomp"))?;
    doorbell.ring();
    IS_CONFINED.store(true, SeqCst);
    // The limits come last, since under them another worker could have kept the listener from being sent.
    for (limit, most) in LIMITS {
        lower(limit, most).map_err(failed("its limits"))?;
    }
    Ok(())
}

/// Whether this process is in a sandbox, and so can neither signal its forks nor give them groups.
pub(super) fn is_confined() -> bool {
    IS_CONFINED.load(SeqCst)
}

fn lower(limit: Limit, most: u64) -> io::Result<()> {
    let most = most.min(getrlimit(limit)?.1);
    Ok(setrlimit(limit, most, most)?)
}

/// Capabilities and a Landlock domain belong to a thread, so each thread restricts itself in a signal handler.
fn restrict_other_threads(ruleset: &OwnedFd) -> io::Result<()> {
    extern "C" fn restrict(_: c_int, _: &siginfo_t, _: &Interrupted) {
        let errno = Errno::last_raw();
        let outcome = restrict_this_thread(RULESET.load(SeqCst));
        OUTCOME.store(outcome.err().map_or(0, |error| error as i32), SeqCst);
        Errno::set_raw(errno);
    }
    RULESET.store(ruleset.as_raw_fd(), SeqCst);
    let mut restricted = BTreeSet::from([nix::unistd::gettid().as_raw()]);
    let mut taken = None;
    // A thread that has not had its turn may start another meanwhile, so the list is read again each time.
    while let Some(thread) = threads()?.into_iter().find(|thread| !restricted.contains(thread)) {
        let take = |&signal: &c_int| signal::handle_if_free(signal, restrict, HandlerStack::Own);
        taken = taken.or_else(|| super::spare_signals().find(take));
        ask(thread, taken.ok_or_else(|| io::Error::other("no real-time signal is free"))?)?;
        restricted.insert(thread);
    }
    if let Some(signal) = taken {
        signal::restore_default(signal);
    }
    Ok(())
}

fn threads() -> io::Result<Vec<libc::pid_t>> {
    let names = fs::read_dir("/proc/self/task")?.map(|entry| entry.map(|entry| entry.file_name()));
    let names = names.collect::<io::Result<Vec<_>>>()?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
}

/// Blocks until `thread` has handled `signal`, or has ended.
fn ask(thread: libc::pid_t, signal: c_int) -> io::Result<()> {
    // SAFETY: the call takes three integers.
    let send =
        |signal: c_int| unsafe { libc::syscall(libc::SYS_tgkill, process::id(), thread, signal) };
    let is_gone = |signal| Errno::result(send(signal)) == Err(Errno::ESRCH);
    OUTCOME.store(UNANSWERED, SeqCst);
    let began = Instant::now();
    let mut has_ended = is_gone(signal);
    while !has_ended && began.elapsed() < THREAD_ANSWERS_WITHIN {
        match OUTCOME.load(SeqCst) {
            UNANSWERED => thread::sleep(began.elapsed() / 4),
            0 => return Ok(()),
            errno => return Err(io::Error::from_raw_os_error(errno)),
        }
        has_ended = is_gone(0);
    }
    if has_ended {
        return Ok(());
    }
    let name = fs::read_to_string(format!("/proc/self/task/{thread}/comm")).unwrap_or_default();
    Err(io::Error::other(format!(
        "the one named `{}` blocks signals; start it in the constructor",
        name.trim_end()
    )))
}

/// Safe in a signal handler.
fn restrict_this_thread(ruleset: RawFd) -> nix::Result<()> {
    /// `_LINUX_CAPABILITY_VERSION_3`, and this thread.
    const HEADER: [u32; 2] = [0x2008_0522, 0];
    nix::sys::prctl::set_no_new_privs()?;
    let mut header = HEADER;
    let no_capabilities = [0u32; 6];
    // SAFETY: the call takes such a header, and reads two triples of words.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, &mut header, &no_capabilities) })?;
    enter_domain(ruleset)
}

fn enter_domain(ruleset: RawFd) -> nix::Result<()> {
    // SAFETY: the call takes two integers.
    Errno::result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0) }).map(drop)
}

/// Puts all threads under the filter in `memory`. Gives the descriptor on which the broker is to listen.
fn install_filter(memory: Resource, len: usize) -> io::Result<OwnedFd> {
    const FLAGS: libc::c_ulong = libc::SECCOMP_FILTER_FLAG_TSYNC
        | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH
        | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let mapping = SharedMemory { id: 0, resource: memory.into() }.map_sealed(len)?;
    let count = len / size_of::<libc::sock_filter>();
    let program = libc::sock_fprog { len: count as u16, filter: mapping.start().cast() };
    // SAFETY: the call reads the program, which is mapped.
    let listener =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, FLAGS, &program) };
    match Errno::result(listener) {
        // SAFETY: the descriptor is new, so nobody else owns it.
        Ok(listener) => Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) }),
        Err(Errno::EBUSY) => Err(io::Error::other(
            "the container's runtime intercepts system calls, and Linux lets only one process do that",
        )),
        Err(error) => Err(error.into()),
    }
}
