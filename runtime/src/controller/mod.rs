//! All that the library can ask of a worker, whatever its type.
//!
//! This layer is `api/` without the types. A [`Target`] is a `Handle` without its worker's type, as a
//! [`Ticket`] is a `Pending` without its value's. So `loan/` can stand on it and serve any worker.
//!
//! | Type | Job |
//! |---|---|
//! | [`Controller`] | owns one service, and ends it when the last handle is dropped |
//! | [`Target`] | says which part of a service a handle is for: all of it, a pinned life, or an object |
//! | [`Owner`] | does to a target what the methods of a handle ask for |
//!
//! Groups, tasks, `cluster/` and `vec_env/` make their calls through a `Handle`, wait on tickets, and ask
//! all else of these types. They never lock a service themselves.

mod branch;
mod loans;
mod lodger;
mod outcomes;
mod owner;
mod target;
mod template;

pub(crate) use loans::{Lot, Offer};
pub(crate) use lodger::Lodger;
pub(crate) use outcomes::{recv, recv_value};
pub(crate) use owner::{Owner, PINNED, RELOAD, RESTART, STACK_TRACE, output_of};
pub(crate) use target::{Target, WeakTarget};
pub(crate) use template::Templates;

use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::incident::Incident;
use crate::launch::Peer;
use crate::monitor::on_monitor_thread;
use crate::service::{
    Args, Awaited, Core, Errand, Grant, Listener, Notice, OnDrop, Options, Policy,
};
use crate::service::{Import, Milestone, Reading, Request, Serial, Ticket, Wish};
use crate::wire::{Frame, Kind, Method, Terms};
use loans::Loans;
use std::any::Any;
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Duration;

/// The owner of a service, which its handles share. Dropping it shuts the workers down.
pub(crate) struct Controller {
    pub(crate) core: Arc<Core>,
    /// The loans of the worker that this process has made.
    pub(crate) loans: Loans,
    /// Whether another process has lent the worker to this one. Dropping this then ends nothing.
    pub(crate) is_borrowed: bool,
}

/// A way to reach a worker that does not keep it alive.
#[derive(Clone)]
pub(crate) struct WeakController(Weak<Core>);

static START: Method = Method::named("start");
pub(crate) static STOP: Method = Method::named("stop");
/// A request to fork has no id of its own. It takes that of its hook, which counts as read-only, since
/// forking changes no state.
pub(crate) static FORK: Method = Method { id: Method::AFTER_FORK, ..Method::named("fork") };

impl Controller {
    /// Launches a worker, and also gives the wait for its constructor.
    pub(crate) fn start(options: Options, args: Args) -> (Self, Ticket) {
        let (core, started) = Core::start(options, args, &START);
        let started = Ticket::slow(core.clone(), &START, started);
        (Self::of(core), started)
    }

    fn of(core: Arc<Core>) -> Self {
        let is_borrowed = core.info.options.launcher.peer() == Peer::Owner;
        Self { core, loans: Loans::default(), is_borrowed }
    }

    /// Makes this the controller that all handles of its service share.
    pub(crate) fn share(self) -> Arc<Self> {
        let shared = Arc::new(self);
        shared.core.controller.get_or_init(|| Arc::downgrade(&shared) as _);
        shared
    }

    /// The controller of the service that `import` came from. If its last handle is gone, this
    /// makes a new one, whose own drop finds nothing left to do. `None` if the service is gone too.
    #[inline]
    pub(crate) fn of_import(import: &Import) -> Option<Arc<Self>> {
        let shared = import.controller().and_then(Self::upgrade);
        shared.or_else(|| Some(Self::of(import.core()?).into()))
    }

    /// Gets back a controller that a lower layer keeps without knowing its type. `None` if it is
    /// gone.
    #[inline]
    fn upgrade(kept: &Weak<dyn Any + Send + Sync>) -> Option<Arc<Self>> {
        kept.upgrade()?.downcast().ok()
    }

