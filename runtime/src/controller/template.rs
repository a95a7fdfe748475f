//! Templates, whose forks are the lives of a service.
//!
//! A template is the lone worker of a service of its own, whose only calls ask it to fork. So it has what any
//! worker has: time and memory limits, output, crash reports and a restart. Its forks keep it by a lease, and it
//! is shut down when the last of them has ended and another has taken its place.

use super::outcomes::{outcome_of, reply_to};
use super::{Controller, STOP};
use crate::error::{Error, ErrorKind};
use crate::helpers::Job;
use crate::incident::Incident;
use crate::launch::{Fork, Forker, Forking};
use crate::serve::Lineage;
use crate::service::{Awaited, Core, Milestone, Options, Ticket};
use crate::sync::lock;
use crate::wire::Packet;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Wake;
use std::time::Duration;
use std::{fmt, mem};

/// The templates of one service. There are several only while a reload replaces the forks of one.
pub(crate) struct Templates {
    options: Options,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The lease of the template that the next life is forked from.
    current: Option<Arc<Lease>>,
    /// Each template that has not ended, with its lease.
    all: Vec<(Weak<Lease>, Weak<Template>)>,
    /// How often the service has stopped. A launch that began before a stop must not build a
    /// template after it.
    stops: u64,
}

/// One template. The first launch that needs it starts it. Its controller is `None` if it was shut
/// down before that.
#[derive(Default)]
struct Template {
    controller: OnceLock<Option<Controller>>,
}

/// What a template's forks hold of it. Dropping the lease shuts the template down.
struct Lease {
    template: Arc<Template>,
}

/// How often one launch asks for a fork. A template that dies is built again at once, so a launch
/// seldom meets that twice.
const MOST_ATTEMPTS: usize = 3;

impl Templates {
    /// Has the lives of a service with these `options` forked from a template, if the spec asks for
    /// that and the launcher can do it.
    pub(crate) fn install(options: &mut Options) {
        if options.launch.settings.lineage == Lineage::FromTemplate && options.launcher.can_fork() {
            let templates = Self { options: options.for_template(), state: Mutex::default() };
            options.forker = Some(Arc::new(templates));
        }
    }

    /// Has later lives forked from a new template.
    pub(super) fn renew(&self) {
        lock(&self.state).current = None;
    }

    /// Waits for the shutdown of the `lives` of `core`, and then ends the templates within the same
    /// `grace`. The ticket resolves after both, with the first failure.
    pub(super) fn end_after(
        self: Arc<Self>,
        lives: Ticket,
        core: &Arc<Core>,
        grace: Option<Duration>,
        awaited: fn(Milestone) -> Awaited,
    ) -> Ticket {
        let id = core.admin().open(&STOP);
        let ticket = Ticket::slow(core.clone(), &STOP, id);
        let core = core.clone();
        let job = Job::new(async move {
            let outcome = reply_to(lives).await;
            let dropped = self.end_if_over(&core, grace, awaited).await;
            core.admin().resolve(id, outcome.and(dropped));
        });
        job.wake();
        ticket
    }

    /// Ends all templates, if the service of `core` has ended. It fails as their shutdown does.
    async fn end_if_over(
        &self,
        core: &Core,
        grace: Option<Duration>,
        awaited: fn(Milestone) -> Awaited,
    ) -> Result<Packet, Incident> {
        // The lease is kept until the end, since dropping it would begin a shutdown with another
        // grace.
        let (_lease, templates) = self.take_if_over(core);
        let mut outcome = Ok(Packet::default());
        for controller in templates.iter().filter_map(|template| template.cancel_unless_started()) {
            let stop = controller.shut_down("its forks have ended", None, grace, awaited);
            outcome = outcome.and(reply_to(stop).await);
        }
        outcome
    }

    /// Gives the current lease and all templates, unless the service goes on. A pin's stop ends
    /// only one life, and a restart may have followed the stop.
    fn take_if_over(&self, core: &Core) -> (Option<Arc<Lease>>, Vec<Arc<Template>>) {
        // No life can be launched while the service's lock is held.
        let mut admin = core.admin();
        if !admin.is_met(Awaited::Over) {
            return (None, Vec::new());
        }
        let mut state = lock(&self.state);
        state.stops += 1;
        let templates = state.all.iter().filter_map(|(_, template)| template.upgrade()).collect();
        (state.current.take(), templates)
    }

