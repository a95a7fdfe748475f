//! The armed guards of each thread, and the one watcher thread that scans them for overruns.

use super::overrun::{GuardConfig, Overrun, report};
use crate::deadline::{Deadline, SuspensionDetector};
use crate::sync::lock;
use crate::sys::overrun::{ThreadHandle, exit_now, interrupt};
use crate::sys::thread::{self, Role};
use crate::sys::{Generation, ProcessLocal, clock, explain};
use crate::wait::Signal;
use slab::Slab;
use std::cell::RefCell;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// The guards that one thread has armed. Threads share no lock, so they never wait for each other.
pub(super) struct GuardList {
    state: Mutex<ListState>,
    name: String,
    watcher: Watcher,
}

/// What a list's lock guards. Its times are nanoseconds of [`clock`].
struct ListState {
    /// Each guard with the time at which it is due.
    armed: Slab<(u64, GuardConfig)>,
    /// The shortest limit that was armed since the last scan.
    shortest: u64,
    /// `None` once the thread has ended.
    thread: Option<ThreadHandle>,
}

#[derive(Clone)]
struct Watcher {
    schedule: Arc<Schedule>,
    /// A fork has none of its parent's threads, and needs a watcher of its own.
    generation: Generation,
}

#[derive(Default)]
struct Schedule {
    lists: Mutex<Vec<Arc<GuardList>>>,
    /// The time of the next scan. Only a guard that is due before it has to wake the watcher.
    next_scan: AtomicU64,
    brought_forward: Signal,
}

/// A thread's reference to its list. Dropping it records that the thread has ended.
struct ThreadSlot(Arc<GuardList>);

const NEVER: u64 = u64::MAX;

thread_local! {
    static THREAD_SLOT: RefCell<Option<ThreadSlot>> = const { RefCell::new(None) };
}

impl GuardList {
    #[inline]
    pub(super) fn current() -> Arc<Self> {
        let own = THREAD_SLOT.try_with(|slot| match &mut *slot.borrow_mut() {
            Some(ThreadSlot(list)) if list.watcher.is_ours() => list.clone(),
            vacant => vacant.insert(ThreadSlot(Self::register())).0.clone(),
        });
        // The destructor of another thread-local may arm a guard after ours has run.
        own.unwrap_or_else(|_| Self::register())
    }

    #[cold]
    fn register() -> Arc<Self> {
        let state = ListState {
            armed: Slab::new(),
            shortest: NEVER,
            thread: Some(ThreadHandle::current()),
        };
        let name = std::thread::current().name().unwrap_or("<unnamed>").into();
        let list = Arc::new(Self { state: Mutex::new(state), name, watcher: Watcher::get() });
        let mut lists = lock(&list.watcher.schedule.lists);
        // A list with no other owner has no thread and no guard, not even a leaked one.
        lists.retain(|list| Arc::strong_count(list) > 1);
        lists.push(list.clone());
        drop(lists);
        list
    }

    #[inline]
    pub(super) fn arm(&self, config: GuardConfig) -> usize {
        let limit = nanos(config.limit);
        let due = clock().saturating_add(limit);
        let mut state = lock(&self.state);
        state.shortest = state.shortest.min(limit);
        let key = state.armed.insert((due, config));
        drop(state);
        let next_scan = &self.watcher.schedule.next_scan;
        if due < next_scan.load(SeqCst) {
            next_scan.fetch_min(due, SeqCst);
            self.watcher.schedule.brought_forward.notify_all();
        }
        key
    }

    #[inline]
    pub(super) fn disarm(&self, key: usize) {
        // In a fork, the lock may have been copied while the parent's watcher held it.
        if self.watcher.is_ours() {
            lock(&self.state).armed.remove(key);
        }
    }

