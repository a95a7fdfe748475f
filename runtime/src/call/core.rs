//! One worker's state behind its lock, shared by its handles, its tickets and the monitor.

use super::options::{Args, Options};
use super::state::{Awaited, State, WorkerInfo};
use crate::connection::Key;
use crate::lifecycle::{LifecycleEvent, Milestone};
use crate::monitor::{Watch, Watched};
use crate::sync::lock;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

/// A worker, whatever its type.
pub(crate) struct Core {
    state: Mutex<State>,
    pub(super) info: Arc<WorkerInfo>,
}

/// The locked state. Releasing it schedules the monitor, and wakes whoever has got an outcome.
pub(super) struct Guard<'a>(Option<MutexGuard<'a, State>>);

impl Core {
    /// Launches a worker. The slot resolves when its constructor has returned.
    pub(super) fn start(mut options: Options, args: Args) -> (Arc<Self>, Key) {
        options.fix_surroundings();
        let console = options.open_console();
        let args = console.clone().and(args).and_then(|args| options.check_size(args));
        let (console, mut first) = (console.unwrap_or_default(), None);
        let core = Arc::new_cyclic(|core: &Weak<Self>| {
            let info = Arc::new(WorkerInfo { options, console, watch: Watch::new(core.clone()) });
            let (mut state, launch) = State::new(info.clone(), args);
            first = Some((launch, state.wait_for(Awaited::Milestone(Milestone::Started))));
            Self { state: Mutex::new(state), info }
        });
        let (launch, started) = first.expect("it was just set");
        launch.into_iter().for_each(|launch| launch());
        core.on_event();
        (core, started)
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_> {
        Guard(Some(lock(&self.state)))
    }
}

impl Watched for Core {
    fn on_event(&self) {
        let mut state = self.lock();
        state.check();
        let Some(notice) = state.notice.take() else { return };
        let listener = state.listener.clone();
        // The listener locks other workers, and no thread may hold two such locks.
        drop(state);
        listener.inspect(|listener| listener.on_notice(&notice));
        self.lock().step(LifecycleEvent::Notified);
    }

    fn on_resume(&self, lost: Duration) {
        self.lock().postpone(lost);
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
