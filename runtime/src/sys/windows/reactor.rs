//! Waiting for many objects and one alarm at once. The system's thread pool waits for the objects.

use super::Resource;
use super::object::check;
use crate::deadline::Deadline;
use crate::sync::lock;
use crate::sys::Notifier;
use std::ffi::c_void;
use std::os::windows::io::AsRawHandle;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{io, ptr};
use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Threading::{
    INFINITE, RegisterWaitForSingleObject, UnregisterWaitEx, WT_EXECUTEINWAITTHREAD,
    WT_EXECUTEONLYONCE,
};

#[derive(Debug)]
pub(crate) struct Reactor {
    pending: Mutex<Pending>,
    changed: Condvar,
}

/// What [`Reactor::wait`] has yet to report.
#[derive(Debug)]
struct Pending {
    tokens: Vec<u64>,
    alarm: Deadline,
}

/// Tells a notifier when an object is signalled, until it is dropped. The object must outlive it.
#[derive(Debug)]
pub(super) struct Registration {
    wait: usize,
    pub(super) notifier: Arc<Notifier>,
}

impl Reactor {
    pub(crate) fn new() -> io::Result<Self> {
        let pending = Pending { tokens: Vec::new(), alarm: Deadline::Never };
        Ok(Self { pending: Mutex::new(pending), changed: Condvar::new() })
    }

    /// Makes [`Self::wait`] return after `delay`, in place of any earlier alarm.
    pub(crate) fn set_alarm(&self, delay: Duration) {
        lock(&self.pending).alarm = Deadline::after(delay);
        self.changed.notify_one();
    }

    /// Blocks until there is input or the alarm goes off, or for less. True if it did go off.
    pub(crate) fn wait(&self, tokens: &mut Vec<u64>) -> bool {
        let mut pending = lock(&self.pending);
        if pending.tokens.is_empty() {
            let limit = pending.alarm.left().unwrap_or(Duration::MAX);
            let woken = self.changed.wait_timeout(pending, limit);
            pending = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        tokens.append(&mut pending.tokens);
        let has_passed = pending.alarm.has_passed();
        if has_passed {
            pending.alarm = Deadline::Never;
        }
        has_passed
    }
}

impl Notifier {
    pub(super) fn notify(&self) {
        let mut pending = lock(&self.reactor.pending);
        if !pending.tokens.contains(&self.token) {
            pending.tokens.push(self.token);
        }
        drop(pending);
        self.reactor.changed.notify_one();
    }
}

impl Registration {
    /// For an event, each time that it is set.
    pub(super) fn each_time(event: &Resource, notifier: &Notifier) -> io::Result<Self> {
        Self::new(event, notifier, 0)
    }

    /// For an object that stays signalled.
    pub(super) fn once(object: &Resource, notifier: &Notifier) -> io::Result<Self> {
        Self::new(object, notifier, WT_EXECUTEONLYONCE)
    }

    fn new(object: &Resource, notifier: &Notifier, flags: u32) -> io::Result<Self> {
        unsafe extern "system" fn notify(notifier: *mut c_void, _timed_out: bool) {
            // SAFETY: the registration keeps it until no call is under way.
            unsafe { &*notifier.cast::<Notifier>() }.notify();
        }
        let notifier = Arc::new(notifier.clone());
        let context = Arc::as_ptr(&notifier).cast();
        let object = object.as_raw_handle();
        let mut wait = ptr::null_mut();
        let flags = flags | WT_EXECUTEINWAITTHREAD;
        // SAFETY: `notify` is short, and takes the context for what it is.
        check(unsafe {
            RegisterWaitForSingleObject(&mut wait, object, Some(notify), context, INFINITE, flags)
        })?;
        Ok(Self { wait: wait.expose_provenance(), notifier })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let wait = ptr::with_exposed_provenance_mut(self.wait);
        // SAFETY: the wait is registered. The call returns once no notification is under way.
        unsafe { UnregisterWaitEx(wait, INVALID_HANDLE_VALUE) };
    }
}
