//! The caller's side: all that is known of the workers behind one proxy.
//!
//! A [`Service`] has four parts. [`Calls`] has one record for each call, and the queue of the calls
//! that no life has been sent. A [`Life`] is one process or thread. The [`Keeper`] decides which
//! lives should exist. [`Saved`] is the state that outlasts them. These rules hold for all of it:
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

mod admin;
mod agenda;
mod blockers;
mod calls;
mod claim;
mod core;
mod deadlocks;
mod direct;
mod events;
mod factory;
mod import;
mod info;
mod inspector;
mod items;
mod keeper;
mod lease;
mod life;
mod lives;
mod news;
mod options;
mod queue;
mod ready;
mod record;
mod records;
mod relief;
mod saved;
mod service_options;
mod sleeper;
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
pub(crate) use options::{Args, OnDrop, Options};
pub(crate) use queue::{Dispatcher, may_wait_again};
pub(crate) use ready::ReadyList;
pub(crate) use record::{CallId, Errand, Grant, Outcome, Reading, Request, Serial};
pub(crate) use service_options::{Growth, NEEDS_HOOKS};
pub(crate) use sleeper::Awaits;
pub(crate) use stats::Status;
pub use stats::{Stats, WorkerStats};
pub(crate) use stream::Party;
pub(crate) use ticket::Ticket;
pub(crate) use waits::Awaited;

use crate::deadline::Deadline;
use crate::incident::Incident;
use crate::monitor::{Watch, event_time};
use crate::wait::Step;
use crate::wire::{CallingThread, Frame, Method, Withdrawal};
use agenda::Chore;
use calls::Calls;
use deadlocks::CallbackWaits;
use factory::Factory;
use info::Info;
use keeper::{Keeper, LifeId, Outlook, Plan, Role, View};
use lease::Lease;
use life::{Handler, Life, LifeEvent};
use lives::Lives;
use news::{News, WatchLog};
use record::{Blame, Stage};
use saved::{SaveTimer, Saved};
use stats::Tally;
use std::mem;
use std::sync::Arc;
use upkeep::Upkeep;
use waits::Waits;

/// The workers behind one proxy, and their calls.
///
/// Its own methods are the path of a call: [`Self::submit`] takes one in, and the pump reads its answer.
/// Each other user of the lock has a view with the methods that it needs: a ticket has a
/// [`Claim`](claim::Claim), a controller an [`Admin`](admin::Admin), and the monitor an
/// [`Inspector`](inspector::Inspector).
struct Service {
    info: Arc<Info>,
    calls: Calls,
    lives: Lives,
    keeper: Keeper,
    saved: Saved,
    /// Only a worker with `save_every` has this timer.
    save_timer: Option<SaveTimer>,
    /// What the keeper's latest decision means for new calls.
    outlook: Outlook,
    /// The length of the queue at that decision.
    queue_seen: usize,
    news: News,
    watch_log: WatchLog,
    waits: Waits,
    callback_waits: CallbackWaits,
    tally: Tally,
    factory: Factory,
    listener: Option<Arc<dyn Listener>>,
    /// Whether every life knows that calls wait, and so puts each of its answers on the agenda. While
    /// this is true, queueing one more call need not visit all lives.
    are_all_eager: bool,
    /// False only if no life has a stream open. It spares other services the search for streams.
    may_stream: bool,
    lease: Lease,
    /// The monitor's entry for the queue and the keeper. Each life has an entry of its own.
    watch: Watch,
    /// When `watch` has been asked to fire next.
    alarm: Deadline,
}

/// What has become of a new call.
enum Submitted {
    Call(CallId),
    /// Too much is queued, and the call was not taken. This record resolves once there is room, and
    /// the sender then submits the call again.
    Full(CallId),
}

/// The most frames that one pump reads. It is more than a ring holds, yet few enough that other
/// threads soon get the lock.
const PUMP_STEPS: usize = 512;
/// A sender reads answers after this many calls, so that the worker never lacks room for them.
const PUMP_EVERY: u64 = 64;

