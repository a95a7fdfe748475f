//! How long to keep looking before going to sleep.
//!
//! Spinning is fastest when the other side has a core to itself, and useless when it has not.
//! Yielding is fastest when workers outnumber cores, and ruinous when another program takes the
//! core for a whole time slice. So a wait spins, then yields, then sleeps, and each of the first
//! two is left out for a while after it has gone badly.

use crate::sys::clock;
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

// Times are in nanoseconds.
const SPIN: u64 = 2_000;
const YIELD: u64 = 50_000;
/// Where workers outnumber cores, one yield outlasts [`YIELD`] though it costs almost nothing.
const FEWEST_YIELDS: u32 = 64;
/// A yield that takes this long has lost the core to real work.
const STALL: u64 = 1_000_000;
/// A ban on yielding lasts this many times its stall, which bounds the time lost to stalls. A lone
/// stall, as when a sibling starts, earns a short one.
const BAN_FACTOR: u64 = 30;
const LONE_BAN_FACTOR: u64 = 2;
const LONGEST_BAN: u64 = 1_000_000_000;
/// Looks between two readings of the clock while spinning.
const STRIDE: u32 = 16;
/// The most waits that go without spinning after a spin has failed.
const MOST_SKIPS: u8 = 63;

/// Nobody in this process yields before this time.
static BAN: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// How many more waits skip spinning, and how many did after the last failure.
    static SKIPS: Cell<(u8, u8)> = const { Cell::new((0, 0)) };
}

/// The course of one wait.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Patience(Stage);

#[derive(Clone, Copy, Debug, Default)]
enum Stage {
    #[default]
    Fresh,
    Spinning {
        looks: u32,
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

impl Patience {
    /// For what is known to take long: straight to sleep.
    pub(crate) const NONE: Self = Self(Stage::Spent);

    /// Lets a moment pass before the next look. False when it is time to sleep instead.
    #[inline]
    pub(crate) fn pause(&mut self) -> bool {
        if let Stage::Spinning { looks, .. } = &mut self.0 {
            *looks += 1;
            if *looks % STRIDE != 0 {
                std::hint::spin_loop();
                return true;
            }
        }
        self.0 = self.0.next();
        !matches!(self.0, Stage::Spent)
    }

    /// Whether the wait is still so young that a deadline is not worth a look at the clock.
    #[inline]
    pub(crate) fn is_spinning(&self) -> bool {
        matches!(self.0, Stage::Spinning { .. })
    }
}

impl Stage {
    fn next(self) -> Self {
        match self {
            Self::Fresh => match SKIPS.get() {
                (0, last_skips) => {
                    // Taken for a success until it fails.
                    SKIPS.set((0, 0));
                    Self::Spinning { looks: 0, until: None, last_skips }
                }
                (left, last_skips) => {
                    SKIPS.set((left - 1, last_skips));
                    Self::begin_yielding(clock())
                }
            },
            Self::Spinning { looks, until, last_skips } => {
                let now = clock();
                let until = until.unwrap_or(now + SPIN);
                if now < until {
                    return Self::Spinning { looks, until: Some(until), last_skips };
                }
                let skips = (last_skips * 2 + 1).min(MOST_SKIPS);
                SKIPS.set((skips, skips));
                Self::begin_yielding(now)
            }
            Self::Yielding { now, until, yields } if now < until || yields < FEWEST_YIELDS => {
                Self::yield_once(now, until, yields)
            }
            Self::Yielding { .. } | Self::Spent => Self::Spent,
        }
    }

    fn begin_yielding(now: u64) -> Self {
        Self::yield_once(now, now + YIELD, 0)
    }

    fn yield_once(before: u64, until: u64, yields: u32) -> Self {
        if before < BAN.load(Relaxed) {
            return Self::Spent;
        }
        std::thread::yield_now();
        let now = clock();
        if now - before > STALL {
            ban(before, now);
        }
        Self::Yielding { now, until, yields: yields + 1 }
    }
}

#[cold]
fn ban(stall_began: u64, now: u64) {
    let stall = now - stall_began;
    let recurs = stall_began < BAN.load(Relaxed) + 4 * stall;
    let factor = if recurs { BAN_FACTOR } else { LONE_BAN_FACTOR };
    BAN.fetch_max(now + (stall * factor).min(LONGEST_BAN), Relaxed);
}

/// Trades bans with the other side through `shared`, so that one stall warns a whole group.
pub(super) fn share_ban(shared: &AtomicU64) {
    let (ours, theirs) = (BAN.load(Relaxed), shared.load(Relaxed));
    if theirs > ours && theirs <= clock() + LONGEST_BAN {
        BAN.fetch_max(theirs, Relaxed);
    } else if theirs != ours {
        shared.store(ours, Relaxed);
    }
}
