//! All that the library itself can ask of a worker, whatever its type.
//!
//! This is the interface on which groups, tasks, `cluster/` and `vec_env/` stand. They make calls through
//! a `Handle`, wait through the `Ticket` of a `Pending`, and never lock the service themselves.

use super::fork::reply_to;
use super::pending::Pending;
use super::template::Templates;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::helpers::Job;
use crate::incident::Incident;
use crate::launch::AsGuest;
use crate::loan::{Borrowed, Loans};
use crate::monitor::on_monitor_thread;
use crate::service::{Args, Awaited, Core, Errand, Listener, Notice, Options, Policy, Request};
use crate::service::{Import, Milestone, Reading, Serial, Service, Ticket, Wish};
use crate::wire::{Frame, Message, Method, Terms};
use std::any::Any;
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Duration;

/// The owner of a service, which its handles share. Dropping it shuts the workers down.
pub(crate) struct Controller {
    pub(crate) core: Arc<Core>,
    /// The loans of it that this process has made.
    pub(crate) loans: Loans,
    /// There is one if another process has lent the worker to this one. Then this owns nothing.
    pub(crate) borrowed: Option<Arc<Borrowed>>,
}

/// A way to reach a worker that does not keep it alive.
#[derive(Clone)]
pub(crate) struct WeakController(Weak<Core>);

static START: Method = Method::named("start");
static STOP: Method = Method::named("stop");

impl Controller {
    /// Launches a worker, and also gives the wait for its constructor.
    pub(crate) fn start(options: Options, args: Args) -> (Self, Pending<()>) {
        let (core, started) = Core::start(options, args, &START);
        let started = Pending::empty(Ticket::slow(core.clone(), &START, |_| started));
        (Self::of(core), started)
    }

    pub(super) fn of(core: Arc<Core>) -> Self {
        let launcher: Arc<dyn Any + Send + Sync> = core.info.options.launcher.clone();
        Self { core, loans: Loans::default(), borrowed: launcher.downcast().ok() }
    }

    /// Makes it the one that the handles of its service share.
    pub(crate) fn share(self) -> Arc<Self> {
        let shared = Arc::new(self);
        shared.core.controller.get_or_init(|| Arc::downgrade(&shared) as _);
        shared
    }

    /// The one that the handles of the service of `import` share. If the last of them is gone, it is a new
    /// one, whose own drop finds nothing left to do. `None` if the service is gone too.
    #[inline]
    pub(super) fn of_import(import: &Import) -> Option<Arc<Self>> {
        let shared = import.controller().and_then(Self::upgrade);
        shared.or_else(|| Some(Self::of(import.core()?).into()))
    }

    /// Finds the one that a lower layer keeps without knowing its type, unless that is gone.
    #[inline]
    pub(super) fn upgrade(kept: &Weak<dyn Any + Send + Sync>) -> Option<Arc<Self>> {
        kept.upgrade()?.downcast().ok()
    }

    /// Sends a call that has no arguments. It never blocks, however much is queued.
    pub(crate) fn send_now<T: Message>(&self, method: &'static Method) -> Pending<T> {
        let terms = Terms { limit: self.options().timeout, ..Terms::default() };
        let request = Request {
            terms,
            span: self.core.current_span(),
            ..Request::new(method, Errand::METHOD)
        };
        Pending::decoding(
            Ticket::submit(self.core.clone(), request, &mut Frame::default()).into_slow(),
        )
    }

    /// Begins the shutdown that dropping this calls for. The outcome, never an error, comes once the
    /// workers are gone.
    pub(crate) fn retire(&self) -> Pending<()> {
        let grace = Some(self.options().grace).filter(|_| !self.options().kill_on_drop);
        let lives = self.stop("its last proxy was dropped", grace, Awaited::End);
        self.end_templates_after(lives, grace, Awaited::End)
    }

    /// Ends all its lives, with or without a `grace`.
    pub(super) fn stop(
        &self,
        cause: &str,
        grace: Option<Duration>,
        awaited: fn(Milestone) -> Awaited,
    ) -> Pending<()> {
        let wish = Wish::Stop(self.core.info.stopped(cause), grace);
        let open = |service: &mut Service| service.wish(&STOP, wish, None, awaited);
        Pending::empty(Ticket::slow(self.core.clone(), &STOP, open))
    }

    /// Resolves as the shutdown of its `lives` does, but only once any template has been ended in the same way.
    pub(super) fn end_templates_after(
        &self,
        lives: Pending<()>,
        grace: Option<Duration>,
        awaited: fn(Milestone) -> Awaited,
    ) -> Pending<()> {
        let Some(templates) = self.templates().filter(|_| !self.is_inherited()) else {
            return lives;
        };
        let core = self.core.clone();
        let id = core.lock().open(&STOP);
        let job = Job::new(async move {
            let outcome = reply_to(lives.ticket).await;
            let dropped = templates.end_if_over(&core, grace, awaited).await;
            core.lock().resolve(id, outcome.and(dropped));
        });
        job.wake();
        Pending::empty(Ticket::slow(self.core.clone(), &STOP, |_| id))
    }

