//! Feeds a worker's lifecycle with what its connection reports, and carries out the actions.

use super::options::{Args, Options};
use super::unreported::Unreported;
use crate::connection::{Call, Connection, ConnectionEvent, Key, Outcome, Purpose, Slots};
use crate::deadline::{Deadline, SuspensionDetector, Timer};
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use crate::launch::LazyLink;
use crate::lifecycle::{
    Action, Admission, Lifecycle, LifecycleEvent, Milestone, Notice, StopRequest,
};
use crate::monitor::{Watch, event_time};
use crate::output::Console;
use crate::transport::{ANSWER, NEEDS_REQUESTS};
use crate::wait::Step;
use crate::wire::{Frame, Kind, Method, Packet};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// All that is known of one worker, across its restarts. It is behind the worker's lock.
pub(super) struct State {
    pub(super) lifecycle: Lifecycle,
    /// There is one while the worker is starting, running or stopping.
    pub(super) connection: Option<Connection>,
    pub(super) slots: Slots,
    held: Held,
    /// The slots that wait for something other than an answer.
    awaited: Vec<(Awaited, Key)>,
    pub(super) unreported: Unreported,
    pub(super) listener: Option<Arc<dyn Listener>>,
    /// What the monitor is to tell the listener, once it has released the lock.
    pub(super) notice: Option<Notice>,
    /// When the monitor has been asked to look next.
    alarm: Deadline,
    /// When it is to look next for the sake of a time limit, which needs a look every so often.
    tick: Deadline,
    /// The constructor's arguments, for as long as another start may need them.
    args: Args,
    info: Arc<WorkerInfo>,
}

/// Hears of a worker's crashes before any caller does.
pub(crate) trait Listener: Send + Sync {
    /// It runs on the monitor's thread with no lock held, and must not block.
    fn on_notice(&self, notice: &Notice);
}

/// What never changes about a worker, and so needs no lock.
pub(super) struct WorkerInfo {
    pub(super) options: Options,
    pub(super) console: Option<Arc<Console>>,
    pub(super) watch: Watch,
}

/// The calls that wait for a worker which is not ready yet, and their weight.
#[derive(Default)]
struct Held {
    calls: Vec<(Call, Frame)>,
    weight: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Awaited {
    Milestone(Milestone),
    /// Room for more unsent data.
    Room,
    /// The present life has answered this many requests, or has ended.
    Answers(u32),
}

/// A send blocks while this much waits to be written to its worker.
const MOST_UNSENT: usize = 64 << 20;
/// The most steps of one pump: more than a ring holds, yet few enough to share the lock.
const PUMP_STEPS: usize = 512;
/// A pipelining sender reads answers after this many calls, so that the worker never lacks room.
const PUMP_EVERY: usize = 64;

impl State {
    /// Also gives the first launch, which is to be run with no lock held, and followed by a
    /// [`Self::check`].
    pub(super) fn new(info: Arc<WorkerInfo>, args: Args) -> (Self, Option<impl FnOnce() + use<>>) {
        let Options { launch, policy, .. } = &info.options;
        let mut state = Self {
            lifecycle: Lifecycle::new(launch.name.clone(), *policy),
            connection: None,
            slots: Slots::new(),
            held: Held::default(),
            awaited: Vec::new(),
            unreported: Unreported::default(),
            listener: None,
            notice: None,
            alarm: Deadline::Never,
            tick: Deadline::Never,
            args,
            info,
        };
        let mut first = None;
        state.connect(|_, launch| first = Some(launch));
        (state, first)
    }

