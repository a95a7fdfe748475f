//! A new service whose first life is a fork of a running worker.

use super::Controller;
use super::outcomes::reply_to;
use super::target::Target;
use crate::launch::{Fork, Forker, Forking};
use crate::service::{Party, Ticket};
use crate::sync::lock;
use crate::wire::Packet;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The forker of such a service. It holds the request that the origin has been sent, until the first
/// launch takes that. Later lives run the constructor.
struct Branch(Mutex<Option<Ticket>>);

/// Asks `origin` to fork, within `limit`. Gives the new worker at once, beside the wait for its start.
pub(super) fn start(origin: &Target, limit: Option<Duration>) -> (Target, Ticket) {
    let args = origin.core().admin().args();
    let request = origin.controller.request_fork(origin.grant(), limit);
    // The user waits on the new service, where the origin's checks for a deadlock would not see it.
    request.sleeper().note_waiter(Party::this_thread());
    let mut options = origin.controller.options().for_fork();
    options.forker = Some(Arc::new(Branch(Mutex::new(Some(request)))));
    let (controller, started) = Controller::start(options, args);
    (Target::new(controller), started)
}

/// Why `origin` cannot be forked, as far as the caller can tell. The worker checks the rest.
pub(super) fn why_not(origin: &Target) -> Option<&'static str> {
    let options = origin.controller.options();
    if origin.import().is_some() || origin.lodger().is_some() {
        Some("an object cannot be forked apart from its worker")
    } else if options.service.pool.is_some() && origin.grant().is_none() {
        Some("a pool has no one state to fork; fork a worker that is `pinned()`")
    } else if options.launch.sandbox.is_some() {
        Some("a worker in a sandbox cannot fork; use `template()`")
    } else if origin.controller.is_inherited() {
        Some("the worker belongs to the process that this one is a fork of")
    } else {
        None
    }
}

impl Forker for Branch {
    fn next(self: Arc<Self>, _: &Arc<Packet>) -> Option<Forking> {
        let request = lock(&self.0).take()?;
        Some(Box::pin(async { Ok(Fork { reply: reply_to(request).await?, template: None }) }))
    }
}

impl fmt::Debug for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Branch")
    }
}
