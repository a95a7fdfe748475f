//! A private directory for a group's socket files.

use crate::error::{Error, ErrorKind, Result};
use crate::sys::unique_number;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// Where the nodes of a group on this machine listen.
///
/// The directory is removed when this is dropped, or by `cleaner` if the process dies first.
pub(crate) struct LocalEndpoints {
    directory: PathBuf,
    cleaner: Option<Child>,
}

/// Leaves room for our own names within the 103 bytes that a socket's path may have on macOS.
const LONGEST_PARENT: usize = 70;

impl LocalEndpoints {
    pub(crate) fn create() -> Result<Self> {
        let is_valid = |path: &str| path.len() <= LONGEST_PARENT && !path.contains(['#', '?']);
        let mut parent = std::env::temp_dir();
        if !parent.to_str().is_some_and(is_valid) {
            parent = "/tmp".into();
        }
        let directory = parent.join(format!("procworker-{:x}", unique_number()));
        DirBuilder::new().mode(0o700).create(&directory).map_err(|error| {
            let cause = format!("cannot create `{}`: {error}; set TMPDIR", directory.display());
            Error::new(ErrorKind::Spawn, cause)
        })?;
        // The shell's stdin closes when this process ends, even by `kill -9`. It has its own
        // process group so that Ctrl-C does not kill it.
        let mut cleaner = Command::new("/bin/sh");
        cleaner.args(["-c", r#"read -r _; exec rm -rf -- "$0""#]).arg(&directory).process_group(0);
        let cleaner =
            cleaner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Ok(Self { directory, cleaner: cleaner.ok() })
    }

    pub(crate) fn endpoint(&self, index: usize) -> String {
        format!("ipc://{}/{index}", self.directory.display())
    }
}

impl Drop for LocalEndpoints {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.directory);
        if let Some(cleaner) = &mut self.cleaner {
            _ = cleaner.kill();
            _ = cleaner.wait();
        }
    }
}