    /// Opens the connection of a new life. `run` gets its launch, unless that is bound to fail.
    fn connect(&mut self, run: impl FnOnce(&mut LazyLink, Box<dyn FnOnce() + Send>)) {
        static FROM_FN: Method = Method::named("from_fn");
        let (args, info) = (self.args.clone(), self.info.clone());
        let WorkerInfo { options, console, watch } = &*info;
        if !options.restartable && !options.policy.restart.on_crash {
            self.forget_args();
        }
        let (mut link, launch) =
            LazyLink::new(options.launcher.clone(), options.launch.clone(), *watch);
        match &args {
            Ok(_) => run(&mut link, Box::new(launch)),
            Err(error) => link.fail(error.clone()),
        }
        let method = options.launch.constructor.unwrap_or(&FROM_FN);
        let frame = &mut Frame::call(method.id, args.map(Packet::sharing).unwrap_or_default());
        let connection =
            self.connection.insert(Connection::new(link, &options.launch, console.clone()));
        connection.send(Call::new(Purpose::Construct, method, Some(options.start_timeout)), frame);
    }

    /// Closes the pipes and channels among the arguments, whose other ends may wait for that.
    pub(super) fn forget_args(&mut self) {
        self.args = Err(Error::new(ErrorKind::Stopped, "it has ended for good"));
    }

    /// Sends a call, holds it for a worker to come, or fails it.
    #[inline]
    pub(super) fn submit(
        &mut self,
        method: &'static Method,
        limit: Option<Duration>,
        frame: &mut Frame,
    ) -> Key {
        let key = self.slots.open();
        let call = Call::new(Purpose::Method(key), method, limit);
        match &mut self.connection {
            Some(connection)
                if self.lifecycle.is_running() && self.unreported.lost_state.is_none() =>
            {
                connection.send(call, frame);
                if connection.len().is_multiple_of(PUMP_EVERY) {
                    self.pump();
                }
            }
            _ => self.submit_slow(call, frame),
        }
        key
    }

    #[cold]
    fn submit_slow(&mut self, call: Call, frame: &mut Frame) {
        let refusal = match self.lifecycle.admission() {
            Admission::Refuse(cause) => Some(cause.clone()),
            Admission::FailWithCrash => return self.connection().send(call, frame),
            Admission::Send | Admission::Hold => self.unreported.take_lost_state(),
        };
        match refusal {
            Some(cause) => self.fail(call, &cause, false),
            None if self.lifecycle.is_running() => self.connection().send(call, frame),
            None => self.hold(call, mem::take(frame)),
        }
    }

    fn hold(&mut self, call: Call, frame: Frame) {
        self.held.weight += frame.weight();
        self.held.calls.push((call, frame));
    }

    fn fail(&mut self, call: Call, cause: &Incident, is_to_blame: bool) {
        if let Purpose::Method(key) = call.purpose {
            self.slots.resolve(key, Err(call.failure(cause, is_to_blame)));
        }
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.connection.as_ref().map_or(0, Connection::unsent) + self.held.weight < MOST_UNSENT
    }

    /// How many calls are unanswered, the held ones included.
    pub(super) fn backlog(&self) -> usize {
        self.connection.as_ref().map_or(0, Connection::len) + self.held.calls.len()
    }

    /// Moves data both ways and hands out the answers. True if anything moved.
    pub(super) fn pump(&mut self) -> bool {
        let steps = self.pump_until(None);
        // More may be waiting, and this thread may never come back for it.
        if steps == PUMP_STEPS {
            self.info.watch.fire();
        }
        steps > 0
    }

    /// Pumps no further than to the outcome of `key`.
    #[inline]
    pub(super) fn pump_for(&mut self, key: Key) -> Step<()> {
        let moved = !self.slots.is_done(key) && self.pump_until(Some(key)) > 0;
        if self.slots.is_done(key) { Step::Done(()) } else { Step::moved_if(moved) }
    }

    /// Gives the number of steps that moved something.
    fn pump_until(&mut self, key: Option<Key>) -> usize {
        for steps in 0..PUMP_STEPS {
            let Some(connection) = &mut self.connection else { return steps };
            match connection.receive(&mut self.slots) {
                Step::Idle => return steps,
                Step::Moved => {}
                Step::Done(ConnectionEvent::Answered) if self.lifecycle.is_serving() => {}
                Step::Done(report) => self.step(LifecycleEvent::Connection(report)),
            }
            if key.is_some_and(|key| self.slots.is_done(key)) {
                return steps + 1;
            }
        }
        PUMP_STEPS
    }

