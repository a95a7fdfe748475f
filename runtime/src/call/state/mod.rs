//! All that is known of the workers behind one proxy. It lies behind one lock.
//!
//! It feeds each worker's lifecycle with what its connection reports, and carries out the
//! actions. A lone worker is the first member, and is sent every call as soon as it runs. The calls of
//! a pool, or of a lone worker that is recycled, wait in the queue until a member is free. A standby is
//! a second member, which has no calls. A worker that another process has lent has no member here, but
//! a session.

mod actions;
mod alarms;
mod pool;
mod queue;
mod recycling;
mod saving;
mod sizing;
mod standby;

use super::events::EventQueue;
use super::loan::{Borrowed, Session};
use super::member::{Launch, Member};
use super::options::{Args, Options};
use super::unreported::Unreported;
use crate::connection::{Call, ConnectionEvent, Key, Outcome, Purpose, Slots};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use crate::launch::LazyLink;
use crate::lifecycle::{LifecycleEvent, Milestone, Notice, StopRequest};
use crate::monitor::{Watch, Watched};
use crate::output::Console;
use crate::wait::Step;
use crate::wire::Packet;
use pool::Pool;
use queue::Queue;
use recycling::Recycler;
use saving::SaveTimer;
use standby::Standby;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

pub(super) struct State {
    /// A pool keeps those that it has shut down, to start them again.
    pub(super) members: Vec<Member>,
    pool: Option<Box<Pool>>,
    /// For a lone worker with `recycle`, with `save_every` and with `standby`.
    recycler: Option<Recycler>,
    save_timer: Option<SaveTimer>,
    standby: Option<Standby>,
    pub(super) session: Option<Box<Session>>,
    pub(super) slots: Slots,
    queue: Queue,
    /// The slots that wait for something other than an answer.
    awaited: Vec<(Awaited, Key)>,
    pub(super) unreported: Unreported,
    pub(super) listener: Option<Arc<dyn Listener>>,
    /// The calls and the crashes of the lives that have ended.
    past: Stats,
    /// When the monitor has been asked to look at the queue and the pool next.
    alarm: Deadline,
    /// The constructor's arguments, for as long as another start may need them.
    args: Args,
    info: Arc<WorkerInfo>,
}

/// Hears of a worker's crashes before any caller does.
pub(crate) trait Listener: Send + Sync {
    /// It runs on the monitor's thread with no lock held, and must not block.
    fn on_notice(&self, notice: &Notice);
}

/// What never changes about a worker or a pool, and so needs no lock.
pub(super) struct WorkerInfo {
    pub(super) options: Options,
    /// A pool's is only the model for its members'.
    pub(super) console: Option<Arc<Console>>,
    pub(super) events: Option<Arc<EventQueue>>,
    pub(super) borrowed: Option<Borrowed>,
    /// For the queue and the pool. Each member has a watch of its own.
    pub(super) watch: Watch,
    /// Gives what the monitor is to call for the member with an index.
    pub(super) watched: Box<dyn Fn(usize) -> Arc<dyn Watched> + Send + Sync>,
}

/// The load on a worker or a pool at one moment. [`Handle::stats`](crate::Handle::stats) gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Stats {
    /// How many workers are starting or running.
    pub workers: usize,
    /// How many of them have a call, or are pinned in a pool.
    pub busy: usize,
    /// How many calls wait for their turn.
    pub queued: usize,
    /// How many calls have run to their end, or to a crash.
    pub calls: u64,
    /// How many deaths, overruns and failed starts there have been.
    pub crashes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Awaited {
    Milestone(Milestone),
    /// Room for more unsent data: in the queue, or at the pinned member with this index.
    Room(Option<usize>),
    /// The present life of a lone worker has answered this many requests, or has ended.
    Answers(u64),
}

/// The most steps of one pump: more than a ring holds, yet few enough to share the lock.
const PUMP_STEPS: usize = 512;

impl State {
    /// Also gives the first launch, which is to be run with no lock held, and followed by a
    /// [`Self::check`] of the first member.
    pub(super) fn new(info: Arc<WorkerInfo>, args: Args) -> (Self, Option<Launch>) {
        let (mut state, mut first) = (Self::empty(info, args), None);
        state.add_member(|_, launch| first = Some(launch));
        (state, first)
    }

    pub(super) fn borrowing(info: Arc<WorkerInfo>, session: Session) -> Self {
        let mut state = Self::empty(info, Err(Error::config("only its owner starts it")));
        (state.session, state.queue.is_plain) = (Some(session.into()), false);
        state
    }

