//! The caller's side: all that is known of the workers behind one proxy.
//!
//! A [`Service`] has four parts. [`Calls`] has one record for each call, and the queue of those that
//! no life has been sent. A [`Life`] is one
//! process or thread. The [`Keeper`] decides which lives should exist. [`Saved`] is the state that
//! outlasts them. These rules hold for all of it:
//!
//! 1. **One lock.** A service lies behind the lock of its [`Core`]. Nothing sleeps or runs the user's code
//!    while that is held, and no thread holds two such locks.
//! 2. **One record.** A call has one record, from [`Service::submit`] until its outcome is taken. Its
//!    arguments stay there until a link takes them, so a call that waits can be freed at once. Only a
//!    [`direct`] call has none, since it is over before its caller lets go of the lock.
//! 3. **First come, first sent.** A call goes to a life if one is free and no older call waits. Otherwise it is
//!    queued, and [`Calls::feed`] sends it on. A life only ever gets the oldest call that it may take.
//! 4. **Whoever waits, reads.** A thread that waits for an outcome *pumps* the links, and so fills other
//!    calls' records too. The monitor pumps for those who cannot.
//! 5. **Only the keeper starts and ends lives,** and only it knows a pool from a lone worker: the rest
//!    asks its plan for single facts, such as a life's depth. A life that fails has its process killed, but
//!    it is the keeper that says what becomes of its calls.
//! 6. **Only the monitor sees an exit.** The one exception is a first launch that fails at once, which
//!    the thread in `spawn` sees itself.
//! 7. **Work is marked, not rediscovered.** Whatever must follow a change goes on the agenda when the change
//!    is made. [`Upkeep`] works that off before the lock is released. A call that needs only its
//!    reply marks nothing.
//! 8. **No loss is silent.** While the [`News`] of a lost state is untold, no later reply is handed out.
//!    The first new call and each blocking one fail with the loss, and do not run.

mod agenda;
mod blockers;
mod calls;
mod claim;
mod core;
mod deadlocks;
mod direct;
mod events;
mod import;
mod inspector;
mod items;
mod keeper;
mod lease;
mod life;
mod lives;
mod news;
mod options;
mod origin;
mod queue;
mod ready;
mod record;
mod records;
mod relief;
mod saved;
mod service_options;
mod stats;
mod stream;
#[cfg(test)]
mod tests;
mod ticket;
mod upkeep;
mod verbosity;
mod waits;

pub(crate) use self::core::{Core, Listener};
pub(crate) use claim::Taken;
pub(crate) use direct::call_and_wait;
pub(crate) use events::Observer;
pub use events::{Event, EventKind};
pub(crate) use import::Import;
pub(crate) use items::ItemBuffer;
pub(crate) use keeper::{Budget, Milestone, Notice, Policy, Wish};
pub use keeper::{Recycle, Restart};
pub(crate) use life::SAVE;
pub(crate) use options::{Args, Options};
pub(crate) use queue::{Dispatcher, may_wait_again};
pub(crate) use ready::ReadyList;
pub(crate) use record::{CallId, Errand, Grant, Outcome, Reading, Request, Serial};
pub(crate) use service_options::{Growth, NEEDS_HOOKS};
pub(crate) use stats::{Scope, Status, status, workers};
pub use stats::{Stats, WorkerStats};
pub(crate) use stream::Party;
pub(crate) use ticket::{Awaits, Ticket};
pub(crate) use waits::Awaited;

use crate::deadline::Deadline;
use crate::error::{ErrorKind, Result};
use crate::incident::Incident;
use crate::launch::{Heard, Peer, Port};
use crate::monitor::{Watch, event_time};
use crate::wait::Step;
use crate::wire::{CallNumber, CallingThread, Frame, Method, ObjectId, Packet, Withdrawal};
use agenda::Chore;
use calls::Calls;
use deadlocks::CallbackWaits;
use keeper::{Keeper, LifeId, Outlook, Plan, Role, View};
use lease::Lease;
use life::{Handler, Life, LifeEvent};
use lives::Lives;
use news::{News, WatchLog};
use origin::Origin;
use record::{Blame, Callback, Stage, Waiter};
use saved::{SaveTimer, Saved};
use stats::Tally;
use std::mem;
use std::sync::Arc;
use upkeep::Upkeep;
use waits::{Situation, Waits};