    /// Gives each guard the `lost` time back, and adds those that are overdue to `overruns`, only
    /// once. Returns when to scan again.
    fn scan(&self, now: u64, lost: u64, overruns: &mut Vec<Overrun>) -> u64 {
        let ListState { armed, shortest, thread } = &mut *lock(&self.state);
        // Scan again within the shortest limit, so a loop that rearms it never wakes the watcher.
        let mut next = now.saturating_add(mem::replace(shortest, NEVER));
        for (_, (due, config)) in armed {
            // A guard never gets more than its whole limit from now on.
            let latest = now.saturating_add(nanos(config.limit)).max(*due);
            *due = due.saturating_add(lost).min(latest);
            if *due <= now {
                *due = NEVER;
                let name = self.name.clone();
                overruns.push(Overrun { config: *config, name, thread: thread.clone() });
            }
            next = next.min(*due);
        }
        next
    }
}

impl Watcher {
    fn get() -> Self {
        static WATCHER: ProcessLocal<Mutex<Option<Watcher>>> = ProcessLocal::new();
        lock(WATCHER.get()).get_or_insert_with(Self::start).clone()
    }

    fn start() -> Self {
        let schedule = Arc::new(Schedule { next_scan: NEVER.into(), ..Schedule::default() });
        let shared = schedule.clone();
        let zero = clock();
        let origin = Instant::now();
        match thread::spawn("timeout-guard", Role::Background, move || shared.run(zero, origin)) {
            Ok(_) => Self { schedule, generation: Generation::current() },
            Err(error) => panic!("a `TimeoutGuard` needs a thread: {}", explain(&error)),
        }
    }

    #[inline]
    fn is_ours(&self) -> bool {
        self.generation.is_current()
    }
}

impl Schedule {
    /// The watcher's thread. `zero` and `origin` are one moment before the first guard was armed, by
    /// [`clock`] and as an `Instant`.
    fn run(&self, zero: u64, origin: Instant) -> ! {
        let mut suspensions = SuspensionDetector::new(origin);
        // When the process is to exit. The first overrun sets it, and a later one can only bring it
        // forward.
        let mut exit_at = None::<u64>;
        loop {
            // Both times come from one reading of the clock, since a suspension could fall between
            // two.
            let instant = Instant::now();
            let now = zero + nanos(instant - origin);
            let exit = exit_at.unwrap_or(NEVER);
            let next = self.next_scan.load(SeqCst).min(exit);
            let due =
                Deadline::counted_from(origin, Duration::from_nanos(next.saturating_sub(zero)));
            let expected = SuspensionDetector::tick(suspensions.seen(), due);
            let lost = nanos(suspensions.look(instant, expected));
            if lost > 0 && exit != NEVER {
                exit_at = Some(exit.saturating_add(lost));
            } else if now >= exit {
                exit_now(1);
            } else if now < next && lost == 0 {
                let is_earlier = || (self.next_scan.load(SeqCst) < next).then_some(());
                self.brought_forward.wait(SuspensionDetector::tick(instant, due), is_earlier);
                continue;
            }
            let overruns = self.scan(now, lost);
            if let Some(grace) = overruns.iter().map(|overrun| overrun.config.grace).min() {
                report(overruns, Duration::from_nanos(exit.saturating_sub(now)));
                // Many programs abandon their cleanup on a second Ctrl-C, so only one is sent.
                if exit_at.is_none() {
                    interrupt();
                }
                exit_at = Some(exit_at.unwrap_or(NEVER).min(clock().saturating_add(nanos(grace))));
                // The time that the report took was no suspension.
                suspensions = SuspensionDetector::new(Instant::now());
            }
        }
    }

    fn scan(&self, now: u64, lost: u64) -> Vec<Overrun> {
        // Reset first, so a guard armed in an already scanned list brings the time forward itself.
        self.next_scan.store(NEVER, SeqCst);
        let mut overruns = Vec::new();
        for list in lock(&self.lists).iter() {
            self.next_scan.fetch_min(list.scan(now, lost, &mut overruns), SeqCst);
        }
        overruns
    }
}

impl Drop for ThreadSlot {
    fn drop(&mut self) {
        if self.0.watcher.is_ours() {
            lock(&self.0.state).thread = None;
        }
    }
}

#[inline]
fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}
