//! The state of a worker or a pool behind its lock, shared by its handles, its tickets and the monitor.

use super::events::{EventQueue, Observer};
use super::loan::{Borrowed, Loans, Session};
use super::options::{Args, Options};
use super::state::{Awaited, State, WorkerInfo};
use crate::connection::Key;
use crate::error::Error;
use crate::lifecycle::{LifecycleEvent, Milestone, Policy};
use crate::monitor::{Watch, Watched};
use crate::output::Span;
use crate::sync::lock;
use crate::sys::unique_number;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

/// A worker or a pool, whatever its type.
pub(crate) struct Core {
    state: Mutex<State>,
    pub(super) info: Arc<WorkerInfo>,
    pub(super) loans: Loans,
}

/// The locked state. Releasing it schedules the monitor, and wakes whoever has got an outcome.
pub(super) struct Guard<'a>(Option<MutexGuard<'a, State>>);

/// The monitor's way to one member.
struct MemberWatch {
    core: Weak<Core>,
    index: usize,
}

impl Core {
    /// Launches a worker or a pool. The slot resolves when each constructor has returned.
    pub(super) fn start(mut options: Options, args: Args) -> (Arc<Self>, Key) {
        options.fix_surroundings();
        options.launch.settings.id = unique_number();
        let console = options.open_console();
        let args = console.clone().and(args).and_then(|args| options.check_size(args));
        let args = args.and_then(|args| options.prepare_saving().map(|()| args));
        let mut observer = options.service.observer.take();
        if options.service.pool.is_some() && args.is_ok() {
            let restart = options.policy.restart.or_on_crash();
            options.policy =
                Policy { restart, always_replace: true, keeps_trying: true, ..Policy::default() };
            observer.get_or_insert_with(Observer::logging);
        }
        let (console, events) = (console.unwrap_or_default(), observer.map(EventQueue::new));
        let mut first = None;
        let core = Arc::new_cyclic(|core: &Weak<Self>| {
            let info = Arc::new(WorkerInfo { console, events, ..Self::info(core, options) });
            let (mut state, launch) = State::new(info.clone(), args);
            first = Some((launch, state.wait_for(Awaited::Milestone(Milestone::Started))));
            Self { state: Mutex::new(state), info, loans: Loans::default() }
        });
        let (launch, started) = first.expect("it was just set");
        launch.into_iter().for_each(|launch| launch());
        core.check(0);
        (core, started)
    }

    /// Stands for a worker that another process has lent to this one.
    pub(super) fn borrowing(options: Options, borrowed: Borrowed, session: Session) -> Arc<Self> {
        Arc::new_cyclic(|core| {
            let info =
                Arc::new(WorkerInfo { borrowed: Some(borrowed), ..Self::info(core, options) });
            Self {
                state: State::borrowing(info.clone(), session).into(),
                info,
                loans: Loans::default(),
            }
        })
    }

    fn info(core: &Weak<Self>, options: Options) -> WorkerInfo {
        let (watch, core) = (Watch::new(core.clone()), core.clone());
        let watched =
            Box::new(move |index| Arc::new(MemberWatch { core: core.clone(), index }) as _);
        WorkerInfo { options, console: None, events: None, borrowed: None, watch, watched }
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_> {
        Guard(Some(lock(&self.state)))
    }

    /// The span that the records of a call which is sent now are to appear under.
    #[inline]
    pub(super) fn current_span(&self) -> Option<Arc<Span>> {
        let is_traced = self.info.options.launch.settings.logs.tracing > 0;
        if cfg!(feature = "tracing") && is_traced {
            self.info.console.as_ref()?.current_span()
        } else {
            None
        }
    }

    /// Adds to `error` what the worker that it names has printed.
    pub(super) fn with_output(&self, error: Error) -> Error {
        if self.info.console.is_none() {
            return error;
        }
        let state = self.lock();
        let member = state.members.iter().find(|member| Some(&*member.name) == error.worker());
        let console = member.and_then(|member| member.console.clone());
        drop(state);
        console.iter().fold(error, |error, console| console.annotate(error))
    }

    fn check(&self, index: usize) {
        let mut state = self.lock();
        let index = state.check(index);
        let Some(notice) = state.members[index].notice.take() else { return };
        let listener = state.listener.clone();
        // The listener locks other workers, and no thread may hold two such locks.
        drop(state);
        listener.inspect(|listener| listener.on_notice(&notice));
        self.lock().step(index, LifecycleEvent::Notified);
    }
}

impl Watched for Core {
    fn on_event(&self) {
        self.lock().check_queue();
    }

    fn on_resume(&self, lost: Duration) {
        self.lock().postpone_pool(lost);
    }
}

impl Watched for MemberWatch {
    fn on_event(&self) {
        self.core.upgrade().inspect(|core| core.check(self.index));
    }

    fn on_resume(&self, lost: Duration) {
        self.core.upgrade().inspect(|core| core.lock().postpone(self.index, lost));
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.info.watch.cancel();
    }
}

impl Deref for Guard<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.0.as_ref().expect("held until the drop")
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("held until the drop")
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_armed() {
            self.rearm_and_wake();
        }
    }
}

impl Guard<'_> {
    #[inline(never)]
    fn rearm_and_wake(&mut self) {
        self.rearm();
        // Waking one caller allocates nothing: the vector keeps its room.
        let wakers = &mut self.slots.to_wake;
        let (rest, first) = (wakers.split_off(wakers.len().min(1)), wakers.pop());
        self.0 = None;
        for waker in first.into_iter().chain(rest) {
            // One waker's panic must not cost the others their wake-up.
            let _ = std::panic::catch_unwind(|| waker.wake());
        }
    }
}
