//! Drives a lifecycle with a model of a connection, and with no process or clock.

use super::machine::Phase;
use super::stopping::StopStage;
use super::*;
use crate::connection::{ConnectionEvent, ExitOutcome};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use crate::launch::Order;
use fastrand::Rng;
use std::collections::BTreeSet;
use std::mem;
use std::time::{Duration, Instant};

const SECOND: Duration = Duration::from_secs(1);

/// Carries out the actions, and checks the rules that hold after any of them.
struct World {
    lifecycle: Lifecycle,
    now: Instant,
    life: Option<Life>,
    launches: usize,
    held: usize,
    /// Whether the state as of the last answer is saved.
    is_saved: bool,
    /// The listener has yet to be told this.
    notice: Option<Notice>,
    awaited: Vec<Milestone>,
    /// What the latest shutdown gave, and what calls were last failed with.
    shutdown: Option<Result<(), Incident>>,
    failed_with: Option<Incident>,
}

#[derive(Default)]
struct Life {
    has_started: bool,
    calls: usize,
    has_stop: bool,
    has_crashed: bool,
    has_exited: bool,
    orders: Vec<Order>,
}

impl World {
    fn new(policy: Policy) -> Self {
        let (lifecycle, now) = (Lifecycle::new("Sim".into(), policy), Instant::now());
        let (life, awaited) = (Some(Life::default()), vec![Milestone::Started]);
        Self {
            lifecycle,
            now,
            life,
            launches: 1,
            held: 0,
            is_saved: false,
            notice: None,
            awaited,
            shutdown: None,
            failed_with: None,
        }
    }

    fn running(restart: Restart) -> Self {
        let mut world = Self::new(Policy { restart, ..Policy::default() });
        world.answer();
        world
    }

    fn step(&mut self, event: LifecycleEvent) {
        let was_stopped = self.lifecycle.why_over().is_some() && self.held == 0;
        let may_launch =
            !was_stopped || matches!(event, LifecycleEvent::Restart(_) | LifecycleEvent::Abort(_));
        let actions = self.lifecycle.step(event, self.now);
        let has = |wanted: fn(&Action) -> bool| actions.iter().any(wanted);
        assert!(may_launch || !has(|it| matches!(it, Action::Launch)), "a stop is final");
        if has(|it| matches!(it, Action::Notify(_))) {
            assert_eq!(actions.len(), 1, "the listener hears before anybody else");
        }
        if let (Phase::Backoff(..), Some(Life { has_started: true, .. })) =
            (&self.lifecycle.phase, &self.life)
        {
            let tells = has(|it| matches!(it, Action::LoseState(_) | Action::HoldSent(_)));
            assert!(tells || self.is_saved, "state is never lost silently");
        }
        actions.into_iter().for_each(|action| self.perform(action));

        let has_life = matches!(
            self.lifecycle.phase,
            Phase::Starting(_) | Phase::Running | Phase::Stopping(_)
        );
        assert_eq!(self.life.is_some(), has_life);
        if self.lifecycle.is_over() {
            assert_eq!((self.held, &self.awaited[..]), (0, &[][..]), "nobody waits for ever");
        }
    }

