//! The work that must follow a change. It is marked when the change is made, and done before the
//! service's lock is released.

use super::keeper::LifeId;
use crate::incident::Incident;
use crate::output::Span;
use std::sync::Arc;
use std::task::Waker;

#[derive(Debug)]
pub(super) struct Agenda {
    /// A bit for each [`Chore`]. A plain call leaves this at zero, and so an unlock tests only this.
    marks: u8,
    /// The lives that have been [touched](Self::touch).
    lives: Vec<LifeId>,
    /// Wakers run the user's code, so they are woken only once the lock is released.
    pub(super) wakers: Vec<Waker>,
    /// The failures of calls whose caller had left. They are to be kept for `watch`.
    pub(super) unclaimed: Vec<Incident>,
    /// The spans of such calls. Each may be the last reference, and closing a span runs the user's
    /// subscriber, so they must not be dropped under the lock.
    pub(super) spans: Vec<Arc<Span>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Chore {
    /// Have the keeper decide.
    Decide = 1,
    /// Feed the touched lives, and have the monitor look after them.
    Lives = 2,
    /// Follow up a change in the queue, or in what is waited for.
    Queue = 4,
    /// Deal with what callers have left behind.
    Leftovers = 8,
    /// Wake the wakers.
    Wake = 16,
}

impl Agenda {
    pub(super) fn new() -> Self {
        // With room for one of each, even a call that has to sleep allocates nothing.
        let lives = Vec::with_capacity(1);
        let wakers = Vec::with_capacity(1);
        Self { marks: 0, lives, wakers, unclaimed: Vec::new(), spans: Vec::new() }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.marks == 0
    }

    #[inline]
    pub(super) fn mark(&mut self, chore: Chore) {
        self.marks |= chore as u8;
    }

    /// Clears the mark of `chore`. True if it was marked.
    #[inline]
    pub(super) fn take(&mut self, chore: Chore) -> bool {
        let was_marked = self.marks & chore as u8 != 0;
        self.marks &= !(chore as u8);
        was_marked
    }

    /// Marks a life that may have room for a call, or may need more of the monitor.
    #[inline]
    pub(super) fn touch(&mut self, life: LifeId) {
        if self.lives.last() != Some(&life) {
            self.lives.push(life);
        }
        self.mark(Chore::Lives);
    }

    pub(super) fn next_touched(&mut self) -> Option<LifeId> {
        self.take(Chore::Lives);
        let life = self.lives.pop()?;
        if !self.lives.is_empty() {
            self.mark(Chore::Lives);
        }
        Some(life)
    }

    pub(super) fn wake(&mut self, waker: Waker) {
        self.wakers.push(waker);
        self.mark(Chore::Wake);
    }
}