pub(crate) struct Service {
    calls: Calls,
    lives: Lives,
    keeper: Keeper,
    saved: Saved,
    save_timer: Option<SaveTimer>,
    /// The keeper's latest word on new calls, and the length of the queue when it gave that.
    outlook: Outlook,
    queue_seen: usize,
    news: News,
    watch_log: WatchLog,
    waits: Waits,
    callback_waits: CallbackWaits,
    tally: Tally,
    origin: Origin,
    listener: Option<Arc<dyn Listener>>,
    /// Whether every life has been told that calls wait, and so puts each answer on the agenda. It saves
    /// going through all lives for each further call that is queued.
    are_all_eager: bool,
    /// False if no life has a stream open.
    may_stream: bool,
    lease: Lease,
    /// The monitor's entry for the queue and the keeper, and when it fires next. Each life has its own.
    watch: Watch,
    alarm: Deadline,
}

/// What has become of a new call.
pub(crate) enum Submitted {
    Call(CallId),
    /// Too much is queued. This wait ends when it is worth submitting the call again.
    Full(CallId),
}

/// The most frames of one pump: more than a ring holds, yet few enough to share the lock.
const PUMP_STEPS: usize = 512;
/// A sender reads answers after this many calls, so that the worker never lacks room for them.
const PUMP_EVERY: u64 = 64;

/// Calls on their way in.
impl Service {
    fn new(origin: Origin, plan: Plan, watch: Watch) -> Self {
        let options = &origin.info.options;
        let name = options.launch.name.clone();
        let mut calls = Calls::new(name.clone(), options.service.bounds, &plan);
        calls.records.agenda.mark(Chore::Decide);
        Self {
            calls,
            lives: Lives::default(),
            keeper: Keeper::new(name, plan),
            saved: Saved::default(),
            save_timer: options.service.save_every.and_then(SaveTimer::new),
            outlook: Outlook::default(),
            queue_seen: 0,
            news: News::default(),
            watch_log: WatchLog::default(),
            waits: Waits::default(),
            callback_waits: CallbackWaits::default(),
            tally: Tally::default(),
            origin,
            listener: None,
            are_all_eager: false,
            may_stream: false,
            lease: Lease::None,
            watch,
            alarm: Deadline::Never,
        }
    }

    /// Sends a call whose arguments are in `frame`, or queues it, or fails it.
    #[inline]
    pub(crate) fn submit(&mut self, request: &Request<'_>, frame: &mut Frame) -> Submitted {
        let taker = self
            .calls
            .taker(None, &self.lives)
            .filter(|_| self.admits_all() && request.pin.is_none());
        let Some(life) = taker else { return self.submit_with_checks(request, frame) };
        let id = self.calls.records.open(request);
        self.calls.hand_over(id, frame, &mut self.lives[life]);
        if !request.terms.is_blocking && self.calls.records.serial.is_multiple_of(PUMP_EVERY) {
            self.pump_life(life, None);
        }
        Submitted::Call(id)
    }

    /// Whether a call that finds a free life needs no check.
    #[inline(always)]
    fn admits_all(&self) -> bool {
        self.outlook.refusal.is_none() && self.news.is_empty() && !self.calls.is_bounded()
    }

    #[inline(never)]
    fn submit_with_checks(&mut self, request: &Request<'_>, frame: &mut Frame) -> Submitted {
        let is_idle = |life: LifeId| !self.lives[life].has_flights();
        if !self.calls.taker(None, &self.lives).is_some_and(is_idle) {
            // Answers that have not been read yet may have made room.
            self.catch_up();
        }
        let target = request.pin.and_then(Grant::living);
        // The room may have to be made by the very call whose callback this is.
        let may_wait = request.waits_for_room && CallingThread::in_callback().is_none();
        if may_wait && self.calls.must_wait_for_room(target, &self.lives) {
            return Submitted::Full(self.wait_for(request.method, Awaited::Room(target)));
        }
        let id = self.calls.records.open(request);
        self.calls.records[id].target = target;
        if let Errand::Pin(grant) = &request.errand {
            grant.request.get_or_init(|| (id, self.calls.records.serial));
        }
        match self.check_call(id, request) {
            Ok(Some(life)) => self.calls.hand_over(id, frame, &mut self.lives[life]),
            Ok(None) => {
                mem::swap(&mut self.calls.records[id].packet, &mut frame.packet);
                self.calls.enqueue(id, &mut self.lives);
            }
            Err(cause) => self.calls.fail(id, &cause, Blame::Bystander),
        }
        Submitted::Call(id)
    }

