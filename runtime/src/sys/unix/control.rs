//! Unix sockets that keep message boundaries and carry descriptors.

use super::sharing::limit_and_reserve;
use super::{Resource, flavor, move_above_stdio, retry};
use crate::sys::report::Received;
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{self, MsgFlags};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::{io, mem};

/// One end of a connected pair. Sending never raises SIGPIPE.
#[derive(Clone, Debug)]
pub(crate) struct Control {
    /// It comes first, since it must be dropped before the socket.
    _anchor: flavor::Anchor,
    socket: Arc<Resource>,
}

/// The most that Linux passes in one message. macOS and FreeBSD take one more.
const MAX_FDS: usize = 253;

/// Holds so many descriptors and their header. It is made of words, so that the header is aligned.
const ROOM_FOR_RIGHTS: [u64; MAX_FDS / 2 + 4] = [0; MAX_FDS / 2 + 4];

/// nix lacks this for macOS, which has had it since 11.
pub(in crate::sys) const NO_SIGPIPE: MsgFlags = MsgFlags::from_bits_retain(libc::MSG_NOSIGNAL);

/// Another process that has the socket can make it a blocking one.
const SENDING: MsgFlags = NO_SIGPIPE.union(MsgFlags::MSG_DONTWAIT);

impl Control {
    pub(crate) fn pair() -> io::Result<[Self; 2]> {
        Ok(flavor::message_sockets()?.map(|socket| Arc::new(socket).into()))
    }

    /// For a socket that needs no anchor, or has one elsewhere.
    pub(in crate::sys) fn unanchored(socket: Arc<Resource>) -> Self {
        Self { _anchor: flavor::Anchor::default(), socket }
    }

    /// Sends one message, whole or not at all. It fails with `BrokenPipe` if the other end is gone.
    /// Without `resources` it is safe in a signal handler.
    pub(crate) fn send(&self, bytes: &[u8], resources: &[&Resource]) -> io::Result<()> {
        let sent = if resources.is_empty() {
            retry(|| socket::send(self.socket.as_raw_fd(), bytes, SENDING))
        } else {
            self.send_with_rights(bytes, resources)
        };
        sent.map(drop).map_err(|error| match error.raw_os_error() {
            Some(libc::ECONNREFUSED | libc::ECONNRESET | libc::ENOTCONN | libc::EDESTADDRREQ) => {
                io::ErrorKind::BrokenPipe.into()
            }
            _ => error,
        })
    }

    // Not through nix, which writes the header of the descriptors into a `Vec<u8>`. An allocator
    // need not align that.
    fn send_with_rights(&self, bytes: &[u8], resources: &[&Resource]) -> io::Result<usize> {
        if resources.len() > MAX_FDS {
            return Err(Errno::EINVAL.into());
        }
        let size = (resources.len() * size_of::<RawFd>()) as libc::c_uint;
        let mut data =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let mut control = ROOM_FOR_RIGHTS;
        let mut header = message_header(&mut data, &mut control);
        // SAFETY: `control` is aligned, and has room for a header and this many descriptors.
        unsafe {
            header.msg_controllen = libc::CMSG_SPACE(size) as _;
            let rights = libc::CMSG_FIRSTHDR(&header);
            (*rights).cmsg_level = libc::SOL_SOCKET;
            (*rights).cmsg_type = libc::SCM_RIGHTS;
            (*rights).cmsg_len = libc::CMSG_LEN(size) as _;
            let first = libc::CMSG_DATA(rights).cast::<RawFd>();
            for (index, resource) in resources.iter().enumerate() {
                first.add(index).write_unaligned(resource.as_raw_fd());
            }
        }
        // SAFETY: the header points to live buffers of the lengths that it states, which are only read.
        let send = || unsafe { libc::sendmsg(self.socket.as_raw_fd(), &header, SENDING.bits()) };
        retry(|| Errno::result(send())).map(isize::cast_unsigned)
    }

    /// Like [`Self::send`], for a message that may stay unread for long. It fails as if over the
    /// user's quota unless it leaves a reserve of that, and twice as much if it `has_backlog`.
    pub(crate) fn send_sparingly(
        &self,
        bytes: &[u8],
        resources: &[&Resource],
        has_backlog: bool,
    ) -> io::Result<()> {
        // Only Linux has the quota. Nothing reads it, but a send fails while it is exceeded. So
        // this sends with as many more descriptors in flight as are to be free afterwards.
        let filler = resources.last().filter(|_| cfg!(target_os = "linux"));
        let scratch = filler.and_then(|filler| Some((*filler, flavor::message_sockets().ok()?)));
        let Some((filler, [inlet, outlet])) = scratch else { return self.send(bytes, resources) };
        let count = resources.len() + limit_and_reserve().1 * (1 + usize::from(has_backlog));
        let inlet = Self::unanchored(inlet.into());
        let filled = vec![filler; count].chunks(MAX_FDS).try_for_each(|fds| inlet.send(&[0], fds));
        let sent = match filled {
            Err(error) if is_over_quota(&error) => Err(error),
            _ => self.send(bytes, resources),
        };
        // This drops the descriptors. A close would not, if a fork has the socket too.
        for _ in 0..count.div_ceil(MAX_FDS) {
            let _ = retry(|| socket::recv(outlet.as_raw_fd(), &mut [0], MsgFlags::empty()));
        }
        sent
    }

