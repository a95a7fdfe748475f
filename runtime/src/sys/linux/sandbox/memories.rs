//! The memory files of one confined process.
//!
//! What is in such a file counts as no process's memory, and a mapping of one page or an unread message keeps all
//! of it. So the broker makes each, and keeps an opening of its own to measure it by. The worker's opening has a
//! lock, which lasts for as long as anything holds that opening. The worker can neither take the lock off nor open
//! the file again.

use crate::sync::lock;
use crate::sys::linux::memory::{DATA, FROZEN, create_unsealed};
use crate::sys::unix::move_above_stdio;
use crate::sys::{share, unique_number};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::libc;
use nix::sys::stat::{Mode, fchmod, fstat};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::{io, mem};

/// Our own opening of each.
#[derive(Debug, Default)]
pub(super) struct Memories(Mutex<Vec<Arc<OwnedFd>>>);

/// Each takes one of the parent's descriptors.
const MOST: usize = 64;

impl Memories {
    /// Gives the worker's opening of a new one.
    pub(super) fn create(&self) -> io::Result<OwnedFd> {
        if self.held().len() >= MOST {
            return Err(io::Error::from_raw_os_error(libc::EDQUOT));
        }
        let theirs = create_unsealed(DATA)?;
        let ours = move_above_stdio(File::open(format!("/proc/self/fd/{}", theirs.as_raw_fd()))?)?;
        fchmod(&theirs, Mode::empty())?;
        fcntl(&theirs, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_RDLCK)))?;
        let ours = share(ours, Some(unique_number()))?;
        lock(&self.0).push(ours);
        Ok(theirs)
    }

    pub(super) fn bytes(&self) -> u64 {
        let size = |ours: &Arc<OwnedFd>| fstat(ours).map_or(0, |stat| stat.st_blocks as u64 * 512);
        self.held().iter().map(size).sum()
    }

    /// As [`Confinement::accept_sealed`](super::Confinement::accept_sealed).
    pub(super) fn accept_sealed(&self, resource: OwnedFd) -> Option<(OwnedFd, u64)> {
        // Only a memory file has seals, so nothing else is asked about itself.
        let seals = SealFlag::from_bits_retain(fcntl(&resource, FcntlArg::F_GET_SEALS).ok()?);
        let stat = seals.contains(FROZEN).then(|| fstat(&resource).ok())??;
        let is_same = |ours: &Arc<OwnedFd>| fstat(ours).is_ok_and(|own| own.st_ino == stat.st_ino);
        // To keep the worker's opening would count the file against it for as long as its caller has that.
        let kept = match self.held().into_iter().find(is_same) {
            Some(ours) => ours.try_clone().ok()?,
            None => resource,
        };
        Some((kept, stat.st_size as u64))
    }

    /// Those that the worker still has. The others are forgotten.
    fn held(&self) -> Vec<Arc<OwnedFd>> {
        let is_released = |ours: &mut Arc<OwnedFd>| {
            let mut found = whole_file(libc::F_WRLCK);
            let has_looked = fcntl(&**ours, FcntlArg::F_OFD_GETLK(&mut found)).is_ok();
            has_looked && found.l_type == libc::F_UNLCK as libc::c_short
        };
        let mut all = lock(&self.0);
        let released = Vec::from_iter(all.extract_if(.., is_released));
        let held = all.clone();
        // To free a large file takes a while.
        drop(all);
        drop(released);
        held
    }
}

fn whole_file(kind: libc::c_int) -> libc::flock {
    // SAFETY: the struct holds only integers. Zeroes stand for the whole file.
    libc::flock { l_type: kind as libc::c_short, ..unsafe { mem::zeroed() } }
}
