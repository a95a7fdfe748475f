//! The armed guards of each thread, and the one thread that looks at them all.

use super::Terms;
use super::overrun::{Overrun, report};
use crate::deadline::Deadline;
use crate::sync::lock;
use crate::sys::fork::Generation;
use crate::sys::overrun::{Tid, exit_now, interrupt};
use crate::sys::thread::{self, Role};
use crate::sys::{clock, explain};
use crate::wait::Signal;
use slab::Slab;
use std::cell::RefCell;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The guards that one thread has armed. Threads share no lock, so they never wait for each other.
pub(super) struct Lane {
    guards: Mutex<Guards>,
    name: String,
    watcher: Watcher,
}

/// Times are nanoseconds of [`clock`].
struct Guards {
    /// Each with when it is due.
    armed: Slab<(u64, Terms)>,
    /// The shortest limit since the watcher last looked.
    shortest: u64,
    /// `None` once the thread has ended, and its number may be another's.
    thread: Option<Tid>,
}

#[derive(Clone)]
struct Watcher {
    agenda: Arc<Agenda>,
    /// A fork has none of its parent's threads, and needs a watcher of its own.
    generation: Generation,
}

struct Agenda {
    lanes: Mutex<Vec<Arc<Lane>>>,
    /// Only a guard that is due before this has to wake the watcher.
    next_look: AtomicU64,
    brought_forward: Signal,
}

/// A thread's hold on its lane.
struct ThreadSlot(Arc<Lane>);

const NEVER: u64 = u64::MAX;

thread_local! {
    static THREAD_SLOT: RefCell<Option<ThreadSlot>> = const { RefCell::new(None) };
}

impl Lane {
    #[inline]
    pub(super) fn current() -> Arc<Self> {
        let own = THREAD_SLOT.try_with(|slot| match &mut *slot.borrow_mut() {
            Some(ThreadSlot(lane)) if lane.watcher.is_ours() => lane.clone(),
            vacant => vacant.insert(ThreadSlot(Self::open())).0.clone(),
        });
        // The destructor of another thread-local may arm a guard after ours has run.
        own.unwrap_or_else(|_| Self::open())
    }

    #[cold]
    fn open() -> Arc<Self> {
        let guards = Guards { armed: Slab::new(), shortest: NEVER, thread: Some(Tid::current()) };
        let name = std::thread::current().name().unwrap_or("<unnamed>").into();
        let lane = Arc::new(Self { guards: Mutex::new(guards), name, watcher: Watcher::get() });
        let mut lanes = lock(&lane.watcher.agenda.lanes);
        // A lane that nobody else holds has neither a thread nor a guard, even a forgotten one.
        lanes.retain(|lane| Arc::strong_count(lane) > 1);
        lanes.push(lane.clone());
        drop(lanes);
        lane
    }

    #[inline]
    pub(super) fn arm(&self, terms: Terms) -> usize {
        let limit = nanos(terms.limit);
        let due = clock().saturating_add(limit);
        let mut guards = lock(&self.guards);
        guards.shortest = guards.shortest.min(limit);
        let key = guards.armed.insert((due, terms));
        drop(guards);
        let next_look = &self.watcher.agenda.next_look;
        if due < next_look.load(SeqCst) {
            next_look.fetch_min(due, SeqCst);
            self.watcher.agenda.brought_forward.notify_all();
        }
        key
    }

    #[inline]
    pub(super) fn disarm(&self, key: usize) {
        // In a fork the lock may be held by a watcher that is not there.
        if self.watcher.is_ours() {
            lock(&self.guards).armed.remove(key);
        }
    }

    /// Notes the guards that are overdue, once each, and says when to look again.
    fn inspect(&self, now: u64, overruns: &mut Vec<Overrun>) -> u64 {
        let Guards { armed, shortest, thread } = &mut *lock(&self.guards);
        // A loop that goes on arming the same limit then never has to wake the watcher.
        let mut next = now.saturating_add(mem::replace(shortest, NEVER));
        for (_, (due, terms)) in armed {
            if *due <= now {
                *due = NEVER;
                overruns.push(Overrun { terms: *terms, name: self.name.clone(), thread: *thread });
            }
            next = next.min(*due);
        }
        next
    }
}

impl Watcher {
    fn get() -> Self {
        static WATCHER: Mutex<Option<Watcher>> = Mutex::new(None);
        let mut watcher = lock(&WATCHER);
        watcher.take_if(|watcher| !watcher.is_ours());
        watcher.get_or_insert_with(Self::start).clone()
    }

    fn start() -> Self {
        let agenda = Arc::new(Agenda {
            lanes: Mutex::default(),
            next_look: NEVER.into(),
            brought_forward: Signal::default(),
        });
        let shared = agenda.clone();
        match thread::spawn("timeout-guard", Role::Background, move || shared.run()) {
            Ok(_) => Self { agenda, generation: Generation::current() },
            Err(error) => panic!("a `TimeoutGuard` needs a thread: {}", explain(&error)),
        }
    }

    #[inline]
    fn is_ours(&self) -> bool {
        self.generation.is_current()
    }
}

impl Agenda {
    fn run(&self) -> ! {
        // Set by the first overrun. A later one can only bring it forward.
        let mut exit_at = None;
        loop {
            let (now, exit) = (clock(), exit_at.unwrap_or(NEVER));
            let next = self.next_look.load(SeqCst).min(exit);
            if now >= exit {
                exit_now(1);
            } else if now < next {
                let is_earlier = || (self.next_look.load(SeqCst) < next).then_some(());
                self.brought_forward
                    .wait(Deadline::after(Duration::from_nanos(next - now)), is_earlier);
                continue;
            }
            let overruns = self.look(now);
            if let Some(grace) = overruns.iter().map(|overrun| overrun.terms.grace).min() {
                report(overruns, Duration::from_nanos(exit - now));
                // Many programs take a second SIGINT as the order to stop tidying up.
                if exit_at.is_none() {
                    interrupt();
                }
                exit_at = Some(exit.min(clock().saturating_add(nanos(grace))));
            }
        }
    }

    fn look(&self, now: u64) -> Vec<Overrun> {
        // Reset first: a guard that is armed behind the scan then brings the time forward itself.
        self.next_look.store(NEVER, SeqCst);
        let mut overruns = Vec::new();
        for lane in lock(&self.lanes).iter() {
            self.next_look.fetch_min(lane.inspect(now, &mut overruns), SeqCst);
        }
        overruns
    }
}

impl Drop for ThreadSlot {
    fn drop(&mut self) {
        if self.0.watcher.is_ours() {
            lock(&self.0.guards).thread = None;
        }
    }
}

#[inline]
fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}
