//! Keeps a worker's `memory_limit` from the parent, by looking at what the worker uses.
//!
//! The kernel's own limits count address space, and allocators and threads reserve far more of that
//! than they use. So the monitor measures the worker, each time before it could have used up the
//! room that it had left.
//!
//! No process grows without running. So once a worker rests, the looks stop until its CPU time
//! moves or it is sent a request. Requests count because the kernel may tell of CPU time only after
//! a system call, and one such call can fill gigabytes. A worker in a sandbox could wake itself for
//! such a call, so the looks at it never stop.

use crate::deadline::Deadline;
use crate::sys::{self, Confinement, CpuAlarm, Footprint};
use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

/// The limit of one worker. It holds for the worker, and for each process below it on its own.
pub(super) struct MemoryLimit {
    most: u64,
    worker: u32,
    pub(super) counts_descendants: bool,
    /// The worker's sandbox, if it has one. Its memory files then count too.
    pub(super) confinement: Option<Arc<Confinement>>,
    footprint: Footprint,
    /// Is woken when a process that was resting runs.
    waker: Waker,
    launched: Instant,
    state: State,
    /// Each process, with its CPU time at the last look.
    cpu_times: Vec<(u32, Option<Duration>)>,
    /// When that list last changed.
    last_ran: Instant,
}

enum State {
    /// Until it has loaded the program, a process can show the memory of its parent.
    Loading,
    Running {
        next_look: Instant,
    },
    Resting {
        _alarms: Vec<CpuAlarm>,
    },
    /// The worker is past its limit, and is to give its stack and die. It is killed at `until`, or
    /// if it grows past `most`.
    Tracing {
        until: Instant,
        most: u64,
    },
    Killed,
}

/// What the link has to do after [`MemoryLimit::check`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Nothing,
    /// The worker rests. Check again when it is sent a request.
    AwaitRequest,
    TraceAndDie,
    Kill,
}

/// About as many bytes as one core can fill in a second, with huge pages.
const FASTEST_GROWTH: f64 = 8e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// How long a worker may take to load, and how long it must not have run to count as resting.
const SETTLING: Duration = Duration::from_secs(1);
/// How long a worker past its limit gets for its stack, and how much more it may take meanwhile.
const TRACE_TIME: Duration = Duration::from_millis(500);
const TRACE_ROOM: u64 = 32 << 20;

impl MemoryLimit {
    pub(super) fn new(most: u64, worker: u32, waker: Waker) -> io::Result<Self> {
        let now = Instant::now();
        Ok(Self {
            most,
            worker,
            counts_descendants: true,
            confinement: None,
            footprint: Footprint::of(worker)?,
            waker,
            launched: now,
            state: State::Loading,
            cpu_times: Vec::new(),
            last_ran: now,
        })
    }

    /// Takes note that the worker has loaded, whatever that says of itself.
    pub(super) fn begin(&mut self) {
        if let State::Loading = self.state {
            self.state = State::Running { next_look: Instant::now() + SHORTEST_PAUSE };
        }
    }

    pub(super) fn is_exceeded(&self) -> bool {
        matches!(self.state, State::Tracing { .. } | State::Killed)
    }

    /// When [`Self::check`] has to be called next, unless the waker is woken first.
    pub(super) fn due(&self) -> Deadline {
        match self.state {
            State::Loading | State::Tracing { .. } => Deadline::after(SHORTEST_PAUSE),
            State::Running { next_look } => Deadline::At(next_look),
            State::Resting { .. } | State::Killed => Deadline::Never,
        }
    }

    /// Looks at the worker, if it is time. `has_begun` says whether it has begun its constructor.
    pub(super) fn check(&mut self, has_begun: bool) -> Action {
        let now = Instant::now();
        match self.state {
            State::Loading if !has_begun && now < self.launched + SETTLING => Action::Nothing,
            State::Running { next_look } if now < next_look => Action::Nothing,
            State::Loading | State::Running { .. } => self.look(now),
            State::Resting { .. } => {
                // The worker may have been sent a request and not have run yet, so its rest begins
                // anew.
                self.last_ran = now;
                self.look(now)
            }
            State::Tracing { until, most } => {
                if now < until && self.measure(now) <= most {
                    return Action::Nothing;
                }
                self.state = State::Killed;
                Action::Kill
            }
            State::Killed => Action::Nothing,
        }
    }

    fn look(&mut self, now: Instant) -> Action {
        let (used, least_pause) = sys::paced(|| self.measure(now));
        let Some(room) = self.most.checked_sub(used) else {
            self.state = State::Tracing { until: now + TRACE_TIME, most: used + TRACE_ROOM };
            return Action::TraceAndDie;
        };
        if let Some(alarms) = self.alarms_for_rest(now) {
            self.state = State::Resting { _alarms: alarms };
            return Action::AwaitRequest;
        }
        let time_to_fill = Duration::from_secs_f64(room as f64 / FASTEST_GROWTH);
        let pause = time_to_fill.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(least_pause);
        self.state = State::Running { next_look: now + pause };
        Action::Nothing
    }

    /// Gives the bytes that the largest of the processes uses, and notes whether any has run.
    fn measure(&mut self, now: Instant) -> u64 {
        let mut descendants =
            if self.counts_descendants { sys::descendants(self.worker) } else { Vec::new() };
        descendants.retain(|pid| !Confinement::is_kept(*pid));
        // The CPU times are read before the sizes. So any growth that the sizes miss moves a CPU
        // time, and sets off an alarm.
        let with_time = |pid: &u32| (*pid, CpuAlarm::time_of(*pid));
        let cpu_times = Vec::from_iter([self.worker].iter().chain(&descendants).map(with_time));
        if cpu_times != self.cpu_times {
            self.cpu_times = cpu_times;
            self.last_ran = now;
        }
        let others = descendants.into_iter().filter_map(|pid| Footprint::of(pid).ok());
        let sizes = others.map(|footprint| footprint.bytes(self.most));
        let in_files = self.confinement.as_deref().map_or(0, Confinement::memory_in_files);
        let own = self.footprint.bytes(self.most) + in_files;
        own.max(sizes.max().unwrap_or(0))
    }

    /// Sets an alarm on each process's CPU time, so that the looks can stop. `None` if they must go
    /// on: a process has run lately, the worker is confined, or the system has no such alarm.
    fn alarms_for_rest(&self, now: Instant) -> Option<Vec<CpuAlarm>> {
        if now < self.last_ran + SETTLING || self.confinement.is_some() {
            return None;
        }
        let set = |&(pid, time): &(u32, Option<Duration>)| CpuAlarm::past(pid, time?, &self.waker);
        self.cpu_times.iter().map(set).collect()
    }
}
