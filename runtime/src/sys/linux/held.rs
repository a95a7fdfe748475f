//! A file that stays within reach of child processes after it was replaced or deleted.

use std::fs::{self, File};
use std::io;
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The host may close the descriptor and use its number again, so each use checks it.
#[derive(Debug)]
pub(super) struct HeldFile {
    path: PathBuf,
    fd: RawFd,
    /// The device and the inode.
    pub(super) identity: (u64, u64),
}

impl HeldFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = File::from(crate::sys::unix::move_above_stdio(File::open(path)?)?);
        let path = std::path::absolute(path)?;
        let metadata = file.metadata()?;
        Ok(Self { path, fd: file.into_raw_fd(), identity: (metadata.dev(), metadata.ino()) })
    }

    fn is_at(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|found| (found.dev(), found.ino()) == self.identity)
    }

    /// The path that it was opened by, if that still leads to it.
    pub(super) fn own_path(&self) -> Option<&Path> {
        self.is_at(&self.path).then_some(&self.path)
    }

    /// The descriptor's path, if a child may follow it. The kernel forbids that once this process
    /// has changed its user.
    pub(super) fn descriptor_path(&self) -> Option<PathBuf> {
        let path = PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), self.fd));
        let may_follow = nix::sys::prctl::get_dumpable().unwrap_or(false);
        (may_follow && self.is_at(&path)).then_some(path)
    }

    /// Closes the descriptor, if it is still this file's.
    pub(super) fn release(&self) {
        if self.is_at(Path::new(&format!("/proc/self/fd/{}", self.fd))) {
            let _ = nix::unistd::close(self.fd);
        }
    }
}
