//! What the layers above can ask of a service, apart from making calls.

use super::Service;
use super::agenda::Chore;
use super::core::{Guard, Listener};
use super::import::Import;
use super::keeper::{LifeId, Milestone, Policy, Role, Wish};
use super::life::Life;
use super::options::Args;
use super::record::{CallId, Errand, Grant, Request, Serial};
use super::stats::{self, Scope, Status, WorkerStats};
use super::upkeep::Upkeep;
use super::waits::{Awaited, Situation};
use crate::error::{ErrorKind, Result};
use crate::incident::Incident;
use crate::wire::{Method, ObjectId, Packet};
use std::sync::Arc;

/// A controller's hold on a locked service. [`Core::admin`](super::Core::admin) takes the lock, and dropping this releases it.
///
/// No method waits. A request that takes time gives the id of a record, from which the caller makes
/// a [`Ticket`](super::Ticket). A method with a `pin` acts on that pin's life alone.
pub(crate) struct Admin<'a>(pub(super) Guard<'a>);

/// Records that are no method's call.
impl Admin<'_> {
    /// Opens a record that stays open until it is passed to [`Self::resolve`].
    pub(crate) fn open(&mut self, method: &'static Method) -> CallId {
        self.0.calls.records.open(&Request::new(method, Errand::Wait))
    }

    pub(crate) fn resolve(&mut self, id: CallId, outcome: Result<Packet, Incident>) {
        let records = &mut self.0.calls.records;
        match outcome {
            Ok(mut packet) => records.reply(id, &mut packet),
            Err(failure) => records.resolve(id, Err(failure)),
        }
    }

    /// Opens a record whose outcome is known already.
    pub(super) fn open_resolved(
        &mut self,
        method: &'static Method,
        outcome: Result<Packet, Incident>,
    ) -> CallId {
        let id = self.open(method);
        self.resolve(id, outcome);
        id
    }

    /// Opens a record that resolves when `awaited` has come.
    pub(crate) fn wait_for(&mut self, method: &'static Method, awaited: Awaited) -> CallId {
        self.0.wait_for(method, awaited)
    }
}

/// Changes.
impl Admin<'_> {
    /// Passes a wish to the keeper, and opens a record that waits for the wish's milestone.
    /// `awaited` says whether that record gets the milestone's outcome, or always succeeds.
    pub(crate) fn wish(
        &mut self,
        method: &'static Method,
        wish: Wish,
        pin: Option<&Grant>,
        awaited: fn(Milestone) -> Awaited,
    ) -> CallId {
        if let Some(end) = pin.and_then(|pin| pin.end.get()) {
            // The pinned life is over. That is all that a stop wants, but it leaves nothing to replace.
            let outcome = match wish {
                Wish::Stop(..) => Ok(Packet::default()),
                _ => Err(end.clone()),
            };
            return self.open_resolved(method, outcome);
        }
        let only = pin.and_then(Grant::living);
        // The keeper treats a busy life differently, and unread answers would make a life look busy.
        self.0.catch_up();
        let milestone =
            Upkeep::new(&mut self.0).consult(|keeper, view| keeper.on_wish(wish, only, view));
        self.wait_for(method, awaited(milestone))
    }

    /// Passes on a wish that nobody waits for. `make` is told whether the worker's state is saved.
    pub(crate) fn tell(&mut self, make: impl FnOnce(bool) -> Wish) {
        self.0.catch_up();
        Upkeep::new(&mut self.0)
            .consult(|keeper, view| keeper.on_wish(make(view.is_saved), None, view));
    }

    pub(crate) fn resize(&mut self, workers: usize) -> Result<()> {
        let resized = self.0.keeper.plan.resize(workers);
        self.0.calls.records.agenda.mark(Chore::Decide);
        resized.map_err(|cause| self.0.info.error(ErrorKind::Config, cause))
    }

    /// Changes the policy and the listener together, so that no crash sees only one of the changes.
    pub(crate) fn supervise(
        &mut self,
        change: impl FnOnce(&mut Policy, &mut Option<Arc<dyn Listener>>),
    ) {
        let Service { keeper, listener, .. } = &mut *self.0;
        change(&mut keeper.plan.policy, listener);
    }

    /// Lets go of a pin's life. A pin that is still waiting for a life leaves the queue.
    pub(crate) fn unpin(&mut self, grant: &Grant) {
        let service = &mut *self.0;
        if let Some(&(id, serial)) = grant.request.get()
            && service.calls.records.is_open((id, serial))
        {
            service.cancel(id);
        } else if let Some(life) = grant.living() {
            service.lives[life].door.unpin(grant);
            service.calls.records.agenda.mark(Chore::Decide);
            service.calls.records.agenda.touch(life);
        }
    }

    /// Imports an object that came in a loan or from another thread, and not in an answer. Such a
    /// service has only one life, and this gives `None` if that has ended.
    pub(crate) fn adopt(&mut self, id: ObjectId) -> Option<Arc<Import>> {
        Some(self.0.lives.get_mut(0)?.imports.import(id))
    }

    /// Gives an object back to the life that `grant` ties it to.
    pub(super) fn release(&mut self, grant: &Grant, id: ObjectId) {
        let Service { calls, lives, .. } = &mut *self.0;
        let Some(life) = grant.living().map(|life| &mut lives[life]) else { return };
        let records = &mut calls.records;
        life.imports.release(id, records.serial);
        if !life.imports.is_any_held() && life.note_lending() {
            records.agenda.mark(Chore::Decide);
        }
        life.sender().send_releases();
        if life.imports.has_releases() || !life.has_room() {
            records.agenda.touch(life.id);
        }
    }

    /// Keeps a failure that no caller will hear of, so that `watch` can report it.
    pub(crate) fn keep_for_watch(&mut self, failure: Incident) {
        self.0.watch_log.keep_unless_wanted(failure);
    }

    /// Drops the constructor's arguments once the last handle is gone, unless a call that is still
    /// open may need another life.
    pub(crate) fn forget_args_if_unneeded(&mut self) {
        let service = &mut *self.0;
        service.settle();
        let has_queue = !service.calls.dispatcher.queue.is_empty();
        let is_needed = if service.keeper.plan.resends() {
            has_queue || service.lives.iter().any(Life::may_need_successor)
        } else {
            has_queue && service.outlook.expects_life
        };
        if !is_needed {
            service.factory.forget_args();
        }
    }

    /// Puts the answers that have come in their records.
    pub(crate) fn pump(&mut self) {
        self.0.pump();
    }
}