    fn perform(&mut self, action: Action) {
        match (action, &mut self.life) {
            (Action::Launch, life @ None) => {
                (*life, self.launches) = (Some(Life::default()), self.launches + 1)
            }
            (Action::SendHeld, Some(life)) if !life.has_stop => {
                life.calls += mem::take(&mut self.held)
            }
            (Action::SendStop, Some(life)) if !life.has_stop => life.has_stop = true,
            (Action::Order(order), Some(life)) if !life.orders.contains(&Order::Kill) => {
                life.orders.push(order)
            }
            (Action::Abandon, Some(life)) if life.orders.contains(&Order::Kill) => {
                self.exit("stuck")
            }
            (Action::Notify(notice), Some(_)) => assert!(self.notice.replace(notice).is_none()),
            (Action::FailSent(cause), Some(Life { has_exited: true, has_started, .. })) => {
                let had_state = *has_started && self.lifecycle.policy.single_call.is_none();
                assert!(cause.error.state_lost() || !had_state, "{:?}", cause.error);
                (self.life, self.failed_with) = (None, Some(cause));
            }
            (Action::HoldSent(_), Some(life @ Life { has_exited: true, .. })) => {
                self.held += life.calls;
                self.life = None;
            }
            (Action::HoldUnbegun(cause), Some(life @ Life { has_exited: true, .. })) => {
                assert!(self.is_saved && life.has_started && !cause.error.state_lost());
                self.held += life.calls.saturating_sub(1);
                (self.life, self.failed_with) = (None, Some(cause));
            }
            (Action::FailHeld(_), _) => self.held = 0,
            (Action::KeepForWatch(_) | Action::LoseState(_) | Action::Report(_), _) => {}
            (Action::Reach(milestone, outcome), life) => {
                assert!(milestone == Milestone::Started || life.is_none(), "it is still there");
                self.awaited.retain(|awaited| *awaited != milestone);
                self.shutdown = Some(outcome)
                    .filter(|_| milestone == Milestone::ShutDown)
                    .or(self.shutdown.take());
            }
            (action, _) => panic!("{action:?} is out of place"),
        }
    }

    /// The life, unless its connection would report nothing more of it but its exit.
    fn sound_life(&mut self) -> Option<&mut Life> {
        self.life.as_mut().filter(|life| !life.has_crashed && !life.has_exited)
    }

    fn call(&mut self) {
        match (self.lifecycle.admission(), &mut self.life) {
            (Admission::Send | Admission::FailWithCrash, life) => life.as_mut().unwrap().calls += 1,
            (Admission::Hold, _) => self.held += 1,
            (Admission::Refuse(_), _) => {}
        }
    }

    /// Has the worker answer its oldest request. False if it has none.
    fn answer(&mut self) -> bool {
        let Some(life) = self.sound_life() else { return false };
        if !mem::replace(&mut life.has_started, true) {
            self.step(LifecycleEvent::Connection(ConnectionEvent::Started));
        } else if life.calls > 0 {
            life.calls -= 1;
            self.step(LifecycleEvent::Connection(ConnectionEvent::Answered));
        } else if life.has_stop {
            self.exit_with("exit code 0", ExitOutcome::Finished(Ok(())));
        } else {
            return false;
        }
        true
    }

    fn crash(&mut self, report: ConnectionEvent) {
        // No limit runs once a worker has been ordered to end.
        let can =
            |life: &&mut Life| life.orders.is_empty() || matches!(report, ConnectionEvent::Broke);
        if let Some(life) = self.sound_life().filter(can) {
            life.has_crashed = true;
            self.step(LifecycleEvent::Connection(report));
        }
    }

    fn exit(&mut self, cause: &str) {
        let has_crashed = self.life.as_ref().is_some_and(|life| life.has_crashed);
        self.exit_with(cause, if has_crashed { ExitOutcome::Crashed } else { ExitOutcome::Died });
    }

    fn exit_with(&mut self, cause: &str, outcome: ExitOutcome) {
        if self.life.as_mut().is_some_and(|life| !mem::replace(&mut life.has_exited, true)) {
            let error = Error::new(ErrorKind::Died, cause).with_worker("Sim");
            self.step(LifecycleEvent::Connection(ConnectionEvent::Exited {
                error,
                outcome,
                is_saved: self.is_saved,
            }));
        }
    }

    /// Has the listener return. False if it was not called.
    fn notify(&mut self) -> bool {
        self.notice.take().map(|_| self.step(LifecycleEvent::Notified)).is_some()
    }

    /// Lets time pass until something is due. False if nothing ever is.
    fn tick(&mut self) -> bool {
        let Deadline::At(due) = self.lifecycle.due() else { return false };
        self.now = self.now.max(due);
        self.step(LifecycleEvent::Tick);
        true
    }

