//! What each method of a handle does, in the process that owns the worker.

use super::outcomes::recv_value;
use super::target::Target;
use super::{Controller, FORK, branch};
use crate::error::{ErrorKind, Result};
use crate::line::Line;
use crate::output::Console;
use crate::service::{
    Awaited, Errand, Grant, NEEDS_HOOKS, Request, SAVE, Status, Ticket, Wish, WorkerStats,
};
use crate::sys::{self, Stack};
use crate::wire::{Kind, Method, Packet, Terms};
use std::sync::Arc;
use std::time::Duration;

/// The operations on one target. The owner's own handles call them directly, and a holder's reach
/// them through its `Borrower`.
///
/// Those that take time give a ticket. A target that is tied to one life acts on that life alone.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a>(pub(crate) &'a Target);

pub(crate) static RESTART: Method = Method::named("restart");
pub(crate) static RELOAD: Method = Method::named("reload");
pub(crate) static PINNED: Method = Method::named("pinned");
pub(crate) static STACK_TRACE: Method = Method::named("stack_trace");

/// Changes.
impl Owner<'_> {
    /// Begins a shutdown. The outcome tells how that went.
    pub(crate) fn stop(self, grace: Duration) -> Ticket {
        self.0.controller.shut_down(
            "it was shut down",
            self.0.grant(),
            Some(grace),
            Awaited::Outcome,
        )
    }

    /// Kills the worker. The outcome, never an error, comes once it is gone.
    pub(crate) fn kill(self) -> Ticket {
        self.0.controller.shut_down("it was killed on request", self.0.grant(), None, Awaited::End)
    }

    /// Begins a restart. The outcome is that of the new constructor.
    pub(crate) fn restart(self) -> Ticket {
        let cause = self.0.core().info.stopped("it was restarted on request");
        self.replace(&RESTART, Wish::Restart(cause))
    }

    /// Begins a reload. The outcome comes once each worker has been replaced.
    pub(crate) fn reload(self) -> Ticket {
        self.replace(&RELOAD, Wish::Reload)
    }

    /// Passes on a wish for new lives, which are to come from a new template if there is any.
    fn replace(self, method: &'static Method, wish: Wish) -> Ticket {
        let controller = &self.0.controller;
        // A single worker of a pool is replaced by a fork of the same template as its neighbours.
        let is_one_of_many =
            self.0.grant().is_some() && controller.options().service.pool.is_some();
        if !is_one_of_many && let Some(templates) = controller.templates() {
            templates.renew();
        }
        controller.wish(method, wish, self.0.grant(), Awaited::Outcome)
    }

    /// Has the worker save its state, within `limit` or else the spec's time limit.
    pub(crate) fn save(self, limit: Option<Duration>) -> Ticket {
        let options = self.0.controller.options();
        if !options.saves() {
            return self.refuse(&SAVE, &format!("`save` {NEEDS_HOOKS}"));
        }
        let terms = Terms { limit: limit.or(options.timeout), ..Terms::default() };
        let request = Request {
            terms,
            pin: self.0.grant(),
            ..Request::new(&SAVE, Errand::Order(Kind::Save))
        };
        self.0.controller.send_empty(request)
    }

    pub(crate) fn resize(self, workers: usize) -> Result<()> {
        self.0.core().admin().resize(workers)
    }

    /// Gives a target that is tied to one life, beside the wait for that life. The target can be used
    /// once the wait has succeeded and it has been passed through [`Target::granted`].
    pub(crate) fn pin(self) -> (Target, Ticket) {
        if !self.0.is_whole_service() {
            // It is tied to a life already.
            let outcome = match self.0.grant().and_then(|grant| grant.end.get()) {
                Some(end) => Err(end.clone()),
                None => Ok(Packet::default()),
            };
            return (self.0.clone(), Ticket::resolved(self.0.core().clone(), &PINNED, outcome));
        }
        let grant = Arc::new(Grant::default());
        let granted =
            self.0.controller.send_empty(Request::new(&PINNED, Errand::Pin(grant.clone())));
        (Target::of_pin(self.0.controller.clone(), grant), granted)
    }

    /// Gives a fork of the worker at once, beside the wait for its start. The request to fork has
    /// `limit`, or else the spec's time limit.
    pub(crate) fn fork(self, limit: Option<Duration>) -> (Target, Ticket) {
        match branch::why_not(self.0) {
            Some(cause) => (self.0.clone(), self.refuse(&FORK, cause)),
            None => branch::start(self.0, limit.or(self.0.controller.options().timeout)),
        }
    }

    /// A ticket that has failed with `Config`.
    fn refuse(self, method: &'static Method, cause: &str) -> Ticket {
        let core = self.0.core();
        Ticket::resolved(
            core.clone(),
            method,
            Err(core.info.error(ErrorKind::Config, cause).into()),
        )
    }
}

/// Questions.
impl Owner<'_> {
    pub(crate) fn watch(self) -> Result<()> {
        Controller::watch([&*self.0.controller].into_iter())
    }

    pub(crate) fn status(self) -> Status {
        self.0.core().admin().status(self.0.grant())
    }

    pub(crate) fn workers(self) -> Vec<WorkerStats> {
        let mut workers = self.0.core().admin().workers(self.0.grant());
        // Asking the system can take milliseconds, so the service's lock has been released.
        for worker in &mut workers {
            let usage = worker.pid.map(sys::usage_of).unwrap_or_default();
            worker.private_memory = usage.private_memory;
            worker.cpu_time = usage.cpu_time;
        }
        workers
    }

    /// Asks each worker for its [`Stack`]. The tickets of a pool come with their workers' names.
    pub(crate) fn request_stacks(self) -> Vec<(Option<Arc<str>>, Ticket)> {
        let core = self.0.core();
        let requests = core.admin().request_stacks(&STACK_TRACE, self.0.grant());
        requests
            .into_iter()
            .map(|(name, id)| (name, Ticket::slow(core.clone(), &STACK_TRACE, id)))
            .collect()
    }

    /// Where the worker is, or where each worker of a pool is. It fails only if none gives its stack.
    pub(crate) fn stack_trace(self) -> Result<String> {
        let mut stacks = Vec::new();
        for (name, request) in self.request_stacks() {
            stacks.push((name, recv_value(request).map(Stack::render)));
        }
        if stacks.iter().all(|(name, stack)| name.is_none() || stack.is_err()) {
            // This is the stack of a lone worker, or else the first failure.
            return stacks.into_iter().map(|(_, stack)| stack).collect();
        }
        let mut text = String::new();
        for (name, stack) in stacks {
            let stack = stack.unwrap_or_else(|error| format!("      {}\n", error.cause()));
            text += &format!("{}:\n{stack}", name.unwrap_or_default());
        }
        Ok(text)
    }

    pub(crate) fn output(self) -> Vec<Line> {
        output_of([&*self.0.controller])
    }
}

/// What all of `workers` have printed, in the order in which it was read.
pub(crate) fn output_of<'a>(workers: impl IntoIterator<Item = &'a Controller>) -> Vec<Line> {
    let consoles: Vec<_> =
        workers.into_iter().flat_map(|worker| worker.core.info.consoles()).collect();
    Console::lines(consoles.iter().map(|console| &**console))
}
