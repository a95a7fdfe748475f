//! What the macro records about each method, getter and constructor.

use std::time::Duration;

/// One thing that a worker can be asked to do.
#[derive(Debug)]
pub struct Method {
    /// What a request carries in place of the name.
    pub id: u16,
    /// The name, as errors show it.
    pub name: &'static str,
    /// The names of its arguments, by which two builds see that they agree on the order.
    pub arguments: &'static [&'static str],
    /// Whether it returns an iterator.
    pub streams: bool,
    /// How many of its arguments are callbacks.
    pub callbacks: u16,
    /// The limit from `#[worker(timeout)]`.
    pub timeout: Option<Duration>,
}

impl Method {
    /// The id of the function that is marked `#[worker(after_fork)]`. No caller names it.
    pub const AFTER_FORK: u16 = 0xFFFD;
    /// The id of the one that is marked `#[worker(save)]`.
    pub const SAVE: u16 = 0xFFFE;
    /// The id of the one that is marked `#[worker(restore)]`.
    pub const RESTORE: u16 = 0xFFFF;

    /// True of getters and of methods that are marked `#[worker(read_only)]`, which the macro
    /// numbers in the upper half.
    #[inline]
    pub(crate) const fn is_read_only(id: u16) -> bool {
        id >= 0x8000
    }

    /// True of the two functions that save and restore the state.
    pub(crate) const fn is_hook(id: u16) -> bool {
        id >= Self::SAVE
    }

    /// A method of the runtime's own workers.
    pub(crate) const fn named(name: &'static str) -> Self {
        Self { id: 0, name, arguments: &[], streams: false, callbacks: 0, timeout: None }
    }
}
