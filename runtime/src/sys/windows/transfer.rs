//! The types that can be put in an `Fd`. Windows keeps files and sockets apart, so they are listed.

use super::{Resource, object};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::windows::io::{
    AsHandle, AsRawHandle, AsRawSocket, BorrowedSocket, OwnedHandle, OwnedSocket,
};
use std::process::{ChildStderr, ChildStdin, ChildStdout};
use std::ptr;
use std::sync::Once;
use windows_sys::Win32::Networking::WinSock::closesocket;

/// A file, a pipe or a socket of std's, or an `OwnedHandle` or `OwnedSocket`.
pub trait Transferable: Sized + 'static {
    #[doc(hidden)]
    fn to_resource(&self) -> io::Result<Resource>;

    #[doc(hidden)]
    fn from_resource(resource: &Resource) -> io::Result<Self>;
}

macro_rules! handles {
    ($($type:ty)*) => {$(
        impl Transferable for $type {
            fn to_resource(&self) -> io::Result<Resource> {
                self.as_handle().try_clone_to_owned()
            }

            fn from_resource(resource: &Resource) -> io::Result<Self> {
                resource.try_clone().map(Self::from)
            }
        }
    )*};
}

// `WSADuplicateSocket` needs to know the process that is to get a socket, and a message does not. A
// socket of Windows's own providers is a handle like any other, so it travels as one.
macro_rules! sockets {
    ($($type:ty)*) => {$(
        impl Transferable for $type {
            fn to_resource(&self) -> io::Result<Resource> {
                object::copy(ptr::without_provenance_mut(self.as_raw_socket() as usize))
            }

            fn from_resource(resource: &Resource) -> io::Result<Self> {
                adopt_socket(resource).map(Self::from)
            }
        }
    )*};
}

handles!(OwnedHandle File PipeReader PipeWriter ChildStdin ChildStdout ChildStderr);
sockets!(OwnedSocket TcpStream TcpListener UdpSocket);

/// Makes a socket that this process's Winsock knows of.
fn adopt_socket(resource: &Resource) -> io::Result<OwnedSocket> {
    // Making a socket starts Winsock.
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        drop(socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None))
    });
    let seen = resource.try_clone()?;
    let socket = seen.as_raw_handle().addr();
    // SAFETY: the handle is a socket's. It is closed once: by Winsock, which remembers a handle that
    // it has seen, or else by its owner.
    unsafe {
        let adopted = BorrowedSocket::borrow_raw(socket as _).try_clone_to_owned();
        if closesocket(socket) == 0 {
            std::mem::forget(seen);
        }
        adopted
    }
}