/// Questions.
impl Admin<'_> {
    pub(crate) fn status(&mut self, pin: Option<&Grant>) -> Status {
        self.0.catch_up();
        stats::status(&self.0, Scope::of(pin))
    }

    /// Memory and CPU time are left out, because the system must be asked with no lock held.
    pub(crate) fn workers(&mut self, pin: Option<&Grant>) -> Vec<WorkerStats> {
        self.0.catch_up();
        stats::workers(&self.0, Scope::of(pin))
    }

    /// Asks each worker for its stack, and gives a record for each. Those of a pool come with the
    /// worker's name. If no worker runs, there is one record, whose failure says why.
    pub(crate) fn request_stacks(
        &mut self,
        method: &'static Method,
        pin: Option<&Grant>,
    ) -> Vec<(Option<Arc<str>>, CallId)> {
        let scope = Scope::of(pin);
        let workers = stats::in_scope(&self.0, scope).filter(|life| life.role == Role::Worker);
        let mut lives: Vec<(usize, LifeId)> = workers.map(|life| (life.number, life.id)).collect();
        lives.sort_unstable();
        if lives.is_empty() {
            let cause = match pin.and_then(|pin| pin.end.get()).or(self.0.outlook.refusal.as_ref())
            {
                Some(cause) => cause.clone(),
                None => self.0.info.stopped("it is waiting to be restarted"),
            };
            return vec![(None, self.open_resolved(method, Err(cause)))];
        }
        let has_names = scope == Scope::All && self.0.keeper.plan.numbers_lives();
        let mut requests = Vec::new();
        for (_, life) in lives {
            let id = self.open(method);
            let Service { calls, lives, .. } = &mut *self.0;
            lives[life].request_stack(id, &mut calls.records);
            requests.push((has_names.then(|| lives[life].name.clone()), id));
        }
        requests
    }

    /// Whether a wait for `awaited` would succeed now.
    pub(crate) fn is_met(&mut self, awaited: Awaited) -> bool {
        self.0.catch_up();
        let Service { calls, lives, keeper, outlook, .. } = &*self.0;
        let situation = Situation { calls, lives, keeper, refusal: outlook.refusal.as_ref() };
        matches!(situation.outcome_of(awaited), Some(Ok(())))
    }

    /// The serial number of the latest call that was made.
    pub(crate) fn newest_call(&self) -> Serial {
        self.0.calls.records.serial
    }

    /// The failure that keeps all calls from running. `None` if they can run, or the user has
    /// stopped the service.
    pub(crate) fn why_dead(&self) -> Option<Incident> {
        self.0.keeper.why_dead().cloned()
    }

    /// Takes the oldest failure that is kept for `watch`, and marks it as reported.
    pub(crate) fn report_next(&mut self) -> Option<Incident> {
        self.0.catch_up();
        self.0.watch_log.report_next()
    }

    /// The constructor's arguments.
    pub(crate) fn args(&self) -> Args {
        self.0.factory.args.clone()
    }
}
