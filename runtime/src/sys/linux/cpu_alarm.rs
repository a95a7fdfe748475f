//! Tells when another process has run, at no cost while it does not.
//!
//! It is a timer on that process's CPU clock. Such a timer can only send a signal, so one thread waits
//! for the signals of all. They are aimed at that thread, and need no handler.

use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::sys::unix::thread::{self, Role};
use nix::libc::{self, c_int};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::{Pid, gettid};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::task::Waker;
use std::time::Duration;
use std::{mem, ptr};

/// Wakes a waker once, unless it is dropped first. The kernel looks at the clock only at its ticks,
/// and may put that off until the process has returned from a system call.
#[derive(Debug)]
pub(crate) struct CpuAlarm {
    /// The kernel's number for the timer.
    timer: c_int,
    /// The value that the timer's signal carries. Unlike the kernel's number, it is never used again.
    id: usize,
}

#[derive(Default)]
struct Alarms {
    listener: Listener,
    wakers: BTreeMap<usize, Waker>,
    last_id: usize,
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

/// The listener would also take a signal that was sent to the whole process. Linux never sends this one,
/// which is for a coprocessor that no machine has.
const SIGNAL: Signal = Signal::SIGSTKFLT;

impl CpuAlarm {
    /// For how long all threads of the process have run.
    pub(crate) fn time_of(pid: u32) -> Option<Duration> {
        let clock = clock_getcpuclockid(Pid::from_raw(pid.cast_signed())).ok()?;
        clock.now().ok().map(Duration::from)
    }

    /// Has `waker` woken once the process has run for longer than `time`. `None` if no alarm can be set
    /// now. It does not block.
    pub(crate) fn past(pid: u32, time: Duration, waker: &Waker) -> Option<Self> {
        let clock = clock_getcpuclockid(Pid::from_raw(pid.cast_signed())).ok()?;
        let mut alarms = lock(ALARMS.get());
        let listener = alarms.listener()?;
        alarms.last_id += 1;
        let id = alarms.last_id;
        let timer = create_timer(clock, listener, id)?;
        alarms.wakers.insert(id, waker.clone());
        drop(alarms);
        let alarm = Self { timer, id };
        alarm.set(time + Duration::from_nanos(1)).then_some(alarm)
    }

    fn set(&self, moment: Duration) -> bool {
        let once = libc::itimerspec {
            it_interval: *TimeSpec::new(0, 0).as_ref(),
            it_value: *TimeSpec::from_duration(moment).as_ref(),
        };
        let old = ptr::null_mut::<libc::itimerspec>();
        // SAFETY: the call reads one `itimerspec`.
        unsafe {
            libc::syscall(libc::SYS_timer_settime, self.timer, libc::TIMER_ABSTIME, &once, old) == 0
        }
    }
}

impl Drop for CpuAlarm {
    fn drop(&mut self) {
        // SAFETY: the call takes an integer.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.timer) };
        lock(ALARMS.get()).wakers.remove(&self.id);
    }
}

impl Alarms {
    /// Gives the listener's id, and starts that thread if there is none. `None` until it waits for signals.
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
            let mut info: libc::siginfo_t = mem::zeroed();
            libc::sigwaitinfo(signals.as_ref(), &mut info);
            info.si_value().sival_ptr.addr()
        };
        let waker = lock(ALARMS.get()).wakers.remove(&id);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

// Not through nix, which cannot aim a timer at a thread on musl.
fn create_timer(clock: ClockId, thread: Pid, id: usize) -> Option<c_int> {
    let mut timer: c_int = 0;
    // SAFETY: zeroes are a valid `sigevent`. The call reads that, and writes one integer.
    let code = unsafe {
        let mut event: libc::sigevent = mem::zeroed();
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_notify_thread_id = thread.as_raw();
        event.sigev_signo = SIGNAL as c_int;
        event.sigev_value.sival_ptr = ptr::without_provenance_mut(id);
        libc::syscall(libc::SYS_timer_create, clock.as_raw(), &event, &mut timer)
    };
    (code == 0).then_some(timer)
}
