//! A private directory for a group's socket files.

use super::exchange::random;
use crate::{Error, ErrorKind, Result};
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// The directory goes when this is dropped, or else when the process dies.
pub(super) struct Sockets {
    directory: PathBuf,
    janitor: Option<Child>,
}

/// Leaves room for our own names within the 107 bytes of a socket's path.
const LONGEST_PARENT: usize = 70;

impl Sockets {
    pub(super) fn create() -> Result<Self> {
        let is_fit = |it: &str| it.len() <= LONGEST_PARENT && !it.contains(['#', '?']);
        let parent = Some(std::env::temp_dir()).filter(|it| it.to_str().is_some_and(is_fit));
        let directory = parent.unwrap_or("/tmp".into()).join(format!("procworker-{:x}", random()));
        DirBuilder::new().mode(0o700).create(&directory).map_err(|error| {
            let cause = format!("cannot create `{}`: {error}; set TMPDIR", directory.display());
            Error::new(ErrorKind::Spawn, cause)
        })?;
        // Its input ends when we do, even by `kill -9`. Its own process group spares it Ctrl-C.
        let mut janitor = Command::new("/bin/sh");
        janitor.args(["-c", r#"read -r _; exec rm -rf -- "$0""#]).arg(&directory).process_group(0);
        let janitor =
            janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Ok(Self { directory, janitor: janitor.ok() })
    }

    pub(super) fn endpoint(&self, index: usize) -> String {
        format!("ipc://{}/{index}", self.directory.display())
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.directory);
        if let Some(janitor) = &mut self.janitor {
            _ = janitor.kill();
            _ = janitor.wait();
        }
    }
}
