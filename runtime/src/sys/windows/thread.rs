//! Starts the library's threads.

use super::object::wide;
use std::io;
use std::thread::{Builder, JoinHandle};
use windows_sys::Win32::System::Threading::{GetCurrentThread, SetThreadDescription};

/// The smallest stack that a thread gets by default: that of a main thread, under MSVC.
pub(crate) const SMALLEST_STACK: usize = 1 << 20;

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
    let builder = Builder::new().name(name.replace('\0', ""));
    if let Role::User = role { builder.stack_size(8 << 20) } else { builder }.spawn(body)
}

/// Sets the name that a debugger shows.
pub(super) fn name_this_thread(name: &str) {
    // SAFETY: the name ends with a NUL.
    unsafe { SetThreadDescription(GetCurrentThread(), wide(name).as_ptr()) };
}
