//! What `net` needs from the system, and the options that Zenoh leaves wrong.

use super::move_above_stdio;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;
use tokio::net::{TcpListener, TcpSocket, UnixStream};

pub(crate) use super::foreign::stop_lingering;
#[cfg(target_os = "linux")]
pub(crate) use super::owner::is_own_user;
pub(crate) use super::socket_dir::LocalEndpoints;
pub(crate) use tokio::net::UnixListener as FileListener;

/// Whether [`is_own_user`] can ever say yes.
pub(crate) const CAN_TELL_USERS: bool = cfg!(target_os = "linux");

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

/// Listens with the backlog that Zenoh has, even if connections of an earlier listener linger.
pub(crate) fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

pub(crate) async fn connect_to_file(path: &str) -> io::Result<UnixStream> {
    UnixStream::connect(path).await
}

/// macOS and FreeBSD have no stable call that tells an ordinary user who owns a TCP socket.
#[cfg(not(target_os = "linux"))]
pub(crate) fn is_own_user(_local: SocketAddr, _peer: SocketAddr) -> bool {
    false
}

/// Whether this user owns the file at `path`, and also the link if `path` is one.
pub(crate) fn is_own_file(path: &str) -> bool {
    let user = nix::unistd::geteuid().as_raw();
    let found = [fs::symlink_metadata(path), fs::metadata(path)];
    found.into_iter().all(|metadata| metadata.is_ok_and(|metadata| metadata.uid() == user))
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
