//! How long to keep looking before going to sleep.
//!
//! Spinning is fastest when the other side has a core to itself, and useless when it has not.
//! Yielding is fastest when workers outnumber cores, and ruinous when another program takes the
//! core for a whole time slice. So a wait spins, then yields, then sleeps, and each of the first
//! two is left out for a while after it has gone badly.
//!
//! Where waking a process takes longer than the yielding lasts, as on a busy hypervisor, one sleep
//! leads to the next: each side falls asleep while the other is still waking up. So after a row of
//! short sleeps, one wait yields for long enough to find the other side awake.

use crate::sys::clock;
use std::cell::Cell;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// How far one wait has got.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SpinPolicy(Stage);

#[derive(Clone, Copy, Debug)]
enum Stage {
    Fresh,
    Spinning { looks: u32, until: Option<u64>, last_skips: u8 },
    Yielding { now: u64, until: u64, yields: u32 },
    Spent,
}

// Times are in nanoseconds.
const SPIN: u64 = 2_000;
const YIELD: u64 = 50_000;
/// Where workers outnumber cores, one yield outlasts [`YIELD`] though it costs almost nothing.
const FEWEST_YIELDS: u32 = 64;
/// A yield that takes this long has *stalled*: it has lost the core to real work.
const STALL: u64 = 1_000_000;
/// Among hundreds of busy workers a yield takes that long anyway, since each has a turn of up to this.
const TURN: u64 = 25_000;
/// About what a wait saves by not sleeping. A stall that the waits since the last one have paid for in
/// this way is forgiven: under a CPU quota it would have come with or without a yield.
const SAVING: u64 = 10_000;
/// After a stall nobody yields for this many times its length, which bounds the time lost to
/// stalls. A lone stall, as when another worker starts, gets the smaller factor.
const COOLDOWN_FACTOR: u64 = 30;
const LONE_COOLDOWN_FACTOR: u64 = 2;
const LONGEST_COOLDOWN: u64 = 1_000_000_000;
/// After this many sleeps in a row, each begun within [`LONG_YIELD`] of the last, a wait yields that long.
const NAPS_IN_A_ROW: u8 = 16;
const LONG_YIELD: u64 = 1_000_000;
/// Looks between two readings of the clock while spinning.
const STRIDE: u32 = 16;
/// The most waits that go without spinning after a spin has failed.
const MOST_SKIPS: u8 = 63;

/// Nobody in this process yields before this time.
static YIELD_COOLDOWN: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// How many more waits skip spinning, and how many did after the last failure.
    static SKIPS: Cell<(u8, u8)> = const { Cell::new((0, 0)) };
    /// How many waits there have been since the last stall or cooldown.
    static WAITS: Cell<u64> = const { Cell::new(0) };
    /// How many idle workers this thread has given a call since its last wait, and the *crowd*: how many
    /// it gave one before that. A worker's thread has the crowd of its caller.
    static CROWD: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
    /// How many such sleeps there have been in a row, and when the last began.
    static NAPS: Cell<(u8, u64)> = const { Cell::new((0, 0)) };
}

impl SpinPolicy {
    pub(crate) const ADAPTIVE: Self = Self(Stage::Fresh);
    /// For what is known to take long: straight to sleep.
    pub(crate) const NEVER: Self = Self(Stage::Spent);

    /// For what takes longer than a spin, and may need this core.
    pub(crate) fn yielding() -> Self {
        note_wait();
        Self(Stage::yielding(clock()))
    }

    /// Lets a moment pass before the next look. False when it is time to sleep instead.
    #[inline]
    pub(super) fn pause(&mut self, may_yield: impl FnOnce() -> bool) -> bool {
        self.spin(|_| SPIN) || (may_yield() && self.yield_core())
    }

    /// As [`Self::pause`], for a future, which must not give up its executor's core.
    ///
    /// Since it cannot go on to yielding, it spins for that long too in two cases. After skipped
    /// spins the worker is asleep, and needs the time to wake. And in a long loop of quick calls
    /// (`is_hot`), one preemption of the worker should not send the next calls through the monitor.
    #[inline]
    pub(super) fn pause_in_poll(&mut self, is_hot: bool) -> bool {
        self.spin(|is_retry| if is_retry || is_hot { YIELD } else { SPIN })
    }

    /// False once spinning is over. `length` is told whether the spin before this one failed.
    #[inline]
    fn spin(&mut self, length: impl Fn(bool) -> u64) -> bool {
        match &mut self.0 {
            Stage::Spinning { looks, .. } if *looks + 1 < STRIDE => {
                *looks += 1;
                std::hint::spin_loop();
            }
            stage => *stage = stage.after_stride(length),
        }
        self.is_spinning()
    }

    #[inline]
    pub(super) fn is_spinning(&self) -> bool {
        matches!(self.0, Stage::Spinning { .. })
    }

