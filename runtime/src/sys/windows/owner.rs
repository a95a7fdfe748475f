//! Asks Windows who owns the other end of a TCP connection within this machine.

use super::object::{check, own, wide};
use super::{Resource, start_time};
use std::net::{IpAddr, SocketAddr};
use std::os::windows::io::AsRawHandle;
use std::{ptr, slice};
use windows_sys::Win32::Foundation::{ERROR_INSUFFICIENT_BUFFER, NO_ERROR};
use windows_sys::Win32::NetworkManagement::IpHelper::{
    GetExtendedTcpTable, MIB_TCP_STATE_ESTAB, MIB_TCP6ROW_OWNER_MODULE, MIB_TCPROW_OWNER_MODULE,
    TCP_TABLE_OWNER_MODULE_CONNECTIONS,
};
use windows_sys::Win32::Networking::WinSock::{ADDRESS_FAMILY, AF_INET, AF_INET6};
use windows_sys::Win32::Security::{
    EqualSid, GetTokenInformation, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleW, GetProcAddress};
use windows_sys::Win32::System::Threading::{
    OpenProcess, OpenProcessToken, PROCESS_QUERY_LIMITED_INFORMATION,
};

/// What Windows says of one socket.
struct Record {
    /// Its own address, and the one that it is connected to.
    ends: [SocketAddr; 2],
    state: u32,
    pid: u32,
    /// When it was bound, on the clock of [`start_time`]. Wine gives zero.
    bound: u64,
}

/// Whether the other end of our connection from `local` to `peer` is an open socket of this user's.
pub(crate) fn is_own_user(local: SocketAddr, peer: SocketAddr) -> bool {
    let ends = [peer, local].map(|end| SocketAddr::new(end.ip().to_canonical(), end.port()));
    let is_wanted =
        |record: &Record| record.ends == ends && record.state == MIB_TCP_STATE_ESTAB as u32;
    let Some(Record { pid, bound, .. }) = records().find(is_wanted) else { return false };
    // Wine names no owner for a socket that was accepted, so there we cannot tell.
    if pid == 0 {
        return is_wine();
    }
    // A socket can outlive the process that made it, whose id may then go to one of ours.
    let has_made_it = start_time(pid).is_some_and(|started| bound == 0 || started <= bound);
    has_made_it && is_own_process(pid)
}

fn records() -> impl Iterator<Item = Record> {
    let end = |ip: IpAddr, port: u32| SocketAddr::new(ip.to_canonical(), u16::from_be(port as u16));
    // SAFETY: this is the type of the rows for IPv4.
    let v4 = unsafe { table::<MIB_TCPROW_OWNER_MODULE>(AF_INET) };
    // SAFETY: this is the type of the rows for IPv6.
    let v6 = unsafe { table::<MIB_TCP6ROW_OWNER_MODULE>(AF_INET6) };
    let v4 = v4.into_iter().map(move |row| Record {
        ends: [
            end(row.dwLocalAddr.to_ne_bytes().into(), row.dwLocalPort),
            end(row.dwRemoteAddr.to_ne_bytes().into(), row.dwRemotePort),
        ],
        state: row.dwState,
        pid: row.dwOwningPid,
        bound: row.liCreateTimestamp as u64,
    });
    let v6 = v6.into_iter().map(move |row| Record {
        ends: [
            end(row.ucLocalAddr.into(), row.dwLocalPort),
            end(row.ucRemoteAddr.into(), row.dwRemotePort),
        ],
        state: row.dwState,
        pid: row.dwOwningPid,
        bound: row.liCreateTimestamp as u64,
    });
    v4.chain(v6)
}

/// The TCP connections of `family`, or none if Windows does not tell.
///
/// # Safety
/// `Row` must be the type of the rows in that family's table of owner modules.
unsafe fn table<Row: Copy>(family: ADDRESS_FAMILY) -> Vec<Row> {
    // The table is a count, and from the second word on the rows.
    let mut words = vec![0u64; 4096];
    loop {
        let mut size = size_of_val(&words[..]) as u32;
        let class = TCP_TABLE_OWNER_MODULE_CONNECTIONS;
        // SAFETY: the call writes at most `size` bytes.
        let outcome = unsafe {
            GetExtendedTcpTable(words.as_mut_ptr().cast(), &mut size, 0, family.into(), class, 0)
        };
        match outcome {
            NO_ERROR => break,
            // Leave room for the connections that are made meanwhile.
            ERROR_INSUFFICIENT_BUFFER => words = vec![0; size as usize / 4],
            _ => return Vec::new(),
        }
    }
    let count = words[0] as u32 as usize;
    // SAFETY: the call has written that many rows, which are aligned as words are.
    unsafe { slice::from_raw_parts(words[1..].as_ptr().cast(), count) }.to_vec()
}

fn is_wine() -> bool {
    // SAFETY: both names end with a NUL, and every process has that library.
    unsafe {
        let ntdll = GetModuleHandleW(wide("ntdll.dll").as_ptr());
        GetProcAddress(ntdll, c"wine_get_version".as_ptr().cast()).is_some()
    }
}

fn is_own_process(pid: u32) -> bool {
    let (Some(theirs), Some(ours)) = (user_of(pid), user_of(std::process::id())) else {
        return false;
    };
    // SAFETY: each buffer starts with a `TOKEN_USER`, whose SID lies further on in that buffer.
    unsafe {
        let sid = |buffer: &[u64]| (*buffer.as_ptr().cast::<TOKEN_USER>()).User.Sid;
        EqualSid(sid(&theirs), sid(&ours)) != 0
    }
}

/// A buffer that starts with the `TOKEN_USER` of a process.
fn user_of(pid: u32) -> Option<Vec<u64>> {
    let token = token_of(pid)?;
    // A SID has at most 68 bytes.
    let mut buffer = vec![0u64; 16];
    let mut size = size_of_val(&buffer[..]) as u32;
    let start = buffer.as_mut_ptr().cast();
    // SAFETY: the call writes at most `size` bytes, and one integer.
    let told =
        unsafe { GetTokenInformation(token.as_raw_handle(), TokenUser, start, size, &mut size) };
    check(told).ok().map(|()| buffer)
}

fn token_of(pid: u32) -> Option<Resource> {
    let mut token = ptr::null_mut();
    // SAFETY: both handles are new, and the second call writes one.
    unsafe {
        let process = own(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, 0, pid)).ok()?;
        check(OpenProcessToken(process.as_raw_handle(), TOKEN_QUERY, &mut token)).ok()?;
        own(token).ok()
    }
}

#[test]
fn an_open_socket_is_this_users_and_a_closed_one_is_nobodys() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let local = listener.local_addr().unwrap();
    let mut stream = std::net::TcpStream::connect(local).unwrap();
    // Wine knows the owner of a socket only once it has been used.
    std::io::Write::write_all(&mut stream, &[0]).unwrap();
    let (_accepted, peer) = listener.accept().unwrap();
    assert!(is_own_user(local, peer));
    drop(stream);
    assert!(!is_own_user(local, peer));
}
