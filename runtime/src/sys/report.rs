//! The messages on a worker's `Control`. Each but the first is one [`Tag`] and a body.

use super::imp::Resource;

/// What `Control::receive` got.
#[derive(Debug)]
pub(crate) struct Received {
    /// The bytes written to the buffer. Zero means that the other end is closed, which not every
    /// system tells.
    pub(crate) len: usize,
    /// Fewer than were sent, if this process has no room for more.
    pub(crate) resources: Vec<Resource>,
}

/// What a control message holds. All but the first go only from the worker to its parent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tag {
    /// The attachments of one frame.
    Attachments,
    /// The version of a program whose caller has another. No release may change this message.
    Version,
    /// What the worker knows of its crash, for `Status::explain`.
    Crash,
    /// The raw stack of a worker that carries on.
    Stack,
    /// The raw stack at the crash or overrun that ends the worker.
    LastStack,
    /// The fault of the latest panic, in case it ends in an abort.
    Panic,
    /// The process groups that have begun and ended below it, for `Process::follow_groups`. Each such
    /// report adds to those before it.
    Groups,
    /// The fault for which the worker gives up and exits.
    GaveUp,
    /// Says that it has entered its sandbox, and holds what its parent needs to watch over that.
    Confined,
}

/// The longest message, tag included. FreeBSD refuses a longer datagram.
pub(crate) const MAX_LEN: usize = if cfg!(target_os = "freebsd") { 8 << 10 } else { 16 << 10 };

impl Tag {
    pub(crate) const COUNT: usize = Self::Confined as usize + 1;

    /// The message with this tag and `body`.
    pub(crate) fn with(self, body: &[u8]) -> Vec<u8> {
        [&[self as u8], body].concat()
    }
}
