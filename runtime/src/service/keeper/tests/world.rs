//! A simulated service: it carries out the keeper's orders, and tells it of events.
//!
//! It has the keeper decide only when the real service would. So a rule that needs a decision which it
//! has not asked for is stuck here too.

use super::super::{Ending, Intake, Keeper, LifeId, Load, Milestone, Order, Outlook, Plan};
use super::super::{Resend, Role, State, View, Wish};
use super::safety::{self, Ledger, Occasion};
use super::script::LONGEST;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use crate::service::{Outcome, Serial};
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

pub(super) struct World {
    pub(super) keeper: Keeper,
    pub(super) outlook: Outlook,
    pub(super) now: Instant,
    pub(super) lives: BTreeMap<LifeId, Life>,
    pub(super) queue: VecDeque<Serial>,
    pub(super) newest: Serial,
    pub(super) saved: Saved,
    /// The milestones that wishes wait for.
    pub(super) waits: Vec<Milestone>,
    pub(super) ledger: Ledger,
    must_decide: bool,
    /// The length of the queue at the last decision.
    queue_seen: usize,
    /// The seed and the history are printed if a check fails.
    seed: u64,
    history: Vec<Event>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Call,
    /// The oldest call that waits is taken back.
    Cancel,
    /// This much time passes, or less if the keeper is due sooner.
    Wait(Duration),
    Wish(Request, Option<LifeId>),
    Resize(usize),
    Start(LifeId),
    Answer(LifeId),
    AnswerUnsaved(LifeId),
    /// The keeper hears of an answer in the decision for which it is due anyway.
    AnswerWhenDue(LifeId),
    Save(LifeId),
    FailToSave(LifeId),
    Pin(LifeId),
    Lend(LifeId),
    LetGo(LifeId),
    Bloat(LifeId),
    /// The life will not obey its order to end.
    Hang(LifeId),
    /// The life obeys that order, or is forced to.
    End(LifeId),
    Crash(LifeId),
    Undo(LifeId),
}

/// A [`Wish`] without its cause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Request {
    Stop(Duration),
    Kill,
    Restart,
    Reload,
    Revive,
    FollowRestart,
    FollowStop,
}

#[derive(Clone, Debug)]
pub(super) struct Life {
    pub(super) role: Role,
    pub(super) has_started: bool,
    pub(super) intake: Intake,
    pub(super) calls: VecDeque<Serial>,
    pub(super) completed: u64,
    pub(super) uses: u64,
    pub(super) is_pinned: bool,
    pub(super) is_lending: bool,
    pub(super) is_oversize: bool,
    pub(super) is_saving: bool,
    /// When it is killed, once it has been ordered to end.
    pub(super) end: Option<Deadline>,
    is_hung: bool,
    /// How many calls it had completed, if it was idle and shut at the last look.
    drained_at: Option<u64>,
    pub(super) notes: safety::Notes,
}

/// What the service knows of the saved state.
#[derive(Debug, Default)]
pub(super) struct Saved {
    exists: bool,
    is_current: bool,
    was_refused: bool,
    /// Whether the present life is to leave no state to the next.
    pub(super) is_discarded: bool,
}

/// More decisions than this for one event mean that the keeper spins.
const MOST_DECISIONS: usize = 20;

impl World {
    pub(super) fn new(seed: u64, plan: Plan) -> Self {
        let mut world = Self {
            keeper: Keeper::new("Sim".into(), plan),
            outlook: Outlook::default(),
            now: Instant::now(),
            lives: BTreeMap::new(),
            queue: VecDeque::new(),
            newest: 0,
            saved: Saved::default(),
            waits: vec![Milestone::Started],
            ledger: Ledger::default(),
            must_decide: true,
            queue_seen: 0,
            seed,
            history: Vec::new(),
        };
        world.settle();
        world
    }

    pub(super) fn has_opened(&self) -> bool {
        self.keeper.milestones.has_opened
    }

    pub(super) fn is_closed(&self) -> bool {
        self.keeper.shutdown.is_closed()
    }

    pub(super) fn is_pool(&self) -> bool {
        self.keeper.plan.is_interchangeable()
    }

