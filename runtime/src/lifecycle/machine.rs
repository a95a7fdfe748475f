//! The states of a worker, and the transitions between them.

use super::events::{
    Action, AfterExit, EventKind, LifecycleEvent, Milestone, Notice, StopRequest, Transition,
};
use super::restart::{Budget, Policy};
use super::stopping::{Recovery, StopStage, Stopping};
use crate::connection::{ConnectionEvent, ExitOutcome};
use crate::deadline::{Deadline, Timer};
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// One worker across its restarts.
#[derive(Debug)]
pub(crate) struct Lifecycle {
    pub(super) phase: Phase,
    pub(crate) policy: Policy,
    budget: Budget,
    /// How many times a constructor has returned.
    starts: u32,
    name: Arc<str>,
}

#[derive(Debug)]
pub(super) enum Phase {
    /// The constructor has not returned yet. A start that the user asked for has no [`Recovery`].
    Starting(Option<Recovery>),
    Running,
    Stopping(Box<Stopping>),
    /// It will be started again at this time.
    Backoff(Deadline, Option<Recovery>),
    /// It was ended on request.
    Stopped(Incident),
    /// It crashed for good.
    Dead(Incident),
}

/// What is to become of a new call.
pub(crate) enum Admission<'a> {
    Send,
    Hold,
    /// It goes to the connection only to fail with the crash that is under way.
    FailWithCrash,
    Refuse(&'a Incident),
}

impl Lifecycle {
    /// It begins in [`Phase::Starting`], so its owner must launch the first life unasked.
    pub(crate) fn new(name: Arc<str>, policy: Policy) -> Self {
        Self { phase: Phase::Starting(None), policy, budget: Budget::default(), starts: 0, name }
    }

    pub(crate) fn step(&mut self, event: LifecycleEvent, now: Instant) -> Vec<Action> {
        let out = &mut Transition { now, actions: Vec::new() };
        match event {
            LifecycleEvent::Connection(ConnectionEvent::Started) => self.on_started(out),
            LifecycleEvent::Connection(ConnectionEvent::Answered) => self.on_answered(out),
            LifecycleEvent::Connection(ConnectionEvent::Overran) => {
                self.stopping().escalate(StopStage::Tracing, out)
            }
            LifecycleEvent::Connection(ConnectionEvent::Broke) => {
                self.stopping().escalate(StopStage::Killing, out)
            }
            LifecycleEvent::Connection(ConnectionEvent::Exited { error, outcome, is_saved }) => {
                self.on_exit(error, outcome, is_saved, out)
            }
            LifecycleEvent::Stop(request) => self.stop(request, out),
            LifecycleEvent::Restart(request) => {
                self.budget = Budget::default();
                self.phase.take_recovery();
                self.end_life(request, AfterExit::Restart, out);
            }
            LifecycleEvent::Abort(request) => {
                self.stopping();
                return self
                    .step(LifecycleEvent::Restart(StopRequest { grace: None, ..request }), now);
            }
            LifecycleEvent::SkipBackoff if matches!(self.phase, Phase::Backoff(..)) => {
                self.launch(out)
            }
            LifecycleEvent::SkipBackoff => {}
            LifecycleEvent::HandedOver(cause) => self.phase = Phase::Stopped(cause),
            LifecycleEvent::Follow(..) if self.why_over().is_some() => {}
            LifecycleEvent::Follow(request, AfterExit::Stop) => self.stop(request, out),
            LifecycleEvent::Follow(request, AfterExit::Restart) => {
                self.follow_restart(request, out)
            }
            LifecycleEvent::Notified => self.finish_exit(Ok(()), out),
            LifecycleEvent::Tick => self.on_tick(out),
            LifecycleEvent::Lost(time) => {
                if let Phase::Stopping(stopping) = &mut self.phase {
                    stopping.timer.postpone(time, now);
                    stopping.deferred.iter_mut().for_each(|(_, timer)| timer.postpone(time, now));
                }
            }
        }
        mem::take(&mut out.actions)
    }

    fn on_started(&mut self, out: &mut Transition) {
        self.starts += 1;
        self.budget.start_succeeded();
        out.actions.push(Action::Report(EventKind::Started));
        if let Phase::Stopping(stopping) = &mut self.phase {
            (stopping.has_started, stopping.recovery) = (true, None);
        } else {
            self.phase = Phase::Running;
            out.actions.extend([Action::SendHeld, Action::Reach(Milestone::Started, Ok(()))]);
        }
    }

