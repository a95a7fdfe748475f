//! Changes options on descriptors that another library opened and does not expose.

use nix::libc;
use nix::sys::socket::{SockaddrStorage, getpeername, getsockname, setsockopt, sockopt};
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

/// Clears `SO_LINGER` on this process's TCP connection from `local` to `remote`, and on no other.
pub(crate) fn stop_lingering(local: SocketAddr, remote: SocketAddr) {
    let ends = [local, remote].map(|end| Some((end.ip(), end.port())));
    let is_wanted = |fd| [getsockname(fd), getpeername(fd)].map(|end| plain(end.ok()?)) == ends;
    // The number may change hands at any time, so the duplicate is what must match.
    let mut copies = descriptors().filter(|&fd| is_wanted(fd)).filter_map(duplicate);
    if let Some(socket) = copies.find(|copy| is_wanted(copy.as_raw_fd())) {
        _ = setsockopt(&socket, sockopt::Linger, &libc::linger { l_onoff: 0, l_linger: 0 });
    }
}

/// Marks this process's descriptors of `file` close-on-exec. Their owner must keep them open.
pub(super) fn keep_from_children(file: &Path) {
    let Ok(wanted) = nix::sys::stat::stat(file) else { return };
    for fd in descriptors() {
        // SAFETY: zeroes are a valid `stat`. Neither call does harm on a number that is not open.
        unsafe {
            let mut found: libc::stat = std::mem::zeroed();
            libc::fstat(fd, &mut found);
            if (found.st_dev, found.st_ino) == (wanted.st_dev, wanted.st_ino) {
                libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
    }
}

fn descriptors() -> impl Iterator<Item = RawFd> {
    let entries = fs::read_dir(super::flavor::DESCRIPTORS).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn duplicate(fd: RawFd) -> Option<OwnedFd> {
    // SAFETY: the call touches no memory, and fails on a number that is not open.
    let copy = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) };
    // SAFETY: the descriptor is new, so nobody else owns it.
    (copy >= 0).then(|| unsafe { OwnedFd::from_raw_fd(copy) })
}

fn plain(address: SockaddrStorage) -> Option<(IpAddr, u16)> {
    if let Some(v4) = address.as_sockaddr_in() {
        return Some((v4.ip().into(), v4.port()));
    }
    let v6 = address.as_sockaddr_in6()?;
    Some((v6.ip().into(), v6.port()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use nix::sys::socket::getsockopt;
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn only_the_named_connection_stops_lingering() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let remote = listener.local_addr().unwrap();
        let streams = [(); 2].map(|()| TcpStream::connect(remote).unwrap());
        for stream in &streams {
            setsockopt(stream, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 9 }).unwrap();
        }
        stop_lingering(streams[1].local_addr().unwrap(), remote);
        let lingers = |stream| getsockopt(&stream, sockopt::Linger).unwrap().l_onoff;
        assert_eq!(streams.map(lingers), [1, 0]);
    }
}
