//! Passes a few bytes to code in this process that can take them only from a path.

use super::object::{check, own, wide};
use super::thread::{self, Role};
use crate::sys::unique_number;
use std::fs::File;
use std::io::{self, Write};
use std::os::windows::io::AsRawHandle;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use windows_sys::Win32::Foundation::ERROR_PIPE_CONNECTED;
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_FIRST_PIPE_INSTANCE, PIPE_ACCESS_OUTBOUND,
};
use windows_sys::Win32::System::Pipes::{
    ConnectNamedPipe, CreateNamedPipeW, GetNamedPipeClientProcessId, PIPE_REJECT_REMOTE_CLIENTS,
};

/// A named pipe that gives the bytes once, and only to this process. They never reach a disk.
pub(crate) struct Secret {
    path: String,
    is_waiting: Arc<AtomicBool>,
}

impl Secret {
    pub(crate) fn new(text: &str) -> io::Result<Self> {
        let path = format!(r"\\.\pipe\procworker-{:x}", unique_number());
        let name = wide(&path);
        let open = PIPE_ACCESS_OUTBOUND | FILE_FLAG_FIRST_PIPE_INSTANCE;
        let mode = PIPE_REJECT_REMOTE_CLIENTS;
        let room = text.len() as u32;
        // SAFETY: the name ends with a NUL, and the handle is new.
        let pipe = unsafe {
            own(CreateNamedPipeW(name.as_ptr(), open, mode, 1, room, 0, 0, ptr::null()))
        }?;
        let text = text.to_owned();
        let is_waiting = Arc::new(AtomicBool::new(true));
        let secret = Self { path, is_waiting: is_waiting.clone() };
        thread::spawn("procworker-secret", Role::Background, move || {
            let mut pipe = File::from(pipe);
            let reader = await_reader(&pipe);
            // If a stranger has come first, our own attempt to open the pipe fails.
            if is_waiting.swap(false, SeqCst) && reader.is_ok_and(|pid| pid == std::process::id()) {
                // Flushing waits until the bytes have been read.
                _ = pipe.write_all(text.as_bytes()).and_then(|()| pipe.sync_all());
            }
        })?;
        Ok(secret)
    }

    pub(crate) fn path(&self) -> String {
        self.path.clone()
    }
}

impl Drop for Secret {
    fn drop(&mut self) {
        // Only a reader ends the thread's wait.
        if self.is_waiting.swap(false, SeqCst) {
            _ = File::open(&self.path);
        }
    }
}

/// Blocks until a process opens the pipe, and gives its id.
fn await_reader(pipe: &File) -> io::Result<u32> {
    // SAFETY: the handle is open, and is not for overlapped operations.
    match check(unsafe { ConnectNamedPipe(pipe.as_raw_handle(), ptr::null_mut()) }) {
        Err(error) if error.raw_os_error() != Some(ERROR_PIPE_CONNECTED as i32) => {
            return Err(error);
        }
        _ => {}
    }
    let mut pid = 0;
    // SAFETY: the call writes one integer.
    check(unsafe { GetNamedPipeClientProcessId(pipe.as_raw_handle(), &mut pid) }).map(|()| pid)
}

#[test]
fn a_secret_is_in_no_file_and_can_be_read_once() {
    let secret = Secret::new("user:sesame\n").unwrap();
    assert!(secret.path().starts_with(r"\\.\pipe\"));
    assert_eq!(std::fs::read_to_string(secret.path()).unwrap(), "user:sesame\n");
    std::fs::read_to_string(secret.path()).unwrap_err();
}
