//! Where a new process takes its CPUs and priority from its parent, and not from one thread.

/// How one thread is scheduled, as far as that passes to what it starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scheduling;

impl Scheduling {
    pub(crate) fn of_this_thread() -> Self {
        Self
    }

    pub(crate) fn adopt(&self) {}
}