    fn end(
        &mut self,
        event: fn(StopRequest) -> LifecycleEvent,
        grace: Option<Duration>,
        awaits: &[Milestone],
    ) {
        self.awaited.extend(awaits);
        let cause =
            Error::new(ErrorKind::Stopped, "asked").with_worker("Sim").with_state_lost().into();
        self.step(event(StopRequest { cause, grace, has_held_calls: self.held > 0 }));
    }

    /// Has it restarted with its saved state, as for recycling.
    fn renew(&mut self, grace: Option<Duration>) {
        let cause = Error::new(ErrorKind::Stopped, "recycled").into();
        let request = StopRequest { cause, grace, has_held_calls: self.held > 0 };
        self.step(LifecycleEvent::Follow(request, AfterExit::Restart));
    }

    fn stop(&mut self, grace: Option<Duration>) {
        self.end(
            LifecycleEvent::Stop,
            grace,
            &[Milestone::ShutDown, Milestone::Gone, Milestone::Over],
        );
    }

    /// Ends the present life and lets the pause before the next pass.
    fn die(&mut self, cause: &str) {
        self.exit(cause);
        _ = (self.notify(), self.tick());
    }

    fn cause_of_death(&self) -> String {
        self.lifecycle.why_dead().unwrap().error.to_string()
    }

    fn phase_name(&self) -> String {
        match &self.lifecycle.phase {
            Phase::Stopping(stopping) => format!("{:?}", stopping.stage),
            Phase::Starting(Some(_)) => "Recovering".into(),
            state => format!("{state:?}").split('(').next().unwrap().into(),
        }
    }
}

#[test]
fn any_events_in_any_state_keep_the_rules_and_leave_nobody_waiting() {
    let events: [fn(&mut World, Option<Duration>); 17] = [
        |world, _| world.call(),
        |world, _| _ = world.answer(),
        |world, _| world.crash(ConnectionEvent::Overran),
        |world, _| world.crash(ConnectionEvent::Broke),
        |world, _| world.exit("boom"),
        |world, _| _ = world.notify(),
        |world, _| _ = world.tick(),
        |world, _| world.step(LifecycleEvent::Tick),
        |world, _| world.step(LifecycleEvent::Lost(SECOND)),
        |world, _| world.step(LifecycleEvent::SkipBackoff),
        |world, _| world.is_saved ^= world.sound_life().is_some(),
        |world, grace| world.renew(grace),
        |world, _| {
            if world.lifecycle.is_starting() {
                world.end(LifecycleEvent::Abort, None, &[Milestone::Started]);
            }
        },
        |world, grace| world.stop(grace),
        |world, grace| world.end(LifecycleEvent::Restart, grace, &[Milestone::Started]),
        |world, grace| world.end(|it| LifecycleEvent::Follow(it, AfterExit::Restart), grace, &[]),
        |world, grace| world.end(|it| LifecycleEvent::Follow(it, AfterExit::Stop), grace, &[]),
    ];
    let mut seen = BTreeSet::new();
    for seed in 0..6000 {
        let random = &mut Rng::with_seed(seed);
        let limited = Restart::on_crash().limit(random.u32(..4), SECOND * random.u32(..3));
        let restart = if random.u8(..4) == 0 { Restart::never() } else { limited };
        let (always_replace, single_call) = (random.bool(), (seed % 5 == 0).then_some(SECOND));
        let keeps_trying = always_replace && seed % 5 == 1;
        let retries_first_start = seed % 5 == 2;
        let policy =
            Policy { restart, always_replace, keeps_trying, retries_first_start, single_call };
        let mut world = World::new(policy);
        for _ in 0..random.usize(..40) {
            // Requests to end are the rarer half, or few lives would get far.
            let most = if random.bool() { 11 } else { events.len() };
            let event = random.usize(..most);
            seen.insert((world.phase_name(), event));
            events[event](&mut world, random.bool().then_some(SECOND));
        }
        // A worker that answers, or one that does nothing once it is stopping, comes to rest.
        let is_stuck = random.bool();
        let mut settle = || {
            let is_stopping = matches!(world.lifecycle.phase, Phase::Stopping(_));
            world.notify() || (!(is_stuck && is_stopping) && world.answer()) || world.tick()
        };
        assert!((0..200).any(|_| !settle()), "seed {seed} never comes to rest");
        assert!(world.lifecycle.is_running() || world.lifecycle.is_over(), "seed {seed}");
        world.awaited.retain(|awaited| *awaited != Milestone::Over);
        assert_eq!((world.held, &world.awaited[..]), (0, &[][..]), "seed {seed}");
    }
    // Two kinds of start, five stages of a stop, and four other states.
    assert_eq!(seen.len(), 11 * events.len(), "some state has not met every event");
}

