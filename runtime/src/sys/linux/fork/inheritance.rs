//! What a fork would have in common with its origin, and what becomes of each thing.
//!
//! A fork has none of its origin's threads, and all of its descriptors. Two processes that read or write
//! through one descriptor take each other's data, so a fork gets its own, or the fork is refused.

use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::sys::unix::fork::is_closed_in_forks;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl, open};
use nix::libc;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use nix::sys::stat::{FileStat, Mode, fstat};
use nix::unistd::{Whence, lseek};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, io};

/// What a fork has to do before it runs any of the user's code.
pub(super) struct Inheritance {
    /// The descriptors of procworker, which belong to the origin.
    closed: Vec<RawFd>,
    reopened: Vec<Reading>,
    /// The two ends of a pair of sockets, for which the fork makes a new pair.
    renewed: Vec<RawFd>,
}

/// A file that is open for reading.
struct Reading {
    fd: RawFd,
    path: PathBuf,
    flags: OFlag,
    offset: libc::off_t,
}

/// The descriptors that are not the user's.
#[derive(Default)]
struct Known {
    own: Vec<RawFd>,
    /// The sockets that Tokio has opened, by their inodes.
    runtime: Vec<libc::ino_t>,
}

static KNOWN: ProcessLocal<Mutex<Known>> = ProcessLocal::new();

/// The system lists a thread for a moment after it has been joined, and a scoped one is never joined.
const THREADS_END_WITHIN: Duration = Duration::from_secs(1);
/// How the names of procworker's threads begin. A fork starts its own when it needs them.
const OWN_THREADS: [&[u8]; 2] = [b"procworker", b"timeout-guard"];
/// Those among them that run the user's code, and so may hold any lock. A name is cut to 15 bytes.
const USERS_THREADS: [&[u8]; 2] = [b"procworker-even", b"procworker-bus"];
/// How many descriptors a refusal names.
const MOST_NAMED: usize = 4;

/// Takes note of a descriptor that procworker keeps for as long as this process lives, and never drops in
/// a fork.
pub(in crate::sys::linux) fn close_in_new_workers(fd: &impl AsRawFd) {
    lock(KNOWN.get()).own.push(fd.as_raw_fd());
}

/// Runs what `start`s a Tokio runtime. The first one of a process leaves a pair of sockets open for good, by
/// which signals wake it. Forks that shared those would take each other's wake-ups.
#[cfg(feature = "tokio")]
pub(crate) fn renewing_sockets<T>(start: impl FnOnce() -> T) -> T {
    let sockets = || {
        let stats = open_descriptors().unwrap_or_default().into_iter().map(|(_, stat)| stat);
        let sockets = stats.filter(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFSOCK);
        Vec::from_iter(sockets.map(|stat| stat.st_ino))
    };
    let before = sockets();
    let runtime = start();
    lock(KNOWN.get()).runtime.extend(sockets().into_iter().filter(|inode| !before.contains(inode)));
    runtime
}

impl Inheritance {
    /// An error says what stands in the way of a fork.
    pub(super) fn survey(checks_descriptors: bool) -> Result<Self, String> {
        let unreadable = |error| format!("`/proc` does not show what it holds: {error}");
        if let Some(name) = lasting_thread().map_err(unreadable)? {
            return Err(format!(
                "it has a second thread, named `{name}`, which a fork would lack; end that first, or \
                 start it in a method with `#[worker(after_fork)]`"
            ));
        }
        let known = lock(KNOWN.get());
        let mut inheritance =
            Self { closed: known.own.clone(), reopened: Vec::new(), renewed: Vec::new() };
        let mut shared = Vec::new();
        for (fd, stat) in open_descriptors().map_err(unreadable)? {
            if fd <= libc::STDERR_FILENO || known.own.contains(&fd) || is_closed_in_forks(fd) {
                continue;
            }
            let is_socket = stat.st_mode & libc::S_IFMT == libc::S_IFSOCK;
            if is_socket && known.runtime.contains(&stat.st_ino) {
                inheritance.renewed.push(fd);
                continue;
            }
            match classify(fd, &stat).map_err(unreadable)? {
                Fate::Harmless => {}
                Fate::Reopened(reading) => inheritance.reopened.push(reading),
                Fate::Shared(what) => shared.push(what),
            }
        }
        shared.extend(shared_mappings().map_err(unreadable)?);
        if shared.is_empty() || !checks_descriptors {
            return Ok(inheritance);
        }
        Err(refusal(shared))
    }

