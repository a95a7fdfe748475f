//! This program's file, on systems where it can be run again only by its path.

use super::code::library;
use super::command::Stamp;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, io};

/// Call it as the program begins, before that can change directory or its file can be replaced.
pub(super) fn remember() -> &'static io::Result<(PathBuf, Stamp)> {
    static PROGRAM: OnceLock<io::Result<(PathBuf, Stamp)>> = OnceLock::new();
    PROGRAM.get_or_init(|| {
        let path = std::path::absolute(env::current_exe()?)?;
        let stamp = Stamp::of(&path)?;
        Ok((path, stamp))
    })
}

/// The file, or why running it would not give a worker.
pub(super) fn path() -> Result<&'static Path, String> {
    if library().is_some() {
        let cause = "procworker is in a shared library, which can start processes only on Linux; \
                     link it into the executable, or use `in_thread()`";
        return Err(cause.into());
    }
    let unknown = |error| format!("this program's file cannot be found: {error}");
    let (path, at_start) = remember().as_ref().map_err(unknown)?;
    // Another build would not know the marker, and so would run its `main`.
    if Stamp::of(path).ok() != Some(*at_start) {
        let path = path.display();
        return Err(format!("{path} was replaced or removed since it started; start it again"));
    }
    Ok(path)
}
