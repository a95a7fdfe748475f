//! What a group does about crashes: the policy that it gives its workers, and its listener.

use crate::controller::{Controller, WeakController};
use crate::service::{Listener, Notice, Policy, Restart};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// What one worker's crash does to the rest of its [`Supervisor`](crate::Supervisor).
///
/// The others end as in [`Handle::restart`](crate::Handle::restart): an idle one is shut down, a
/// busy one is killed and its calls get `Stopped`.
///
/// ```
/// use procworker::{OnCrash, Supervisor, worker};
///
/// #[worker]
/// struct Rank(u32);
///
/// #[worker]
/// impl Rank {
///     pub fn new() -> Self { Self(0) }
///     pub fn step(&mut self) -> u32 { self.0 += 1; self.0 }
///     pub fn crash(&self) { std::process::exit(1) }
/// }
///
/// let ranks = Supervisor::spawn(vec![RankProxy::new(); 2])?.on_crash(OnCrash::RestartAll);
/// ranks.all().step()?;
/// ranks[0].crash().unwrap_err();
/// assert_eq!(ranks.all().step()?, [1, 1]);
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnCrash {
    /// Nothing. The worker follows its own restart policy.
    #[default]
    Isolate,
    /// All are restarted, and whoever hears of the crash has heard of that too. Past the crashed
    /// worker's restart limit, or the default one if it has no policy, all are stopped.
    ///
    /// Workers that save their state come back with it, and one that was busy loses that call. Past the
    /// limit they are stopped too, with `state_lost()`.
    RestartAll,
    /// All are stopped, whatever their policies.
    StopAll,
}

/// What the workers' policies follow from, beside their own specs.
#[derive(Debug, Default)]
pub(super) struct GroupPolicy {
    pub(super) on_crash: OnCrash,
    /// How many `map`s are under way, each of which needs every worker replaced after a crash.
    maps: AtomicUsize,
}

/// Makes the other workers of a group follow the one at `index`.
struct Linked {
    group: Arc<[WeakController]>,
    index: usize,
}

impl GroupPolicy {
    /// Gives `workers`, which are the whole group, their policies and listeners.
    pub(super) fn link<'a>(&self, workers: impl Iterator<Item = &'a Controller> + Clone) {
        let group: Arc<[_]> = workers.clone().map(Controller::downgrade).collect();
        for (index, worker) in workers.enumerate() {
            let linked = || Arc::new(Linked { group: group.clone(), index }) as _;
            worker.supervise(|policy, listener| {
                *policy = self.policy_of(worker);
                *listener = (self.on_crash != OnCrash::Isolate).then(linked);
            });
        }
    }

    pub(super) fn begin_map<'a>(&self, workers: impl Iterator<Item = &'a Controller>) {
        self.maps.fetch_add(1, SeqCst);
        self.update_policies(workers);
    }

    pub(super) fn end_map<'a>(&self, workers: impl Iterator<Item = &'a Controller>) {
        self.maps.fetch_sub(1, SeqCst);
        self.update_policies(workers);
    }

    /// The count of maps is read under each worker's lock. So if two threads do this at once, the one
    /// that comes last sets the policy for the latest count.
    fn update_policies<'a>(&self, workers: impl Iterator<Item = &'a Controller>) {
        for worker in workers {
            worker.supervise(|policy, _| *policy = self.policy_of(worker));
        }
    }

    fn policy_of(&self, worker: &Controller) -> Policy {
        let own = Policy { restart: worker.options().restart, ..Policy::default() };
        let restarting = Policy { restart: own.restart.or_on_crash(), ..own };
        match self.on_crash {
            OnCrash::Isolate if self.maps.load(SeqCst) > 0 => {
                Policy { always_replace: true, ..restarting }
            }
            OnCrash::Isolate => own,
            OnCrash::RestartAll => Policy { never_rests: true, ..restarting },
            OnCrash::StopAll => Policy { restart: Restart::never(), ..own },
        }
    }
}

impl Listener for Linked {
    fn on_notice(&self, notice: &Notice) {
        for (index, worker) in self.group.iter().enumerate() {
            if index != self.index {
                worker.follow(notice);
            }
        }
    }
}