    /// The life that takes a new call now, or `None` if the call is to wait. Or why it fails.
    fn check_call(
        &mut self,
        id: CallId,
        request: &Request<'_>,
    ) -> Result<Option<LifeId>, Incident> {
        let target = self.calls.records[id].target;
        if let Some(grant) = request.pin {
            if target.is_none_or(|life| self.lives[life].is_ordered_to_end()) {
                return Err(grant.end.get().cloned().unwrap_or_else(|| {
                    self.origin.info.stopped("the life that it is tied to is ending")
                }));
            }
        } else if let Some(cause) = &self.outlook.refusal {
            return Err(cause.clone());
        } else if let Some(loss) = self.news.for_new_call(request.terms.is_blocking) {
            return Err(loss);
        }
        let taker = self.calls.taker(target, &self.lives);
        let is_pin = matches!(request.errand, Errand::Pin(_));
        let must_wait = taker.is_none_or(|life| self.lives[life].calls() > 0 && !is_pin);
        self.calls.check_bounds(id, must_wait, self.outlook.headroom, &self.lives)?;
        Ok(taker)
    }

    /// Opens a record that the caller of this resolves, with [`Self::resolve`].
    pub(crate) fn open(&mut self, method: &'static Method) -> CallId {
        self.calls.records.open(&Request::new(method, Errand::Wait))
    }

    pub(crate) fn resolve(&mut self, id: CallId, outcome: Result<Packet, Incident>) {
        match outcome {
            Ok(mut packet) => self.calls.records.reply(id, &mut packet),
            Err(failure) => self.calls.records.resolve(id, Err(failure)),
        }
    }

    /// Opens a record that resolves when `awaited` has come.
    pub(crate) fn wait_for(&mut self, method: &'static Method, awaited: Awaited) -> CallId {
        let id = self.open(method);
        self.waits.add(awaited, id, &mut self.calls.records);
        id
    }

    /// Cancels a method's call, unless its outcome has come.
    fn cancel(&mut self, id: CallId) {
        self.calls.withdraw(id, Withdrawal::Cancelled, &mut self.lives);
    }

    /// Takes note that a call's caller has left. Gives its waiter, to be dropped outside the lock.
    fn abandon(&mut self, id: CallId) -> Option<Waiter> {
        if self.calls.records[id].stream.is_some() {
            self.cancel(id);
        }
        let waiter = self.calls.records.abandon(id);
        let records = &mut self.calls.records;
        let Some(Stage::Sent { life, number }) = records.stage_of(id) else { return waiter };
        if self.lives[life].peer() == Peer::Owner {
            // The owner keeps its failure for `watch`, so no answer needs to be read here.
            self.lives[life].release(id, number);
            records.agenda.touch(life);
            records.resolve(id, Ok(()));
        } else if records[id].terms.calls_back.is_some() {
            records.agenda.touch(life);
            if records[id].history.callback != Callback::None {
                self.lives[life].unwind(id, records);
            }
        }
        waiter
    }

    /// Holds an object of its only life, which it was told of in another way than by an answer.
    pub(crate) fn adopt(&mut self, id: ObjectId) -> Option<Arc<Import>> {
        Some(self.lives.get_mut(0)?.imports.import(id))
    }

    /// Gives an object back to the life of its `grant`.
    fn release(&mut self, grant: &Grant, id: ObjectId) {
        let Some(life) = grant.living().map(|life| &mut self.lives[life]) else { return };
        let records = &mut self.calls.records;
        life.imports.release(id, records.serial);
        if !life.imports.is_any_held() && life.note_lending() {
            records.agenda.mark(Chore::Decide);
        }
        life.send_releases();
        if life.imports.has_releases() || !life.has_room() {
            records.agenda.touch(life.id);
        }
    }

    /// Tells the owner of a passed proxy that the user has heard of the failure of this call.
    fn tell_owner_heard(&mut self, number: CallNumber) {
        if let Some(life) = self.lives.owner() {
            life.link.release(number, Heard::Yes);
            self.calls.records.agenda.touch(life.id);
        }
    }

    /// Lets go of a pin's life, or of its place in the queue.
    pub(crate) fn unpin(&mut self, grant: &Grant) {
        if let Some(&(id, _)) =
            grant.request.get().filter(|call| self.calls.records.is_open(**call))
        {
            self.cancel(id);
        } else if let Some(life) = grant.living() {
            self.lives[life].door.unpin(grant);
            self.calls.records.agenda.mark(Chore::Decide);
            self.calls.records.agenda.touch(life);
        }
    }
}

