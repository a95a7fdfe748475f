//! Handles of kernel objects: to own them, copy them and wait for them.

use super::Resource;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::time::Duration;
use std::{io, ptr};
use windows_sys::Win32::Foundation::{
    DUPLICATE_SAME_ACCESS, DuplicateHandle, HANDLE, INVALID_HANDLE_VALUE, WAIT_OBJECT_0,
};
use windows_sys::Win32::System::Threading::{
    CreateEventW, GetCurrentProcess, INFINITE, SetEvent, WaitForSingleObject,
};

/// An event that lets one waiter through each time that it is set, and stays set until one comes.
#[derive(Debug)]
pub(super) struct Event(pub(super) Resource);

impl Event {
    pub(super) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer but null, and its handle is new.
        unsafe { own(CreateEventW(ptr::null(), 0, 0, ptr::null())) }.map(Self)
    }

    /// The event of this name, which is made if no process has it.
    pub(super) fn named(name: &str) -> io::Result<Self> {
        // SAFETY: the name ends with a NUL, and the handle is new.
        unsafe { own(CreateEventW(ptr::null(), 0, 0, wide(name).as_ptr())) }.map(Self)
    }

    pub(super) fn set(&self) {
        // SAFETY: the handle is open.
        unsafe { SetEvent(self.0.as_raw_handle()) };
    }
}

/// Blocks until `object` is signalled, for at most `limit`. True if it was.
pub(super) fn wait(object: &Resource, limit: Duration) -> bool {
    // SAFETY: the handle is open.
    unsafe { WaitForSingleObject(object.as_raw_handle(), millis(limit)) == WAIT_OBJECT_0 }
}

/// A limit as the system takes it, rounded up.
pub(super) fn millis(limit: Duration) -> u32 {
    limit.as_nanos().div_ceil(1_000_000).min(INFINITE.into()) as u32
}

/// Takes what a call that makes a handle has just returned.
///
/// # Safety
/// Nobody else may own `handle`.
pub(super) unsafe fn own(handle: HANDLE) -> io::Result<Resource> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the caller says so.
    Ok(unsafe { Resource::from_raw_handle(handle) })
}

/// Takes what a call that gives a `BOOL` has just returned.
pub(super) fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The handle that stands for this process. It needs no closing.
pub(super) fn this_process() -> HANDLE {
    // SAFETY: the call gives a constant.
    unsafe { GetCurrentProcess() }
}

/// A new handle of this process to what `handle` stands for.
pub(super) fn copy(handle: HANDLE) -> io::Result<Resource> {
    // SAFETY: nothing is closed, and the new handle has no other owner.
    unsafe { own(duplicate(this_process(), handle, this_process(), 0)?) }
}

/// Gives the process `to` a handle to what `handle` stands for in the process `from`.
///
/// # Safety
/// With `DUPLICATE_CLOSE_SOURCE` among the `options`, the caller must own `handle`.
pub(super) unsafe fn duplicate(
    from: HANDLE,
    handle: HANDLE,
    to: HANDLE,
    options: u32,
) -> io::Result<HANDLE> {
    let options = options | DUPLICATE_SAME_ACCESS;
    let mut copy = ptr::null_mut();
    // SAFETY: the call checks each handle, and writes one.
    check(unsafe { DuplicateHandle(from, handle, to, &mut copy, 0, 0, options) })?;
    Ok(copy)
}

pub(super) fn wide(text: impl AsRef<std::ffi::OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}
