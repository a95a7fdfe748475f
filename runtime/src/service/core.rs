//! A service behind its lock, shared by its handles, its tickets and the monitor.

use super::admin::Admin;
use super::agenda::Chore;
use super::factory::{Factory, FirstLaunch};
use super::info::Info;
use super::inspector::Inspector;
use super::keeper::{LifeId, Milestone, Notice, Wish};
use super::options::{Args, Options};
use super::record::CallId;
use super::upkeep::Upkeep;
use super::{Awaited, Service};
use crate::monitor::{Watch, Watched};
use crate::output::Span;
use crate::sync::lock;
use crate::sys::refused;
use crate::wire::Method;
use std::any::Any;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

/// A worker or a pool, whatever its type.
pub(crate) struct Core {
    service: Mutex<Service>,
    pub(crate) info: Arc<Info>,
    /// The `Controller` that its handles share. This layer cannot name that type. It is kept here
    /// so that the proxy of an object, when it is decoded, can share it too.
    pub(crate) controller: OnceLock<Weak<dyn Any + Send + Sync>>,
    watch: Watch,
}

/// The locked service. Releasing it works the agenda off, and wakes whoever has got an outcome.
pub(super) struct Guard<'a>(Option<MutexGuard<'a, Service>>);

/// Hears of a worker's crashes before any caller does.
pub(crate) trait Listener: Send + Sync {
    /// It runs on the monitor's thread with no lock held, and must not block.
    fn on_notice(&self, notice: &Notice);
}

/// The monitor's way to one life.
struct LifeWatch {
    core: Weak<Core>,
    life: LifeId,
}

impl Core {
    /// Launches a worker or a pool. Also gives a record, named after `method`, that resolves when
    /// every constructor has returned.
    pub(crate) fn start(
        options: Options,
        args: Args,
        method: &'static Method,
    ) -> (Arc<Self>, CallId) {
        let core = Self::new(options, |watch| {
            watch.start_monitor().map_err(refused("starting the monitor thread")).and(args)
        });
        let mut service = core.lock();
        let started = service.wait_for(method, Awaited::Outcome(Milestone::Started));
        service.settle();
        let first = mem::replace(&mut service.factory.first_launch, FirstLaunch::Taken);
        drop(service);
        // The first launch runs on this thread, with no lock held.
        if let FirstLaunch::Ready(launch) = first {
            launch.run();
        }
        // Take the new link at once, or the launch's failure, without waiting for the monitor.
        core.check(0);
        (core, started)
    }

    /// A service that has stopped for `cause` before it had any life. It needs no monitor.
    pub(crate) fn stopped(options: Options, cause: &str) -> Arc<Self> {
        let core = Self::new(options, |_| Ok(Arc::default()));
        let wish = Wish::Stop(core.info.stopped(cause), None);
        Upkeep::new(&mut core.lock()).consult(|keeper, view| keeper.on_wish(wish, None, view));
        core
    }

    /// `args` gets the service's watch, and gives the constructor's arguments or the reason why
    /// nothing can be launched.
    fn new(mut options: Options, args: impl FnOnce(Watch) -> Args) -> Arc<Self> {
        Arc::new_cyclic(|core: &Weak<Self>| {
            let watch = Watch::new(core.clone());
            let args = options.prepare(args(watch));
            let plan = options.plan();
            let info = Arc::new(Info::new(options, &plan));
            let factory = Factory::new(info.clone(), args, core.clone());
            let service = Service::new(info.clone(), factory, plan, watch);
            Self { service: service.into(), info, controller: OnceLock::new(), watch }
        })
    }

    /// The object through which the monitor reaches one `life` of this service.
    pub(super) fn watch_of(core: Weak<Self>, life: LifeId) -> Arc<dyn Watched> {
        Arc::new(LifeWatch { core, life })
    }

    /// Locks the service for one of the layers above.
    #[inline]
    pub(crate) fn admin(&self) -> Admin<'_> {
        Admin(self.lock())
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_> {
        Guard(Some(lock(&self.service)))
    }