    /// Calls a method that has no arguments. It never blocks, however much is queued.
    pub(crate) fn send_now(&self, method: &'static Method) -> Ticket {
        let terms = Terms { limit: self.options().timeout, ..Terms::default() };
        let span = self.core.current_span();
        self.send_empty(Request { terms, span, ..Request::new(method, Errand::METHOD) })
    }

    /// Asks the worker, or the life of `pin`, to fork within `limit`.
    fn request_fork(&self, pin: Option<&Grant>, limit: Option<Duration>) -> Ticket {
        let terms = Terms { limit, ..Terms::default() };
        self.send_empty(Request { terms, pin, ..Request::new(&FORK, Errand::Order(Kind::Fork)) })
    }

    /// Sends a request that has no arguments, and whose answer is not worth spinning for.
    fn send_empty(&self, request: Request<'_>) -> Ticket {
        let mut ticket = Ticket::submit(self.core.clone(), request, &mut Frame::default());
        ticket.is_slow = true;
        ticket
    }

    /// Begins the shutdown that dropping this calls for. The outcome, never an error, comes once the
    /// workers are gone.
    pub(crate) fn retire(&self) -> Ticket {
        let grace = match self.options().on_drop {
            OnDrop::ShutDown | OnDrop::BeginShutdown => Some(self.options().grace),
            OnDrop::Kill => None,
        };
        self.shut_down("its last proxy was dropped", None, grace, Awaited::End)
    }

    /// Ends all lives, or that of `pin`, within `grace` or else at once. If that is the end of the
    /// service, its templates are then ended in the same way.
    fn shut_down(
        &self,
        cause: &str,
        pin: Option<&Grant>,
        grace: Option<Duration>,
        awaited: fn(Milestone) -> Awaited,
    ) -> Ticket {
        let wish = Wish::Stop(self.core.info.stopped(cause), grace);
        let lives = self.wish(&STOP, wish, pin, awaited);
        match self.templates() {
            Some(templates) if !self.is_inherited() => {
                templates.end_after(lives, &self.core, grace, awaited)
            }
            _ => lives,
        }
    }

    /// Passes a wish to the keeper, and gives the wait for it to be fulfilled.
    fn wish(
        &self,
        method: &'static Method,
        wish: Wish,
        pin: Option<&Grant>,
        awaited: fn(Milestone) -> Awaited,
    ) -> Ticket {
        let id = self.core.admin().wish(method, wish, pin, awaited);
        Ticket::slow(self.core.clone(), method, id)
    }

    /// The templates that the lives are forked from, if the spec has `template()`.
    fn templates(&self) -> Option<Arc<Templates>> {
        let forker: Arc<dyn Any + Send + Sync> = self.options().forker.clone()?;
        forker.downcast().ok()
    }

    /// Starts the worker if it is down because of its crashes, and otherwise does nothing. A saved
    /// state is kept.
    pub(crate) fn revive(&self) {
        self.core.admin().tell(|_| Wish::Revive);
    }

    /// The latest call that was made.
    pub(crate) fn newest_call(&self) -> Serial {
        self.core.admin().newest_call()
    }

    /// Gives a ticket that resolves once the worker takes calls and those up to `last` are out of
    /// its way. The ticket fails if the worker can take none. `None` if the worker is free now.
    pub(crate) fn when_free(&self, last: Serial) -> Option<Ticket> {
        static MAP: Method = Method::named("map");
        let mut admin = self.core.admin();
        if admin.is_met(Awaited::Turn(last)) {
            return None;
        }
        let id = admin.wait_for(&MAP, Awaited::Turn(last));
        Some(Ticket::slow(self.core.clone(), &MAP, id))
    }

    /// Resolves, never with an error, once the worker has ended for good.
    pub(crate) fn when_over(&self) -> Ticket {
        let id = self.core.admin().wait_for(&STOP, Awaited::Over);
        Ticket::slow(self.core.clone(), &STOP, id)
    }

    /// Whether the worker has ended, and no restart follows unless the user asks for one.
    pub(crate) fn is_over(&self) -> bool {
        self.core.admin().is_met(Awaited::Over)
    }

