//! Walks this thread's stack and looks up addresses, if the feature `backtrace` is on.

use std::path::Path;

/// What the debug information says of an address.
pub(super) struct Symbol<'a> {
    pub(super) name: String,
    /// The file and the line.
    pub(super) place: Option<(&'a Path, u32)>,
}

/// Gives `note` the address of each frame, innermost first, until that returns false. It does not allocate.
#[cfg(feature = "backtrace")]
#[inline(always)]
pub(super) fn walk(mut note: impl FnMut(usize) -> bool) {
    // SAFETY: on each system that we run on, the walk needs no lock of ours.
    unsafe { backtrace::trace_unsynchronized(|frame| note(frame.ip().addr())) };
}

/// Gives `note` the function at `address`, and then each that it was inlined into.
#[cfg(feature = "backtrace")]
pub(super) fn look_up(address: usize, mut note: impl FnMut(Symbol<'_>)) {
    backtrace::resolve(address as *mut std::ffi::c_void, |found| {
        if let Some(name) = found.name() {
            note(Symbol { name: format!("{name:#}"), place: found.filename().zip(found.lineno()) });
        }
    });
}

#[cfg(not(feature = "backtrace"))]
pub(super) fn walk(_: impl FnMut(usize) -> bool) {}

#[cfg(not(feature = "backtrace"))]
pub(super) fn look_up(_: usize, _: impl FnMut(Symbol<'_>)) {}
