//! The one background thread, which notices deaths, deadlines and replies that nobody waits for.

use crate::deadline::Deadline;
use crate::sync::lock;
use crate::sys::poller::Poller;
use crate::sys::signal::spawn_background;
use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

/// Something that the monitor looks after.
pub(crate) trait Watched: Send + Sync {
    /// Deals with whatever has happened, which may be nothing. It must not block.
    fn attend(&self);
}

/// One [`Watched`]'s place with the monitor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Watch {
    id: u64,
    pid: u32,
}

struct Monitor {
    /// The poller, and the process whose thread waits on it. A fork needs its own.
    poller: Option<(Arc<Poller>, u32)>,
    next_id: u64,
    /// Each with the earliest time at which it has asked to be attended to.
    watched: BTreeMap<u64, (Weak<dyn Watched>, Deadline)>,
    /// An entry counts only if `watched` still has its time.
    alarms: BinaryHeap<Reverse<(Instant, u64)>>,
}

static MONITOR: Mutex<Monitor> = Mutex::new(Monitor {
    poller: None,
    next_id: 0,
    watched: BTreeMap::new(),
    alarms: BinaryHeap::new(),
});

thread_local! {
    static IS_MONITOR: Cell<bool> = const { Cell::new(false) };
}

/// Whether this is the monitor's thread, which must never wait for the monitor.
pub(crate) fn on_monitor_thread() -> bool {
    IS_MONITOR.get()
}

impl Watch {
    /// Nothing is attended to before [`Self::start`] has succeeded once.
    pub(crate) fn new(watched: Weak<dyn Watched>) -> Self {
        let (mut monitor, pid) = (lock(&MONITOR), std::process::id());
        if monitor.poller.as_ref().is_some_and(|(_, owner)| *owner != pid) {
            (monitor.poller, monitor.watched) = (None, BTreeMap::new());
            monitor.alarms.clear();
        }
        let id = monitor.next_id;
        monitor.next_id += 1;
        monitor.watched.insert(id, (watched, Deadline::Never));
        Self { id, pid }
    }

    /// Starts the monitor's thread, unless it runs already.
    pub(crate) fn start(self) -> io::Result<()> {
        lock(&MONITOR).poller().map(drop)
    }

    /// Attends each time that `fd` gets input, for as long as any process holds it open.
    pub(crate) fn add(self, fd: impl AsFd) -> io::Result<()> {
        let poller = lock(&MONITOR).poller()?;
        poller.add(fd, self.id)
    }

    /// Attends when the other end of `socket` is closed.
    pub(crate) fn add_hangup(self, socket: impl AsFd) -> io::Result<()> {
        let poller = lock(&MONITOR).poller()?;
        poller.add_hangup(socket, self.id)
    }

    /// Attends once at `deadline`, unless it does so earlier by an earlier call of this.
    pub(crate) fn at(self, deadline: Deadline) {
        let monitor = &mut *lock(&MONITOR);
        let Some((_, due)) = monitor.watched.get_mut(&self.id) else { return };
        if let Deadline::At(moment) = deadline
            && deadline < *due
        {
            *due = deadline;
            monitor.alarms.push(Reverse((moment, self.id)));
            if monitor.alarms.peek() == Some(&Reverse((moment, self.id))) {
                monitor.set_alarm();
            }
        }
    }

    /// Attends as soon as possible.
    pub(crate) fn now(self) {
        self.at(Deadline::now());
    }

    pub(crate) fn cancel(self) {
        lock(&MONITOR).watched.remove(&self.id);
    }

    /// Whether this process is a fork of the one that made the watch.
    pub(crate) fn is_inherited(self) -> bool {
        self.pid != std::process::id()
    }
}

impl Monitor {
    fn poller(&mut self) -> io::Result<Arc<Poller>> {
        if let Some((poller, _)) = &self.poller {
            return Ok(poller.clone());
        }
        let poller = Arc::new(Poller::new()?);
        let shared = poller.clone();
        spawn_background("procworker", move || run(&shared))?;
        self.poller = Some((poller.clone(), std::process::id()));
        Ok(poller)
    }

    fn set_alarm(&self) {
        if let (Some((poller, _)), Some(Reverse((moment, _)))) = (&self.poller, self.alarms.peek())
        {
            poller.set_alarm(moment.saturating_duration_since(Instant::now()));
        }
    }

    fn collect_due(&mut self, ids: &mut Vec<u64>) {
        let now = Instant::now();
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
        self.set_alarm();
    }
}

fn run(poller: &Poller) -> ! {
    IS_MONITOR.set(true);
    let mut ids = Vec::with_capacity(64);
    loop {
        if poller.wait(&mut ids) {
            lock(&MONITOR).collect_due(&mut ids);
        }
        for id in ids.drain(..) {
            let watched =
                lock(&MONITOR).watched.get(&id).and_then(|(watched, _)| watched.upgrade());
            // A waker is the user's code. Its panic must not end the watch over everyone else.
            let _ = catch_unwind(AssertUnwindSafe(|| watched.inspect(|watched| watched.attend())));
        }
    }
}
