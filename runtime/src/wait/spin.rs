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
pub(crate) struct SpinPolicy {
    stage: Stage,
    /// How many more looks the spin makes before it reads the clock. Zero in every other stage.
    looks_left: u32,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Fresh,
    /// Most spins end within their first stride, so `until` is not set before that is over.
    Spinning {
        until: Option<u64>,
        last_skips: u8,
    },
    Yielding {
        now: u64,
        until: u64,
        yields: u32,
    },
    Spent,
}

// Times are in nanoseconds.
const SPIN: u64 = 2_000;
const YIELD: u64 = 50_000;
/// Where workers outnumber cores, one yield outlasts [`YIELD`] though it costs almost nothing.
const FEWEST_YIELDS: u32 = 64;
/// A yield that takes this long has *stalled*: it has lost the core to real work.
const STALL: u64 = 1_000_000;
/// Among hundreds of busy workers a yield takes that long anyway, since each worker has a turn of up to
/// this length.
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
    /// How many more waits skip spinning.
    static SKIPS_LEFT: Cell<u8> = const { Cell::new(0) };
    /// How many waits were made to skip spinning when the last spin failed. Zero if that spin succeeded.
    static LAST_SKIPS: Cell<u8> = const { Cell::new(0) };
    /// How many waits have had to pause since the last stall or cooldown.
    static WAITS: Cell<u64> = const { Cell::new(0) };
    /// How many idle workers this thread has given a call since it last asked for an outcome.
    static CALLED: Cell<u32> = const { Cell::new(0) };
    /// The *crowd*: how many workers this thread gave a call before it last asked for an outcome. A worker's
    /// thread has the crowd of its caller.
    static CROWD: Cell<u32> = const { Cell::new(0) };
    /// How many short sleeps there have been in a row.
    static NAPS: Cell<u8> = const { Cell::new(0) };
    /// When the last sleep began.
    static LAST_NAP: Cell<u64> = const { Cell::new(0) };
}

impl SpinPolicy {
    pub(crate) const ADAPTIVE: Self = Self { stage: Stage::Fresh, looks_left: 0 };
    /// For what is known to take long: straight to sleep.
    pub(crate) const NEVER: Self = Self { stage: Stage::Spent, looks_left: 0 };

    /// For what takes longer than a spin, and may need this core.
    pub(crate) fn yielding() -> Self {
        count_wait();
        Self { stage: Stage::yielding(clock()), looks_left: 0 }
    }

    /// Spins once, if the stride has a look left. That is too short to be worth reading the clock.
    #[inline]
    pub(super) fn pause_in_stride(&mut self) -> bool {
        if self.looks_left == 0 {
            return false;
        }
        self.looks_left -= 1;
        std::hint::spin_loop();
        true
    }

    /// Lets a moment pass between two strides, or after the last. False when it is time to sleep.
    #[inline]
    pub(super) fn pause(&mut self, may_yield: impl FnOnce() -> bool) -> bool {
        self.begin_stride(|_| SPIN) || (may_yield() && self.yield_core())
    }

    /// Lets a moment pass for a future, which must not give up its executor's core.
    ///
    /// Since it cannot go on to yielding, it spins for that long too in two cases. After skipped
    /// spins the worker is asleep, and needs the time to wake. And in a long loop of quick calls
    /// (`is_hot`), one preemption of the worker should not send the next calls through the monitor.
    #[inline]
    pub(super) fn pause_in_poll(&mut self, is_hot: bool) -> bool {
        let length = |is_retry| if is_retry || is_hot { YIELD } else { SPIN };
        self.pause_in_stride() || self.begin_stride(length)
    }

    /// False once spinning is over. `length` is told whether the spin before this one failed.
    #[inline]
    fn begin_stride(&mut self, length: impl Fn(bool) -> u64) -> bool {
        if matches!(self.stage, Stage::Fresh) && SKIPS_LEFT.get() == 0 {
            count_wait();
            // The spin counts as a success until it fails, so a success has nothing to record.
            self.stage = Stage::Spinning { until: None, last_skips: LAST_SKIPS.take() };
        } else if !self.keeps_spinning(length) {
            return false;
        }
        self.looks_left = STRIDE - 1;
        std::hint::spin_loop();
        true
    }

    /// Goes on to yielding if this wait skips its spin, or if the spin has had its time.
    #[inline(never)]
    fn keeps_spinning(&mut self, length: impl Fn(bool) -> u64) -> bool {
        match self.stage {
            Stage::Fresh => {
                SKIPS_LEFT.set(SKIPS_LEFT.get() - 1);
                *self = Self::yielding();
            }
            Stage::Spinning { until, last_skips } => {
                let now = clock();
                let until = until.unwrap_or(now + length(last_skips > 0));
                if now < until {
                    self.stage = Stage::Spinning { until: Some(until), last_skips };
                    return true;
                }
                let skips = (last_skips * 2 + 1).min(MOST_SKIPS);
                SKIPS_LEFT.set(skips);
                LAST_SKIPS.set(skips);
                self.stage = Stage::yielding(now);
            }
            Stage::Yielding { .. } | Stage::Spent => {}
        }
        false
    }

