//! Asks Linux who owns the other end of a TCP connection within this machine.

use nix::libc;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};
use nix::unistd::geteuid;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

/// What the kernel says of one socket.
#[derive(Debug, PartialEq)]
struct Record {
    state: u8,
    user: u32,
    inode: u64,
}

const ESTABLISHED: u8 = 1;

/// Whether the other end of our connection from `local` to `peer` is an open socket of this user's.
pub(crate) fn is_own_user(local: SocketAddr, peer: SocketAddr) -> bool {
    let [local, peer] =
        [local, peer].map(|end| SocketAddr::new(end.ip().to_canonical(), end.port()));
    let record = ask_netlink(peer, local).or_else(|| search_proc(peer, local));
    // A socket that no process holds has no inode, and is listed as root's whoever made it.
    record.is_some_and(|Record { state, user, inode }| {
        state == ESTABLISHED && inode != 0 && user == geteuid().as_raw()
    })
}

/// Looks up the socket at `from` that is connected to `to`, as `sock_diag(7)` describes.
fn ask_netlink(from: SocketAddr, to: SocketAddr) -> Option<Record> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const REQUEST_LENGTH: u32 = 72;
    let family = if from.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let request = [
        // `nlmsghdr`, with no sequence number or port.
        &REQUEST_LENGTH.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        // `inet_diag_req_v2`, for a socket in any state.
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4],
        // `inet_diag_sockid`, with no interface or cookie.
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &padded(from.ip()),
        &padded(to.ip()),
        &[0; 4],
        &[0xff; 8],
    ];
    let protocol = SockProtocol::NetlinkSockDiag;
    let flags = SockFlag::SOCK_CLOEXEC;
    let kernel = socket(AddressFamily::Netlink, SockType::Datagram, flags, protocol).ok()?;
    send(kernel.as_raw_fd(), &request.concat(), MsgFlags::empty()).ok()?;

    // The kernel has answered by now, with an `nlmsghdr` and an `inet_diag_msg`.
    let mut answer = [0; 88];
    let length = recv(kernel.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT).ok()?;
    let word = |at: usize| u32::from_ne_bytes([0, 1, 2, 3].map(|byte| answer[at + byte]));
    let is_found = length == answer.len() && answer[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes();
    is_found.then(|| Record { state: answer[17], user: word(80), inode: word(84).into() })
}

fn padded(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

/// Like [`ask_netlink`], where a sandbox has no netlink. It reads the list of all sockets.
fn search_proc(from: SocketAddr, to: SocketAddr) -> Option<Record> {
    let read_row = |row: &str| {
        let columns: Vec<_> = row.split_whitespace().collect();
        let [_, own, other, state, _, _, _, user, _, inode, ..] = columns[..] else { return None };
        if parse_address(own)? != from || parse_address(other)? != to {
            return None;
        }
        let state = u8::from_str_radix(state, 16).ok()?;
        Some(Record { state, user: user.parse().ok()?, inode: inode.parse().ok()? })
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(fs::read_to_string);
    tables.into_iter().find_map(|table| table.lines().find_map(read_row))
}

/// Reads `0100007F:1F90`. The address is printed as 32-bit words in this machine's byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for at in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[test]
fn both_ways_find_the_owner_of_an_open_socket_and_none_for_a_closed_one() {
    use std::net::{TcpListener, TcpStream};
    // IPv6 may be off.
    for listener in ["127.0.0.1:0", "[::1]:0"].into_iter().flat_map(TcpListener::bind) {
        let local = listener.local_addr().unwrap();
        let stream = TcpStream::connect(local).unwrap();
        let (_accepted, peer) = listener.accept().unwrap();
        let inode = nix::sys::stat::fstat(&stream).unwrap().st_ino;
        let expected = Record { state: ESTABLISHED, user: geteuid().as_raw(), inode };
        assert_eq!(search_proc(peer, local).unwrap(), expected);
        // A sandbox may have no netlink.
        assert!(ask_netlink(peer, local).is_none_or(|record| record == expected));
        assert!(is_own_user(local, peer));
        // A process that another test starts may hold a copy for a moment.
        stream.shutdown(std::net::Shutdown::Both).unwrap();
        drop(stream);
        assert!(!is_own_user(local, peer));
    }
}
