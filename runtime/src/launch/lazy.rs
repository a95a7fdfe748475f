//! A link that can be used before its launch has finished, so that no launch needs a lock held.

use super::fork::{Fork, Forking};
use super::link::{Exit, Force, LaunchConfig, Launcher, Link, LinkEvent, Port};
use crate::deadline::Timer;
use crate::error::{Error, ErrorKind, Result};
use crate::helpers::{self, Job};
use crate::incident::Incident;
use crate::monitor::{Watch, event_time};
use crate::sync::lock;
use crate::sys::thread::{self, Role};
use crate::sys::{Scheduling, refused};
use crate::transport::ReplySignal;
use crate::wait::Step;
use crate::wire::{CallNumber, Frame, Held, Levels, Withdrawal};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Stands in for a [`Link`]. Until the link is there it takes no request, and keeps what is ordered.
/// A launch that fails shows as an exit.
pub(crate) struct LazyLink {
    state: LinkState,
    /// A copy of the link's [`Port::unsent`], which every call looks at. While there is no link it
    /// is 1, so that nothing is sent.
    unsent: usize,
    /// A fork's hold on its template. It is dropped last, so that the fork is killed first.
    _template: Option<Held>,
}

enum LinkState {
    Launching(Box<Launching>),
    Linked(Box<dyn Link>),
}

/// A launch that is under way, and what has been ordered meanwhile.
struct Launching {
    outcome: Arc<Mutex<Option<Result<Launched, Incident>>>>,
    force: Option<Force>,
    levels: Option<Levels>,
    watch: Watch,
    /// The limit on the launch. The wait for a fork has none, since its origin's limits bound it.
    timer: Option<Timer>,
}

struct Launched {
    link: Box<dyn Link>,
    template: Option<Held>,
}

/// Only a file system that hangs makes a launch take this long.
const LONGEST_LAUNCH: Duration = Duration::from_secs(60);

impl LazyLink {
    /// Also gives the job that performs the launch, which may block. With `forking`, the job adopts
    /// that fork and starts no process.
    pub(crate) fn new(
        launcher: Arc<dyn Launcher>,
        config: LaunchConfig,
        forking: Option<Forking>,
        watch: Watch,
    ) -> (Self, Arc<Job>) {
        let outcome = Arc::default();
        let wanted = Arc::downgrade(&outcome);
        let timer = forking.is_none().then(|| Timer::new(Instant::now(), LONGEST_LAUNCH));
        let launching = Launching { outcome, force: None, levels: None, watch, timer };
        let launch = Job::new(async move {
            // Nothing is launched for a link that has been dropped. But a fork may have been
            // ordered already, and has to be claimed in order to be killed.
            if wanted.strong_count() == 0 && forking.is_none() {
                return;
            }
            let launched = launch(launcher, config, forking, watch).await;
            if let Some(outcome) = wanted.upgrade() {
                *lock(&outcome) = Some(launched);
                watch.fire();
            }
        });
        (Self { state: LinkState::Launching(launching.into()), unsent: 1, _template: None }, launch)
    }

    /// Has `launch` run on a helper thread.
    pub(crate) fn offload(&mut self, launch: Arc<Job>) {
        let LinkState::Launching(launching) = &self.state else { return };
        launching.arm();
        if let Err(error) = helpers::offload(|| launch.run()) {
            self.fail(refused("starting the thread that launches it")(error));
        }
    }

