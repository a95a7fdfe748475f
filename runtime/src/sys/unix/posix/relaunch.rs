//! The command that runs this program again, by its path.

use crate::sys::code::library;
use nix::unistd::{getegid, geteuid, getgid, getuid};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs, io};

/// What changes when a file is replaced or written to.
type Stamp = (u64, u64, i64, i64);

/// The executable as it was when the program began.
fn program() -> &'static io::Result<(PathBuf, Stamp)> {
    static PROGRAM: OnceLock<io::Result<(PathBuf, Stamp)>> = OnceLock::new();
    PROGRAM.get_or_init(|| {
        let path = std::path::absolute(env::current_exe()?)?;
        stamp(&path).map(|stamp| (path, stamp))
    })
}

fn stamp(path: &Path) -> io::Result<Stamp> {
    fs::metadata(path).map(|file| (file.dev(), file.ino(), file.mtime(), file.mtime_nsec()))
}

/// Call it as the program begins, before that can change directory or its file can be replaced.
pub(in crate::sys::unix) fn remember_program() {
    program();
}

/// The command, with `variables` set, or why it would not give a worker.
pub(in crate::sys::unix) fn relaunch(
    variables: &[(OsString, OsString)],
) -> Result<Command, String> {
    if library().is_some() {
        let cause = "procworker is in a shared library, which can start processes only on Linux; \
                     link it into the executable, or use `in_thread()`";
        return Err(cause.into());
    } else if is_privileged() {
        return Err("this program is setuid or setgid; use `in_thread()`".into());
    }
    let unknown = |error| format!("this program's file cannot be found: {error}");
    let (path, at_start) = program().as_ref().map_err(unknown)?;
    // Another build would not know the marker, and so would run its `main`.
    if stamp(path).ok() != Some(*at_start) {
        return Err(format!("{} was replaced since it started; start it again", path.display()));
    }
    let mut command = Command::new(path);
    command.envs(variables.iter().cloned());
    Ok(command)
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
