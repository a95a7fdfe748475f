//! The one background thread, which notices deaths, deadlines and replies that nobody waits for.
//!
//! Every worker's time limit depends on it, so it does only what is short. What may block goes
//! to the [helpers](crate::helpers).

use crate::deadline::{Deadline, SuspensionDetector};
use crate::sync::lock;
use crate::sys::thread::{self, Role};
use crate::sys::{Generation, Notifier, ProcessLocal, Reactor};
use crate::wait::{SLEEPING, Signal};
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::mem;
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
    /// The reactor is made for the first worker process. Until then the thread sleeps on
    /// [`ALARM_MOVED`].
    reactor: Option<Arc<Reactor>>,
    watched: BTreeMap<u64, Entry>,
    /// The time and the id of each entry that has an alarm. An alarm that is cancelled or moved
    /// leaves nothing behind.
    alarms: BTreeSet<(Instant, u64)>,
    suspensions: SuspensionDetector,
    /// The time that was lost to suspensions, until every entry has been told of it.
    lost: Duration,
}

/// What the monitor knows of one [`Watch`].
struct Entry {
    watched: Weak<dyn Watched>,
    /// The earliest time at which it has asked to be fired.
    alarm: Option<Instant>,
    /// For a [paced](Watch::pace) entry, the time by which it will have rested for as long as it
    /// has been served.
    rested: Option<Instant>,
}

/// How much rest a paced watch may owe before it is made to take any.
const BURST: Duration = Duration::from_millis(2);
/// The longest that it is made to rest.
const LONGEST_REST: Duration = Duration::from_millis(20);

/// How often the monitor comes by itself, for events that are too frequent to wake it each.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(1);

static ALARM_MOVED: Signal = Signal::new();