    /// In the fork: closes, reopens and renews the descriptors.
    pub(super) fn take(self) -> io::Result<()> {
        for fd in self.closed {
            // SAFETY: a fork never drops these descriptors, so this is the only close.
            unsafe { libc::close(fd) };
        }
        for reading in self.reopened {
            let path = reading.path.display();
            reading.reopen().map_err(|error| {
                io::Error::other(format!("it cannot open {path} again for itself: {error}"))
            })?;
        }
        if !self.renewed.is_empty() {
            let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
            let (one, other) = socketpair(AddressFamily::Unix, SockType::Stream, None, flags)?;
            for (fd, new) in self.renewed.into_iter().zip([one, other]) {
                replace(fd, &new)?;
            }
        }
        Ok(())
    }
}

/// The name of a thread of the user's beside this one, if one stays.
fn lasting_thread() -> io::Result<Option<String>> {
    let own = nix::unistd::gettid().to_string();
    let began = Instant::now();
    loop {
        let others =
            fs::read_dir("/proc/self/task")?.flatten().filter(|task| task.file_name() != *own);
        let mut names = others.filter_map(|task| name_of(&task.path()));
        let is_among = |name: &[u8], list: [&[u8]; 2]| list.iter().any(|own| name.starts_with(own));
        match names.find(|name| !is_among(name, OWN_THREADS) || is_among(name, USERS_THREADS)) {
            Some(_) if began.elapsed() < THREADS_END_WITHIN => {}
            name => return Ok(name.map(|name| String::from_utf8_lossy(&name).trim_end().into())),
        }
        std::thread::sleep((began.elapsed() / 2).max(Duration::from_micros(50)));
    }
}

/// `None` if the thread has ended.
fn name_of(task: &Path) -> Option<Vec<u8>> {
    match fs::read(task.join("comm")) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Some(b"?".into()),
        name => name.ok(),
    }
}

/// The user's mappings through which one fork would write to another's memory. They need no descriptor.
fn shared_mappings() -> io::Result<Vec<Held>> {
    let maps = fs::read("/proc/self/maps")?;
    let describe = |line: &str| match Vec::from_iter(line.splitn(6, ' '))[..] {
        [_, "rw-s" | "rwxs", _, _, _, name] if !name.contains("/memfd:procworker") => {
            Some(Held::Other(format!("a shared mapping of {}", name.trim())))
        }
        _ => None,
    };
    Ok(String::from_utf8_lossy(&maps).lines().filter_map(describe).collect())
}

fn open_descriptors() -> io::Result<Vec<(RawFd, FileStat)>> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let numbers =
        Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
    // The directory's own descriptor is closed by now, and so is left out.
    Ok(numbers.into_iter().filter_map(|fd| Some((fd, fstat(borrow(fd)).ok()?))).collect())
}

/// What a fork makes of one of the user's descriptors.
enum Fate {
    /// Any number of processes can use it.
    Harmless,
    Reopened(Reading),
    /// A fork would share it with its origin. This holds what the user knows it as.
    Shared(Held),
}

/// Something that cannot be forked. What procworker has made comes first, since that explains its sockets.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Held {
    Proxy,
    Channel,
    Other(String),
}

