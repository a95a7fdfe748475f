//! What a spec asks of the keeper.

use super::{Recycle, Restart};
use crate::output::Callers;
use std::time::Duration;

/// Which lives should exist. A pool is a plan whose state is [`State::Interchangeable`].
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// The fewest and the most lives that take calls.
    pub(crate) min: usize,
    pub(crate) max: usize,
    /// A life beyond `min` goes once it has been idle for this long.
    pub(crate) idle: Duration,
    /// Whether one more life is kept built, as a standby.
    pub(crate) has_spare: bool,
    /// How many calls from the queue a life may have at a time.
    pub(crate) depth: usize,
    /// Whether a life that is still starting is as good as one that would be launched now, so that
    /// a restart can keep it. That is not so for a fork, which may be of an older template, nor for
    /// a program, whose file may have been replaced.
    pub(crate) starts_alike: bool,
    pub(crate) recycle: Recycle,
    pub(crate) policy: Policy,
    pub(crate) state: State,
    /// The time that a life gets to finish when it is replaced or shrunk away.
    pub(crate) grace: Duration,
}

/// What one life has that the next would lack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    /// The user's state, which ends with the life.
    Unsaved,
    /// The user's state, which the next life gets back.
    Saved,
    /// Nothing: any life can take any call, as in a pool.
    Interchangeable,
    /// Nothing: the life is there for a task's one call, which a restart sends again.
    OneCall,
}

/// What follows a crash. A spec sets only `restart`. A group can change every field while the
/// service runs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Policy {
    pub(crate) restart: Restart,
    /// Whether a crash that fails a call is followed by a restart at once, and counts against no
    /// limit.
    pub(crate) always_replace: bool,
    /// Whether even a worker that saves stays down past its limit, since its group has been stopped
    /// by then.
    pub(crate) never_rests: bool,
}

impl Plan {
    pub(super) fn is_interchangeable(&self) -> bool {
        self.state == State::Interchangeable
    }

    /// Gives a pool this many workers from now on, or says why it cannot.
    pub(crate) fn resize(&mut self, workers: usize) -> Result<(), &'static str> {
        if !self.is_interchangeable() {
            return Err("`resize` needs a pool; add `pool` to its spec");
        } else if workers == 0 {
            return Err("`resize` needs at least one worker; to end them all, shut it down");
        }
        self.min = workers;
        self.max = workers;
        Ok(())
    }

    /// Whether a pin has its life to itself.
    pub(crate) fn reserves_pinned(&self) -> bool {
        self.is_interchangeable()
    }

    /// Whether each life has a name and a console of its own.
    pub(crate) fn numbers_lives(&self) -> bool {
        self.is_interchangeable()
    }

    /// Whose calls a life runs, which decides how much of its output an error may show.
    pub(crate) fn callers(&self) -> Callers {
        match self.state {
            State::Interchangeable => Callers::Strangers,
            State::OneCall => Callers::Single,
            State::Saved | State::Unsaved => Callers::Owner,
        }
    }

    /// Whether a call that one life has not begun may go to another, and so must keep its frame.
    pub(crate) fn resends(&self) -> bool {
        self.state != State::Unsaved
    }

    /// Whether a worker that is past its limit starts again when the limit has room.
    pub(super) fn rests(&self) -> bool {
        self.state == State::Saved && self.policy.restart.on_crash && !self.policy.never_rests
    }

    /// How many calls a life may run. A life with a `place` is one of several that start together.
    /// Each of those gets another share of the bound, so that they do not all reach it together.
    pub(super) fn allowance(&self, place: Option<usize>) -> u64 {
        let Some(most) = self.recycle.calls else {
            return if self.state == State::OneCall { 1 } else { u64::MAX };
        };
        let Some(place) = place.filter(|place| *place < self.min) else { return most };
        let share = (u128::from(most) * (self.min - place) as u128).div_ceil(self.min as u128);
        share as u64
    }
}
