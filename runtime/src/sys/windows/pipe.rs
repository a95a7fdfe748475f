//! Named pipes that are read and written without blocking. Anonymous ones cannot be.
//!
//! Each call starts an overlapped operation, and cancels it if it does not end at once. A read of no
//! bytes ends when there is input, and takes none of it, so that is how a pipe is waited for.

use super::Resource;
use super::object::{self, Event, check, own, wide};
use super::reactor::Registration;
use crate::sys::{Notifier, unique_number};
use std::mem::ManuallyDrop;
use std::os::windows::io::AsRawHandle;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem, ptr};
use windows_sys::Wdk::Storage::FileSystem::{
    FILE_PIPE_CONNECTED_STATE, FILE_PIPE_LOCAL_INFORMATION, FilePipeLocalInformation,
    NtQueryInformationFile,
};
use windows_sys::Win32::Foundation::{
    ERROR_IO_INCOMPLETE, ERROR_IO_PENDING, ERROR_MORE_DATA, ERROR_OPERATION_ABORTED, GENERIC_READ,
    GENERIC_WRITE, HANDLE,
};
use windows_sys::Win32::Storage::FileSystem::{
    CreateFileW, FILE_FLAG_FIRST_PIPE_INSTANCE, FILE_FLAG_OVERLAPPED, OPEN_EXISTING,
    PIPE_ACCESS_DUPLEX, ReadFile, WriteFile,
};
use windows_sys::Win32::System::IO::{CancelIoEx, GetOverlappedResult, OVERLAPPED};
use windows_sys::Win32::System::Pipes::{
    CreateNamedPipeW, PIPE_READMODE_MESSAGE, PIPE_REJECT_REMOTE_CLIENTS, PIPE_TYPE_MESSAGE,
    PeekNamedPipe, SetNamedPipeHandleState,
};

/// What a pipe is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Messages,
    Bytes,
    /// Bytes from the second end, which blocks as a program expects its stdout to.
    Output,
}

/// The bytes that a pipe of messages holds in each direction.
const MESSAGE_CAPACITY: u32 = 256 << 10;
/// The bytes that any other pipe holds.
const BYTE_CAPACITY: u32 = 64 << 10;

pub(super) fn pair(purpose: Purpose) -> io::Result<[Resource; 2]> {
    let name = wide(format!(r"\\.\pipe\procworker-{:x}", unique_number()));
    let (size, mode) = match purpose {
        Purpose::Messages => (MESSAGE_CAPACITY, PIPE_TYPE_MESSAGE | PIPE_READMODE_MESSAGE),
        _ => (BYTE_CAPACITY, 0),
    };
    let open = PIPE_ACCESS_DUPLEX | FILE_FLAG_FIRST_PIPE_INSTANCE | FILE_FLAG_OVERLAPPED;
    let mode = mode | PIPE_REJECT_REMOTE_CLIENTS;
    let access = GENERIC_READ | GENERIC_WRITE;
    let flags = if purpose == Purpose::Output { 0 } else { FILE_FLAG_OVERLAPPED };
    let name = name.as_ptr();
    let null = ptr::null();
    // SAFETY: the name ends with a NUL, and both handles are new. The pipe takes one client, so the
    // second call fails if a stranger has come first.
    unsafe {
        let first = own(CreateNamedPipeW(name, open, mode, 1, size, size, 0, null))?;
        let second =
            own(CreateFileW(name, access, 0, null, OPEN_EXISTING, flags, ptr::null_mut()))?;
        if purpose == Purpose::Messages {
            let same = ptr::null();
            check(SetNamedPipeHandleState(
                second.as_raw_handle(),
                &PIPE_READMODE_MESSAGE,
                same,
                same,
            ))?;
        }
        Ok([first, second])
    }
}

/// Writes all of `bytes`, or fails with `WouldBlock` or `BrokenPipe`.
pub(super) fn write(pipe: &Resource, bytes: &[u8]) -> io::Result<()> {
    let start = bytes.as_ptr();
    let len = bytes.len() as u32;
    // A write that has to wait might be read just as it is cancelled. Wine gives the room as zero.
    if state(pipe).is_some_and(|state| (1..len).contains(&state.WriteQuotaAvailable)) {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    // SAFETY: the bytes outlive the operation.
    let write = |pipe, state| unsafe { WriteFile(pipe, start, len, ptr::null_mut(), state) };
    operate(pipe, Duration::ZERO, write).map(drop)
}

/// Gives 0 once the other end is gone and all that it wrote has been taken; `None` if nothing has come.
pub(super) fn read(pipe: &Resource, buffer: &mut [u8]) -> Option<usize> {
    if waiting(pipe) == Some(0) {
        return None;
    }
    let start = buffer.as_mut_ptr();
    let len = buffer.len() as u32;
    // SAFETY: the buffer outlives the operation.
    let read = |pipe, state| unsafe { ReadFile(pipe, start, len, ptr::null_mut(), state) };
    match operate(pipe, Duration::ZERO, read) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Some(0),
        outcome => outcome.ok().filter(|len| *len > 0),
    }
}

/// How many bytes there are to read. `None` once the other end is gone and all that it wrote has been taken.
pub(super) fn waiting(pipe: &Resource) -> Option<usize> {
    let mut waiting = 0;
    let none = ptr::null_mut();
    // SAFETY: the call writes one integer.
    let peeked = unsafe {
        PeekNamedPipe(pipe.as_raw_handle(), ptr::null_mut(), 0, none, &mut waiting, none)
    };
    (peeked != 0).then_some(waiting as usize)
}

