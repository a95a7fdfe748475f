//! What a handle acts on: a worker or a pool, one life of one worker, or an object.

use super::controller::Controller;
use super::lodger::Lodger;
use super::pending::Pending;
use crate::error::{ErrorKind, Result};
use crate::line::Line;
use crate::output::Console;
use crate::serve::{Class, Local, served_id};
use crate::service::Import;
use crate::service::{self, Awaited, Core, Errand, Grant, Milestone, NEEDS_HOOKS, Request, SAVE};
use crate::service::{Scope, Service, Status, Ticket, Wish, WorkerStats};
use crate::sys::{self, Stack};
use crate::wire::{Codec, Format, Frame, Kind, Method, ObjectId, Packet, Terms};
use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// A handle without its type and its limit. Its methods are for the process that owns the worker.
#[derive(Clone)]
pub(crate) struct Target {
    /// It comes first, so that its worker is let go before the last handle waits for the queue.
    aim: Aim,
    pub(crate) controller: Arc<Controller>,
    /// That of the arguments of its calls.
    pub(super) format: Format,
}

/// Which part of its controller's service a target is.
#[derive(Clone)]
enum Aim {
    Whole,
    /// The whole of one that is borrowed from another build.
    Foreign,
    Pin(Arc<Pin>),
    /// An object of one of its lives.
    Import(Arc<Import>),
    /// An object of this process. The service has no life.
    Local(Lodger),
}

#[derive(Clone)]
pub(crate) struct WeakTarget {
    aim: WeakAim,
    controller: Weak<Controller>,
    format: Format,
}

#[derive(Clone)]
enum WeakAim {
    Whole,
    Foreign,
    Pin(Weak<Pin>),
    Import(Weak<Import>),
    Local(Weak<Local>, &'static Class),
}

/// What the handles of one pinned proxy share. Dropping it lets the life go.
struct Pin {
    core: Arc<Core>,
    grant: Arc<Grant>,
}

pub(crate) static STOP: Method = Method::named("stop");
pub(crate) static RESTART: Method = Method::named("restart");
pub(crate) static RELOAD: Method = Method::named("reload");
pub(crate) static PINNED: Method = Method::named("pinned");
pub(crate) static STACK_TRACE: Method = Method::named("stack_trace");

/// What it is.
impl Target {
    pub(crate) fn new(controller: Controller) -> Self {
        let is_foreign = controller.borrowed.as_ref().is_some_and(|borrowed| borrowed.is_foreign);
        Self::with_aim(if is_foreign { Aim::Foreign } else { Aim::Whole }, controller.share())
    }

    /// It has the codec of its worker, until it is [told](Self::speaking) its own.
    #[inline]
    pub(crate) fn of_import(controller: Arc<Controller>, import: Arc<Import>) -> Self {
        let audience = import.life_audience();
        let mut target = Self::with_aim(Aim::Import(import), controller);
        target.format.audience = audience;
        target
    }

    #[inline]
    pub(super) fn of_local(object: Arc<Local>, class: &'static Class) -> Self {
        let lodger = Lodger { object, class };
        Self { controller: lodger.controller(), aim: Aim::Local(lodger), format: class.format() }
    }

    fn with_aim(aim: Aim, controller: Arc<Controller>) -> Self {
        let format = controller.options().launch.settings.format(controller.core.info.audience);
        Self { aim, controller, format }
    }

    /// Gives an object of another process the `codec` of its type. Between two builds there is only one.
    #[inline]
    pub(super) fn speaking(mut self, codec: Codec) -> Self {
        if self.import().is_some() && self.format.codec != Codec::BetweenBuilds {
            self.format.codec = codec;
        }
        self
    }

    /// Has a pin that has been granted write its calls for its life.
    pub(crate) fn granted(mut self) -> Self {
        if let Some(audience) = self.grant().and_then(|grant| grant.audience.get()) {
            self.format.audience = *audience;
        }
        self
    }

    #[inline]
    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.controller.core
    }

    #[inline]
    pub(super) fn is_whole_service(&self) -> bool {
        matches!(self.aim, Aim::Whole)
    }

    #[inline]
    pub(super) fn is_foreign(&self) -> bool {
        matches!(self.aim, Aim::Foreign)
    }

