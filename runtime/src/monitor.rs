//! The one background thread, which notices deaths, deadlines and replies that nobody waits for.
//!
//! Every worker's time limit depends on it, so it does only what is short. What may block goes
//! through [`Watch::offload`].

use crate::deadline::{Deadline, SuspensionDetector};
use crate::sync::lock;
use crate::sys::thread::{self, Role};
use crate::sys::{Generation, Notifier, ProcessLocal, Reactor};
use crate::wait::{SLEEPING, Signal};
use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

/// Something that the monitor looks after.
pub(crate) trait Watched: Send + Sync {
    /// Deals with whatever has happened, which may be nothing. It must not block.
    fn on_event(&self);

    /// Takes note that this process has not run for as long as `lost`.
    fn on_resume(&self, _lost: Duration) {}
}

/// The registration of one [`Watched`]. To *fire* it is to have the monitor call `on_event`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Watch {
    id: u64,
    generation: Generation,
}

struct Monitor {
    is_running: bool,
    /// It is made for the first process. Until then the thread sleeps on [`ALARM_MOVED`].
    reactor: Option<Arc<Reactor>>,
    /// Each with the earliest time at which it has asked to be fired.
    watched: BTreeMap<u64, (Weak<dyn Watched>, Deadline)>,
    /// An entry counts only if `watched` still has its time.
    alarms: BinaryHeap<Reverse<(Instant, u64)>>,
    suspensions: SuspensionDetector,
    /// The time that was lost to suspensions, until all that is watched has been told.
    lost: Duration,
    /// What has been offloaded and not begun, and how many threads are working through it.
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    helpers: usize,
}

/// Enough that a few slow launches hold up no other, and so few that a large group's restart needs
/// hardly more of the system's resources than the group does.
const MOST_HELPERS: usize = 4;

static ALARM_MOVED: Signal = Signal::new();

