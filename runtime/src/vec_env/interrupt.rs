//! Lets a host such as Python end a long wait, since the library handles no signals itself.

use crate::api::Pending;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::group::recv_all;
use std::time::Duration;

/// The host's function that says whether to stop waiting, if it has given one.
#[derive(Clone, Copy, Default)]
pub(super) struct Interrupt(pub(super) Option<fn() -> bool>);

const ASK_EVERY: Duration = Duration::from_millis(50);

impl Interrupt {
    /// Repeats `wait`, which may block until its deadline, until it gives true.
    ///
    /// # Errors
    /// `Cancelled` if the host wants the wait to end.
    #[inline]
    pub(super) fn wait(self, mut wait: impl FnMut(Deadline) -> bool) -> Result<()> {
        while !wait(self.0.map_or(Deadline::Never, |_| Deadline::after(ASK_EVERY))) {
            if self.0.is_some_and(|is_due| is_due()) {
                return Err(Error::new(ErrorKind::Cancelled, "the wait was interrupted"));
            }
        }
        Ok(())
    }

    /// As [`recv_all`].
    pub(super) fn recv_all<T>(self, calls: Vec<Pending<T>>) -> Result<Vec<T>> {
        if self.0.is_some() {
            self.wait(|deadline| {
                calls.iter().all(|call| call.ticket.wait(deadline))
                    || calls.iter().any(|call| call.ticket.failure().is_some())
            })?;
        }
        recv_all(calls)
    }
}