    #[inline]
    pub(crate) fn grant(&self) -> Option<&Grant> {
        match &self.aim {
            Aim::Pin(pin) => Some(&pin.grant),
            Aim::Import(import) => Some(import.grant()),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn import(&self) -> Option<&Arc<Import>> {
        if let Aim::Import(import) = &self.aim { Some(import) } else { None }
    }

    pub(crate) fn object_id(&self) -> Option<ObjectId> {
        self.import().map(|import| import.id)
    }

    /// The object, if this process has made it.
    #[inline]
    pub(super) fn lodger(&self) -> Option<&Lodger> {
        if let Aim::Local(lodger) = &self.aim { Some(lodger) } else { None }
    }

    /// The object, if it lives on this thread, however its proxy has come here.
    #[inline]
    pub(super) fn object_here(&self) -> Option<Arc<Local>> {
        match self.import() {
            Some(import) if self.controller.options().launch.settings.id == served_id() => {
                Local::of_export(import.id)
            }
            _ => Some(&self.lodger()?.object).filter(|object| object.is_here()).cloned(),
        }
    }

    /// What a call from this thread has to go to.
    #[cold]
    pub(super) fn reach(&self) -> Result<&Self> {
        match &self.aim {
            Aim::Local(lodger) if !lodger.object.is_here() => lodger.visit(),
            _ => Ok(self),
        }
    }

    /// What a call from any thread can go to.
    pub(super) fn reach_from_afar(&self) -> Result<&Self> {
        if let Aim::Local(lodger) = &self.aim { lodger.visit() } else { Ok(self) }
    }

    pub(crate) fn downgrade(&self) -> WeakTarget {
        let aim = match &self.aim {
            Aim::Whole => WeakAim::Whole,
            Aim::Foreign => WeakAim::Foreign,
            Aim::Pin(pin) => WeakAim::Pin(Arc::downgrade(pin)),
            Aim::Import(import) => WeakAim::Import(Arc::downgrade(import)),
            Aim::Local(lodger) => WeakAim::Local(Arc::downgrade(&lodger.object), lodger.class),
        };
        WeakTarget { aim, controller: Arc::downgrade(&self.controller), format: self.format }
    }
}

/// What its handle can do.
impl Target {
    /// It must be read under the service's lock.
    fn scope(&self) -> Scope {
        self.grant().map_or(Scope::All, |grant| Scope::Pinned(grant.living()))
    }

    /// Begins a shutdown. The outcome tells how it went.
    pub(crate) fn stop(&self, grace: Duration) -> Pending<()> {
        let wish = Wish::Stop(self.core().info.stopped("it was shut down"), Some(grace));
        let lives = self.wish(&STOP, wish, Awaited::Outcome);
        self.controller.end_templates_after(lives, Some(grace), Awaited::Outcome)
    }

    /// Kills it. The outcome, never an error, comes once it is gone.
    pub(crate) fn kill(&self) -> Pending<()> {
        let wish = Wish::Stop(self.core().info.stopped("it was killed on request"), None);
        let lives = self.wish(&STOP, wish, Awaited::End);
        self.controller.end_templates_after(lives, None, Awaited::End)
    }

    /// Begins a restart. The outcome is that of the new constructor.
    pub(crate) fn restart(&self) -> Pending<()> {
        let wish = Wish::Restart(self.core().info.stopped("it was restarted on request"));
        self.renew_template();
        self.wish(&RESTART, wish, Awaited::Outcome)
    }

    pub(crate) fn reload(&self) -> Pending<()> {
        self.renew_template();
        self.wish(&RELOAD, Wish::Reload, Awaited::Outcome)
    }

    /// One worker of a pool is replaced by a fork like its neighbours.
    fn renew_template(&self) {
        let is_one_of_many =
            self.grant().is_some() && self.controller.options().service.pool.is_some();
        if let Some(templates) = self.controller.templates().filter(|_| !is_one_of_many) {
            templates.renew();
        }
    }

    fn wish(
        &self,
        method: &'static Method,
        wish: Wish,
        awaited: fn(Milestone) -> Awaited,
    ) -> Pending<()> {
        let open = |service: &mut Service| {
            let Some(end) = self.grant().and_then(|grant| grant.end.get()) else {
                return service.wish(method, wish, self.grant().and_then(Grant::living), awaited);
            };
            // The pin's life is over. That is all that a stop wants, and leaves nothing to replace.
            let outcome =
                if let Wish::Stop(..) = wish { Ok(Packet::default()) } else { Err(end.clone()) };
            let id = service.open(method);
            service.resolve(id, outcome);
            id
        };
        Pending::empty(Ticket::slow(self.core().clone(), method, open))
    }

    /// One that is tied to one life of one worker, once the outcome has come.
    pub(crate) fn pinned(&self) -> (Self, Pending<()>) {
        let core = self.core().clone();
        if !self.is_whole_service() {
            let end = self.grant().and_then(|grant| grant.end.get());
            let outcome = end.cloned().map_or(Ok(Packet::default()), Err);
            return (self.clone(), Pending::empty(Ticket::resolved(core, &PINNED, outcome)));
        }
        let grant = Arc::new(Grant::default());
        let request = Request::new(&PINNED, Errand::Pin(grant.clone()));
        let ticket = Ticket::submit(core.clone(), request, &mut Frame::default()).into_slow();
        let aim = Aim::Pin(Arc::new(Pin { core, grant }));
        (Self::with_aim(aim, self.controller.clone()), Pending::empty(ticket))
    }

    /// Has the worker save its state, within `limit` if that outranks the spec's.
    pub(crate) fn save(&self, limit: Option<Duration>) -> Pending<()> {
        let core = self.core().clone();
        let options = self.controller.options();
        if !options.saves() {
            let refusal = core.info.error(ErrorKind::Config, format!("`save` {NEEDS_HOOKS}"));
            return Pending::empty(Ticket::resolved(core, &SAVE, Err(refusal.into())));
        }
        let terms = Terms { limit: limit.or(options.timeout), ..Terms::default() };
        let request =
            Request { terms, pin: self.grant(), ..Request::new(&SAVE, Errand::Order(Kind::Save)) };
        Pending::empty(Ticket::submit(core, request, &mut Frame::default()).into_slow())
    }

    pub(crate) fn resize(&self, workers: usize) -> Result<()> {
        self.core().lock().resize(workers)
    }

    pub(crate) fn watch(&self) -> Result<()> {
        Controller::watch([&*self.controller].into_iter())
    }

    pub(crate) fn status(&self) -> Status {
        let mut service = self.core().lock();
        service.catch_up();
        service::status(&service, self.scope())
    }

    pub(crate) fn workers(&self) -> Vec<WorkerStats> {
        let mut service = self.core().lock();
        service.catch_up();
        let mut workers = service::workers(&service, self.scope());
        drop(service);
        for worker in &mut workers {
            let usage = worker.pid.map(sys::usage_of).unwrap_or_default();
            worker.private_memory = usage.private_memory;
            worker.cpu_time = usage.cpu_time;
        }
        workers
    }

    /// Asks each of its workers where it is. Those of a pool come with their names.
    pub(crate) fn request_stacks(&self) -> Vec<(Option<Arc<str>>, Pending<Stack>)> {
        let mut service = self.core().lock();
        let asked = match self.grant().and_then(|grant| grant.end.get()) {
            Some(end) => {
                let id = service.open(&STACK_TRACE);
                service.resolve(id, Err(end.clone()));
                vec![(None, id)]
            }
            None => service.request_stacks(&STACK_TRACE, self.scope()),
        };
        drop(service);
        let pending =
            |id| Pending::decoding(Ticket::slow(self.core().clone(), &STACK_TRACE, |_| id));
        asked.into_iter().map(|(name, id)| (name, pending(id))).collect()
    }

    /// Where the worker is, or where each worker of a pool is.
    pub(crate) fn stack_trace(&self) -> Result<String> {
        let asked = self.request_stacks().into_iter();
        let stacks =
            Vec::from_iter(asked.map(|(name, stack)| (name, stack.recv().map(Stack::render))));
        if stacks.iter().all(|(name, stack)| name.is_none() || stack.is_err()) {
            return stacks.into_iter().map(|(_, stack)| stack).collect();
        }
        let show = |(name, stack): (Option<Arc<str>>, Result<String>)| {
            let text = stack.unwrap_or_else(|error| format!("      {}\n", error.cause()));
            format!("{}:\n{text}", name.unwrap_or_default())
        };
        Ok(stacks.into_iter().map(show).collect())
    }

    /// What the workers of all `targets` have printed, in the order in which it was read.
    pub(crate) fn output<'a>(targets: impl IntoIterator<Item = &'a Self>) -> Vec<Line> {
        let consoles = targets.into_iter().flat_map(|target| target.core().info.consoles());
        Console::lines(Vec::from_iter(consoles).iter().map(|console| &**console))
    }
}

impl WeakTarget {
    pub(crate) fn upgrade(&self) -> Option<Target> {
        let controller = self.controller.upgrade()?;
        let aim = match &self.aim {
            WeakAim::Whole => Aim::Whole,
            WeakAim::Foreign => Aim::Foreign,
            WeakAim::Pin(pin) => Aim::Pin(pin.upgrade()?),
            WeakAim::Import(import) => Aim::Import(import.upgrade()?),
            WeakAim::Local(object, class) => {
                Aim::Local(Lodger { object: object.upgrade()?, class })
            }
        };
        Some(Target { aim, controller, format: self.format })
    }

    pub(crate) fn is_alive(&self) -> bool {
        let holders = match &self.aim {
            WeakAim::Whole | WeakAim::Foreign => 1,
            WeakAim::Pin(pin) => pin.strong_count(),
            WeakAim::Import(import) => import.strong_count(),
            WeakAim::Local(object, _) => object.strong_count(),
        };
        holders > 0 && self.controller.strong_count() > 0
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if let Aim::Import(import) = mem::replace(&mut self.aim, Aim::Whole) {
            import.let_go(self.core());
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if !self.core.is_inherited() {
            self.core.lock().unpin(&self.grant);
        }
    }
}
