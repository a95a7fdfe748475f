//! Locks on byte ranges of a file, which the kernel keeps and frees when their holder dies.
//!
//! They belong to an open file description: descriptors that were duplicated or passed to another
//! process hold them together, and [`reopen`] makes a separate holder.

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};

/// Whether a lock may be shared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// A description of the same file that shares no locks with `file`.
pub(crate) fn reopen(file: &OwnedFd) -> io::Result<OwnedFd> {
    let path = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
    super::move_above_stdio(File::options().read(true).write(true).open(path)?.into())
}

/// Locks `range`, unless another description holds a conflicting lock.
pub(crate) fn try_lock(file: &OwnedFd, range: &Range<u64>, access: Access) -> io::Result<bool> {
    let kind = if access == Access::Write { libc::F_WRLCK } else { libc::F_RDLCK };
    match fcntl(file, FcntlArg::F_OFD_SETLK(&request(kind, range))) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Frees all that `file` holds in `range`, however often it was locked.
pub(crate) fn unlock(file: &OwnedFd, range: &Range<u64>) {
    // This fails only if the kernel cannot allocate a few bytes, and the lock then stays safe.
    let _ = fcntl(file, FcntlArg::F_OFD_SETLK(&request(libc::F_UNLCK, range)));
}

/// Whether another description holds any part of `range`.
pub(crate) fn is_locked(file: &OwnedFd, range: &Range<u64>) -> io::Result<bool> {
    let mut query = request(libc::F_WRLCK, range);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut query))?;
    Ok(libc::c_int::from(query.l_type) != libc::F_UNLCK)
}

fn request(kind: libc::c_int, range: &Range<u64>) -> libc::flock {
    assert!(!range.is_empty(), "to the kernel, a length of 0 means the rest of the file");
    // SAFETY: zeroes are a valid `flock`, which counts from the start of the file.
    let mut request: libc::flock = unsafe { std::mem::zeroed() };
    request.l_type = kind as libc::c_short;
    (request.l_start, request.l_len) = (range.start as _, (range.end - range.start) as _);
    request
}
