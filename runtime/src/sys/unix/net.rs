//! What Zenoh needs from the file system, and the options that it leaves wrong.

use super::move_above_stdio;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

pub(crate) use super::foreign::stop_lingering;
pub(crate) use super::socket_dir::LocalEndpoints;

/// Whether Zenoh has socket files here, and the most bytes in the path of one.
pub(crate) const HAS_SOCKET_FILES: bool = true;
pub(crate) const LONGEST_SOCKET_PATH: usize = if cfg!(target_os = "linux") { 107 } else { 103 };

/// A few bytes that can be read once through a path, and that never reach a disk.
pub(crate) struct Secret(File);

impl Secret {
    pub(crate) fn new(text: &str) -> io::Result<Self> {
        let (reader, mut writer) = io::pipe()?;
        writer.write_all(text.as_bytes())?;
        let secret = Self(move_above_stdio(reader)?.into());
        if !fs::exists(secret.path())? {
            let cause = format!(
                "a password needs {}; on FreeBSD, mount fdescfs there",
                super::flavor::DESCRIPTORS
            );
            return Err(io::Error::other(cause));
        }
        Ok(secret)
    }

    pub(crate) fn path(&self) -> String {
        format!("{}/{}", super::flavor::DESCRIPTORS, self.0.as_raw_fd())
    }
}

/// Whether something other than a socket is at `path`.
pub(crate) fn is_other_file(path: &str) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| !found.file_type().is_socket())
}

/// Denies other users access to a socket file, and keeps child processes from inheriting its lock.
pub(crate) fn make_private(path: &str) -> io::Result<()> {
    super::foreign::keep_from_children(Path::new(&format!("{path}.lock")));
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))
}