    pub(super) fn templates(&self) -> Option<Arc<Templates>> {
        let forker: Arc<dyn Any + Send + Sync> = self.options().forker.clone()?;
        forker.downcast().ok()
    }

    /// Starts a worker that is down for its crashes, and no other. It keeps its saved state.
    pub(crate) fn revive(&self) {
        self.core.lock().tell(|_| Wish::Revive);
    }

    /// The latest call that was made.
    pub(crate) fn newest_call(&self) -> Serial {
        self.core.lock().newest()
    }

    /// Resolves once the worker takes calls and those up to `last` are out of its way, or with the
    /// reason why it takes none. `None` if it is ready now.
    pub(crate) fn when_free(&self, last: Serial) -> Option<Pending<()>> {
        static MAP: Method = Method::named("map");
        let mut service = self.core.lock();
        if service.is_met(Awaited::Turn(last)) {
            return None;
        }
        let id = service.wait_for(&MAP, Awaited::Turn(last));
        drop(service);
        Some(Pending::empty(Ticket::slow(self.core.clone(), &MAP, |_| id)))
    }

    /// Resolves, never with an error, once the worker has ended for good.
    pub(crate) fn when_over(&self) -> Pending<()> {
        Pending::empty(Ticket::slow(self.core.clone(), &STOP, |service| {
            service.wait_for(&STOP, Awaited::Over)
        }))
    }

    /// Whether it has ended, and no restart follows unless one is asked for.
    pub(crate) fn is_over(&self) -> bool {
        self.core.lock().is_met(Awaited::Over)
    }

    /// Changes its policy and its listener as one. `change` runs under the service's lock.
    pub(crate) fn supervise(
        &self,
        change: impl FnOnce(&mut Policy, &mut Option<Arc<dyn Listener>>),
    ) {
        self.core.lock().supervise(change);
    }

    pub(crate) fn downgrade(&self) -> WeakController {
        WeakController(Arc::downgrade(&self.core))
    }

    /// Leaves to `watch` a failure that was taken and will not be passed on.
    pub(crate) fn keep_for_watch(&self, failure: Incident) {
        self.core.lock().keep_for_watch(failure);
    }

    /// What `watch` says of `workers`. One that stays dead does not hide the failures of others.
    pub(crate) fn watch<'a>(mut workers: impl Iterator<Item = &'a Self> + Clone) -> Result<()> {
        // Deaths are looked for first, so that one which comes in between is not told out of turn.
        let death =
            workers.clone().find_map(|worker| Some((worker, worker.core.lock().why_dead()?)));
        let unreported =
            workers.find_map(|worker| Some((worker, worker.core.lock().report_next()?)));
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

    /// Adds the worker and the method to an error that arose on this side.
    pub(crate) fn blame(&self, method: &'static Method, error: Error) -> Error {
        self.core.info.blame(method, error)
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if self.is_inherited() {
            // The worker is the parent's, and so are the resources that a drop would close.
            return std::mem::forget((self.core.clone(), self.borrowed.take()));
        } else if self.borrowed.is_some() {
            return;
        }
        let gone = self.retire().ticket;
        self.core.lock().forget_args_if_unneeded();
        let is_guest = (&*self.options().launcher as &dyn Any).is::<AsGuest>();
        if on_monitor_thread() || is_guest {
            // The monitor cannot wait for itself, nor a guest for a loop that may be waiting for it.
            // The waker keeps the core until the worker is gone.
            let gone = Arc::new(KeepAlive(gone));
            gone.0.set_waker(gone.clone().into(), Reading::ByCallers);
        } else {
            gone.wait(Deadline::Never);
            self.core.lock().forget_args_if_unneeded();
        }
    }
}

struct KeepAlive(Ticket);

impl Wake for KeepAlive {
    fn wake(self: Arc<Self>) {}
}

impl WeakController {
    /// Restarts or stops the worker for the crash of another. To report either reports both, unless
    /// only one of the two loses state.
    pub(crate) fn follow(&self, notice: &Notice) {
        let Some(core) = self.0.upgrade() else { return };
        let cause_for = |crash: &Incident, fate: &str, keeps_state: bool| {
            let own = core.info.stopped(&format!("its group was {fate}, because {}", crash.error));
            let own = if keeps_state { own.reworded(Error::with_state_kept) } else { own };
            let is_alike = own.error.state_lost() == crash.error.state_lost();
            if is_alike { crash.reworded(|_| own.into_error()) } else { own }
        };
        core.lock().tell(|is_saved| match notice {
            Notice::Restarting(crash) => {
                Wish::FollowRestart(cause_for(crash, "restarted", is_saved))
            }
            Notice::GaveUp(crash) => Wish::FollowStop(cause_for(crash, "stopped", false)),
        });
    }
}