    /// A pin waits its turn like a call.
    pub(super) fn may_pin(&self, id: LifeId) -> bool {
        let is_next = self.queue.is_empty() && self.outlook.refusal.is_none();
        is_next && self.lives[&id].takes(self.newest + 1, &self.keeper.plan)
    }

    /// What a life does next if nothing goes wrong.
    pub(super) fn next_step_of(&self, id: LifeId) -> Option<Event> {
        let life = &self.lives[&id];
        match life.end {
            Some(end) if end <= Deadline::At(self.now) => Some(Event::End(id)),
            _ if life.is_hung => None,
            _ if !life.has_started => Some(Event::Start(id)),
            _ if life.is_saving => Some(Event::Save(id)),
            _ if !life.calls.is_empty() => Some(Event::Answer(id)),
            Some(_) => Some(Event::End(id)),
            None => None,
        }
    }

    /// Lets an event happen, with all that follows from it at once.
    pub(super) fn apply(&mut self, event: Event) {
        self.history.push(event);
        match event {
            Event::Call => self.call(),
            Event::Cancel => _ = self.queue.pop_front(),
            Event::Wait(time) => self.wait(time),
            Event::Wish(request, only) => self.wish(request, only),
            Event::Resize(workers) => {
                self.keeper.plan.resize(workers).unwrap();
                self.must_decide = true;
            }
            Event::Start(id) => self.start(id),
            Event::Answer(id) => {
                self.answer(id);
                self.saved.keep();
            }
            Event::AnswerUnsaved(id) => {
                self.answer(id);
                self.saved.is_current = false;
            }
            Event::AnswerWhenDue(id) => {
                self.wait(LONGEST);
                self.answer(id);
                self.saved.keep();
            }
            Event::Save(id) => self.finish_save(id, Ok(())),
            Event::FailToSave(id) => self.finish_save(id, Err(incident(ErrorKind::Failed))),
            Event::Pin(id) => {
                self.life(id).is_pinned = true;
                self.life(id).uses += 1;
            }
            Event::Lend(id) => self.life_for_keeper(id).is_lending = true,
            Event::LetGo(id) => {
                let life = self.life_for_keeper(id);
                life.is_pinned = false;
                life.is_lending = false;
            }
            Event::Bloat(id) => self.life_for_keeper(id).is_oversize = true,
            Event::Hang(id) => self.life(id).is_hung = true,
            Event::End(id) => self.end(id),
            Event::Crash(id) => self.crash(id),
            Event::Undo(id) => self.exit(id, Ending::Undone(incident(ErrorKind::Panicked))),
        }
        self.settle();
    }

    pub(super) fn life(&mut self, id: LifeId) -> &mut Life {
        self.lives.get_mut(&id).expect("an order names only a life that exists")
    }

    /// As [`Self::life`], for a change that has the keeper decide.
    fn life_for_keeper(&mut self, id: LifeId) -> &mut Life {
        self.must_decide = true;
        self.life(id)
    }

    fn call(&mut self) {
        let has_had_its_call = self.keeper.plan.state == State::OneCall && self.newest > 0;
        if self.outlook.refusal.is_none() && !has_had_its_call {
            self.newest += 1;
            self.queue.push_back(self.newest);
            // A call goes to a free life before the keeper can hear of it.
            self.feed();
        }
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        if let Deadline::At(due) = self.keeper.due() {
            self.now = self.now.min(due);
        }
    }

    fn wish(&mut self, request: Request, only: Option<LifeId>) {
        let cause = incident(ErrorKind::Stopped).reworded(Error::with_state_lost);
        let wish = match request {
            Request::Stop(grace) => Wish::Stop(cause, Some(grace)),
            Request::Kill => Wish::Stop(cause, None),
            Request::Restart => Wish::Restart(cause),
            Request::Reload => Wish::Reload,
            Request::Revive => Wish::Revive,
            Request::FollowRestart if self.is_saved() => {
                Wish::FollowRestart(cause.reworded(Error::with_state_kept))
            }
            Request::FollowRestart => Wish::FollowRestart(cause),
            Request::FollowStop => Wish::FollowStop(cause),
        };
        safety::before_wish(self, request, only);
        let occasion = Occasion::Wish(request);
        let milestone = self.consult(occasion, |keeper, view| keeper.on_wish(wish, only, view));
        if request.is_awaited() {
            self.waits.push(milestone);
        }
    }