    /// The monitor's round: reads what has come, and acts on what has happened or is overdue.
    pub(super) fn check(&mut self) {
        let now = event_time();
        (self.alarm, self.tick) = (Deadline::Never, Deadline::Never);
        let has_exited = self.connection.as_mut().is_some_and(|it| it.read_events(&mut self.slots));
        while self.pump() && has_exited {}
        self.excuse_throttling(now);
        let report = self.connection.as_mut().and_then(|it| it.check(&mut self.slots, now));
        if let Some(report) = report {
            self.step(LifecycleEvent::Connection(report));
        }
        if self.lifecycle.due() <= Deadline::At(now) {
            self.step(LifecycleEvent::Tick);
        }
        self.rearm();
    }

    /// Starts a limit afresh that has run out while the worker's output had to wait for a slow
    /// printer. From then on the output does not wait, or a flood of it would never time out.
    fn excuse_throttling(&mut self, now: Instant) {
        let Some(connection) = &mut self.connection else { return };
        let timer = Timer::min(connection.timer(), self.lifecycle.grace());
        if timer.expired(now).is_some_and(|began| connection.unthrottle(began)) {
            self.postpone(Duration::MAX);
            self.info.watch.fire();
        }
    }

    /// Gives the limits that are running `lost` time back.
    pub(super) fn postpone(&mut self, lost: Duration) {
        self.connection.iter_mut().for_each(|it| it.postpone(lost, Instant::now()));
        self.step(LifecycleEvent::Lost(lost));
    }

    /// Steps with the `event` that holds a request to end the present life.
    pub(super) fn end(
        &mut self,
        event: impl FnOnce(StopRequest) -> LifecycleEvent,
        cause: Incident,
        grace: Option<Duration>,
    ) {
        self.step(event(StopRequest { cause, grace, has_held_calls: !self.held.calls.is_empty() }));
    }

    #[inline(never)]
    pub(super) fn step(&mut self, event: LifecycleEvent) {
        for action in self.lifecycle.step(event, Instant::now()) {
            self.perform(action);
        }
    }

    fn perform(&mut self, action: Action) {
        static DROP: Method = Method::named("drop");
        match action {
            Action::Launch => self.connect(LazyLink::offload),
            Action::SendHeld => {
                for (call, mut frame) in mem::take(&mut self.held).calls {
                    self.connection().send(call, &mut frame);
                }
            }
            Action::SendStop => {
                let frame = &mut Frame::new(Kind::Stop, Packet::default());
                self.connection().send(Call::new(Purpose::Stop, &DROP, None), frame);
            }
            Action::Order(order) => self.connection().order(order),
            Action::Abandon => {
                let report = self.connection().abandon();
                self.step(LifecycleEvent::Connection(report));
            }
            Action::Notify(notice) => self.notice = Some(notice),
            Action::FailSent(cause) => {
                for (index, call) in self.disconnect(&cause).enumerate() {
                    self.fail(call, &cause, index == 0 && cause.error.method().is_some());
                }
            }
            Action::HoldSent(cause) => {
                let calls = self.disconnect(&cause);
                for call in calls.filter(|call| matches!(call.purpose, Purpose::Method(_))) {
                    self.hold(call, Frame::call(call.method.id, Packet::default()));
                }
            }
            Action::FailHeld(cause) => {
                for (call, _) in mem::take(&mut self.held).calls {
                    self.fail(call, &cause, false);
                }
            }
            Action::KeepForWatch(crash) => self.keep_for_watch(Some(crash)),
            Action::LoseState(crash) => self.unreported.lose_state(crash),
            Action::Reach(milestone, outcome) => {
                if milestone == Milestone::Over && !self.info.options.restartable {
                    self.forget_args();
                }
                self.announce(Awaited::Milestone(milestone), &outcome);
            }
        }
    }

