//! The benefits of the doubt that a service gives an ordinary worker, and denies one in a sandbox.
//!
//! The link of a confined worker checks what that sends. These are the few cases in which a frame
//! that passes those checks could still mislead the service.

use crate::serve::Settings;

/// How far the service believes one life.
#[derive(Clone, Copy, Debug)]
pub(in crate::service) struct Trust {
    /// Whether a call that it says it has passed over counts as never run.
    pub(super) believes_withdrawals: bool,
    /// Whether a limit starts afresh after its output had to wait for a slow printer. A hostile
    /// worker could gain time by printing.
    pub(super) excuses_slow_output: bool,
    /// How many objects that it announced and never sent are given back to it. Announcing one
    /// costs the worker next to nothing, while giving it back takes our memory and time.
    pub(super) most_unsent_objects: u64,
    /// How many objects one message may hold. They are taken in under the service's lock.
    pub(super) most_exports: u64,
}

impl Trust {
    const FULL: Self = Self {
        believes_withdrawals: true,
        excuses_slow_output: true,
        most_unsent_objects: u64::MAX,
        most_exports: u64::MAX,
    };
    const CONFINED: Self = Self {
        believes_withdrawals: false,
        excuses_slow_output: false,
        most_unsent_objects: 1 << 16,
        most_exports: 1 << 16,
    };

    pub(in crate::service) fn of(settings: &Settings) -> Self {
        if settings.is_confined { Self::CONFINED } else { Self::FULL }
    }
}
