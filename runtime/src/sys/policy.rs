//! What a sandbox grants, and what its worker is told of it.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;

/// What a worker may do beyond computing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
    /// The numbers of the system calls that the worker may make with any arguments.
    pub(crate) syscalls: Vec<i64>,
    /// With this, tests have the kernel's Landlock treated as an older version.
    pub(crate) landlock_abi: Option<u8>,
    /// For how long the worker may leave unread what it has been sent, while no call's limit runs.
    pub(crate) longest_stall: Duration,
}

/// How a process is to confine itself. Its Landlock ruleset comes with this, and then the memory of its filter.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Orders {
    /// The process that its parent watches.
    pub(crate) pid: u32,
    /// The length of the seccomp filter, in bytes. A fork gets none, since it has its template's.
    pub(crate) filter: Option<usize>,
}

/// How a confined process has come to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Descent {
    Worker,
    Template,
    /// It is a fork of the template that has this id.
    ForkOf(u32),
}

impl Orders {
    /// How many resources come with it.
    pub(crate) fn resources(self) -> usize {
        1 + usize::from(self.filter.is_some())
    }
}