    fn on_answered(&mut self, out: &mut Transition) {
        if let grace @ Some(_) = self.policy.single_call {
            let cause = Error::new(ErrorKind::Stopped, "it has finished");
            let cause = cause.with_worker(self.name.clone()).into();
            self.stop(StopRequest { cause, grace, has_held_calls: false }, out);
        }
    }

    fn on_tick(&mut self, out: &mut Transition) {
        if self.due() > Deadline::At(out.now) {
            return;
        }
        match &mut self.phase {
            Phase::Stopping(stopping) => match stopping.stage {
                StopStage::Grace => stopping.escalate(StopStage::Terminating, out),
                StopStage::Killing => out.actions.push(Action::Abandon),
                _ => stopping.escalate(StopStage::Killing, out),
            },
            _ => self.launch(out),
        }
    }

    fn launch(&mut self, out: &mut Transition) {
        self.phase = Phase::Starting(self.phase.take_recovery());
        out.actions.push(Action::Launch);
    }

    fn stop(&mut self, request: StopRequest, out: &mut Transition) {
        // Held calls are queued calls too, which a grace lets finish.
        if let Some(grace) = request.grace.filter(|_| request.has_held_calls) {
            match &mut self.phase {
                Phase::Backoff(..) => self.launch(out),
                Phase::Stopping(stopping) if stopping.then() == Some(AfterExit::Restart) => {
                    let earlier = stopping.deferred.as_ref().map_or(Timer::NEVER, |(_, it)| *it);
                    let timer = earlier.min(Timer::new(out.now, grace));
                    stopping.shorten_grace(timer);
                    return stopping.deferred = Some((request, timer));
                }
                _ => {}
            }
        }
        self.end_life(request, AfterExit::Stop, out);
    }

    fn follow_restart(&mut self, request: StopRequest, out: &mut Transition) {
        let crash = request.cause.clone();
        if crash.error.state_lost() {
            out.actions.push(Action::LoseState(crash.clone()));
        }
        if !matches!(self.phase, Phase::Backoff(..)) {
            self.end_life(request, AfterExit::Restart, out);
        }
        self.phase.recovery().map(|present| present.get_or_insert(Recovery::new(crash)));
    }

    /// The latest request says what follows, and the shortest grace holds.
    fn end_life(&mut self, mut request: StopRequest, then: AfterExit, out: &mut Transition) {
        match (&self.phase, then) {
            (Phase::Starting(_), AfterExit::Restart) => return,
            (Phase::Starting(_) | Phase::Running, _) if request.grace.is_some() => {
                out.actions.extend((then == AfterExit::Stop).then_some(Action::SendHeld));
                out.actions.push(Action::SendStop);
            }
            (Phase::Starting(_) | Phase::Running | Phase::Stopping(_), _) => {}
            (_, AfterExit::Restart) => return self.launch(out),
            (_, AfterExit::Stop) => {
                if let Phase::Backoff(..) = self.phase {
                    out.actions.push(Action::Report(EventKind::Stopped));
                }
                out.reach_gone(Ok(()));
                return self.phase = Phase::Stopped(out.end(request.cause));
            }
        }
        if then == AfterExit::Stop {
            out.refuse_held(&request.cause);
        }
        let stopping = self.stopping();
        match request.grace {
            Some(grace) => stopping.shorten_grace(Timer::new(out.now, grace)),
            None => stopping.escalate(StopStage::Killing, out),
        }
        if let Some((earlier, _)) = &stopping.request {
            // Whether the stop counts as forced is up to the request that began it.
            request.grace = earlier.grace;
        }
        (stopping.request, stopping.deferred) = (Some((request, then)), None);
    }