    fn yield_core(&mut self) -> bool {
        let Stage::Yielding { now: before, until, yields } = self.0 else { return false };
        let is_used_up = before >= until && yields >= FEWEST_YIELDS;
        if is_used_up || before < YIELD_COOLDOWN.load(Relaxed) {
            if is_used_up {
                note_nap(before);
            } else {
                WAITS.set(0);
            }
            self.0 = Stage::Spent;
            return false;
        }
        std::thread::yield_now();
        let now = clock();
        if now - before > STALL {
            on_long_yield(before, now);
        }
        self.0 = Stage::Yielding { now, until, yields: yields + 1 };
        true
    }
}

impl Stage {
    fn yielding(now: u64) -> Self {
        Self::Yielding { now, until: now + yield_length(), yields: 0 }
    }

    fn after_stride(self, length: impl Fn(bool) -> u64) -> Self {
        if let Self::Fresh = self {
            note_wait();
        }
        match self {
            Self::Fresh => match SKIPS.get() {
                (0, last_skips) => {
                    // The spin counts as a success until it fails.
                    SKIPS.set((0, 0));
                    Self::Spinning { looks: 0, until: None, last_skips }
                }
                (left, last_skips) => {
                    SKIPS.set((left - 1, last_skips));
                    Self::yielding(clock())
                }
            },
            Self::Spinning { until, last_skips, .. } => {
                let now = clock();
                let until = until.unwrap_or(now + length(last_skips > 0));
                if now < until {
                    return Self::Spinning { looks: 0, until: Some(until), last_skips };
                }
                let skips = (last_skips * 2 + 1).min(MOST_SKIPS);
                SKIPS.set((skips, skips));
                Self::yielding(now)
            }
            Self::Yielding { .. } | Self::Spent => self,
        }
    }
}

#[inline]
fn note_wait() {
    WAITS.set(WAITS.get() + 1);
    if let (called @ 1.., _) = CROWD.get() {
        CROWD.set((0, called));
    }
}

/// `now` may be older than the last, since a look can hold a wait of its own.
fn note_nap(now: u64) {
    let (count, last) = NAPS.get();
    NAPS.set((
        if now.saturating_sub(last) < LONG_YIELD { count.saturating_add(1) } else { 0 },
        now,
    ));
}

/// For how long the wait that is beginning may yield.
fn yield_length() -> u64 {
    match NAPS.get() {
        (NAPS_IN_A_ROW.., last) => {
            NAPS.set((0, last));
            LONG_YIELD
        }
        _ => YIELD,
    }
}

#[cold]
fn on_long_yield(stall_began: u64, now: u64) {
    let stall = now - stall_began;
    if stall <= u64::from(CROWD.get().1) * TURN || stall <= WAITS.take() * SAVING {
        return;
    }
    let recurs = stall_began < YIELD_COOLDOWN.load(Relaxed) + 4 * stall;
    let factor = if recurs { COOLDOWN_FACTOR } else { LONE_COOLDOWN_FACTOR };
    YIELD_COOLDOWN.fetch_max(now + (stall * factor).min(LONGEST_COOLDOWN), Relaxed);
}

/// Takes note that this thread has given an idle worker a call.
#[inline]
pub(crate) fn join_crowd() {
    let (called, crowd) = CROWD.get();
    CROWD.set((called.wrapping_add(1), crowd));
}

/// Tells a worker through `shared` how many others are likely to be busy beside it.
pub(crate) fn publish_crowd(shared: &AtomicU32) {
    shared.store(CROWD.get().1, Relaxed);
}

/// In a worker: takes note of what its caller has published.
pub(crate) fn read_crowd(shared: &AtomicU32) {
    CROWD.set((0, shared.load(Relaxed)));
}

/// Trades cooldowns with another process through `shared`, so that one stall warns a whole group.
pub(crate) fn share_yield_cooldown(shared: &AtomicU64) {
    let (ours, theirs) = (YIELD_COOLDOWN.load(Relaxed), shared.load(Relaxed));
    if theirs > ours && theirs <= clock() + LONGEST_COOLDOWN {
        YIELD_COOLDOWN.fetch_max(theirs, Relaxed);
    } else if theirs != ours {
        shared.store(ours, Relaxed);
    }
}

#[test]
fn only_a_row_of_short_sleeps_leads_to_one_long_yield() {
    let long_ones = |gap: u64| {
        NAPS.set((0, 0));
        let is_long = |wait: &u64| {
            note_nap(wait * gap);
            yield_length() == LONG_YIELD
        };
        Vec::from_iter((1..=40).filter(is_long))
    };
    assert_eq!((long_ones(200_000), long_ones(2 * LONG_YIELD)), (vec![16, 32], vec![]));
    [2, 1].into_iter().for_each(note_nap);
    assert_eq!(NAPS.get().1, 1);
}
