//! Tells the processes of one build from those of another program.

use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Which build of which program a process is.
///
/// A worker that runs its parent's executable has its parent's build. Another program is given one by its
/// caller, and a process that nobody has started as a worker has the default.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Build {
    /// Only processes that have the same id can exchange addresses, or rely on each other's types.
    pub(crate) id: u64,
    /// The caller's key for the program's file, by which the caller finds the names for a stack.
    pub(crate) file: u64,
}

static ID: AtomicU64 = AtomicU64::new(0);
static FILE: AtomicU64 = AtomicU64::new(0);

impl Build {
    /// Safe in a signal handler.
    #[inline]
    pub(crate) fn own() -> Self {
        Self { id: ID.load(Relaxed), file: FILE.load(Relaxed) }
    }

    /// Makes this the build of this process. That must be done before any of the user's code runs.
    pub(crate) fn adopt(self) {
        ID.store(self.id, Relaxed);
        FILE.store(self.file, Relaxed);
    }
}