    fn connection(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("the lifecycle acts only on a life that is there")
    }

    fn disconnect(&mut self, cause: &Incident) -> impl Iterator<Item = Call> + use<> {
        let mut connection = self.connection.take().expect("a life ends once");
        connection.answer_stack(&mut self.slots, &Err(cause.clone()));
        self.announce_answers();
        connection.close().into_iter()
    }

    /// Keeps the failures of abandoned calls for `watch`, and then `newest`.
    pub(super) fn keep_for_watch(&mut self, newest: Option<Incident>) {
        let incidents = self.slots.unclaimed.drain(..).chain(newest);
        incidents.for_each(|incident| self.unreported.keep_for_watch(incident));
    }

    /// Opens a slot that [`Self::announce`] will resolve.
    pub(super) fn wait_for(&mut self, awaited: Awaited) -> Key {
        let key = self.slots.open();
        self.awaited.push((awaited, key));
        key
    }

    pub(super) fn announce(&mut self, what: Awaited, outcome: &Outcome) {
        for (_, key) in self.awaited.extract_if(.., |(awaited, _)| *awaited == what) {
            self.slots.resolve(key, outcome.clone());
        }
    }

    fn announce_answers(&mut self) {
        let answered = self.connection.as_ref().map(Connection::answered);
        let has_come = |(awaited, _): &mut (Awaited, Key)| match *awaited {
            Awaited::Answers(count) => answered.is_none_or(|it| it.wrapping_sub(count) < 1 << 31),
            _ => false,
        };
        self.awaited.extract_if(.., has_come).for_each(|(_, key)| self.slots.resolve(key, Ok(())));
    }

    /// True if [`Self::rearm`] has nothing to do and nobody is to be woken, as between plain calls.
    #[inline]
    pub(super) fn is_armed(&self) -> bool {
        self.lifecycle.is_serving()
            && self.slots.has_nothing_pending()
            && self.awaited.is_empty()
            && self.connection.as_ref().is_some_and(|it| it.is_covered_by(&self.tick))
    }

    /// Makes sure that the monitor will do whatever no caller is around to do. This runs when the
    /// lock is released, so nothing else has to think of it.
    pub(super) fn rearm(&mut self) {
        // What a pump finds can add to what is wanted, and the worker can clear a bit at any time.
        let mut subscribed = 0;
        while let Some(connection) = &self.connection {
            let answers = self.slots.needs_monitor()
                || self.lifecycle.awaits_answer()
                || self.awaited.iter().any(|(awaited, _)| matches!(awaited, Awaited::Answers(_)))
                || connection.has_limit_behind();
            let wanted = (u32::from(answers) * ANSWER)
                | (u32::from(connection.unsent() > 0) * NEEDS_REQUESTS);
            let signal = connection.signal().filter(|_| wanted & !subscribed != 0);
            if !signal.is_some_and(|signal| signal.subscribe_monitor(wanted)) {
                break;
            }
            subscribed |= wanted;
            self.pump();
        }
        if self.has_room() {
            self.announce(Awaited::Room, &Ok(()));
        }
        self.announce_answers();
        self.keep_for_watch(None);
        let due = self.connection.as_mut().map_or(Deadline::Never, Connection::schedule);
        let limit = self.connection.as_ref().map_or(Timer::NEVER, Connection::timer);
        let limit = limit.min(self.lifecycle.grace()).due();
        if limit < self.tick {
            self.tick = self.tick.min(SuspensionDetector::tick(Instant::now(), limit));
        }
        let due = due.min(self.tick).min(self.lifecycle.due());
        if due < self.alarm {
            self.alarm = due;
            self.info.watch.fire_at(due);
        }
    }
}
