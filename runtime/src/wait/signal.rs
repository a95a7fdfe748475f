//! An event count: a word on which threads of any process sleep, and others wake them.
//!
//! A sleeper subscribes, looks for work once more, and sleeps. A notifier publishes its work, and
//! then checks for subscribers. A fence on each side makes at least one of them see the other, and
//! while nobody sleeps neither makes a system call.

use crate::deadline::Deadline;
use crate::sys::futex;
use std::sync::atomic::{self, AtomicU32, Ordering::Relaxed, Ordering::SeqCst};

/// The low byte has a bit for each kind of subscriber, and the rest counts notifications. Any
/// value is valid, so it may lie in shared memory. It is generic so that loom can check this code.
#[derive(Debug, Default)]
#[repr(transparent)]
pub(crate) struct Signal<W = AtomicU32>(W);

/// The bit of threads that sleep on the signal. Other subscribers are told by the notifier.
pub(crate) const SLEEPING: u32 = 1;
/// The word counts notifications. Otherwise a second sleeper's subscription could restore the very value that
/// a first one is about to sleep on, and that one would miss its notification.
const ONE_NOTIFICATION: u32 = 1 << 8;

impl Signal {
    pub(crate) const fn new() -> Self {
        Self(AtomicU32::new(0))
    }
}

impl<W: Word> Signal<W> {
    /// Sets `bits`, and gives the value for [`Self::sleep`]. Look for work after this.
    pub(crate) fn subscribe(&self, bits: u32) -> u32 {
        let seen = self.0.change(|word| word | bits) | bits;
        W::fence();
        seen
    }

    /// Clears `bits`, for their only subscriber. Look for work after this too.
    pub(crate) fn unsubscribe(&self, bits: u32) {
        self.0.change(|word| word & !bits);
        W::fence();
    }

    /// Whether all of `bits` are set. It is not ordered with anything.
    #[inline]
    pub(crate) fn has(&self, bits: u32) -> bool {
        self.0.get() & bits == bits
    }

    /// Sleeps until a notification after the `subscribe` that gave `seen`. It may also return early.
    pub(crate) fn sleep(&self, seen: u32, deadline: Deadline) {
        self.0.wait(seen, deadline);
    }

    /// Clears those of `bits` that are set and gives them. Sleepers among them are woken.
    #[inline]
    pub(crate) fn notify(&self, bits: u32) -> u32 {
        W::fence();
        if self.0.get() & bits == 0 { 0 } else { self.notify_subscribers(bits) }
    }

    /// Wakes the sleepers even if a stray write has cleared their bit.
    pub(crate) fn interrupt(&self) {
        W::fence();
        self.clear(SLEEPING);
        self.0.wake();
    }

    #[inline(never)]
    fn notify_subscribers(&self, bits: u32) -> u32 {
        let set = self.clear(bits);
        if set & SLEEPING != 0 {
            self.0.wake();
        }
        set
    }

    /// Clears `bits` and counts a notification. Gives those of the bits that were set.
    #[inline]
    fn clear(&self, bits: u32) -> u32 {
        self.0.change(|word| (word & !bits).wrapping_add(ONE_NOTIFICATION)) & bits
    }

    /// Wakes the threads in [`Self::wait`], after a change to what they look at.
    #[inline]
    pub(crate) fn notify_all(&self) {
        self.notify(SLEEPING);
    }

    /// Blocks until `look` finds something. `None` if `deadline` comes first.
    ///
    /// This is [`block`](super::block) for what takes too long to spin for.
    pub(crate) fn wait<T>(
        &self,
        deadline: Deadline,
        mut look: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let mut found = look();
        while found.is_none() && !deadline.has_passed() {
            let seen = self.subscribe(SLEEPING);
            found = look().or_else(|| {
                self.sleep(seen, deadline);
                look()
            });
        }
        found
    }

    /// Locks `mutex` once `holds` is true of its value, or at `deadline`.
    #[cfg(feature = "net")]
    pub(crate) fn lock_when<'a, T>(
        &self,
        mutex: &'a std::sync::Mutex<T>,
        deadline: Deadline,
        mut holds: impl FnMut(&T) -> bool,
    ) -> std::sync::MutexGuard<'a, T> {
        use crate::sync::lock;
        let look = || Some(lock(mutex)).filter(|value| holds(value));
        self.wait(deadline, look).unwrap_or_else(|| lock(mutex))
    }
}

