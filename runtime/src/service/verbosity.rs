//! Notices that this process's log levels have changed, of which neither `log` nor `tracing` tells.

use crate::output::Console;
use crate::wire::Levels;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// What a service knows of the levels, for callers that hold no lock.
#[derive(Debug)]
pub(super) struct Verbosity {
    /// The process's [`limits`] when the workers were last told.
    seen: AtomicU32,
    /// Whether a worker may have left something for the printer.
    uses_printer: AtomicBool,
    is_traced: AtomicBool,
}

impl Verbosity {
    /// One that counts as changed.
    pub(super) fn new(console: Option<&Console>) -> Self {
        let uses_printer = console.is_some_and(Console::prints).into();
        Self { seen: u32::MAX.into(), uses_printer, is_traced: false.into() }
    }

    #[inline(always)]
    pub(super) fn has_changed(&self) -> bool {
        self.seen.load(Relaxed) != limits()
    }

    /// The levels that the workers are to have from now on. `None` if they need none, or if no thread
    /// could be started to log their records; then the next call tries again.
    pub(super) fn refresh(&self, console: Option<&Console>) -> Option<Levels> {
        let limits = limits();
        let levels = console.map(Console::prepare).transpose().ok()?;
        self.seen.store(limits, Relaxed);
        let levels = levels?;
        self.uses_printer.fetch_or(levels != Levels::default(), Relaxed);
        self.is_traced.store(levels.tracing > 0, Relaxed);
        Some(levels)
    }

    #[inline(always)]
    pub(super) fn uses_printer(&self) -> bool {
        self.uses_printer.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn is_traced(&self) -> bool {
        cfg!(feature = "tracing") && self.is_traced.load(Relaxed)
    }
}

/// A number that changes whenever a level does.
#[inline(always)]
fn limits() -> u32 {
    #[cfg(feature = "tracing")]
    let tracing = u32::from(crate::wire::tracing_level(tracing_core::LevelFilter::current()));
    #[cfg(not(feature = "tracing"))]
    let tracing = 0;
    tracing << 8 | log::max_level() as u32
}