    fn empty(info: Arc<WorkerInfo>, args: Args) -> Self {
        let service = args.is_ok().then_some(&info.options.service);
        let lone = service.filter(|it| it.pool.is_none());
        Self {
            members: Vec::new(),
            pool: service.and_then(Pool::new).map(Box::new),
            recycler: lone.and_then(|it| it.recycle).map(Recycler::new),
            save_timer: lone.and_then(|it| it.save_every).and_then(SaveTimer::new),
            standby: lone.filter(|it| it.has_standby).map(|_| Standby::default()),
            session: None,
            slots: Slots::new(),
            queue: Queue::new(&info.options),
            awaited: Vec::new(),
            unreported: Unreported::default(),
            listener: None,
            past: Stats::default(),
            alarm: Deadline::Never,
            args,
            info,
        }
    }

    fn add_member(&mut self, run: impl FnOnce(&mut LazyLink, Launch)) {
        let (index, WorkerInfo { options, console, watched, .. }) =
            (self.members.len(), &*self.info);
        let (mut name, mut console) = (options.launch.name.clone(), console.clone());
        if let Some(pool) = &mut self.pool {
            name = format!("{name}-{index}").into();
            console = console.map(|model| model.sibling(name.clone()));
            pool.add_membership();
        }
        self.members.push(Member::new(name, options.policy, console, watched(index)));
        self.connect(index, run);
    }

    fn connect(&mut self, index: usize, run: impl FnOnce(&mut LazyLink, Launch)) {
        let (standby, options) = (self.take_standby(), &self.info.options);
        let (member, was_standby) = (&mut self.members[index], standby.is_some());
        let connection = standby.unwrap_or_else(|| member.connect(options, self.args.clone(), run));
        member.begin_life(connection, options, was_standby);
        if !options.restartable && !options.policy.restart.on_crash {
            self.forget_args();
        }
    }

    /// Closes the pipes and channels among the arguments, whose other ends may wait for that.
    pub(super) fn forget_args(&mut self) {
        self.args = Err(Error::new(ErrorKind::Stopped, "it has ended for good"));
    }

    /// The one member, for what is never asked of a pool.
    pub(super) fn lone(&mut self) -> &mut Member {
        &mut self.members[0]
    }

    /// The members that take calls, which a standby does not.
    #[inline]
    pub(super) fn serving(&self) -> &[Member] {
        if self.standby.is_some() { &self.members[..1] } else { &self.members }
    }

    /// For what is asked only of a worker that another process has lent.
    pub(super) fn with_session<T>(&mut self, act: impl FnOnce(&mut Session, &mut Slots) -> T) -> T {
        act(self.session.as_mut().expect("it is borrowed"), &mut self.slots)
    }

    fn fail(&mut self, call: Call, cause: &Incident, is_to_blame: bool) {
        if let Purpose::Method(key) = call.purpose {
            self.slots.resolve(key, Err(call.failure(cause, is_to_blame)));
        }
    }

    /// Moves data both ways and hands out the answers. True if anything moved.
    pub(super) fn pump(&mut self) -> bool {
        let mut moved = false;
        if let Some(session) = &mut self.session {
            moved = (0..PUMP_STEPS).take_while(|_| session.receive(&mut self.slots)).count() > 0;
        }
        for index in 0..self.serving().len() {
            if self.pool.is_none() || self.members[index].backlog() > 0 {
                moved |= self.pump_member(index);
            }
        }
        moved
    }

    fn pump_member(&mut self, index: usize) -> bool {
        let steps = self.pump_until(index, None);
        // More may be waiting, and this thread may never come back for it.
        if steps == PUMP_STEPS {
            self.members[index].watch.fire();
        }
        steps > 0
    }

    /// Pumps no further than to the outcome of `key`.
    #[inline]
    pub(super) fn pump_for(&mut self, key: Key) -> Step<()> {
        let moved = !self.slots.is_ready(key)
            && match &self.pool {
                // The sooner any worker's answer is read, the sooner a waiting call begins.
                Some(_) if !self.queue.is_empty() => self.pump(),
                None if self.session.is_some() => self.pump(),
                _ => self.pump_until(self.slots.member(key), Some(key)) > 0,
            };
        if self.slots.is_ready(key) { Step::Done(()) } else { Step::moved_if(moved) }
    }

    /// Gives the number of steps that moved something.
    fn pump_until(&mut self, index: usize, key: Option<Key>) -> usize {
        for steps in 0..PUMP_STEPS {
            let member = &mut self.members[index];
            let Some(connection) = &mut member.connection else { return steps };
            match connection.receive(&mut self.slots) {
                Step::Idle => return steps,
                Step::Moved => {}
                Step::Done(ConnectionEvent::Answered) if member.lifecycle.is_serving() => {
                    if self.pool.is_some() {
                        self.release(index);
                    }
                }
                Step::Done(report) => self.step(index, LifecycleEvent::Connection(report)),
            }
            if key.is_some_and(|key| self.slots.is_ready(key)) {
                return steps + 1;
            }
        }
        PUMP_STEPS
    }