/// Answers on their way out.
impl Service {
    /// Moves data on every link that has any to move. True if anything moved.
    pub(crate) fn pump(&mut self) -> bool {
        let mut has_moved = false;
        for id in 0..self.lives.end() {
            if self.lives.get(id).is_some_and(Life::has_traffic) {
                has_moved |= self.pump_life(id, None);
            }
        }
        if has_moved && !self.calls.dispatcher.queue.is_empty() && self.lease.count_read() {
            self.calls.records.agenda.mark(Chore::Queue);
        }
        has_moved
    }

    /// Has the monitor read every answer again for which the queue waits.
    fn end_lease(&mut self) {
        if self.lease.is_held() {
            self.lease = Lease::None;
            self.are_all_eager = false;
            self.calls.records.agenda.mark(Chore::Queue);
        }
    }

    /// Pumps no further than is needed for the call `id`.
    #[inline]
    fn pump_for(&mut self, id: CallId) -> Step<()> {
        let record = &self.calls.records[id];
        if record.is_ready() {
            return Step::Done(());
        }
        let has_moved = match record.stage {
            Stage::Sent { life, .. } if self.calls.dispatcher.queue.is_empty() => {
                self.pump_life(life, Some(id))
            }
            // The sooner any life's answer is read, the sooner a waiting call begins.
            _ => self.pump(),
        };
        if has_moved && self.calls.records[id].is_ready() {
            Step::Done(())
        } else {
            Step::moved_if(has_moved)
        }
    }

    /// Moves data on one link, until it is idle or the call `until` is ready. True if anything moved.
    #[inline]
    fn pump_life(&mut self, id: LifeId, until: Option<CallId>) -> bool {
        let mut steps = 0;
        loop {
            let life = &mut self.lives[id];
            match (Handler { life, records: &mut self.calls.records, saved: &mut self.saved })
                .receive()
            {
                Step::Idle if steps == 0 => return false,
                Step::Idle => break,
                Step::Moved => {}
                Step::Done(event) => self.on_event(id, event),
            }
            steps += 1;
            if until.is_some_and(|call| self.calls.records[call].is_ready()) {
                break;
            } else if steps == PUMP_STEPS {
                // More may be waiting, and this thread may never come back for it.
                self.lives[id].alarm.watch.fire();
                break;
            }
        }
        self.after_frames(id);
        true
    }

    /// Lists a life as free if its answers have made it so, or leaves that and more to the agenda.
    #[inline(always)]
    fn after_frames(&mut self, id: LifeId) {
        let life = &mut self.lives[id];
        if life.needs_attention() {
            self.calls.records.agenda.touch(id);
        } else if !life.is_offered && life.takes_next_call() {
            self.calls.offer(life);
        }
    }

    #[inline(never)]
    fn on_event(&mut self, life: LifeId, event: LifeEvent) {
        self.calls.records.agenda.touch(life);
        match event {
            LifeEvent::Started => {
                if self.lives[life].role == Role::Worker {
                    self.saved.on_restored();
                }
                Upkeep::new(self).consult(|keeper, view| keeper.on_started(life, view.now));
            }
            LifeEvent::Saved(outcome) => {
                if let Err(failure) = &outcome {
                    self.watch_log.keep(failure.clone());
                }
                Upkeep::new(self).consult(|keeper, view| keeper.on_saved(life, outcome, view));
            }
            LifeEvent::Opened => self.may_stream = true,
            LifeEvent::Unwanted(id) => self.cancel(id),
            LifeEvent::Changed => self.calls.records.agenda.mark(Chore::Decide),
        }
    }

    /// Reads the answers that have come, and does all that follows from them.
    pub(crate) fn catch_up(&mut self) {
        self.pump();
        self.settle();
    }

    /// Works the agenda off, but for its wakers.
    #[inline]
    fn settle(&mut self) {
        if !self.calls.records.agenda.is_empty() {
            Upkeep::new(self).run();
        }
    }
}

/// What a handle asks for.
impl Service {
    /// Passes a wish to the keeper. `awaited` says what the record that this gives is to wait for.
    pub(crate) fn wish(
        &mut self,
        method: &'static Method,
        wish: Wish,
        only: Option<LifeId>,
        awaited: fn(Milestone) -> Awaited,
    ) -> CallId {
        // Whether a life is busy depends on the answers that have come.
        self.catch_up();
        let milestone = Upkeep::new(self).consult(|keeper, view| keeper.on_wish(wish, only, view));
        self.wait_for(method, awaited(milestone))
    }