    /// Gets one fork, and starts a template for that if none runs. `stops` is [`State::stops`] as it was
    /// when the launch began.
    async fn fork(&self, args: Arc<Packet>, stops: u64) -> Result<Fork, Incident> {
        let mut attempts = 0;
        loop {
            let lease = self.lease(stops)?;
            // The struct's `Drop` comes before the next constructor, as it does without a template.
            for predecessor in self.retiring() {
                predecessor.retire().await;
            }
            let start = || Some(Controller::start(self.options.clone(), Ok(args.clone())).0);
            let controller =
                lease.template.controller.get_or_init(start).as_ref().ok_or_else(stopped)?;
            let request = controller.request_fork(None, Some(self.options.start_timeout));
            let failure = match reply_to(request).await {
                Ok(reply) => return Ok(Fork { reply, template: Some(lease) }),
                Err(failure) => failure,
            };
            // Unless this counts as heard, the template's service fails the next request with it
            // too.
            failure.mark_reported();
            attempts += 1;
            if let Some(cause) = lease.template.why_dead() {
                return Err(cause.error.clone().into());
            } else if !failure.error.state_lost() || attempts == MOST_ATTEMPTS {
                return Err(failure.error.clone().with_state_kept().into());
            }
        }
    }

    /// The lease of the current template, or of a new one if that is down for good.
    fn lease(&self, stops: u64) -> Result<Arc<Lease>, Incident> {
        // To ask whether a template is dead takes its service's lock, which must not be taken under
        // ours.
        let seen = lock(&self.state).current.clone();
        let dead = seen.filter(|lease| lease.template.why_dead().is_some());
        let mut state = lock(&self.state);
        if state.stops != stops {
            return Err(stopped());
        }
        let is_dead =
            |lease: &Arc<Lease>| dead.as_ref().is_some_and(|dead| Arc::ptr_eq(dead, lease));
        if let Some(current) = state.current.as_ref().filter(|lease| !is_dead(lease)) {
            return Ok(current.clone());
        }
        let lease = Arc::new(Lease { template: Arc::default() });
        state.all.retain(|(_, template)| template.strong_count() > 0);
        state.all.push((Arc::downgrade(&lease), Arc::downgrade(&lease.template)));
        state.current = Some(lease.clone());
        Ok(lease)
    }

    /// The templates that have no lease any more, and so are being shut down.
    fn retiring(&self) -> Vec<Arc<Template>> {
        let state = lock(&self.state);
        let unleased = state.all.iter().filter(|(lease, _)| lease.strong_count() == 0);
        unleased.filter_map(|(_, template)| template.upgrade()).collect()
    }
}

fn stopped() -> Incident {
    Error::new(ErrorKind::Stopped, "its template was shut down").into()
}

impl Forker for Templates {
    fn next(self: Arc<Self>, args: &Arc<Packet>) -> Option<Forking> {
        let stops = lock(&self.state).stops;
        let args = args.clone();
        Some(Box::pin(async move { self.fork(args, stops).await }))
    }
}

impl Template {
    /// The template's controller, if it has been started. If it has not, it now never will be.
    fn cancel_unless_started(&self) -> Option<&Controller> {
        self.controller.get_or_init(|| None).as_ref()
    }

    fn why_dead(&self) -> Option<Incident> {
        self.controller.get()?.as_ref()?.core.admin().why_dead()
    }

    async fn retire(&self) {
        if let Some(controller) = self.cancel_unless_started() {
            let _ = outcome_of(&mut controller.retire()).await;
        }
    }
}

impl Drop for Lease {
    /// This runs under the lock of the fork's service, so a helper does the work.
    fn drop(&mut self) {
        let template = mem::take(&mut self.template);
        Job::new(async move { template.retire().await }).wake();
    }
}

impl fmt::Debug for Templates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Templates")
    }
}