    /// Changes the policy and the listener together. `change` runs under the service's lock.
    pub(crate) fn supervise(
        &self,
        change: impl FnOnce(&mut Policy, &mut Option<Arc<dyn Listener>>),
    ) {
        self.core.admin().supervise(change);
    }

    pub(crate) fn downgrade(&self) -> WeakController {
        WeakController(Arc::downgrade(&self.core))
    }

    /// Keeps for `watch` a failure that was taken from its ticket, but will not be passed on to the
    /// user.
    pub(crate) fn keep_for_watch(&self, failure: Incident) {
        self.core.admin().keep_for_watch(failure);
    }

    /// Does `watch` for all of `workers`. A worker that stays dead does not hide the failures of
    /// others.
    pub(crate) fn watch<'a>(mut workers: impl Iterator<Item = &'a Self> + Clone) -> Result<()> {
        // A death is told last but looked for first. One that came between the two searches could
        // otherwise be told before the failures that preceded it.
        let death =
            workers.clone().find_map(|worker| Some((worker, worker.core.admin().why_dead()?)));
        let unreported =
            workers.find_map(|worker| Some((worker, worker.core.admin().report_next()?)));
        let Some((worker, failure)) = unreported.or(death) else { return Ok(()) };
        Err(worker.core.info.with_output(failure.into_error()))
    }

    /// Whether this process is a fork of the one that the worker belongs to.
    pub(crate) fn is_inherited(&self) -> bool {
        self.core.is_inherited()
    }

    #[inline]
    pub(crate) fn options(&self) -> &Options {
        &self.core.info.options
    }

    /// Adds the worker and the method to an error that arose in the caller.
    pub(crate) fn blame(&self, method: &'static Method, error: Error) -> Error {
        self.core.info.blame(method, error)
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if self.is_inherited() {
            // This process is a fork. The worker is the parent's, and so are the resources that
            // dropping the service would close.
            std::mem::forget(self.core.clone());
            return;
        }
        if self.is_borrowed {
            return;
        }
        let gone = self.retire();
        self.core.admin().forget_args_if_unneeded();
        // The monitor sees the worker's exit, and so cannot wait for it.
        if on_monitor_thread() || self.options().on_drop == OnDrop::BeginShutdown {
            // The waker holds the ticket, which keeps the service until the worker is gone.
            let gone = Arc::new(KeepAlive(gone));
            gone.0.sleeper().set_waker(gone.clone().into(), Reading::ByCallers);
        } else {
            gone.wait(Deadline::Never);
            self.core.admin().forget_args_if_unneeded();
        }
    }
}

/// A waker that does nothing but hold a ticket until that resolves.
struct KeepAlive(Ticket);

impl Wake for KeepAlive {
    fn wake(self: Arc<Self>) {}
}

impl WeakController {
    /// Restarts or stops the worker, because another of its group has crashed.
    pub(crate) fn follow(&self, notice: &Notice) {
        let Some(core) = self.0.upgrade() else { return };
        let stopped_for = |crash: &Incident, fate: &str| {
            core.info.stopped(&format!("its group was {fate}, because {}", crash.error))
        };
        core.admin().tell(|is_saved| match notice {
            Notice::Restarting(crash) => {
                let mut own = stopped_for(crash, "restarted");
                if is_saved {
                    own = own.reworded(Error::with_state_kept);
                }
                Wish::FollowRestart(join_if_alike(own, crash))
            }
            Notice::GaveUp(crash) => {
                Wish::FollowStop(join_if_alike(stopped_for(crash, "stopped"), crash))
            }
        });
    }
}

/// Makes a worker's `own` failure a wording of the `crash` that led to it, so that reporting either
/// reports both. They stay apart if only one of them loses state, since that loss must be told itself.
fn join_if_alike(own: Incident, crash: &Incident) -> Incident {
    let is_alike = own.error.state_lost() == crash.error.state_lost();
    if is_alike { crash.reworded(|_| own.into_error()) } else { own }
}