#[test]
fn restarts_that_fail_are_bounded_and_keep_the_first_cause() {
    // With no window to fill, only the row of failed starts can end them.
    for window in [Duration::MAX, Duration::ZERO] {
        let mut world = World::running(Restart::on_crash().limit(2, window));
        ["boom", "no licence", "still none"].into_iter().for_each(|cause| world.die(cause));
        assert_eq!(world.launches, 3);
        let expected = "Sim died: boom; then 2 restarts failed, the first with: no licence";
        assert_eq!(world.cause_of_death(), expected);
    }
}

#[test]
fn crashes_count_against_the_limit_unless_the_policy_always_replaces() {
    for (always_replace, launches) in [(false, 3), (true, 11)] {
        let mut world = World::running(Restart::on_crash().limit(2, Duration::MAX));
        world.lifecycle.policy.always_replace = always_replace;
        for _ in 0..10 {
            world.die("boom");
            world.answer();
        }
        assert_eq!((world.launches, world.lifecycle.is_running()), (launches, always_replace));
    }
}

#[test]
fn a_shutdown_escalates_and_gives_up_on_a_process_that_cannot_be_killed() {
    let mut world = World::running(Restart::on_crash());
    world.stop(Some(SECOND));
    assert!(world.tick() && world.tick());
    let Phase::Stopping(stopping) = &world.lifecycle.phase else {
        panic!("it was given up too soon")
    };
    assert_eq!(stopping.stage, StopStage::Killing);
    assert_eq!(world.life.as_ref().unwrap().orders, [Order::Terminate, Order::Kill]);
    world.tick();
    assert_eq!(world.shutdown.unwrap().unwrap_err().error.kind(), ErrorKind::Timeout);
    assert_eq!(world.failed_with.unwrap().error.kind(), ErrorKind::Stopped);
}

#[test]
fn an_exit_during_the_grace_is_a_crash_unless_the_worker_has_finished() {
    for (outcome, is_ok) in [(ExitOutcome::Finished(Ok(())), true), (ExitOutcome::Died, false)] {
        let mut world = World::running(Restart::on_crash());
        world.stop(Some(SECOND));
        world.exit_with("boom", outcome);
        assert!(matches!(world.lifecycle.phase, Phase::Stopped(_)));
        assert_eq!(world.shutdown.unwrap().is_ok(), is_ok);
    }
}

#[test]
fn a_shutdown_runs_the_calls_that_wait_for_a_restart() {
    for has_crashed in [true, false] {
        let mut world = World::running(Restart::on_crash());
        if has_crashed {
            _ = (world.exit("boom"), world.notify());
        } else {
            world.end(LifecycleEvent::Restart, Some(SECOND), &[]);
        }
        world.call();
        world.stop(Some(SECOND));
        while world.launches == 1 && world.answer() {}
        let life = world.life.as_ref().unwrap();
        assert_eq!((world.launches, life.calls, life.has_stop), (2, 1, true));
        assert!(world.awaited.contains(&Milestone::Gone));
    }
}

#[test]
fn a_worker_that_cannot_follow_another_is_blamed_for_that_itself() {
    let mut world = World::running(Restart::on_crash().limit(1, Duration::MAX));
    world.end(|it| LifecycleEvent::Follow(it, AfterExit::Restart), Some(SECOND), &[]);
    world.answer();
    world.exit("no licence");
    assert!(matches!(world.notice, Some(Notice::GaveUp(_))) && world.notify());
    assert_eq!(world.cause_of_death(), "Sim died: asked; then its restart failed with: no licence");
}