    fn start(&mut self, id: LifeId) {
        self.life(id).has_started = true;
        if self.life(id).role == Role::Worker {
            self.saved.keep();
            self.saved.was_refused = false;
            self.ledger.on_worker_started();
        }
        self.consult(Occasion::Report, |keeper, view| keeper.on_started(id, view.now));
    }

    fn answer(&mut self, id: LifeId) {
        let life = self.life(id);
        life.calls.pop_front();
        life.completed += 1;
    }

    fn finish_save(&mut self, id: LifeId, outcome: Outcome) {
        self.life(id).is_saving = false;
        match outcome {
            Ok(()) => self.saved.keep(),
            Err(_) => safety::on_failed_save(self, id),
        }
        self.consult(Occasion::Report, |keeper, view| keeper.on_saved(id, outcome, view));
    }

    fn end(&mut self, id: LifeId) {
        let mut outcome = Ok(());
        if self.life(id).is_hung {
            self.ledger.see("a forced end");
            outcome = Err(incident(ErrorKind::Timeout));
        }
        self.exit(id, Ending::Ordered(outcome));
    }

    fn crash(&mut self, id: LifeId) {
        let life = &self.lives[&id];
        // Every other failed start is the fault of `restore`.
        let is_restoring = life.role == Role::Worker && !life.has_started && self.saved.exists;
        self.saved.was_refused |= is_restoring && self.history.len().is_multiple_of(2);
        let error = Error::new(ErrorKind::Died, "simulated").with_may_have_run(life.is_busy());
        self.exit(id, Ending::Crashed(error.into()));
    }

    fn exit(&mut self, id: LifeId, ending: Ending) {
        let exit = safety::Exit::before(self, id, &ending);
        self.consult(Occasion::Exit, |keeper, view| keeper.on_exit(id, ending, view));
        exit.check(self);
    }

    /// Decides and feeds the lives until nothing is left to do.
    fn settle(&mut self) {
        for _ in 0..MOST_DECISIONS {
            if std::mem::take(&mut self.must_decide) {
                self.decide();
            }
            self.feed();
            let has_queue_changed = self.queue.len() != self.queue_seen;
            let is_due = self.keeper.due() <= Deadline::At(self.now);
            // The real service asks each time that it attends to such a life. Once is enough here.
            let has_drained = self.lives.values_mut().any(Life::has_just_drained);
            self.must_decide =
                is_due || has_drained || (has_queue_changed && self.outlook.follows_queue);
            if !self.must_decide {
                return safety::at_rest(self);
            }
        }
        panic!("the keeper asks for one decision after another");
    }

    fn decide(&mut self) {
        let decision = safety::Decision::before(self);
        self.queue_seen = self.queue.len();
        self.outlook = self.consult(Occasion::Decision, Keeper::decide);
        decision.check(self);
    }

    fn feed(&mut self) {
        while let Some(&call) = self.queue.front() {
            let taker = self.lives.iter().find(|(_, life)| life.takes(call, &self.keeper.plan));
            let Some((&id, _)) = taker else { return };
            safety::before_call(self, id);
            self.queue.pop_front();
            let life = self.life(id);
            life.calls.push_back(call);
            life.uses += 1;
        }
    }

    pub(super) fn is_saved(&self) -> bool {
        let Saved { exists, is_current, was_refused, .. } = self.saved;
        self.keeper.plan.state == State::Saved && exists && is_current && !was_refused
    }

