//! A thread that sleeps on a worker's bell if it can, and that any waker can wake.

use crate::deadline::Deadline;
use crate::sync::{lock, wait};
use crate::transport::{Bell, Seat};
use std::sync::{Arc, Condvar, Mutex};
use std::task::Wake;

/// Not `thread::park`, which would use up a wake-up that was meant for the user's own executor.
#[derive(Debug, Default)]
pub(crate) struct Sleeper {
    spot: Mutex<Spot>,
    parked: Condvar,
}

#[derive(Debug, Default)]
enum Spot {
    #[default]
    Awake,
    /// The next sleep returns at once.
    Woken,
    Parked,
    Seated(Arc<Bell>),
}

thread_local! {
    static CURRENT: Arc<Sleeper> = Arc::default();
}

impl Sleeper {
    pub(crate) fn current() -> Arc<Self> {
        // A proxy in a thread-local of the user's may be dropped after ours.
        CURRENT.try_with(Arc::clone).unwrap_or_default()
    }

    /// Makes this thread's sleeper now, so that no later call has to allocate it.
    #[inline]
    pub(super) fn prepare() {
        let _ = CURRENT.try_with(|_| ());
    }

    /// Returns when woken, when the bell rings, at the deadline, or for no reason.
    pub(super) fn sleep(&self, seat: Option<&Seat>, deadline: Deadline) {
        let mut spot = lock(&self.spot);
        if !matches!(*spot, Spot::Woken) {
            *spot = seat.map_or(Spot::Parked, |seat| Spot::Seated(seat.bell().clone()));
            spot = match seat {
                Some(seat) => {
                    drop(spot);
                    seat.sleep(deadline);
                    lock(&self.spot)
                }
                None => wait(&self.parked, spot, deadline),
            };
        }
        *spot = Spot::Awake;
    }
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let before = std::mem::replace(&mut *lock(&self.spot), Spot::Woken);
        match before {
            Spot::Parked => self.parked.notify_one(),
            Spot::Seated(bell) => bell.interrupt(),
            Spot::Awake | Spot::Woken => {}
        }
    }
}