fn classify(fd: RawFd, stat: &FileStat) -> io::Result<Fate> {
    /// `/dev/null`, `/dev/zero`, `/dev/full`, `/dev/random` and `/dev/urandom`.
    const STATELESS_DEVICES: [u32; 5] = [3, 5, 7, 8, 9];
    let path = fs::read_link(format!("/proc/self/fd/{fd}"))?;
    let name = path.to_string_lossy();
    let flags = OFlag::from_bits_truncate(fcntl(borrow(fd), FcntlArg::F_GETFL)?);
    let is_read_only = flags & OFlag::O_ACCMODE == OFlag::O_RDONLY;
    let only_appends =
        flags & OFlag::O_ACCMODE == OFlag::O_WRONLY && flags.contains(OFlag::O_APPEND);
    let is_stateless =
        libc::major(stat.st_rdev) == 1 && STATELESS_DEVICES.contains(&libc::minor(stat.st_rdev));
    Ok(match stat.st_mode & libc::S_IFMT {
        _ if flags.contains(OFlag::O_PATH) || name.starts_with("/memfd:procworker-data") => {
            Fate::Harmless
        }
        _ if name.starts_with("/memfd:procworker-channel") => Fate::Shared(Held::Channel),
        _ if name.contains("[pidfd]") => Fate::Shared(Held::Proxy),
        _ if !path.is_absolute() => {
            Fate::Shared(Held::Other(format!("`{name}` (descriptor {fd})")))
        }
        libc::S_IFCHR if is_stateless => Fate::Harmless,
        libc::S_IFREG if only_appends => Fate::Harmless,
        libc::S_IFREG | libc::S_IFDIR if is_read_only => {
            let offset = lseek(borrow(fd), 0, Whence::SeekCur).unwrap_or(0);
            Fate::Reopened(Reading { fd, path, flags, offset })
        }
        libc::S_IFREG => Fate::Shared(Held::Other(format!("{name}, open for writing"))),
        _ => Fate::Shared(Held::Other(name.into())),
    })
}

fn refusal(mut shared: Vec<Held>) -> String {
    shared.sort();
    let what = match &shared[0] {
        Held::Proxy => "the proxy of a worker that it has spawned".into(),
        Held::Channel => "a channel's end, or a proxy that was passed to it".into(),
        Held::Other(_) => {
            let names = shared.iter().filter_map(|held| match held {
                Held::Other(name) => Some(name.as_str()),
                _ => None,
            });
            let more = if shared.len() > MOST_NAMED { "; and more" } else { "" };
            Vec::from_iter(names.take(MOST_NAMED)).join("; ") + more
        }
    };
    format!(
        "a fork would share what it holds: {what}. Close that first, or give each fork its own in a \
         method with `#[worker(after_fork, owns_resources)]`"
    )
}

impl Reading {
    /// The link in `/proc` leads to the file even if that has been renamed or removed.
    fn reopen(&self) -> io::Result<()> {
        let flags = self.flags.difference(OFlag::O_NOFOLLOW) | OFlag::O_CLOEXEC;
        let file = open(format!("/proc/self/fd/{}", self.fd).as_str(), flags, Mode::empty())?;
        if self.offset > 0 {
            lseek(&file, self.offset, Whence::SeekSet)?;
        }
        replace(self.fd, &file)
    }
}

/// Makes the descriptor `fd` a duplicate of `new`.
fn replace(fd: RawFd, new: &OwnedFd) -> io::Result<()> {
    let flags = FdFlag::from_bits_truncate(fcntl(borrow(fd), FcntlArg::F_GETFD)?);
    let flags = if flags.contains(FdFlag::FD_CLOEXEC) { libc::O_CLOEXEC } else { 0 };
    // SAFETY: the number stays open, and stands for the same kind of thing, so its owner can go on.
    nix::errno::Errno::result(unsafe { libc::dup3(new.as_raw_fd(), fd, flags) })?;
    Ok(())
}

fn borrow(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: it is only asked about itself. If it has been closed, the question fails.
    unsafe { BorrowedFd::borrow_raw(fd) }
}
