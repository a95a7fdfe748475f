//! How a worker wakes the caller's side: a thread that sleeps for a reply, or the monitor.

use super::region::Region;
use crate::deadline::Deadline;
use crate::wait::{SLEEPING, Signal, share_yield_cooldown};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Wake, Waker};
use std::time::Duration;

/// The caller's view of the signal that one worker notifies.
///
/// One thread at a time may sleep on it. That thread then reads its reply itself, which saves the
/// wake-up of a thread in between. For all other waiters the monitor subscribes and reads.
#[derive(Debug, Default)]
pub(crate) struct ReplySignal {
    /// Without a region the signal is `local`, and is notified from within this process.
    region: Option<Region>,
    local: Signal,
    has_sleeper: AtomicBool,
    /// Whether the worker may change the region so as to keep a sleeper from being woken.
    is_hostile: bool,
}

/// The monitor wants to hear of the next answer.
pub(crate) const ANSWER: u32 = 2;
/// The monitor wants to hear when the worker runs out of requests, since more wait to be written.
pub(crate) const NEEDS_REQUESTS: u32 = 4;

/// How long a sleeper may miss its wake-up, if the worker is in a sandbox.
const LONGEST_SLEEP: Duration = Duration::from_millis(200);

/// The right to sleep on a [`ReplySignal`]. Look for replies after taking it, and again after
/// dropping it: a worker that finds a sleeper leaves the rings to it and not to the monitor.
#[derive(Debug)]
pub(crate) struct WaitPermit {
    owner: Arc<ReplySignal>,
    seen: u32,
}

impl ReplySignal {
    pub(super) fn in_region(region: Region) -> Arc<Self> {
        Arc::new(Self { region: Some(region), ..Self::default() })
    }

    /// As [`Self::in_region`], for a worker in a sandbox, which also has no say in how this process waits.
    pub(super) fn in_hostile_region(region: Region) -> Arc<Self> {
        Arc::new(Self { region: Some(region), is_hostile: true, ..Self::default() })
    }

    fn signal(&self) -> &Signal {
        self.region.as_ref().map_or(&self.local, |region| &region.reply_signal)
    }

    /// Has the monitor told once for each of `bits`. True if a bit was not set yet. The caller must then
    /// look at the ring itself, since the monitor has not been told of what came before.
    pub(crate) fn subscribe_monitor(&self, bits: u32) -> bool {
        let is_new = !self.signal().has(bits);
        if is_new {
            self.signal().subscribe(bits);
        }
        is_new
    }

    /// Takes the right to sleep on this signal. `None` if another thread has it.
    pub(crate) fn try_permit(self: &Arc<Self>) -> Option<WaitPermit> {
        if self.has_sleeper.swap(true, SeqCst) {
            return None;
        }
        if let Some(region) = self.region.as_ref().filter(|_| !self.is_hostile) {
            share_yield_cooldown(&region.yield_cooldown);
        }
        Some(WaitPermit { owner: self.clone(), seen: self.signal().subscribe(SLEEPING) })
    }

    /// Wakes the thread with the permit, if there is one.
    pub(crate) fn interrupt(&self) {
        if self.has_sleeper.load(SeqCst) {
            self.signal().interrupt();
        }
    }

    /// Announces an answer as a worker does. True if the monitor has to be told.
    #[cfg(feature = "net")]
    pub(crate) fn notify(&self) -> bool {
        self.signal().notify(SLEEPING | ANSWER) & ANSWER != 0
    }
}

impl Wake for ReplySignal {
    fn wake(self: Arc<Self>) {
        self.interrupt();
    }
}

impl WaitPermit {
    /// A permit for a signal that only its [`waker`](Self::waker) notifies.
    pub(crate) fn detached() -> Self {
        thread_local! {
            static OWN: Arc<ReplySignal> = Arc::default();
        }
        // A thread-local of the user's may drop a proxy after ours is gone.
        let permit = OWN.try_with(ReplySignal::try_permit).ok().flatten();
        permit.or_else(|| ReplySignal::try_permit(&Arc::default())).expect("a new signal is free")
    }

    /// Ends [`Self::sleep`], even if that has not begun yet.
    pub(crate) fn waker(&self) -> Waker {
        self.owner.clone().into()
    }

    pub(crate) fn sleep(&self, deadline: Deadline) {
        let latest = if self.owner.is_hostile { Deadline::after(LONGEST_SLEEP) } else { deadline };
        self.owner.signal().sleep(self.seen, deadline.min(latest));
    }
}

impl Drop for WaitPermit {
    fn drop(&mut self) {
        self.owner.signal().unsubscribe(SLEEPING);
        self.owner.has_sleeper.store(false, SeqCst);
    }
}