    /// Passes on a wish that nobody waits for. `make` is told whether the state is saved.
    pub(crate) fn tell(&mut self, make: impl FnOnce(bool) -> Wish) {
        self.catch_up();
        Upkeep::new(self).consult(|keeper, view| keeper.on_wish(make(view.is_saved), None, view));
    }

    pub(crate) fn resize(&mut self, workers: usize) -> Result<()> {
        let refusal = self.keeper.plan.resize(workers).err();
        self.calls.records.agenda.mark(Chore::Decide);
        refusal.map_or(Ok(()), |cause| Err(self.origin.info.error(ErrorKind::Config, cause)))
    }

    /// Changes its policy and its listener as one.
    pub(crate) fn supervise(
        &mut self,
        change: impl FnOnce(&mut Policy, &mut Option<Arc<dyn Listener>>),
    ) {
        change(&mut self.keeper.plan.policy, &mut self.listener);
    }

    /// Asks each worker in `scope` where it is, and gives its name with the record for its stack. If there
    /// is none, one record tells why.
    pub(crate) fn request_stacks(
        &mut self,
        method: &'static Method,
        scope: Scope,
    ) -> Vec<(Option<Arc<str>>, CallId)> {
        let workers = stats::in_scope(self, scope).filter(|life| life.role == Role::Worker);
        let mut lives = Vec::from_iter(workers.map(|life| (life.number, life.id)));
        lives.sort_unstable();
        if lives.is_empty() {
            let cause = self.outlook.refusal.clone();
            let cause =
                cause.unwrap_or_else(|| self.origin.info.stopped("it is waiting to be restarted"));
            let id = self.open(method);
            self.resolve(id, Err(cause));
            return vec![(None, id)];
        }
        let has_names = scope == Scope::All && self.keeper.plan.numbers_lives();
        let ask = |(_, life): (usize, LifeId)| {
            let id = self.open(method);
            let life = &mut self.lives[life];
            life.request_stack(id, &mut self.calls.records);
            (has_names.then(|| life.name.clone()), id)
        };
        lives.into_iter().map(ask).collect()
    }

    /// Whether `awaited` has come, and not as a failure.
    pub(crate) fn is_met(&mut self, awaited: Awaited) -> bool {
        self.catch_up();
        let Self { calls, lives, keeper, outlook, .. } = self;
        let situation = Situation { calls, lives, keeper, refusal: outlook.refusal.as_ref() };
        matches!(situation.outcome_of(awaited), Some(Ok(())))
    }

    /// The latest call that was made.
    pub(crate) fn newest(&self) -> Serial {
        self.calls.records.serial
    }

    /// Why no call can run, unless that was asked for.
    pub(crate) fn why_dead(&self) -> Option<Incident> {
        self.keeper.why_dead().cloned()
    }

    /// The oldest failure for `watch`. It counts as reported from now on.
    pub(crate) fn report_next(&mut self) -> Option<Incident> {
        self.catch_up();
        self.watch_log.report_next()
    }

    pub(crate) fn keep_for_watch(&mut self, failure: Incident) {
        self.watch_log.keep_unless_wanted(failure);
    }

    /// The constructor's arguments.
    pub(crate) fn args(&self) -> Args {
        self.origin.args.clone()
    }

    /// Drops the constructor's arguments after the last handle, unless a call may need another life.
    pub(crate) fn forget_args_if_unneeded(&mut self) {
        self.settle();
        let has_queue = !self.calls.dispatcher.queue.is_empty();
        let is_needed = if self.keeper.plan.resends() {
            has_queue || self.lives.iter().any(Life::may_need_successor)
        } else {
            has_queue && self.outlook.expects_life
        };
        if !is_needed {
            self.origin.forget_args();
        }
    }

    fn with_view<T>(&mut self, ask: impl FnOnce(&mut Keeper, &View<'_>) -> T) -> T {
        let Self { calls, lives, keeper, saved, .. } = self;
        let view = View {
            now: event_time(),
            waiting: calls.dispatcher.queue.len(),
            oldest: calls.dispatcher.queue.first().map(|(serial, _)| serial),
            newest: calls.records.serial,
            is_saved: saved.is_whole(),
            // The keeper asks about a life that it has only just ordered, too.
            load: &|id| lives.get(id).map(Life::load).unwrap_or_default(),
        };
        ask(keeper, &view)
    }
}