    /// Makes the launch fail with `error`, in place of running it.
    pub(crate) fn fail(&mut self, error: Error) {
        if let LinkState::Launching(launching) = &self.state {
            *lock(&launching.outcome) = Some(Err(error.into()));
            launching.watch.fire();
        }
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&dyn Link> {
        if let LinkState::Linked(link) = &self.state { Some(&**link) } else { None }
    }

    pub(crate) fn signal(&self) -> Option<&Arc<ReplySignal>> {
        self.get()?.signal()
    }

    /// As [`Link::has_begun`]. A worker that has no link yet has begun nothing.
    pub(crate) fn has_begun(&self, call: CallNumber) -> bool {
        self.get().is_some_and(|link| link.has_begun(call))
    }

    pub(crate) fn subscribe(&mut self, bits: u32) -> bool {
        match &mut self.state {
            LinkState::Linked(link) => link.subscribe(bits),
            LinkState::Launching(_) => false,
        }
    }

    pub(crate) fn request_stack(&mut self) -> Result<Duration> {
        match &mut self.state {
            LinkState::Linked(link) => link.request_stack(),
            LinkState::Launching(_) => {
                Err(Error::new(ErrorKind::Timeout, "it cannot give its stack: it is still loading"))
            }
        }
    }

    pub(crate) fn force(&mut self, force: Force) {
        match &mut self.state {
            LinkState::Linked(link) => link.force(force),
            LinkState::Launching(launching) => {
                launching.force = Some(force);
                launching.watch.fire();
            }
        }
    }

    pub(crate) fn set_levels(&mut self, levels: Levels) {
        match &mut self.state {
            LinkState::Linked(link) => link.set_levels(levels),
            LinkState::Launching(launching) => launching.levels = Some(levels),
        }
    }

    /// Gives a launch that is under way `lost` time back.
    pub(crate) fn postpone(&mut self, lost: Duration, now: Instant) {
        if let LinkState::Launching(launching) = &mut self.state
            && let Some(timer) = &mut launching.timer
        {
            timer.postpone(lost, now);
        }
    }

    pub(crate) fn audit(&mut self) {
        if let LinkState::Linked(link) = &mut self.state {
            link.audit();
        }
    }

    pub(crate) fn next_event(&mut self) -> Option<LinkEvent> {
        let launching = match &mut self.state {
            LinkState::Linked(link) => return link.next_event(),
            LinkState::Launching(launching) => launching,
        };
        let outcome = lock(&launching.outcome).take();
        let failure = match outcome {
            Some(Ok(Launched { mut link, template })) => {
                if let Some(force) = launching.force {
                    link.force(force);
                }
                if let Some(levels) = launching.levels {
                    link.set_levels(levels);
                }
                self.unsent = link.unsent();
                self.state = LinkState::Linked(link);
                self._template = template;
                return self.next_event();
            }
            Some(Err(failure)) => failure,
            None => launching.why_give_up()?.into(),
        };
        Some(LinkEvent::Exit(Exit::of_launch(failure)))
    }
}

impl Launching {
    fn arm(&self) {
        if let Some(timer) = self.timer {
            self.watch.fire_at(timer.due());
        }
    }

    /// Why the launch is not waited for any longer. `None` if it still is.
    fn why_give_up(&self) -> Option<Error> {
        match self.timer {
            Some(timer) if timer.expired(event_time()).is_some() => {
                let cause = format!("its program was not running after {LONGEST_LAUNCH:?}");
                Some(Error::new(ErrorKind::Spawn, cause + "; look for a file system that hangs"))
            }
            None if self.force.is_some() => {
                Some(Error::new(ErrorKind::Stopped, "it was ended before it had been forked"))
            }
            _ => {
                self.arm();
                None
            }
        }
    }
}

impl Port for LazyLink {
    #[inline(always)]
    fn send(&mut self, frame: &mut Frame) -> usize {
        let LinkState::Linked(link) = &mut self.state else {
            unreachable!("a link that is being launched has no room")
        };
        self.unsent = link.send(frame);
        self.unsent
    }

    #[inline]
    fn receive(&mut self, frame: &mut Frame) -> Step<()> {
        let LinkState::Linked(link) = &mut self.state else { return Step::Idle };
        if self.unsent == 0 {
            return link.receive(frame);
        }
        let step = link.receive(frame);
        self.unsent = link.unsent();
        step
    }

    #[inline]
    fn unsent(&self) -> usize {
        self.unsent
    }

    fn cancel(&mut self, call: CallNumber, why: Withdrawal) -> bool {
        let LinkState::Linked(link) = &mut self.state else { return false };
        let is_withdrawn = link.cancel(call, why);
        self.unsent = link.unsent();
        is_withdrawn
    }

    fn credit(&mut self, call: CallNumber, weight: u64) {
        if let LinkState::Linked(link) = &mut self.state {
            link.credit(call, weight);
            self.unsent = link.unsent();
        }
    }
}

async fn launch(
    launcher: Arc<dyn Launcher>,
    config: LaunchConfig,
    forking: Option<Forking>,
    watch: Watch,
) -> Result<Launched, Incident> {
    watch.start_monitor().map_err(refused("starting the monitor thread"))?;
    let Some(forking) = forking else {
        let link = launch_as_scheduled(launcher, config, watch)?;
        return Ok(Launched { link, template: None });
    };
    let Fork { reply, template } = forking.await?;
    Ok(Launched { link: launcher.adopt(reply, &config, watch)?, template })
}

/// Launches from a thread that is scheduled as `config` says, since the worker takes after it.
fn launch_as_scheduled(
    launcher: Arc<dyn Launcher>,
    config: LaunchConfig,
    watch: Watch,
) -> Result<Box<dyn Link>> {
    let Some(wanted) = config.scheduling.filter(|wanted| *wanted != Scheduling::of_this_thread())
    else {
        return launcher.launch(&config, watch);
    };
    // A new thread takes on that scheduling, since this one might not be allowed to change back.
    let thread = thread::spawn("procworker-job", Role::Background, move || {
        wanted.adopt();
        launcher.launch(&config, watch)
    });
    let thread = thread.map_err(refused("starting the thread that launches it"))?;
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
