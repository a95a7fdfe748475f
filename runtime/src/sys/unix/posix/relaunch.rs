//! The command that runs this program again, by its path.

use crate::sys::command::Program;
use crate::sys::{Command, program};
use nix::unistd::{getegid, geteuid, getgid, getuid};

pub(in crate::sys::unix) fn remember_program() {
    program::remember();
}

/// What to run, or why it would not give a worker.
pub(in crate::sys::unix) fn relaunch(wanted: &Command<'_>) -> Result<Program, String> {
    Ok(Program::new(program::path()?, wanted))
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
