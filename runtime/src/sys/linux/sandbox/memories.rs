//! The memory files of one confined process.
//!
//! What is in such a file counts as no process's memory, and a mapping of one page or an unread message keeps all
//! of it. So the parent makes each, and keeps an opening of its own to measure it by. The worker's opening has a
//! lock, which lasts for as long as anything holds that opening. The worker can neither take the lock off nor open
//! the file again.

use super::request::Request;
use crate::sync::lock;
use crate::sys::linux::memory::{DATA, FROZEN, create_unsealed};
use crate::sys::thread::{self, Role};
use crate::sys::unix::move_above_stdio;
use crate::sys::{share, unique_number};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::libc;
use nix::sys::stat::{Mode, fchmod, fstat};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::sync::{Arc, Mutex};
use std::{io, mem};

#[derive(Debug, Default)]
pub(super) struct Memories {
    files: Arc<Files>,
    /// Leads to the thread that makes the files, once one has been asked for. Handing a file over waits for the
    /// worker, which the broker must not do.
    maker: Mutex<Option<SyncSender<Request>>>,
}

#[derive(Debug, Default)]
struct Files(Mutex<Vec<Arc<Ours>>>);

/// Our own opening of a file, until it is dropped.
#[derive(Debug)]
struct Ours(Option<Arc<OwnedFd>>);

/// The most files that a worker may hold. Each takes one of the parent's descriptors.
const MOST: usize = 64;
/// More requests than a worker has threads to make.
const MOST_WAITING: usize = 2048;
/// Freeing a file that is larger than this takes too long for the monitor.
const LARGE: u64 = 16 << 20;

impl Memories {
    /// Has a call of `memfd_create` answered.
    pub(super) fn serve(&self, request: Request) {
        let mut maker = lock(&self.maker);
        if maker.is_none() {
            *maker = self.start_maker().ok();
        }
        let Some(maker) = &*maker else { return request.finish(Err(Errno::EAGAIN)) };
        if let Err(TrySendError::Full(request) | TrySendError::Disconnected(request)) =
            maker.try_send(request)
        {
            request.finish(Err(Errno::EAGAIN));
        }
    }

    fn start_maker(&self) -> io::Result<SyncSender<Request>> {
        let (sender, requests) = mpsc::sync_channel::<Request>(MOST_WAITING);
        let files = self.files.clone();
        let make = move || {
            for request in requests {
                match files.create() {
                    Ok(theirs) => request.give(&theirs),
                    Err(error) => request.finish(Err(error.try_into().unwrap_or(Errno::ENOMEM))),
                }
            }
        };
        thread::spawn("procworker-memory", Role::Background, make)?;
        Ok(sender)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.files.held().iter().map(|ours| ours.bytes()).sum()
    }

    /// As [`Confinement::accept_sealed`](super::Confinement::accept_sealed).
    pub(super) fn accept_sealed(&self, resource: OwnedFd) -> Option<(OwnedFd, u64)> {
        // Only a memory file has seals, so nothing else is asked about itself.
        let seals = SealFlag::from_bits_retain(fcntl(&resource, FcntlArg::F_GET_SEALS).ok()?);
        if !seals.contains(FROZEN) {
            return None;
        }
        let stat = fstat(&resource).ok()?;
        let is_same =
            |ours: &Arc<Ours>| fstat(ours.file()).is_ok_and(|own| own.st_ino == stat.st_ino);
        // Keeping the worker's opening would count the file against the worker for as long as its caller has it.
        let kept = match self.files.held().into_iter().find(is_same) {
            Some(ours) => ours.file().try_clone().ok()?,
            None => resource,
        };
        Some((kept, stat.st_size as u64))
    }
}

impl Files {
    /// Makes a file, and gives the worker's opening of it.
    fn create(&self) -> io::Result<OwnedFd> {
        if self.held().len() >= MOST {
            return Err(Errno::EDQUOT.into());
        }
        let theirs = create_unsealed(DATA)?;
        let ours = move_above_stdio(File::open(format!("/proc/self/fd/{}", theirs.as_raw_fd()))?)?;
        fchmod(&theirs, Mode::empty())?;
        fcntl(&theirs, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_RDLCK)))?;
        let ours = Ours(Some(share(ours, Some(unique_number()))?));
        lock(&self.0).push(ours.into());
        Ok(theirs)
    }

    /// The files that the worker still has. The others are forgotten.
    fn held(&self) -> Vec<Arc<Ours>> {
        let mut all = lock(&self.0);
        all.retain(|ours| !ours.is_released());
        all.clone()
    }
}

impl Ours {
    fn file(&self) -> &OwnedFd {
        self.0.as_ref().expect("it is there until the drop")
    }

    fn bytes(&self) -> u64 {
        fstat(self.file()).map_or(0, |stat| stat.st_blocks as u64 * 512)
    }

    fn is_released(&self) -> bool {
        let mut found = whole_file(libc::F_WRLCK);
        let has_looked = fcntl(self.file(), FcntlArg::F_OFD_GETLK(&mut found)).is_ok();
        has_looked && found.l_type == libc::F_UNLCK as libc::c_short
    }
}

impl Drop for Ours {
    fn drop(&mut self) {
        if self.bytes() > LARGE {
            let file = self.0.take();
            let _ = thread::spawn("procworker-reap", Role::Background, move || drop(file));
        }
    }
}

fn whole_file(kind: libc::c_int) -> libc::flock {
    // SAFETY: the struct holds only integers. Zeroes stand for the whole file.
    libc::flock { l_type: kind as libc::c_short, ..unsafe { mem::zeroed() } }
}