/// An atomic word with a futex.
pub(crate) trait Word {
    fn get(&self) -> u32;
    /// Changes the word atomically, and gives the value that it had before.
    fn change(&self, change: impl Fn(u32) -> u32) -> u32;
    fn fence();
    fn wait(&self, expected: u32, deadline: Deadline);
    fn wake(&self);
}

impl Word for AtomicU32 {
    #[inline]
    fn get(&self) -> u32 {
        self.load(Relaxed)
    }

    fn change(&self, change: impl Fn(u32) -> u32) -> u32 {
        let (Ok(before) | Err(before)) =
            self.fetch_update(Relaxed, Relaxed, |word| Some(change(word)));
        before
    }

    #[inline]
    fn fence() {
        atomic::fence(SeqCst);
    }

    fn wait(&self, expected: u32, deadline: Deadline) {
        futex::wait(self, expected, deadline.left());
    }

    fn wake(&self) {
        futex::wake(self);
    }
}

// loom's coroutines cannot unwind under Wine.
#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use loom::sync::atomic::{self, AtomicU32};
    use loom::sync::{Arc, Condvar, Mutex};
    use std::sync::atomic::Ordering::{Acquire, Release};

    #[derive(Default)]
    struct Futex {
        word: AtomicU32,
        kernel: Mutex<()>,
        sleepers: Condvar,
    }

    impl Word for Futex {
        fn get(&self) -> u32 {
            self.word.load(Relaxed)
        }

        fn change(&self, change: impl Fn(u32) -> u32) -> u32 {
            self.word.fetch_update(Relaxed, Relaxed, |word| Some(change(word))).unwrap()
        }

        fn fence() {
            atomic::fence(SeqCst);
        }

        fn wait(&self, expected: u32, _: Deadline) {
            let kernel = self.kernel.lock().unwrap();
            if self.get() == expected {
                drop(self.sleepers.wait(kernel).unwrap());
            }
        }

        fn wake(&self) {
            let _kernel = self.kernel.lock().unwrap();
            self.sleepers.notify_all();
        }
    }

    /// A signal, and a count of published work. loom reports a lost wake-up as a deadlock.
    #[derive(Default)]
    struct Model(Signal<Futex>, AtomicU32);

    impl Model {
        fn publish(&self, count: u32) {
            self.1.store(count, Release);
            self.0.notify_all();
        }

        fn wait_for(&self, count: u32) {
            self.0.wait(Deadline::Never, || (self.1.load(Acquire) >= count).then_some(()));
        }
    }

    /// Explores each way in which `threads` can interleave, with up to three preemptions.
    fn explore(threads: &'static [fn(&Model)]) {
        let mut checker = loom::model::Builder::new();
        checker.preemption_bound = Some(3);
        checker.check(move || {
            let model = Arc::new(Model::default());
            let start = |&run: &fn(&Model)| {
                let model = model.clone();
                loom::thread::spawn(move || run(&model))
            };
            let others: Vec<_> = threads[1..].iter().map(start).collect();
            threads[0](&model);
            for thread in others {
                thread.join().unwrap();
            }
        });
    }

    #[test]
    fn no_wake_up_is_lost_even_when_an_earlier_one_comes_late() {
        explore(&[
            |model| {
                model.wait_for(1);
                model.wait_for(2);
            },
            |model| {
                model.publish(1);
                model.publish(2);
            },
        ]);
    }

    #[test]
    fn a_second_sleeper_does_not_hide_a_notification_from_the_first() {
        explore(&[
            |model| {
                model.wait_for(1);
                model.publish(2);
            },
            |model| {
                model.publish(1);
                model.wait_for(2);
            },
        ]);
    }

    #[test]
    fn an_interrupt_reaches_a_thread_on_its_way_to_sleep() {
        explore(&[
            |model| model.wait_for(1),
            |model| {
                model.1.store(1, Release);
                model.0.interrupt();
            },
        ]);
    }

    #[test]
    fn a_subscriber_that_does_not_sleep_sees_the_work_or_is_told_of_it() {
        const MONITOR: u32 = 2;
        loom::model(|| {
            let model = Arc::new(Model::default());
            let shared = model.clone();
            let told = loom::thread::spawn(move || {
                shared.1.store(1, Release);
                shared.0.notify(SLEEPING | MONITOR) == MONITOR
            });
            model.0.subscribe(MONITOR);
            let seen = model.1.load(Acquire) == 1;
            assert!(told.join().unwrap() || seen);
        });
    }
}
