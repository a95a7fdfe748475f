//! The caller's side of a fork: it learns the process's id, and becomes its parent if it has to.

use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::sys::linux::Tether;
use crate::sys::linux::procfs::number_in_status;
use crate::sys::unix::control::NO_SIGPIPE;
use crate::sys::unix::stream::wait_readable;
use crate::sys::unix::{Control, Process, retry};
use nix::sys::prctl::{get_child_subreaper, set_child_subreaper};
use nix::sys::socket;
use nix::unistd::Pid;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// What a fork's parent tells the caller first, with the fork's id or the negative of an error's number.
#[derive(Clone, Copy)]
pub(super) enum Birth {
    /// The parent is a template, and will send the fork's status.
    Reaped,
    /// The parent ends when the caller answers.
    ForAdoption,
}

/// Only a parent that is frozen takes this long.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

impl Birth {
    pub(super) fn send(self, child: nix::Result<Pid>, socket: &OwnedFd) {
        let number = child.map_or_else(|error| -(error as i32), Pid::as_raw);
        let message = [self as i32, number];
        // If the caller is gone, the fork finds that too.
        let _ =
            retry(|| socket::send(socket.as_raw_fd(), bytemuck::bytes_of(&message), NO_SIGPIPE));
    }
}

/// Takes charge of the fork that `parent` tells of. It blocks for a moment.
///
/// A `confined_origin` is the id of a template in a sandbox, which may be lying. Such a template is never
/// waited for, and the process that it names is checked to be its child.
pub(crate) fn adopt(parent: Control, confined_origin: Option<u32>) -> io::Result<Process> {
    let mut message = [0i32; 2];
    let patience = if confined_origin.is_some() { Duration::ZERO } else { LONGEST_WAIT };
    if receive(&parent, bytemuck::bytes_of_mut(&mut message), patience)? != size_of_val(&message) {
        return Err(io::Error::other("its origin ended as it began"));
    }
    let [birth, number] = message;
    if number <= 1 {
        return Err(io::Error::from_raw_os_error(number.wrapping_neg()));
    }
    let pid = Pid::from_raw(number);
    if birth == Birth::Reaped as i32 || confined_origin.is_some() {
        let tether = Tether::of_fork(pid, Some(parent))?;
        if confined_origin.is_some() && number_in_status(number as u32, "PPid:") != confined_origin
        {
            return Err(io::Error::other("its template has named a process that is no fork of it"));
        }
        return Ok(Process::of_fork(pid, tether));
    }
    let _subreaper = Subreaper::begin()?;
    parent.send(&[0], &[])?;
    receive(&parent, &mut [0], patience)?;
    Ok(Process::of_fork(pid, Tether::of_fork(pid, None)?))
}

/// Blocks for a message, and gives its length. That is zero once the other end is closed.
fn receive(socket: &Control, buffer: &mut [u8], patience: Duration) -> io::Result<usize> {
    let start = Instant::now();
    loop {
        match socket.receive(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return outcome.map(|received| received.len),
        }
        let left = patience.checked_sub(start.elapsed());
        let left = left.ok_or_else(|| io::Error::other("its origin does not answer"))?;
        wait_readable(socket.as_fd(), left);
    }
}

/// While one exists, a process below this one whose parent ends becomes this one's child.
///
/// That holds for the orphans of the user's own children too, which nothing would reap. So it lasts only for
/// the moment in which an intermediate ends.
struct Subreaper;

#[derive(Default)]
struct Subreapers {
    count: usize,
    /// Whether the user had made this process one.
    was_one: bool,
}

static SUBREAPERS: ProcessLocal<Mutex<Subreapers>> = ProcessLocal::new();
static HAS_ADOPTED: AtomicBool = AtomicBool::new(false);

/// Whether this process has ever been a subreaper for the sake of a fork.
pub(in crate::sys) fn has_adopted() -> bool {
    HAS_ADOPTED.load(Relaxed)
}

impl Subreaper {
    fn begin() -> io::Result<Self> {
        HAS_ADOPTED.store(true, Relaxed);
        let mut subreapers = lock(SUBREAPERS.get());
        if subreapers.count == 0 {
            subreapers.was_one = get_child_subreaper()?;
            set_child_subreaper(true)?;
        }
        subreapers.count += 1;
        Ok(Self)
    }
}

impl Drop for Subreaper {
    fn drop(&mut self) {
        let mut subreapers = lock(SUBREAPERS.get());
        subreapers.count -= 1;
        if subreapers.count == 0 {
            let _ = set_child_subreaper(subreapers.was_one);
        }
    }
}