/// Calls on their way in.
impl Service {
    fn new(info: Arc<Info>, factory: Factory, plan: Plan, watch: Watch) -> Self {
        let options = &info.options;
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
            info,
            factory,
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
    fn submit(&mut self, request: &Request<'_>, frame: &mut Frame) -> Submitted {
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

    /// The rest of [`Self::submit`], for a call that is pinned, finds no free life, or may be refused.
    #[inline(never)]
    fn submit_with_checks(&mut self, request: &Request<'_>, frame: &mut Frame) -> Submitted {
        let is_idle = |life: LifeId| !self.lives[life].has_flights();
        if !self.calls.taker(None, &self.lives).is_some_and(is_idle) {
            // Answers that have not been read yet may have made room.
            self.catch_up();
        }
        let target = request.pin.and_then(Grant::living);
        // A callback must not wait for room, since the queue may not move until that callback
        // returns.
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

    /// Decides on a new call. It gives the life that takes the call now, `None` if the call is to
    /// be queued, or the reason why it is refused.
    fn check_call(
        &mut self,
        id: CallId,
        request: &Request<'_>,
    ) -> Result<Option<LifeId>, Incident> {
        let target = self.calls.records[id].target;
        if let Some(grant) = request.pin {
            if target.is_none_or(|life| self.lives[life].is_ordered_to_end()) {
                return Err(grant.end.get().cloned().unwrap_or_else(|| {
                    self.info.stopped("the life that it is tied to is ending")
                }));
            }
        } else if let Some(cause) = &self.outlook.refusal {
            return Err(cause.clone());
        } else if let Some(loss) = self.news.for_new_call(request.terms.is_blocking) {
            return Err(loss);
        }
        let taker = self.calls.taker(target, &self.lives);
        // A call that goes to a busy life waits too, in that life's ring. A pin is granted at once.
        let is_pin = matches!(request.errand, Errand::Pin(_));
        let must_wait = taker.is_none_or(|life| self.lives[life].calls() > 0 && !is_pin);
        self.calls.check_bounds(id, must_wait, self.outlook.headroom, &self.lives)?;
        Ok(taker)
    }

    /// Opens a record that resolves when `awaited` has come.
    fn wait_for(&mut self, method: &'static Method, awaited: Awaited) -> CallId {
        let id = self.calls.records.open(&Request::new(method, Errand::Wait));
        self.waits.add(awaited, id, &mut self.calls.records);
        id
    }

    /// Cancels a method's call, unless its outcome has come.
    fn cancel(&mut self, id: CallId) {
        self.calls.withdraw(id, Withdrawal::Cancelled, &mut self.lives);
    }
}

/// Answers on their way out.
impl Service {
    /// Moves data on every link that has any to move. True if anything moved.
    fn pump(&mut self) -> bool {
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

    /// Ends the callers' lease, so that the monitor again reads every answer that the queue waits
    /// for.
    fn end_lease(&mut self) {
        if self.lease.is_held() {
            self.lease = Lease::None;
            self.are_all_eager = false;
            self.calls.records.agenda.mark(Chore::Queue);
        }
    }

    /// Pumps until the call `id` is ready, or nothing more has come.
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
            let mut handler =
                Handler { life, records: &mut self.calls.records, saved: &mut self.saved };
            match handler.receive() {
                Step::Idle if steps == 0 => return false,
                Step::Idle => break,
                Step::Moved => {}
                Step::Done(event) => self.on_event(id, event),
            }
            steps += 1;
            if until.is_some_and(|call| self.calls.records[call].is_ready()) {
                break;
            } else if steps == PUMP_STEPS {
                // More frames may be waiting, and this thread may never come back. So the monitor
                // reads on.
                self.lives[id].alarm.watch.fire();
                break;
            }
        }
        self.after_frames(id);
        true
    }

    /// Lists a life as free if its answers have made it so. A life that needs more than that goes
    /// on the agenda instead.
    #[inline(always)]
    fn after_frames(&mut self, id: LifeId) {
        let life = &mut self.lives[id];
        if life.needs_attention() {
            self.calls.records.agenda.touch(id);
        } else if !life.is_offered && life.takes_next_call() {
            self.calls.offer(life);
        }
    }

    /// Acts on a frame that concerns more than its own call.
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
    fn catch_up(&mut self) {
        self.pump();
        self.settle();
    }

    /// Works the agenda off. Only its wakers are left, since they must not run under the lock.
    #[inline]
    fn settle(&mut self) {
        if !self.calls.records.agenda.is_empty() {
            Upkeep::new(self).run();
        }
    }

    /// Lets `ask` use the keeper, with a view of the queue and the lives as they are now.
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