    fn consult<T>(
        &mut self,
        occasion: Occasion,
        ask: impl FnOnce(&mut Keeper, &View<'_>) -> T,
    ) -> T {
        let view = View {
            now: self.now,
            waiting: self.queue.len(),
            oldest: self.queue.front().copied(),
            newest: self.newest,
            is_saved: self.is_saved(),
            load: &|id| self.lives.get(&id).map(Life::load).unwrap_or_default(),
        };
        let answer = ask(&mut self.keeper, &view);
        self.ledger.orders = self.keeper.take_orders();
        for order in self.ledger.orders.clone() {
            safety::before_order(self, &order, occasion);
            self.carry_out(order);
        }
        self.must_decide = occasion != Occasion::Decision;
        answer
    }

    fn carry_out(&mut self, order: Order) {
        match order {
            Order::Launch { life, role, .. } => {
                self.lives.insert(life, Life::new(role));
                if role == Role::Worker {
                    self.saved.is_discarded = false;
                }
            }
            Order::Promote(id) => {
                self.life(id).role = Role::Worker;
                self.life(id).has_started = false;
                self.saved.is_discarded = false;
            }
            Order::SetIntake(id, intake) => self.life(id).intake = intake,
            Order::Save(id) => self.life(id).is_saving = true,
            Order::End(id, grace) => {
                let end = grace.map_or(Deadline::At(self.now), |grace| grace.due());
                let life = self.life(id);
                life.end = Some(life.end.map_or(end, |earlier| earlier.min(end)));
            }
            Order::Bury { life, resend, .. } => self.bury(life, resend),
            Order::FailQueue(_) => self.queue.clear(),
            Order::StartAfresh => {
                self.saved.exists = false;
                self.saved.is_discarded = true;
            }
            Order::Reach(milestone, _) => self.waits.retain(|awaited| *awaited != milestone),
            Order::LoseState(_)
            | Order::KeepForWatch(_)
            | Order::Report { .. }
            | Order::Notify(_) => {}
        }
    }

    fn bury(&mut self, id: LifeId, resend: Resend) {
        let mut calls = std::mem::take(&mut self.life(id).calls);
        self.lives.remove(&id);
        match resend {
            Resend::Nothing => calls.clear(),
            // The first call has begun, except now and then.
            Resend::Unbegun if !self.history.len().is_multiple_of(3) => _ = calls.pop_front(),
            Resend::Unbegun | Resend::Everything => {}
        }
        if !calls.is_empty() {
            self.ledger.see("a resent call");
            self.queue.extend(calls);
            self.queue.make_contiguous().sort_unstable();
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("KEEPER_SEED={}\n{:?}\n{:?}", self.seed, self.keeper.plan, self.history);
            println!("The last orders: {:?}", self.ledger.orders);
        }
    }
}

impl Request {
    /// Whether the request comes from a handle, which waits for its milestone.
    pub(super) fn is_awaited(self) -> bool {
        matches!(self, Self::Stop(_) | Self::Kill | Self::Restart | Self::Reload)
    }
}

impl Life {
    fn new(role: Role) -> Self {
        Self {
            role,
            has_started: false,
            intake: Intake::NONE,
            calls: VecDeque::new(),
            completed: 0,
            uses: 0,
            is_pinned: false,
            is_lending: false,
            is_oversize: false,
            is_saving: false,
            end: None,
            is_hung: false,
            drained_at: None,
            notes: safety::Notes::default(),
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.has_started || !self.calls.is_empty()
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.is_pinned || self.is_lending
    }

    /// Whether the keeper lets it take calls that are yet to be made.
    pub(super) fn is_open(&self) -> bool {
        self.intake.until == Serial::MAX
    }

    fn takes(&self, call: Serial, plan: &Plan) -> bool {
        let is_admitted = call <= self.intake.until && self.completed < self.intake.calls;
        let is_reserved = self.is_pinned && plan.reserves_pinned();
        is_admitted && !is_reserved && self.calls.len() < plan.depth
    }

    /// Whether it has come to be both idle and shut since this was last asked.
    fn has_just_drained(&mut self) -> bool {
        let is_shut = !self.is_open() || self.completed >= self.intake.calls;
        let is_drained = is_shut && !self.is_busy() && self.end.is_none();
        let now = is_drained.then_some(self.completed);
        let before = std::mem::replace(&mut self.drained_at, now);
        is_drained && before != now
    }

    fn load(&self) -> Load {
        Load {
            is_busy: self.is_busy(),
            completed: self.completed,
            uses: self.uses,
            is_pinned: self.is_pinned,
            is_lending: self.is_lending,
            is_oversize: self.is_oversize,
        }
    }
}

impl Saved {
    fn keep(&mut self) {
        self.exists |= !self.is_discarded;
        self.is_current = true;
    }
}

fn incident(kind: ErrorKind) -> Incident {
    Error::new(kind, "simulated").into()
}
