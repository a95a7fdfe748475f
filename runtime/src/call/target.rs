//! What a handle calls: a worker or a pool, or one life of one worker.

use super::controller::Controller;
use super::loan::Status;
use super::member::SAVE;
use super::pending::Pending;
use super::pin::Pin;
use super::request::Request;
use super::service_options::NEEDS_HOOKS;
use super::state::Stats;
use super::ticket::Ticket;
use crate::error::ErrorKind;
use crate::wire::{Frame, Kind, Packet};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// A handle without its type and its limit.
#[derive(Clone)]
pub(super) struct Target {
    /// It comes first, so that its worker is let go before the last handle waits for the queue.
    pub(super) pin: Option<Arc<Pin>>,
    pub(super) controller: Arc<Controller>,
}

#[derive(Clone)]
pub(super) struct WeakTarget(Option<Weak<Pin>>, Weak<Controller>);

impl Target {
    pub(super) fn new(controller: Controller) -> Self {
        Self { pin: None, controller: controller.into() }
    }

    /// One that is tied to one life of one worker, once the outcome has come.
    pub(super) fn pinned(&self) -> (Self, Pending<()>) {
        let (pin, granted) = self.controller.pin(self.pin.as_ref());
        (Self { pin: Some(pin), controller: self.controller.clone() }, granted)
    }

    /// Has the worker save its state, within `limit` if that outranks the spec's.
    pub(super) fn save(&self, limit: Option<Duration>) -> Pending<()> {
        let (core, options) = (&self.controller.0, self.controller.options());
        let pin = self.pin.as_ref().map(|pin| &*pin.grant);
        let request = &mut Request { pin, ..Request::new(&SAVE, limit.or(options.timeout)) };
        Pending::empty(Ticket::slow(core.clone(), &SAVE, |state| {
            if options.saves() {
                state.pump();
                return state.submit_now(request, &mut Frame::new(Kind::Save, Packet::default()));
            }
            let (key, cause) = (state.slots.open(), format!("`save` {NEEDS_HOOKS}"));
            state.slots.resolve(key, Err(state.own_error(ErrorKind::Config, cause).into()));
            key
        }))
    }

    pub(super) fn status(&self) -> Status {
        let mut state = self.controller.0.lock();
        let Stats { workers, busy, queued, calls, crashes } = state.stats();
        let index =
            self.pin.as_ref().map_or((!state.is_pool()).then_some(0), |it| it.grant.living());
        let pid = index.and_then(|index| state.members[index].connection.as_ref()?.pid());
        let is_alive = state.serving().iter().any(|member| member.connection.is_some());
        Status { pid, is_alive, restarts: state.restarts(), workers, busy, queued, calls, crashes }
    }

    pub(super) fn downgrade(&self) -> WeakTarget {
        WeakTarget(self.pin.as_ref().map(Arc::downgrade), Arc::downgrade(&self.controller))
    }
}

impl WeakTarget {
    pub(super) fn upgrade(&self) -> Option<Target> {
        let pin = match &self.0 {
            Some(pin) => Some(pin.upgrade()?),
            None => None,
        };
        Some(Target { pin, controller: self.1.upgrade()? })
    }

    pub(super) fn is_alive(&self) -> bool {
        self.1.strong_count() > 0 && self.0.as_ref().is_none_or(|pin| pin.strong_count() > 0)
    }
}
