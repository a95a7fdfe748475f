//! Starts the library's threads.

use super::object::wide;
use std::io;
use std::thread::{Builder, JoinHandle};
use windows_sys::Win32::System::Threading::{
    GetCurrentThread, GetCurrentThreadStackLimits, SetThreadDescription,
};

/// How much stack this thread has, up to std's default. Under MSVC a main thread has half of that.
pub(crate) fn stack_size() -> usize {
    let mut low = 0;
    let mut high = 0;
    // SAFETY: the call writes two integers.
    unsafe { GetCurrentThreadStackLimits(&mut low, &mut high) };
    (high - low).min(2 << 20)
}

/// Whose code a thread runs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    /// The library's.
    Background,
    /// The user's, with as much stack as a main thread has on Unix.
    User,
}

impl Role {
    /// For the user's code.
    pub(crate) fn like_this_thread() -> Self {
        Self::User
    }
}

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    role: Role,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    super::image::keep_loaded();
    let mut builder = Builder::new().name(name.replace('\0', ""));
    if let Role::User = role {
        builder = builder.stack_size(8 << 20);
    }
    builder.spawn(body)
}

/// Sets the name that a debugger shows.
pub(super) fn name_this_thread(name: &str) {
    // SAFETY: the name ends with a NUL.
    unsafe { SetThreadDescription(GetCurrentThread(), wide(name).as_ptr()) };
}