thread_local! {
    /// On the monitor's thread: when it began to deal with the present event.
    static EVENT_TIME: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Whether this is the monitor's thread, which must never wait for the monitor.
pub(crate) fn on_monitor_thread() -> bool {
    EVENT_TIME.get().is_some()
}

/// The time by which to judge a limit in [`Watched::on_event`]. Every suspension up to it has been
/// told of, which one between then and now has not.
pub(crate) fn event_time() -> Instant {
    EVENT_TIME.get().unwrap_or_else(Instant::now)
}

impl Watch {
    /// It is not fired before [`Self::start_monitor`] has succeeded once.
    pub(crate) fn new(watched: Weak<dyn Watched>) -> Self {
        // A fork counts on, so that no watch which it has inherited names one of its own.
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        with_monitor(|monitor| monitor.watched.insert(id, (watched, Deadline::Never)));
        Self { id, generation: Generation::current() }
    }

    /// Starts the monitor's thread, unless it runs already.
    pub(crate) fn start_monitor(self) -> io::Result<()> {
        with_monitor(|monitor| {
            if !monitor.is_running {
                thread::spawn("procworker", Role::Background, run)?;
                monitor.is_running = true;
            }
            Ok(())
        })
    }

    /// The means for the system to fire it.
    pub(crate) fn notifier(self) -> io::Result<Notifier> {
        Ok(Notifier { reactor: with_monitor(Monitor::reactor)?, token: self.id })
    }

    /// A waker that fires it.
    pub(crate) fn waker(self) -> Waker {
        Arc::new(self).into()
    }

    /// Fires once at `deadline`. Of several such requests only the earliest is kept.
    pub(crate) fn fire_at(self, deadline: Deadline) {
        let Deadline::At(moment) = deadline else { return };
        with_monitor(|monitor| {
            let entry = monitor.watched.get_mut(&self.id).filter(|(_, due)| deadline < *due);
            let Some((_, due)) = entry else { return };
            *due = deadline;
            monitor.look_at_clock();
            monitor.alarms.push(Reverse((moment, self.id)));
            if monitor.alarms.peek() == Some(&Reverse((moment, self.id))) {
                monitor.set_alarm();
            }
        });
    }

    pub(crate) fn fire(self) {
        self.fire_at(Deadline::now());
    }

    /// Runs `job`, which may block, on a helper thread, and then fires.
    pub(crate) fn offload(self, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        with_monitor(|monitor| {
            if monitor.helpers < MOST_HELPERS {
                match thread::spawn("procworker-job", Role::Background, run_jobs) {
                    Ok(_) => monitor.helpers += 1,
                    Err(error) if monitor.helpers == 0 => return Err(error),
                    Err(_) => {}
                }
            }
            monitor.jobs.push_back(Box::new(move || {
                job();
                self.fire();
            }));
            Ok(())
        })
    }

    pub(crate) fn cancel(self) {
        with_monitor(|monitor| monitor.watched.remove(&self.id));
    }

    /// Whether this process is a fork of the one that made the watch.
    pub(crate) fn is_inherited(self) -> bool {
        !self.generation.is_current()
    }
}

impl Wake for Watch {
    fn wake(self: Arc<Self>) {
        self.fire();
    }
}

fn with_monitor<T>(action: impl FnOnce(&mut Monitor) -> T) -> T {
    static MONITOR: ProcessLocal<Mutex<Monitor>> = ProcessLocal::new();
    action(&mut lock(MONITOR.get()))
}

impl Default for Monitor {
    fn default() -> Self {
        let (reactor, watched, alarms, lost, jobs) = Default::default();
        let suspensions = SuspensionDetector::new(Instant::now());
        Self { is_running: false, reactor, watched, alarms, suspensions, lost, jobs, helpers: 0 }
    }
}

impl Monitor {
    fn reactor(&mut self) -> io::Result<Arc<Reactor>> {
        if let Some(reactor) = &self.reactor {
            return Ok(reactor.clone());
        }
        let reactor = self.reactor.insert(Reactor::new()?.into()).clone();
        self.set_alarm();
        ALARM_MOVED.notify_all();
        Ok(reactor)
    }

    fn next_alarm(&self) -> Deadline {
        self.alarms.peek().map_or(Deadline::Never, |Reverse((moment, _))| Deadline::At(*moment))
    }

    /// Gives the time, and counts any suspension. It must be called before the alarms change.
    fn look_at_clock(&mut self) -> Instant {
        let (now, due) = (Instant::now(), self.next_alarm());
        self.lost += self.suspensions.look(now, due);
        now
    }

    fn set_alarm(&self) {
        match (&self.reactor, self.next_alarm().left()) {
            (Some(reactor), Some(delay)) => reactor.set_alarm(delay),
            (Some(_), None) => {}
            (None, _) => ALARM_MOVED.notify_all(),
        }
    }

    fn collect_due(&mut self, ids: &mut Vec<u64>) {
        let now = self.look_at_clock();
        while let Some(&Reverse((moment, id))) = self.alarms.peek() {
            let entry = self.watched.get_mut(&id).filter(|(_, due)| *due == Deadline::At(moment));
            match entry {
                Some(_) if moment > now => break,
                Some((_, due)) => {
                    *due = Deadline::Never;
                    ids.push(id);
                }
                None => {}
            }
            self.alarms.pop();
        }
        if self.reactor.is_some() {
            self.set_alarm();
        }
    }
}

fn run() {
    let (mut ids, mut reactor) = (Vec::with_capacity(64), None::<Arc<Reactor>>);
    loop {
        match &reactor {
            Some(reactor) if !reactor.wait(&mut ids) => {}
            Some(_) => with_monitor(|monitor| monitor.collect_due(&mut ids)),
            None => reactor = wait_for_alarm(&mut ids),
        }
        for id in ids.drain(..) {
            keep_time();
            let watched = with_monitor(|monitor| Some(monitor.watched.get(&id)?.0.clone()));
            watched.inspect(|watched| tell(watched, |it| it.on_event()));
        }
        keep_time();
    }
}

/// Sets the [`event_time`], and tells all that is watched of any suspension before it.
fn keep_time() {
    let (now, lost, all) = with_monitor(|monitor| {
        let (now, lost) = (monitor.look_at_clock(), std::mem::take(&mut monitor.lost));
        let all = monitor.watched.values().take_while(|_| !lost.is_zero());
        (now, lost, Vec::from_iter(all.map(|(watched, _)| watched.clone())))
    });
    EVENT_TIME.set(Some(now));
    all.iter().for_each(|watched| tell(watched, |it| it.on_resume(lost)));
}

fn tell(watched: &Weak<dyn Watched>, what: impl FnOnce(&dyn Watched)) {
    // A waker is the user's code. Its panic must not end the watch over everyone else.
    let _ = catch_unwind(AssertUnwindSafe(|| watched.upgrade().map(|it| what(&*it))));
}

/// Waits as a reactor would for its alarm alone. Gives the reactor, if there is one by now.
fn wait_for_alarm(ids: &mut Vec<u64>) -> Option<Arc<Reactor>> {
    let seen = ALARM_MOVED.subscribe(SLEEPING);
    let (reactor, alarm) = with_monitor(|monitor| {
        monitor.collect_due(ids);
        (monitor.reactor.clone(), monitor.next_alarm())
    });
    if ids.is_empty() && reactor.is_none() {
        ALARM_MOVED.sleep(seen, alarm);
    }
    reactor
}

/// A helper ends as soon as no job is left, so an idle program has none.
fn run_jobs() {
    let next = |monitor: &mut Monitor| {
        let job = monitor.jobs.pop_front();
        monitor.helpers -= usize::from(job.is_none());
        job
    };
    while let Some(job) = with_monitor(next) {
        let _ = catch_unwind(AssertUnwindSafe(job));
    }
}