thread_local! {
    /// On the monitor's thread: when it began to deal with the present event.
    static EVENT_TIME: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Whether this is the monitor's thread, which must never wait for the monitor.
pub(crate) fn on_monitor_thread() -> bool {
    EVENT_TIME.get().is_some()
}

/// The time by which to judge a limit in [`Watched::on_event`]. All that is watched has been told
/// of every suspension up to that time, but not of one that has come since.
pub(crate) fn event_time() -> Instant {
    EVENT_TIME.get().unwrap_or_else(Instant::now)
}

impl Watch {
    /// Registers `watched`. It is not fired before [`Self::start_monitor`] has succeeded once.
    pub(crate) fn new(watched: Weak<dyn Watched>) -> Self {
        // A fork goes on from its parent's count, so that no inherited watch has the id of one of
        // its own.
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        with_monitor(|monitor| monitor.add(id, watched));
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

    /// What the system needs in order to fire this watch when a descriptor is ready or a process
    /// ends.
    pub(crate) fn notifier(self) -> io::Result<Notifier> {
        Ok(Notifier { reactor: with_monitor(Monitor::reactor)?, token: self.id })
    }

    /// A waker that fires this watch.
    pub(crate) fn waker(self) -> Waker {
        Arc::new(self).into()
    }

    /// Fires once at `deadline`. Of several such requests only the earliest is kept.
    pub(crate) fn fire_at(self, deadline: Deadline) {
        if let Deadline::At(moment) = deadline {
            with_monitor(|monitor| monitor.advance_alarm(self.id, moment));
        }
    }

    pub(crate) fn fire(self) {
        self.fire_at(Deadline::now());
    }

    /// Has this watch rest for about as long as it is served, however often it is fired. Other
    /// threads then get the locks that it takes.
    pub(crate) fn pace(self) {
        with_monitor(|monitor| {
            if let Some(entry) = monitor.watched.get_mut(&self.id) {
                entry.rested = Some(Instant::now());
            }
        });
    }

    pub(crate) fn cancel(self) {
        with_monitor(|monitor| monitor.remove(self.id));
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
        Self {
            is_running: false,
            reactor: None,
            watched: BTreeMap::new(),
            alarms: BTreeSet::new(),
            suspensions: SuspensionDetector::new(Instant::now()),
            lost: Duration::ZERO,
        }
    }
}

impl Monitor {
    fn add(&mut self, id: u64, watched: Weak<dyn Watched>) {
        self.watched.insert(id, Entry { watched, alarm: None, rested: None });
    }

    /// Removes an entry. The timer stays as it is, and may wake the monitor once for nothing.
    fn remove(&mut self, id: u64) {
        let Some(entry) = self.watched.remove(&id) else { return };
        if let Some(moment) = entry.alarm {
            self.look_at_clock();
            self.alarms.remove(&(moment, id));
        }
    }

    /// Moves the alarm of `id` to `moment`, unless it has an earlier one.
    fn advance_alarm(&mut self, id: u64, moment: Instant) {
        let Some(entry) = self.watched.get_mut(&id) else { return };
        if entry.alarm.is_some_and(|alarm| alarm <= moment) {
            return;
        }
        let superseded = entry.alarm.replace(moment);
        self.look_at_clock();
        if let Some(superseded) = superseded {
            self.alarms.remove(&(superseded, id));
        }
        self.alarms.insert((moment, id));
        if self.alarms.first() == Some(&(moment, id)) {
            self.set_timer();
        }
    }

    /// Gives the object to tell of an event for `id`. If that has to rest, this gives `None` and
    /// sets an alarm for the end of the rest.
    fn begin_turn(&mut self, id: u64, now: Instant) -> Option<Weak<dyn Watched>> {
        let entry = self.watched.get(&id)?;
        let Some(rested) = entry.rested.filter(|rested| *rested > now + BURST) else {
            return Some(entry.watched.clone());
        };
        self.advance_alarm(id, rested);
        None
    }

    /// Has a paced entry owe as much rest as its turn, which `began` then, has taken.
    fn end_turn(&mut self, id: u64, began: Instant) {
        if let Some(rested) = self.watched.get_mut(&id).and_then(|entry| entry.rested.as_mut()) {
            let now = Instant::now();
            *rested = ((*rested).max(began) + 2 * (now - began)).min(now + LONGEST_REST);
        }
    }

    fn reactor(&mut self) -> io::Result<Arc<Reactor>> {
        if let Some(reactor) = &self.reactor {
            return Ok(reactor.clone());
        }
        let reactor = self.reactor.insert(Reactor::new()?.into()).clone();
        self.set_timer();
        ALARM_MOVED.notify_all();
        Ok(reactor)
    }

    fn next_alarm(&self) -> Deadline {
        self.alarms.first().map_or(Deadline::Never, |&(moment, _)| Deadline::At(moment))
    }

    /// Gives the time, and counts any suspension. It must be called before the alarms change, since
    /// lateness is judged by the earliest of them.
    fn look_at_clock(&mut self) -> Instant {
        let now = Instant::now();
        let due = self.next_alarm();
        self.lost += self.suspensions.look(now, due);
        now
    }

    /// Has the monitor's thread woken at the next alarm.
    fn set_timer(&self) {
        let Some(reactor) = &self.reactor else {
            ALARM_MOVED.notify_all();
            return;
        };
        if let Some(delay) = self.next_alarm().left() {
            reactor.set_alarm(delay);
        }
    }

    /// Adds the ids whose alarms have come to `ids`, and clears those alarms.
    fn collect_due(&mut self, ids: &mut Vec<u64>) {
        let now = self.look_at_clock();
        while let Some(&(moment, id)) = self.alarms.first()
            && moment <= now
        {
            self.alarms.pop_first();
            if let Some(entry) = self.watched.get_mut(&id) {
                entry.alarm = None;
            }
            ids.push(id);
        }
        if self.reactor.is_some() {
            self.set_timer();
        }
    }
}

/// The monitor's thread.
fn run() {
    let mut ids = Vec::with_capacity(64);
    let mut reactor: Option<Arc<Reactor>> = None;
    loop {
        if let Some(reactor) = &reactor {
            let is_alarm_due = reactor.wait(&mut ids);
            if is_alarm_due {
                with_monitor(|monitor| monitor.collect_due(&mut ids));
            }
        } else {
            reactor = wait_for_alarm(&mut ids);
        }
        for id in ids.drain(..) {
            keep_time();
            let began = event_time();
            if let Some(watched) = with_monitor(|monitor| monitor.begin_turn(id, began)) {
                tell(&watched, |watched| watched.on_event());
                with_monitor(|monitor| monitor.end_turn(id, began));
            }
        }
        keep_time();
    }
}

/// Sets the [`event_time`], and tells all that is watched of any suspension before it.
fn keep_time() {
    let mut to_tell = Vec::new();
    let lost = with_monitor(|monitor| {
        EVENT_TIME.set(Some(monitor.look_at_clock()));
        if !monitor.lost.is_zero() {
            to_tell.extend(monitor.watched.values().map(|entry| entry.watched.clone()));
        }
        mem::take(&mut monitor.lost)
    });
    for watched in &to_tell {
        tell(watched, |watched| watched.on_resume(lost));
    }
}

fn tell(watched: &Weak<dyn Watched>, what: impl FnOnce(&dyn Watched)) {
    // A waker is the user's code. Its panic must not end the watch over everyone else.
    let _ = catch_unwind(AssertUnwindSafe(|| {
        if let Some(watched) = watched.upgrade() {
            what(&*watched);
        }
    }));
}

/// Waits as a reactor would for its alarm alone. Gives the reactor, if there is one by now.
fn wait_for_alarm(ids: &mut Vec<u64>) -> Option<Arc<Reactor>> {
    let seen = ALARM_MOVED.subscribe(SLEEPING);
    let mut reactor = None;
    let alarm = with_monitor(|monitor| {
        monitor.collect_due(ids);
        reactor = monitor.reactor.clone();
        monitor.next_alarm()
    });
    if ids.is_empty() && reactor.is_none() {
        ALARM_MOVED.sleep(seen, alarm);
    }
    reactor
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    struct Nothing;

    impl Watched for Nothing {
        fn on_event(&self) {}
    }

    /// A monitor with no thread, which watches the ids below `count`.
    fn monitor_of(count: u64) -> Monitor {
        let mut monitor = Monitor::default();
        for id in 0..count {
            monitor.add(id, Weak::<Nothing>::new());
        }
        monitor
    }

    #[test]
    fn a_cancelled_alarm_is_gone_at_once_even_behind_an_earlier_one() {
        let mut monitor = monitor_of(1000);
        let soon = Instant::now() + HOUR;
        monitor.advance_alarm(0, soon);
        for id in 1..1000 {
            monitor.advance_alarm(id, soon + HOUR);
            monitor.remove(id);
        }
        assert_eq!(monitor.alarms, BTreeSet::from([(soon, 0)]));
    }

    #[test]
    fn a_paced_watch_rests_after_a_long_turn_and_is_told_afterwards() {
        let mut monitor = monitor_of(2);
        let began = Instant::now() - 5 * BURST;
        monitor.watched.get_mut(&0).unwrap().rested = Some(began);
        for id in 0..2 {
            monitor.end_turn(id, began);
        }
        assert!(monitor.begin_turn(1, began).is_some());
        assert!(monitor.begin_turn(0, began).is_none());
        let &(due, id) = monitor.alarms.first().unwrap();
        assert!(id == 0 && monitor.begin_turn(0, due).is_some());
    }

    #[test]
    fn a_watch_has_only_its_earliest_alarm() {
        let mut monitor = monitor_of(1);
        let now = Instant::now();
        for hours in [3, 2, 1, 4] {
            monitor.advance_alarm(0, now + hours * HOUR);
        }
        assert_eq!(monitor.alarms, BTreeSet::from([(now + HOUR, 0)]));
    }

    #[test]
    fn an_alarm_fires_once_and_makes_room_for_a_later_one() {
        let mut monitor = monitor_of(2);
        let now = Instant::now();
        monitor.advance_alarm(0, now + HOUR);
        monitor.advance_alarm(1, now);
        let mut fired = Vec::new();
        monitor.collect_due(&mut fired);
        monitor.advance_alarm(1, now + HOUR);
        monitor.collect_due(&mut fired);
        assert_eq!(fired, [1]);
        assert_eq!(monitor.alarms, BTreeSet::from([(now + HOUR, 0), (now + HOUR, 1)]));
    }
}