    /// As [`Slots::take_item`], and it lets the stream go on.
    #[inline]
    pub(super) fn take_item(&mut self, key: Key, packet: &mut Packet) -> Option<Outcome> {
        let end = self.slots.take_item(key, packet);
        if end.is_some() {
            return end;
        } else if let Some(session) = &self.session {
            session.on_item_taken(key, packet, &self.slots);
        } else if let Some(connection) = &mut self.members[self.slots.member(key)].connection {
            connection.on_item_taken(key, &self.slots);
        }
        None
    }

    /// Begins to shut all workers down, or without a `grace` to kill them.
    pub(super) fn stop(&mut self, cause: Incident, grace: Option<Duration>) {
        match self.pool {
            Some(_) => self.close_pool(cause, grace),
            None => {
                self.kill_standby();
                self.end(0, LifecycleEvent::Stop, cause, grace);
            }
        }
    }

    /// Begins to replace all workers. A state that is saved stays.
    pub(super) fn restart(&mut self, cause: Incident) {
        self.unreported.lost_state = None;
        self.pump();
        match self.pool {
            Some(_) => self.restart_pool(&cause),
            None => self.end_now(0, LifecycleEvent::Restart, cause),
        }
    }

    /// As [`Self::end`]. An idle worker gets to drop its struct. A busy one may be stuck, and is
    /// killed. So pump first.
    pub(super) fn end_now(
        &mut self,
        index: usize,
        event: impl FnOnce(StopRequest) -> LifecycleEvent,
        cause: Incident,
    ) {
        let is_idle = self.members[index].connection.as_ref().is_none_or(|it| it.is_idle());
        self.end(index, event, cause, is_idle.then_some(self.info.options.grace));
    }

    /// Steps with the `event` that holds a request to end the present life.
    fn end(
        &mut self,
        index: usize,
        event: impl FnOnce(StopRequest) -> LifecycleEvent,
        cause: Incident,
        grace: Option<Duration>,
    ) {
        let has_held_calls = self.pool.is_none() && index == 0 && !self.queue.is_empty();
        self.step(index, event(StopRequest { cause, grace, has_held_calls }));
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

    /// Resolves the slots that wait for room or for answers, if those have come.
    fn announce_progress(&mut self) {
        let answered = self.members.first().and_then(|it| Some(it.connection.as_ref()?.answered()));
        let mut awaited = mem::take(&mut self.awaited);
        let has_come = |(awaited, _): &mut (Awaited, Key)| match *awaited {
            Awaited::Answers(count) => answered.is_none_or(|answered| answered >= count),
            Awaited::Room(pinned) => self.has_room(pinned),
            Awaited::Milestone(_) => false,
        };
        for (_, key) in Vec::from_iter(awaited.extract_if(.., has_come)) {
            self.slots.resolve(key, Ok(()));
        }
        self.awaited = awaited;
    }
}

/// Questions about all that is behind the proxy.
impl State {
    /// Whether nobody has had the proxy yet.
    pub(super) fn never_started(&self) -> bool {
        self.pool.as_ref().map_or(self.members[0].lifecycle.never_started(), |it| !it.has_opened)
    }

    /// Why no call can run, unless that was asked for.
    pub(super) fn why_dead(&self) -> Option<&Incident> {
        match &self.pool {
            Some(pool) => pool.why_down().filter(|_| pool.refusal.is_none()),
            None => self.members.first()?.lifecycle.why_dead(),
        }
    }

    pub(super) fn restarts(&self) -> u32 {
        self.pool.as_ref().map_or(self.members[0].lifecycle.restarts(), |pool| pool.restarts)
    }

    pub(super) fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn is_pool(&self) -> bool {
        self.pool.is_some()
    }

    pub(super) fn stats(&mut self) -> Stats {
        self.pump();
        let mut stats = Stats { queued: self.queued(), ..self.past };
        for (index, member) in self.serving().iter().enumerate() {
            let Some(connection) = &member.connection else { continue };
            let membership = self.pool.as_ref().map(|pool| &pool.memberships[index]);
            let is_pinned = membership.is_some_and(|membership| membership.is_pinned);
            let has_call = !member.lifecycle.is_starting() && !connection.is_idle();
            stats.workers += usize::from(membership.is_none_or(|membership| membership.is_wanted));
            stats.busy += usize::from(has_call || is_pinned);
            stats.calls += connection.completed;
        }
        stats
    }
}
