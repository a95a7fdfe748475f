//! What a process does to itself when a timeout guard overruns.

use super::object::{self, own, wide};
use super::unwind::Suspended;
use super::{Resource, handlers};
use crate::deadline::Deadline;
use crate::sys::Stack;
use std::fs::File;
use std::io::Write;
use std::os::windows::io::AsHandle;
use std::sync::Arc;
use std::{io, mem, ptr};
use windows_sys::Win32::Foundation::FARPROC;
use windows_sys::Win32::System::Console::{CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleW, GetProcAddress};
use windows_sys::Win32::System::Threading::{
    CreateThread, GetCurrentThread, LPTHREAD_START_ROUTINE,
};

/// What [`interrupt`] sends.
pub(crate) const INTERRUPT: &str = "Ctrl-C";
/// Why a thread may give no stack.
pub(crate) const NO_STACK: &str = "it could not be suspended";

/// A thread of this process.
#[derive(Clone, Debug)]
pub(crate) struct ThreadHandle(Option<Arc<Resource>>);

impl ThreadHandle {
    pub(crate) fn current() -> Self {
        // SAFETY: the call gives a constant.
        Self(object::copy(unsafe { GetCurrentThread() }).ok().map(Arc::new))
    }

    /// Where the thread is now. It needs no help from that thread, and so no deadline.
    pub(crate) fn stack(&self, _: Deadline) -> Option<Stack> {
        let frames = Suspended::new(self.0.as_ref()?)?.frames();
        let mut raw = String::new();
        frames.write(&mut raw);
        (!raw.is_empty()).then_some(Stack::Raw(raw))
    }
}

/// Writes to stderr past std's lock, which the stuck thread may hold. It may block.
pub(crate) fn write_stderr(text: &str) {
    if let Ok(stderr) = io::stderr().as_handle().try_clone_to_owned() {
        let _ = File::from(stderr).write_all(text.as_bytes());
    }
}

/// Does what Ctrl-C does, to this process alone.
///
/// `GenerateConsoleCtrlEvent` would reach every process on the console. So this starts the thread that
/// the console would, at a function that Windows exports but does not document. Without that function
/// the process is not warned, and just ends after its grace.
pub(crate) fn interrupt() {
    let event = ptr::without_provenance(CTRL_C_EVENT as usize);
    // SAFETY: the strings end with a NUL, the function is made to begin a thread, and that thread's
    // handle is new.
    unsafe {
        // A process may have been started with Ctrl-C ignored, as a worker is.
        SetConsoleCtrlHandler(None, 0);
        let kernel = GetModuleHandleW(wide("kernel32.dll").as_ptr());
        let routine = GetProcAddress(kernel, c"CtrlRoutine".as_ptr().cast());
        if let start @ Some(_) = mem::transmute::<FARPROC, LPTHREAD_START_ROUTINE>(routine) {
            drop(own(CreateThread(ptr::null(), 0, start, event, 0, ptr::null_mut())));
        }
    }
}

/// Exits without running exit handlers, which may need a lock that the stuck thread holds.
pub(crate) fn exit_now(code: i32) -> ! {
    handlers::end(code.cast_unsigned())
}
