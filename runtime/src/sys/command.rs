//! How a worker's process is to be started and set up, and how it ended, on any system.

use super::imp::Resource;
use crate::error::{Error, ErrorKind};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// What the parent needs to start the process.
#[derive(Debug)]
pub(crate) struct Command<'a> {
    /// `None` for this program.
    pub(crate) executable: Option<&'a Executable>,
    pub(crate) name: &'a str,
    pub(crate) env: &'a [(OsString, OsString)],
    /// If true, the process has no variable but those of `env`.
    pub(crate) env_clear: bool,
    pub(crate) current_dir: Option<&'a Path>,
    pub(crate) output: Streams,
}

/// Another program, with its arguments.
#[derive(Clone, Debug)]
pub(crate) struct Executable {
    pub(crate) path: PathBuf,
    pub(crate) args: Vec<OsString>,
}

/// The file of the shared library that holds procworker.
#[derive(Debug)]
pub(crate) struct Library {
    /// A child can load the library by this path, also after the file has been replaced.
    pub(crate) path: PathBuf,
    /// The device and the inode, which no other file shares.
    pub(crate) identity: (u64, u64),
}

/// The variable that makes another program a worker. It holds the caller's [`VERSION`](super::VERSION), and the worker's
/// socket is on stdin. No release may change that, so that any can report the version of any other.
pub(super) const PROGRAM_MARKER: &str = "PROCWORKER_PROGRAM";

/// Why a process has been taken over.
#[derive(Debug)]
pub(crate) enum Purpose {
    /// It runs its parent's executable, and must never reach `main`.
    Worker,
    /// It is another program, whose `main` is to serve a caller that has this [`VERSION`](super::VERSION).
    Program(String),
}

/// What changes when a file is replaced or written to: its size, and when it was made and modified.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(super) struct Stamp(u64, [Option<SystemTime>; 2]);

impl Stamp {
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let file = std::fs::metadata(path)?;
        Ok(Self(file.len(), [file.created().ok(), file.modified().ok()]))
    }
}

/// The file to run for a [`Command`], and all the variables that it is to have.
#[cfg(unix)]
#[derive(Debug)]
pub(super) struct Program {
    pub(super) path: PathBuf,
    pub(super) variables: std::collections::BTreeMap<OsString, OsString>,
}

#[cfg(unix)]
impl Program {
    pub(super) fn new(path: impl Into<PathBuf>, command: &Command<'_>) -> Self {
        let inherited = std::env::vars_os().filter(|_| !command.env_clear);
        let variables = inherited.chain(command.env.iter().cloned()).collect();
        Self { path: path.into(), variables }
    }
}

/// Where the stdout and the stderr of the process go.
#[derive(Debug)]
pub(crate) enum Streams {
    Inherited,
    Discarded,
    Piped([Resource; 2]),
}

/// What the process needs to set itself up.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Setup {
    /// The first 15 bytes of its name.
    pub(crate) name: String,
    /// Whether the parent reads its stdout and stderr.
    pub(crate) captured: bool,
}

/// What a worker's parent has decided about it. It is asked in signal handlers.
pub(crate) trait Verdicts: Send + Sync {
    /// The parent has given up on the worker, which then dies with the next stack that it is asked for.
    fn is_given_up(&self) -> bool;

    /// The parent has called `Process::terminate`. Until then the worker ignores the same request from
    /// others, since a service manager sends that to all processes at once.
    fn is_terminated(&self) -> bool;
}

/// How a process ended, by its status and its own last report.
#[derive(Debug, Default)]
pub(crate) struct Ending {
    /// As in `SIGSEGV (invalid memory access)` or `exit code 3`.
    pub(crate) text: String,
    pub(crate) cause: Cause,
    pub(crate) signal: Option<i32>,
    pub(crate) exit_code: Option<i32>,
    /// The thread that crashed was panicking.
    pub(crate) panicking: bool,
    /// The process had just been refused memory.
    pub(crate) out_of_memory: bool,
    /// True if a memory fault has ended it, and no handler of the worker's has run.
    pub(crate) is_unreported_fault: bool,
    /// Whether a full stack would end it with the same signal.
    pub(crate) may_be_overflow: bool,
}

/// The kinds of ending that are told apart.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Cause {
    Abort,
    /// What `Process::kill` does.
    Kill,
    StackOverflow,
    #[default]
    Other,
}

/// The error for a `program` that could not be run in `dir`.
pub(super) fn not_run(program: &Path, dir: Option<&Path>, error: &io::Error) -> Error {
    let cause = match dir.filter(|dir| !dir.join(".").is_dir()) {
        Some(dir) => format!("its `current_dir` {} cannot be entered: {error}", dir.display()),
        None => format!("running {}: {}", program.display(), super::imp::explain(error)),
    };
    Error::new(ErrorKind::Spawn, cause)
}
