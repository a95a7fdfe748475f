//! Pipes that keep message boundaries, and carry handles as numbers.
//!
//! Windows cannot put a handle in a pipe. The sender copies it into a process where it waits, and
//! writes its number there. Between a worker and its parent, that process is the receiver. The ends
//! of any other pair may travel, so their handles wait in the *root*: the program that is no worker
//! itself, and that all of these processes end with.

use super::Resource;
use super::object::{self, duplicate, own, this_process};
use super::pipe::{self, Purpose};
use crate::sys::report::{MAX_LEN, Received};
use std::os::windows::io::AsRawHandle;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, mem, ptr};
use windows_sys::Wdk::Foundation::{NtQueryObject, ObjectBasicInformation};
use windows_sys::Win32::Foundation::{DUPLICATE_CLOSE_SOURCE, HANDLE};
use windows_sys::Win32::System::WindowsProgramming::PUBLIC_OBJECT_BASIC_INFORMATION;

/// One end of a connected pair.
#[derive(Clone, Debug)]
pub(crate) struct Control {
    pipe: Arc<Resource>,
    peer: Peer,
}

#[derive(Clone, Debug)]
pub(super) enum Peer {
    Child(Arc<Resource>),
    Parent,
    Anyone,
}

/// In a worker: its parent and the root.
pub(super) static ANCESTORS: OnceLock<[Resource; 2]> = OnceLock::new();

/// A message begins with a byte that counts its handles, and four bytes for each.
const LONGEST: usize = 1 + 4 * u8::MAX as usize + MAX_LEN;

impl Control {
    pub(crate) fn pair() -> io::Result<[Self; 2]> {
        Ok(pipe::pair(Purpose::Messages)?.map(|pipe| Arc::new(pipe).into()))
    }

    pub(super) fn new(pipe: Resource, peer: Peer) -> Self {
        Self { pipe: pipe.into(), peer }
    }

    /// Sends one message, whole or not at all. It fails with `BrokenPipe` if the other end is gone.
    /// It does not allocate.
    pub(crate) fn send(&self, bytes: &[u8], resources: &[&Resource]) -> io::Result<()> {
        let holder = match &self.peer {
            Peer::Child(child) => child.as_raw_handle(),
            Peer::Parent => {
                ANCESTORS.get().map_or(ptr::null_mut(), |[parent, _]| parent.as_raw_handle())
            }
            Peer::Anyone => root(),
        };
        let mut message = [0; LONGEST];
        let body = 1 + 4 * resources.len();
        let whole = message.get_mut(..body + bytes.len()).ok_or(io::ErrorKind::InvalidInput)?;
        whole[body..].copy_from_slice(bytes);
        let copied = resources.iter().try_for_each(|resource| {
            // SAFETY: nothing is closed.
            let copy = unsafe { duplicate(this_process(), resource.as_raw_handle(), holder, 0) }?;
            let at = 1 + 4 * usize::from(whole[0]);
            whole[at..at + 4].copy_from_slice(&(copy.addr() as u32).to_le_bytes());
            whole[0] += 1;
            Ok(())
        });
        copied.and_then(|()| pipe::write(&self.pipe, whole)).map_err(|error: io::Error| {
            for copy in handles(whole) {
                // SAFETY: these copies were made above, and nobody has learned of them.
                drop(unsafe { take(holder, copy) });
            }
            // A process that is ending refuses handles before its pipes are closed.
            let is_gone = error.kind() == io::ErrorKind::PermissionDenied;
            if is_gone { io::ErrorKind::BrokenPipe.into() } else { error }
        })
    }

    /// For a message that may stay unread for long, which here takes nothing from others.
    pub(crate) fn send_sparingly(
        &self,
        bytes: &[u8],
        resources: &[&Resource],
        _has_backlog: bool,
    ) -> io::Result<()> {
        self.send(bytes, resources)
    }

    /// Receives one message. What does not fit in `buffer` is dropped.
    pub(crate) fn receive(&self, buffer: &mut [u8]) -> io::Result<Received> {
        let mut message = [0; LONGEST];
        let len = pipe::read(&self.pipe, &mut message).ok_or(io::ErrorKind::WouldBlock)?;
        let message = &message[..len];
        let body = message.first().and_then(|count| message.get(1 + 4 * usize::from(*count)..));
        let Some(body) = body else { return Ok(Received { len: 0, resources: Vec::new() }) };
        let len = body.len().min(buffer.len());
        buffer[..len].copy_from_slice(&body[..len]);
        // SAFETY: the sender made each of these for the one who reads the message.
        let taken = handles(message).map(|handle| unsafe {
            if let Peer::Anyone = self.peer { take(root(), handle) } else { own(handle) }
        });
        let taken: Vec<_> = taken.collect();
        Ok(Received { len, resources: taken.into_iter().map_while(Result::ok).collect() })
    }

    /// Blocks until there is a message, or the other end is gone.
    pub(super) fn wait(&self) {
        pipe::wait_readable(&self.pipe, Duration::MAX);
    }

    /// Whether no other value, in any process, has this end.
    fn is_last(&self) -> bool {
        // SAFETY: zeroes are valid for it, and the call is told its size.
        let handle_count = || unsafe {
            let mut info: PUBLIC_OBJECT_BASIC_INFORMATION = mem::zeroed();
            let to = (&raw mut info).cast();
            let size = size_of_val(&info) as u32;
            NtQueryObject(
                self.pipe.as_raw_handle(),
                ObjectBasicInformation,
                to,
                size,
                ptr::null_mut(),
            );
            info.HandleCount
        };
        Arc::strong_count(&self.pipe) == 1 && handle_count() == 1
    }
}

impl Drop for Control {
    /// Closes the handles in messages that nobody will read.
    fn drop(&mut self) {
        if self.is_last() {
            while self.receive(&mut [0]).is_ok_and(|received| received.len > 0) {}
        }
    }
}

impl From<Arc<Resource>> for Control {
    fn from(pipe: Arc<Resource>) -> Self {
        Self { pipe, peer: Peer::Anyone }
    }
}

impl AsRef<Arc<Resource>> for Control {
    fn as_ref(&self) -> &Arc<Resource> {
        &self.pipe
    }
}

/// Whether a failed send may succeed once the other end has read what waits for it.
pub(crate) fn is_congestion(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}

/// Windows has no bound on the handles in one user's messages.
pub(crate) fn is_over_quota(_: &io::Error) -> bool {
    false
}

/// A process may have millions of handles, so each message keeps its own.
pub(crate) fn share(resource: Resource, _id: Option<u64>) -> io::Result<Arc<Resource>> {
    Ok(resource.into())
}

/// What a child needs for its [`ANCESTORS`].
pub(super) fn ancestors_of_child() -> io::Result<[Resource; 2]> {
    Ok([object::copy(this_process())?, object::copy(root())?])
}

fn root() -> HANDLE {
    ANCESTORS.get().map_or(this_process(), |[_, root]| root.as_raw_handle())
}

fn handles(message: &[u8]) -> impl Iterator<Item = HANDLE> {
    let numbers = message[1..].chunks_exact(4).take(message[0].into());
    numbers.map(|bytes| {
        ptr::without_provenance_mut(bytemuck::pod_read_unaligned::<u32>(bytes) as usize)
    })
}

/// Moves a handle from the process `holder` to this one.
///
/// # Safety
/// Nobody else may own it.
unsafe fn take(holder: HANDLE, handle: HANDLE) -> io::Result<Resource> {
    // SAFETY: the caller says so.
    unsafe { own(duplicate(holder, handle, this_process(), DUPLICATE_CLOSE_SOURCE)?) }
}