    /// Decides whether the exit is a crash, and whether a restart follows that.
    fn on_exit(
        &mut self,
        error: Error,
        outcome: ExitOutcome,
        is_saved: bool,
        out: &mut Transition,
    ) {
        let error = if self.never_started() { error } else { error.with_state_lost() };
        let retries = self.policy.keeps_trying || self.policy.retries_first_start;
        let name = self.name.clone();
        let stopping = self.stopping();
        stopping.is_saved = is_saved && stopping.has_started;
        if let Some(shutdown) = stopping.requested_end(outcome) {
            return self.finish_exit(shutdown.map_err(|error| error.with_worker(name).into()), out);
        }
        let (crash, has_started) = (Incident::from(error), stopping.has_started);
        // No policy repeats a start that the user asked for.
        let is_up_to_policy =
            stopping.request.is_none() && (has_started || stopping.recovery.is_some() || retries);
        // With no end to the restarts, a worker that dies by itself must not be restarted at full
        // speed. Nor may a call that kills it before beginning be sent again for ever.
        let must_count = !crash.error.may_have_run() && (self.policy.keeps_trying || is_saved);
        let grant = || self.grant_restart(has_started, must_count, out.now);
        let pause = is_up_to_policy.then(grant).flatten();
        let stopping = self.stopping();
        (stopping.stage, stopping.timer) = (StopStage::Exited, Timer::NEVER);
        (stopping.crash, stopping.pause) = (Some(crash.clone()), pause);
        let crash =
            if stopping.keeps_state() { crash.reworded(Error::with_state_kept) } else { crash };
        match pause {
            None if is_up_to_policy => out.actions.push(Action::Notify(Notice::GaveUp(crash))),
            Some(_) if has_started => out.actions.push(Action::Notify(Notice::Restarting(crash))),
            _ => self.finish_exit(Ok(()), out),
        }
    }

    fn grant_restart(
        &mut self,
        has_started: bool,
        must_count: bool,
        now: Instant,
    ) -> Option<Duration> {
        let Policy { restart, always_replace, keeps_trying, .. } = self.policy;
        let pause = match (has_started, always_replace && !must_count) {
            (true, true) => Some(Duration::ZERO),
            (true, false) => self.budget.spend(restart, now),
            (false, _) => self.budget.spend_on_failed_start(restart, now),
        };
        pause.or(keeps_trying.then(|| restart.longest_pause()))
    }

    /// Tells everyone who waits on the life that has ended, and moves on to what follows. The
    /// outcome of a shutdown is the crash if there was one, and otherwise `shutdown`.
    fn finish_exit(&mut self, shutdown: Result<(), Incident>, out: &mut Transition) {
        let Phase::Stopping(stopping) = mem::replace(&mut self.phase, Phase::Running) else {
            unreachable!("an exit leads to `Stopping`")
        };
        let (keeps_state, loses_unasked) = (stopping.keeps_state(), stopping.loses_state_unasked());
        let Stopping { request, deferred, has_started, mut recovery, crash, pause, .. } = *stopping;
        let crash =
            crash.map(|it| if keeps_state { it.reworded(Error::with_state_kept) } else { it });
        let cause = crash.as_ref().or(request.as_ref().map(|(request, _)| &request.cause));
        let mut cause = cause.expect("an exit is a crash unless it was requested").clone();
        if loses_unasked && crash.is_none() {
            cause = cause.error.with_state_lost().into();
        }

        out.actions
            .extend(crash.iter().map(|it| Action::Report(EventKind::Crashed(it.error.clone()))));
        if request.as_ref().is_some_and(|(_, then)| crash.is_none() || *then == AfterExit::Stop) {
            out.actions.push(Action::Report(EventKind::Stopped));
        }
        let sends_again = self.policy.single_call.is_some() && pause.is_some() && request.is_none();
        let close = match (sends_again, keeps_state) {
            (true, _) => Action::HoldSent,
            (_, true) => Action::HoldUnbegun,
            _ => Action::FailSent,
        };
        out.actions.push(close(cause.clone()));
        if loses_unasked {
            out.actions.push(Action::LoseState(cause.clone()));
        }
        if deferred.is_none() {
            out.reach_gone(crash.clone().map_or(shutdown, Err));
        }
        match (crash, &mut recovery) {
            (Some(crash), Some(recovery)) if !has_started => {
                recovery.first_failed_start.get_or_insert(crash);
            }
            (Some(crash), _) if !sends_again => out.actions.push(Action::KeepForWatch(crash)),
            _ => {}
        }
        match (request, pause, recovery) {
            (Some((stop, AfterExit::Stop)), ..) => self.phase = Phase::Stopped(out.end(stop.cause)),
            (Some(_), _, recovery) => {
                self.phase = Phase::Starting(recovery);
                out.actions.push(Action::Launch);
                if let Some((stop, timer)) = deferred {
                    self.end_life(stop, AfterExit::Stop, out);
                    self.stopping().shorten_grace(timer);
                }
            }
            (None, Some(pause), recovery) => {
                if has_started && !sends_again && !keeps_state {
                    out.actions.push(Action::LoseState(cause.clone()));
                } else if self.policy.restart.is_used_up_by(self.budget.failed_starts()) {
                    out.actions.push(Action::Report(EventKind::GaveUp(cause.error.clone())));
                }
                let recovery = recovery.or(Some(Recovery::new(cause)));
                self.phase = Phase::Backoff(Deadline::counted_from(out.now, pause), recovery);
            }
            (None, None, Some(recovery)) => {
                let cause = recovery.give_up(self.budget.failed_starts());
                self.phase = Phase::Dead(out.end(cause.reworded(Error::with_state_lost)));
            }
            (None, None, None) if has_started && self.policy.restart.on_crash => {
                let why = self.policy.restart.explain_limit(cause.error.cause());
                self.phase = Phase::Dead(out.end(cause.reworded(|error| error.with_cause(why))));
            }
            (None, None, None) => self.phase = Phase::Dead(out.end(cause)),
        }
        let gave_up = self.why_dead().map(|cause| EventKind::GaveUp(cause.error.clone()));
        out.actions.extend(gave_up.map(Action::Report));
    }