    fn yield_core(&mut self) -> bool {
        let Stage::Yielding { now: before, until, yields } = self.stage else { return false };
        if before >= until && yields >= FEWEST_YIELDS {
            note_nap(before);
            self.stage = Stage::Spent;
            return false;
        }
        if before < YIELD_COOLDOWN.load(Relaxed) {
            WAITS.set(0);
            self.stage = Stage::Spent;
            return false;
        }
        std::thread::yield_now();
        let now = clock();
        if now - before > STALL {
            on_long_yield(before, now);
        }
        self.stage = Stage::Yielding { now, until, yields: yields + 1 };
        true
    }
}

impl Stage {
    fn yielding(now: u64) -> Self {
        Self::Yielding { now, until: now + yield_length(), yields: 0 }
    }
}

#[inline]
fn count_wait() {
    // Unlike `replace`, `set` is a call even in an optimized build.
    WAITS.replace(WAITS.get() + 1);
}

/// Counts a sleep that begins `now`. That may be before [`LAST_NAP`], since a look can hold a wait of its own.
fn note_nap(now: u64) {
    let gap = now.saturating_sub(LAST_NAP.replace(now));
    let naps = if gap < LONG_YIELD { NAPS.get().saturating_add(1) } else { 0 };
    NAPS.set(naps);
}

/// For how long the wait that is beginning may yield.
fn yield_length() -> u64 {
    if NAPS.get() < NAPS_IN_A_ROW {
        return YIELD;
    }
    NAPS.set(0);
    LONG_YIELD
}

#[cold]
fn on_long_yield(stall_began: u64, now: u64) {
    let stall = now - stall_began;
    if stall <= u64::from(CROWD.get()) * TURN || stall <= WAITS.take() * SAVING {
        return;
    }
    let recurs = stall_began < YIELD_COOLDOWN.load(Relaxed) + 4 * stall;
    let factor = if recurs { COOLDOWN_FACTOR } else { LONE_COOLDOWN_FACTOR };
    YIELD_COOLDOWN.fetch_max(now + (stall * factor).min(LONGEST_COOLDOWN), Relaxed);
}

/// Takes note that this thread has given an idle worker a call.
#[inline]
pub(crate) fn join_crowd() {
    CALLED.replace(CALLED.get().wrapping_add(1));
}

/// Makes the workers that were called since the last wait the crowd.
///
/// A wait must do this even if its first look succeeds. On a busy machine a worker often preempts the
/// caller that wakes it, so a hundred steps can pass with no pause. Counted as one, they would make
/// four workers a crowd of four hundred, which excuses every stall.
#[inline]
pub(super) fn close_crowd() {
    if CALLED.get() > 0 {
        CROWD.replace(CALLED.take());
    }
}

/// Tells a worker through `shared` how many others are likely to be busy beside it.
pub(crate) fn publish_crowd(shared: &AtomicU32) {
    shared.store(CROWD.get(), Relaxed);
}

/// In a worker: takes note of what its caller has published.
pub(crate) fn read_crowd(shared: &AtomicU32) {
    CALLED.set(0);
    CROWD.set(shared.load(Relaxed));
}

/// Trades cooldowns with another process through `shared`, so that one stall warns a whole group.
pub(crate) fn share_yield_cooldown(shared: &AtomicU64) {
    let ours = YIELD_COOLDOWN.load(Relaxed);
    let theirs = shared.load(Relaxed);
    if theirs > ours && theirs <= clock() + LONGEST_COOLDOWN {
        YIELD_COOLDOWN.fetch_max(theirs, Relaxed);
    } else if theirs != ours {
        shared.store(ours, Relaxed);
    }
}

#[test]
fn only_a_row_of_short_sleeps_leads_to_one_long_yield() {
    let long_ones = |gap: u64| {
        NAPS.set(0);
        LAST_NAP.set(0);
        let is_long = |wait: &u64| {
            note_nap(wait * gap);
            yield_length() == LONG_YIELD
        };
        Vec::from_iter((1..=40).filter(is_long))
    };
    assert_eq!(long_ones(200_000), [16, 32]);
    assert!(long_ones(2 * LONG_YIELD).is_empty());
    note_nap(2);
    note_nap(1);
    assert_eq!(LAST_NAP.get(), 1);
}