    /// `None` if another thread has the lock.
    #[inline(always)]
    pub(super) fn try_lock(&self) -> Option<Guard<'_>> {
        self.service.try_lock().ok().map(|service| Guard(Some(service)))
    }

    /// Whether this process is a fork of the one that the service belongs to.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.watch.is_inherited()
    }

    /// The span that the records of a call which is sent now are to appear under.
    #[inline]
    pub(crate) fn current_span(&self) -> Option<Arc<Span>> {
        if self.info.verbosity.is_traced() {
            self.info.console.as_ref()?.current_span()
        } else {
            None
        }
    }

    /// Tells the workers if this process's log levels have changed. No lock must be held.
    #[inline(always)]
    pub(crate) fn follow_levels(&self) {
        if self.info.verbosity.has_changed() {
            self.pass_levels_on();
        }
    }

    #[cold]
    fn pass_levels_on(&self) {
        if self.is_inherited() {
            return;
        }
        let mut service = self.lock();
        if let Some(levels) = self.info.verbosity.refresh(self.info.console.as_deref()) {
            service.factory.levels = levels;
            for life in service.lives.iter_mut() {
                life.link.set_levels(levels);
            }
        }
    }

    /// The monitor's round for one life.
    pub(super) fn check(&self, life: LifeId) {
        self.follow_levels();
        let mut service = self.lock();
        let Some(ending) = Inspector(&mut service).check_life(life) else { return };
        // The listener runs first, so that a caller who hears of the crash finds the group
        // restarting already.
        if let Some(listener) = service.listener.clone()
            && let Some(notice) = Inspector(&mut service).foresee(life, &ending)
        {
            // The listener locks other services, and no thread may hold two such locks.
            drop(service);
            listener.on_notice(&notice);
            service = self.lock();
        }
        Inspector(&mut service).on_exit(life, ending);
    }
}

impl Watched for Core {
    fn on_event(&self) {
        self.follow_levels();
        Inspector(&mut self.lock()).check_queue();
    }

    fn on_resume(&self, lost: Duration) {
        Inspector(&mut self.lock()).postpone(None, lost);
    }
}

impl Watched for LifeWatch {
    fn on_event(&self) {
        if let Some(core) = self.core.upgrade() {
            core.check(self.life);
        }
    }

    fn on_resume(&self, lost: Duration) {
        if let Some(core) = self.core.upgrade() {
            Inspector(&mut core.lock()).postpone(Some(self.life), lost);
        }
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.watch.cancel();
    }
}

impl Deref for Guard<'_> {
    type Target = Service;

    #[inline]
    fn deref(&self) -> &Service {
        self.0.as_ref().expect("held until the drop")
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Service {
        self.0.as_mut().expect("held until the drop")
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.calls.records.agenda.is_empty() {
            self.settle_and_wake();
        }
    }
}

impl Guard<'_> {
    /// Releases the lock after a direct call, which leaves the agenda empty. This does what a drop
    /// would, but is sure to be inlined.
    #[inline(always)]
    pub(super) fn release_unmarked(self) {
        debug_assert!(self.calls.records.agenda.is_empty());
        if let Some(guard) = ManuallyDrop::new(self).0.take() {
            drop(guard);
        }
    }

    #[inline(never)]
    fn settle_and_wake(&mut self) {
        Upkeep::new(self).run();
        let agenda = &mut self.calls.records.agenda;
        if !agenda.take(Chore::Wake) {
            return;
        }
        // Waking one caller allocates nothing, since the vector keeps its room for one.
        let rest = agenda.wakers.split_off(1);
        let first = agenda.wakers.pop();
        agenda.wakers.shrink_to(1);
        // Wakers run the user's code, so the lock is released first.
        self.0 = None;
        for waker in first.into_iter().chain(rest) {
            // One waker's panic must not cost the others their wake-up.
            let _ = std::panic::catch_unwind(|| waker.wake());
        }
    }
}