    /// Receives one message. What does not fit in `buffer` is dropped.
    pub(crate) fn receive(&self, buffer: &mut [u8]) -> io::Result<Received> {
        let (len, fds) = self.receive_raw(buffer)?;
        let adopt = |fd| move_above_stdio(flavor::close_on_exec(fd)).ok();
        Ok(Received { len, resources: fds.into_iter().map_while(adopt).collect() })
    }

    // Not through nix, which leaks the descriptors that did arrive when some did not.
    fn receive_raw(&self, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        let socket = self.socket.as_raw_fd();
        let mut is_first = true;
        // With no room for a message's descriptors, FreeBSD drops its bytes too.
        let peek = || retry(|| socket::recv(socket, buffer, MsgFlags::MSG_PEEK));
        let peeked = cfg!(target_os = "freebsd").then(peek).transpose()?;
        let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let mut control = ROOM_FOR_RIGHTS;
        let mut header = message_header(&mut data, &mut control);
        let len = retry(|| {
            // SAFETY: the header points to live buffers of the lengths that it states.
            match Errno::result(unsafe { libc::recvmsg(socket, &mut header, flavor::RECEIVING) }) {
                Err(Errno::EMFILE | Errno::EMSGSIZE) if peeked.is_some() => Ok(None),
                // macOS keeps the bytes for the next call. And if the peer closed with messages
                // unread, Linux says so once, before the peer's own data.
                Err(Errno::EMFILE | Errno::EMSGSIZE | Errno::ECONNRESET)
                    if mem::take(&mut is_first) =>
                {
                    Err(Errno::EINTR)
                }
                // gVisor says so for good, after that data.
                Err(Errno::ECONNRESET) => Ok(None),
                outcome => outcome.map(Some),
            }
        })?;
        let Some(len) = len else { return Ok((peeked.unwrap_or(0), Vec::new())) };
        // SAFETY: `recvmsg` has just filled the header.
        Ok((len as usize, unsafe { take_rights(&header) }))
    }
}

impl From<Arc<Resource>> for Control {
    fn from(socket: Arc<Resource>) -> Self {
        Self { _anchor: flavor::Anchor::of(&socket), socket }
    }
}

impl AsRef<Arc<Resource>> for Control {
    fn as_ref(&self) -> &Arc<Resource> {
        &self.socket
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Whether a failed send may succeed once the other end has read what waits for it.
pub(crate) fn is_congestion(error: &io::Error) -> bool {
    // macOS gives the last when it has no room for the descriptors. No message is too long as such.
    let codes = [libc::EAGAIN, libc::ETOOMANYREFS, libc::ENOBUFS, libc::EMSGSIZE];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

/// Whether a send failed because the unread messages of all this user's processes hold more
/// descriptors than this one may have open. Root is exempt.
pub(crate) fn is_over_quota(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ETOOMANYREFS)
}

/// The header of a message that lies in these two buffers.
fn message_header(data: &mut libc::iovec, control: &mut [u64]) -> libc::msghdr {
    // SAFETY: zeroes are a valid, empty `msghdr`.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    header.msg_iov = data;
    header.msg_iovlen = 1;
    header.msg_controllen = size_of_val(control) as _;
    header.msg_control = control.as_mut_ptr().cast();
    header
}

/// # Safety
/// `recvmsg` must have filled `header`, and its descriptors must not have been taken yet.
unsafe fn take_rights(header: &libc::msghdr) -> Vec<OwnedFd> {
    // SAFETY: the kernel wrote a whole control message or none, and a socket of ours gets no other
    // kind beside it. The descriptors in it are new, so nobody else owns them.
    unsafe {
        let message = libc::CMSG_FIRSTHDR(header);
        if message.is_null() || (*message).cmsg_type != libc::SCM_RIGHTS {
            return Vec::new();
        }
        #[allow(clippy::unnecessary_cast, reason = "only glibc's length is a `usize`")]
        let len = (*message).cmsg_len as usize;
        let count = (len - libc::CMSG_LEN(0) as usize) / size_of::<RawFd>();
        let first = libc::CMSG_DATA(message).cast::<RawFd>();
        (0..count).map(|index| OwnedFd::from_raw_fd(first.add(index).read_unaligned())).collect()
    }
}
