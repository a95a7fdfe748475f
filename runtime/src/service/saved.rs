//! The state that a worker has saved, and when an idle one is asked to save.

use crate::deadline::Deadline;
use crate::wire::{Method, Packet};
use std::time::{Duration, Instant};

/// The latest state. It outlasts every life, and only the user drops it.
#[derive(Debug, Default)]
pub(super) struct Saved {
    /// The arguments for `restore`. This process never decodes them.
    state: Option<Packet>,
    /// False once a call may have changed the worker since.
    is_current: bool,
    /// Whether the latest `restore` has failed.
    was_refused: bool,
    /// Whether the user has dropped the state. The saves of the life that is ending must not bring
    /// it back.
    is_discarded: bool,
    /// How many saves there have been.
    count: u64,
}

impl Saved {
    /// Takes the state out of `packet`, which gets the old state's buffer in exchange, empty.
    #[inline]
    pub(super) fn keep(&mut self, packet: &mut Packet) {
        if !self.is_discarded {
            std::mem::swap(self.state.get_or_insert_default(), packet);
        }
        packet.clear();
        self.is_current = true;
        self.count += 1;
    }

    /// Takes note that a call of `method` has run, and has not saved.
    #[inline]
    pub(super) fn on_call(&mut self, method: &Method) {
        self.is_current &= Method::is_read_only(method.id);
    }

    /// The state for a new life to restore, if there is one.
    pub(super) fn for_new_life(&mut self) -> Option<Packet> {
        self.is_discarded = false;
        self.state.as_mut().map(Packet::share)
    }

    pub(super) fn on_restored(&mut self) {
        self.is_current = true;
        self.was_refused = false;
    }

    pub(super) fn on_refused(&mut self) {
        self.was_refused = true;
    }

    pub(super) fn discard(&mut self) {
        self.state = None;
        self.is_discarded = true;
    }

    /// Whether the next life can be expected to go on where the worker last answered.
    pub(super) fn is_whole(&self) -> bool {
        self.state.is_some() && self.is_current && !self.was_refused
    }
}

/// Saves the changes of a worker with `save_every` that has gone idle. While it has calls, it saves
/// by its own clock.
#[derive(Debug)]
pub(super) struct SaveTimer {
    interval: Duration,
    /// When to look next, and the count of saves when that was set. Any further save cancels it.
    due: Option<(Deadline, u64)>,
    /// How many calls the life had completed when it was last asked to save. It is not asked again
    /// before another call, so a save that fails is tried only once.
    asked_at: Option<u64>,
}

/// What a [`SaveTimer`] wants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SaveDue {
    Now,
    At(Deadline),
    /// Not before the next call.
    AfterChange,
}

/// The least time between two looks at a worker that has not saved meanwhile, as in a long call.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

impl SaveTimer {
    /// `None` if every call saves.
    pub(super) fn new(interval: Duration) -> Option<Self> {
        (!interval.is_zero()).then_some(Self { interval, due: None, asked_at: None })
    }

    /// Decides whether the worker is to save now. `completed` is its count of calls.
    pub(super) fn look(&mut self, saved: &Saved, completed: u64, is_idle: bool) -> SaveDue {
        let now = Instant::now();
        self.due.take_if(|(_, count)| *count != saved.count);
        let has_run_out = self.due.take_if(|(due, _)| *due <= Deadline::At(now)).is_some();
        let has_changes = !saved.is_current && self.asked_at != Some(completed);
        if is_idle && has_changes && has_run_out {
            self.asked_at = Some(completed);
            return SaveDue::Now;
        } else if has_changes || !is_idle {
            let wait = if has_run_out { self.interval.max(LOOK_AGAIN) } else { self.interval };
            self.due.get_or_insert((Deadline::counted_from(now, wait), saved.count));
        }
        self.due.map_or(SaveDue::AfterChange, |(due, _)| SaveDue::At(due))
    }
}