/// Blocks until [`read`] has something, for at most `limit`.
pub(super) fn wait_readable(pipe: &Resource, limit: Duration) {
    // SAFETY: `operate` keeps the state until the read has ended.
    let _ = operate(pipe, limit, |pipe, state| unsafe { read_nothing(pipe, state) });
}

/// Whether the other end is gone, even if some of what it wrote is still there.
pub(super) fn is_closed(pipe: &Resource) -> bool {
    state(pipe).is_none()
}

/// `None` once the other end is gone.
fn state(pipe: &Resource) -> Option<FILE_PIPE_LOCAL_INFORMATION> {
    // SAFETY: zeroes are valid for both, and the call is told the size of what it writes.
    unsafe {
        let mut status = mem::zeroed();
        let mut info: FILE_PIPE_LOCAL_INFORMATION = mem::zeroed();
        let to = (&raw mut info).cast();
        let size = size_of_val(&info) as u32;
        NtQueryInformationFile(
            pipe.as_raw_handle(),
            &mut status,
            to,
            size,
            FilePipeLocalInformation,
        );
        (info.NamedPipeState == FILE_PIPE_CONNECTED_STATE).then_some(info)
    }
}

/// # Safety
/// `state` must stay where it is until the read has ended.
unsafe fn read_nothing(pipe: HANDLE, state: *mut OVERLAPPED) -> i32 {
    // SAFETY: the caller vouches for `state`, and no byte is written.
    unsafe { ReadFile(pipe, ptr::dangling_mut(), 0, ptr::null_mut(), state) }
}

/// Runs the operation that `start` begins, for at most `limit`. It has ended when this returns.
fn operate(
    pipe: &Resource,
    limit: Duration,
    start: impl FnOnce(HANDLE, *mut OVERLAPPED) -> i32,
) -> io::Result<usize> {
    let pipe = pipe.as_raw_handle();
    let event = Event::new()?;
    let mut state = OVERLAPPED { hEvent: event.0.as_raw_handle(), ..OVERLAPPED::default() };
    let state = &raw mut state;
    match check(start(pipe, state)) {
        Ok(()) => {}
        Err(error) if has_code(&error, ERROR_IO_PENDING) => {
            if !object::wait(&event.0, limit) {
                // SAFETY: the operation is this one's own.
                unsafe { CancelIoEx(pipe, state) };
            }
        }
        Err(error) => return Err(error),
    }
    let mut len = 0;
    // SAFETY: the state is live. A cancelled operation on a pipe ends at once.
    match check(unsafe { GetOverlappedResult(pipe, state, &mut len, 1) }) {
        Err(error) if has_code(&error, ERROR_OPERATION_ABORTED) => {
            Err(io::ErrorKind::WouldBlock.into())
        }
        Err(error) if !has_code(&error, ERROR_MORE_DATA) => Err(error),
        _ => Ok(len as usize),
    }
}

fn has_code(error: &io::Error, code: u32) -> bool {
    error.raw_os_error() == Some(code.cast_signed())
}

/// Tells a notifier of input on a pipe, once after each [`Self::arm`].
#[derive(Debug)]
pub(super) struct Readiness {
    pipe: Arc<Resource>,
    registration: ManuallyDrop<Registration>,
    event: Event,
    /// The address of an `OVERLAPPED` that this owns, and that the system writes to.
    state: usize,
    has_started: bool,
}

impl Readiness {
    pub(super) fn new(pipe: Arc<Resource>, notifier: &Notifier) -> io::Result<Self> {
        let event = Event::new()?;
        let registration = ManuallyDrop::new(Registration::each_time(&event.0, notifier)?);
        let state = Box::into_raw(Box::<OVERLAPPED>::default()).expose_provenance();
        let mut readiness = Self { pipe, registration, event, state, has_started: false };
        readiness.arm();
        Ok(readiness)
    }

    /// If the thread that calls this ends, the notifier is told as if of input.
    pub(super) fn arm(&mut self) {
        if self.is_pending() {
            return;
        }
        let state = ptr::with_exposed_provenance_mut::<OVERLAPPED>(self.state);
        // SAFETY: no read uses the state, and it is freed only once this one has ended.
        let started = check(unsafe {
            state.write(OVERLAPPED {
                hEvent: self.event.0.as_raw_handle(),
                ..OVERLAPPED::default()
            });
            read_nothing(self.pipe.as_raw_handle(), state)
        });
        self.has_started = started.is_err_and(|error| has_code(&error, ERROR_IO_PENDING));
        if !self.has_started {
            self.registration.notifier.notify();
        }
    }

    /// Whether the read that [`Self::arm`] has started is still under way.
    fn is_pending(&self) -> bool {
        let state = ptr::with_exposed_provenance(self.state);
        // SAFETY: the state is live, and belongs to a read that was started on this pipe.
        let result =
            || check(unsafe { GetOverlappedResult(self.pipe.as_raw_handle(), state, &mut 0, 0) });
        self.has_started && result().is_err_and(|error| has_code(&error, ERROR_IO_INCOMPLETE))
    }
}

impl Drop for Readiness {
    fn drop(&mut self) {
        let state = ptr::with_exposed_provenance_mut::<OVERLAPPED>(self.state);
        // SAFETY: the registration goes first, so that it cannot take the event from the wait for
        // the read's end. After that wait the system is done with the state.
        unsafe {
            ManuallyDrop::drop(&mut self.registration);
            CancelIoEx(self.pipe.as_raw_handle(), state);
            if self.has_started {
                // The last argument makes it wait until the read has ended.
                GetOverlappedResult(self.pipe.as_raw_handle(), state, &mut 0, 1);
            }
            drop(Box::from_raw(state));
        }
    }
}
