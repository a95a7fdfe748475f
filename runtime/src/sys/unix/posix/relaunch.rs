//! The command that runs this program again, by its path.

use crate::sys::program;
use nix::unistd::{getegid, geteuid, getgid, getuid};
use std::process::Command;

pub(in crate::sys::unix) fn remember_program() {
    program::remember();
}

/// The command, with its variables set, or why it would not give a worker.
pub(in crate::sys::unix) fn relaunch(recipe: &crate::sys::Command<'_>) -> Result<Command, String> {
    Ok(recipe.with_variables(program::path()?))
}

/// Whether the program has more rights than its caller, and so must not trust its environment.
pub(in crate::sys::unix) fn is_privileged() -> bool {
    getuid() != geteuid() || getgid() != getegid()
}

// No shared library starts workers here, so there is nothing to tell apart, to undo or to notice.

pub(in crate::sys::unix) fn library_identity() -> (u64, u64) {
    (0, 0)
}

/// # Safety
/// It is always safe.
pub(in crate::sys::unix) unsafe fn undo_preload() {}

pub(in crate::sys) fn library_has_moved() -> bool {
    false
}
