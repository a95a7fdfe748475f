//! The claim on one outcome, and the ways to wait for it.

use super::core::Core;
use super::life::State;
use super::sleeper::Sleeper;
use super::slots::{Key, Listener};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::transport::Patience;
use crate::wire::{Codec, Method, Packet};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// A `Pending` without its type. Dropping it leaves a failure to `watch`.
pub(crate) struct Ticket {
    core: Arc<Core>,
    /// `None` once the outcome is taken.
    key: Option<Key>,
    method: &'static Method,
    /// It waits for a start, an exit or the like, which no spinning can catch.
    slow: bool,
}

/// What one look at a worker found.
pub(crate) enum Look<T> {
    Found(T),
    /// Data moved, so another look is worth it soon.
    Busy,
    Idle,
}

impl Ticket {
    #[inline]
    pub(super) fn new(core: Arc<Core>, key: Key, method: &'static Method) -> Self {
        Self { core, key: Some(key), method, slow: false }
    }

    pub(super) fn slow(mut self) -> Self {
        self.slow = true;
        self
    }

    /// How a wait for it begins.
    #[inline]
    pub(crate) fn patience(&self) -> Patience {
        if self.slow { Patience::NONE } else { Patience::default() }
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.core
    }

    pub(crate) fn method(&self) -> &'static Method {
        self.method
    }

    #[inline]
    fn key(&self) -> Key {
        self.key.expect("a `Pending` was used after it had given its outcome")
    }

    /// Reads what has come from the worker, and calls `found` if the outcome is there.
    #[inline]
    fn look<T>(&self, found: impl FnOnce(&mut State, Key) -> T) -> Look<T> {
        let (key, mut state) = (self.key(), self.core.lock());
        let moved = state.pump_for(key);
        match (state.slots.is_done(key), moved) {
            (true, _) => Look::Found(found(&mut state, key)),
            (false, true) => Look::Busy,
            (false, false) => Look::Idle,
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.look(|_, _| ()), Look::Found(()))
    }

    /// It never blocks, and so leaves [`Core::settle`] to its caller.
    #[inline]
    pub(crate) fn try_take(&mut self) -> Look<Result<Packet>> {
        self.look(|state, key| state.slots.take(key)).map(|outcome| self.deliver(outcome))
    }

    /// True once the outcome is there.
    pub(crate) fn wait(&self, deadline: Deadline) -> bool {
        self.wait_for(deadline, |_, _| ()).is_some()
    }

    /// Waits for the outcome, and takes it.
    #[inline]
    pub(crate) fn take(&mut self, deadline: Deadline) -> Option<Result<Packet>> {
        let outcome = self.wait_for(deadline, |state, key| state.slots.take(key))?;
        Some(self.deliver(outcome))
    }

    #[inline]
    fn deliver(&mut self, outcome: Result<Packet>) -> Result<Packet> {
        self.key = None;
        outcome
            .inspect_err(|error| _ = error.mark_heard())
            .map_err(|error| self.core.annotate(error))
    }

    #[inline]
    fn wait_for<T>(&self, deadline: Deadline, found: impl Fn(&mut State, Key) -> T) -> Option<T> {
        Sleeper::prepare();
        let mut patience = self.patience();
        loop {
            let idle = match self.look(&found) {
                Look::Found(value) => {
                    self.core.settle(deadline);
                    return Some(value);
                }
                look => matches!(look, Look::Idle),
            };
            if !(idle && patience.is_spinning()) && deadline.has_passed() {
                return None;
            }
            if !idle || (!patience.pause() && self.sleep(&Sleeper::current(), deadline)) {
                patience = Patience::default();
            }
        }
    }

    /// Sleeps until this outcome comes, `sleeper` is woken or `deadline` passes, at the longest.
    /// True if data moved.
    #[inline(never)]
    pub(crate) fn sleep(&self, sleeper: &Arc<Sleeper>, deadline: Deadline) -> bool {
        let (key, mut state) = (self.key(), self.core.lock());
        let mut seat = state.bell().and_then(|bell| bell.take_seat());
        let mut moved = state.pump();
        if !moved && !state.slots.is_done(key) {
            let listener = Listener { waker: sleeper.clone().into(), eager: seat.is_none() };
            let ours = listener.waker.data();
            state.slots.add_sleeper(key, listener);
            drop(state);
            sleeper.sleep(seat.as_ref(), deadline);
            seat = None;
            state = self.core.lock();
            state.slots.remove_sleeper(key, |waker| waker.data() == ours);
        }
        // The worker may have left it to this thread, not the monitor, to make room for it.
        drop(seat);
        moved |= state.pump_or_come_back();
        moved
    }

    /// Has `waker` woken when the outcome is there. Unless `eager`, that waits for someone to look,
    /// which for a failure the monitor does anyway.
    pub(crate) fn listen(&self, waker: Waker, eager: bool) {
        let before = self.core.lock().slots.listen(self.key(), Some(Listener { waker, eager }));
        drop(before);
    }

    pub(crate) fn poll(&mut self, context: &Context<'_>) -> Poll<Result<Packet>> {
        if let Look::Found(outcome) = self.try_take() {
            return Poll::Ready(outcome);
        }
        self.listen(context.waker().clone(), true);
        Poll::Pending
    }

    /// The outcome, if it is there and is a failure. It stays to be taken.
    pub(crate) fn failure(&self) -> Option<Error> {
        let Look::Found(Some(failure)) = self.look(|state, key| state.slots.failure(key)) else {
            return None;
        };
        Some(self.core.annotate(failure))
    }

    /// Makes a value of the outcome that this ticket gave.
    #[inline]
    pub(crate) fn decode<T>(
        &self,
        outcome: Result<Packet>,
        decode: impl FnOnce(Codec, Packet) -> Result<T>,
    ) -> Result<T> {
        let value = decode(self.core.options.plan.settings.codec, outcome?);
        value.map_err(|error| self.core.blame(error, self.method).with_may_have_run(true))
    }

    /// The error for a caller who has stopped waiting.
    #[cold]
    pub(crate) fn gave_up(&self, limit: Duration) -> Error {
        let cause = format!("no reply within {limit:?}; the call was not cancelled");
        let error = self.core.blame(Error::new(ErrorKind::Timeout, cause), self.method);
        self.core.annotate(error.with_may_have_run(true))
    }
}

impl<T> Look<T> {
    #[inline]
    pub(crate) fn map<U>(self, f: impl FnOnce(T) -> U) -> Look<U> {
        match self {
            Self::Found(value) => Look::Found(f(value)),
            Self::Busy => Look::Busy,
            Self::Idle => Look::Idle,
        }
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if let Some(key) = self.key {
            let listener = self.core.lock().slots.abandon(key);
            drop(listener);
        }
    }
}
