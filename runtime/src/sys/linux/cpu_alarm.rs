//! Tells when another process has run, at no cost while it does not.
//!
//! It is a timer on that process's CPU clock. Such a timer can only send a signal, so one thread waits
//! for the signals of all. They are aimed at that thread, and need no handler.

use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::sys::unix::thread::{self, Role};
use nix::libc;
use nix::sys::signal::{SigEvent, SigSet, SigevNotify, Signal};
use nix::sys::time::TimeSpec;
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::clock_getcpuclockid;
use nix::unistd::{Pid, gettid};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::task::Waker;
use std::time::Duration;

/// Wakes a waker once, unless it is dropped first. The kernel looks at the clock only at its ticks,
/// and may put that off until the process has returned from a system call.
#[derive(Debug)]
pub(crate) struct CpuAlarm {
    _timer: Timer,
    id: isize,
}

// SAFETY: a timer belongs to the whole process. The pointer in it is only its name.
unsafe impl Send for CpuAlarm {}

#[derive(Default)]
struct Alarms {
    listener: Listener,
    wakers: BTreeMap<isize, Waker>,
    last_id: isize,
}

/// The thread that takes the signals.
#[derive(Clone, Copy, Default)]
enum Listener {
    #[default]
    Absent,
    Starting,
    Waiting(Pid),
}

static ALARMS: ProcessLocal<Mutex<Alarms>> = ProcessLocal::new();

/// The listener would also take one that was sent to the whole process. Linux never sends this one,
/// which is for a coprocessor that no machine has.
const SIGNAL: Signal = Signal::SIGSTKFLT;

impl CpuAlarm {
    /// For how long all threads of the process have run.
    pub(crate) fn time_of(pid: u32) -> Option<Duration> {
        let clock = clock_getcpuclockid(Pid::from_raw(pid.cast_signed())).ok()?;
        clock.now().ok().map(Duration::from)
    }

    /// Has `waker` woken once the process has run for longer than `time`. `None` if that cannot be had
    /// now. It does not block.
    pub(crate) fn past(pid: u32, time: Duration, waker: &Waker) -> Option<Self> {
        let clock = clock_getcpuclockid(Pid::from_raw(pid.cast_signed())).ok()?;
        let mut alarms = lock(ALARMS.get());
        let thread_id = alarms.listener()?.as_raw();
        alarms.last_id += 1;
        let id = alarms.last_id;
        let notify = SigevNotify::SigevThreadId { signal: SIGNAL, thread_id, si_value: id };
        let mut timer = Timer::new(clock, SigEvent::new(notify)).ok()?;
        let moment = Expiration::OneShot(TimeSpec::from_duration(time + Duration::from_nanos(1)));
        timer.set(moment, TimerSetTimeFlags::TFD_TIMER_ABSTIME).ok()?;
        alarms.wakers.insert(id, waker.clone());
        Some(Self { _timer: timer, id })
    }
}

impl Drop for CpuAlarm {
    fn drop(&mut self) {
        lock(ALARMS.get()).wakers.remove(&self.id);
    }
}

impl Alarms {
    /// Starts the thread if there is none. `None` until it waits.
    fn listener(&mut self) -> Option<Pid> {
        match self.listener {
            Listener::Waiting(thread) => return Some(thread),
            Listener::Starting => {}
            Listener::Absent => {
                thread::spawn("procworker-alarm", Role::Background, listen).ok()?;
                self.listener = Listener::Starting;
            }
        }
        None
    }
}

fn listen() {
    lock(ALARMS.get()).listener = Listener::Waiting(gettid());
    let signals = SigSet::from(SIGNAL);
    loop {
        // SAFETY: zeroes are a valid `siginfo_t` for the call to fill in. Any value is an integer.
        let id = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::sigwaitinfo(signals.as_ref(), &mut info);
            info.si_value().sival_ptr.addr().cast_signed()
        };
        let waker = lock(ALARMS.get()).wakers.remove(&id);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