    /// Moves a life to [`Phase::Stopping`], unless it is there already.
    fn stopping(&mut self) -> &mut Stopping {
        if !matches!(self.phase, Phase::Stopping(_)) {
            self.phase = Phase::Stopping(Box::new(Stopping {
                stage: StopStage::Grace,
                timer: Timer::NEVER,
                request: None,
                deferred: None,
                has_started: self.is_running(),
                recovery: self.phase.take_recovery(),
                crash: None,
                pause: None,
                is_saved: false,
            }));
        }
        let Phase::Stopping(stopping) = &mut self.phase else { unreachable!() };
        stopping
    }
}

/// Questions, which change nothing.
impl Lifecycle {
    pub(crate) fn admission(&self) -> Admission<'_> {
        match &self.phase {
            Phase::Running => Admission::Send,
            Phase::Stopping(it) if it.request.is_none() && it.has_started => {
                Admission::FailWithCrash
            }
            _ => self.why_over().map_or(Admission::Hold, Admission::Refuse),
        }
    }

    /// When [`LifecycleEvent::Tick`] next has something to do.
    pub(crate) fn due(&self) -> Deadline {
        match &self.phase {
            Phase::Backoff(until, _) => *until,
            Phase::Stopping(stopping) => stopping.timer.due(),
            _ => Deadline::Never,
        }
    }

    /// The time that the worker has to finish by itself, if it is being shut down.
    pub(crate) fn grace(&self) -> Timer {
        match &self.phase {
            Phase::Stopping(stopping) if stopping.stage == StopStage::Grace => stopping.timer,
            _ => Timer::NEVER,
        }
    }

    /// Why no call will run any more unless a restart is asked for, if that is so.
    pub(crate) fn why_over(&self) -> Option<&Incident> {
        match &self.phase {
            Phase::Stopped(cause) | Phase::Dead(cause) => Some(cause),
            Phase::Stopping(stopping) => match (&stopping.deferred, &stopping.request) {
                (Some((stop, _)), _) | (_, Some((stop, AfterExit::Stop))) => Some(&stop.cause),
                _ => None,
            },
            _ => None,
        }
    }

    pub(crate) fn why_dead(&self) -> Option<&Incident> {
        if let Phase::Dead(cause) = &self.phase { Some(cause) } else { None }
    }

    pub(crate) fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Stopped(_) | Phase::Dead(_))
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    /// True if it is running, and [`ConnectionEvent::Answered`] would change nothing.
    #[inline]
    pub(crate) fn is_serving(&self) -> bool {
        self.is_running() && self.policy.single_call.is_none()
    }

    /// Whether the next answer moves it on, and so must be read even if nobody waits for it.
    pub(crate) fn awaits_answer(&self) -> bool {
        matches!(self.phase, Phase::Starting(_)) || (self.is_running() && !self.is_serving())
    }

    pub(crate) fn is_in_backoff(&self) -> bool {
        matches!(self.phase, Phase::Backoff(..))
    }

    pub(crate) fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Starting(_))
    }

    /// Whether no constructor has returned yet, so that nobody has had the worker.
    pub(crate) fn never_started(&self) -> bool {
        self.starts == 0
    }

    pub(crate) fn restarts(&self) -> u32 {
        self.starts.saturating_sub(1)
    }
}

impl Phase {
    fn recovery(&mut self) -> Option<&mut Option<Recovery>> {
        match self {
            Self::Starting(recovery) | Self::Backoff(_, recovery) => Some(recovery),
            Self::Stopping(stopping) => Some(&mut stopping.recovery),
            Self::Running | Self::Stopped(_) | Self::Dead(_) => None,
        }
    }

    fn take_recovery(&mut self) -> Option<Recovery> {
        self.recovery()?.take()
    }
}
