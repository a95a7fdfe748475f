//! How one side sleeps and the other wakes it, with no system call while nobody sleeps.
//!
//! The sleeper raises a bit, looks for work once more, and sleeps on the flag. The other side
//! publishes its work, and lowers the bit if it is up. A fence on each side makes sure that at
//! least one of them sees the other. The protocol is generic so that loom can check this very code.

use crate::sys::futex;
use std::sync::atomic::{self, AtomicU32, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

/// A thread sleeps on the flag, or is about to. The other bits are their users' own.
pub(super) const SLEEPING: u32 = 1;

pub(super) trait Flag {
    fn get(&self) -> u32;
    fn or(&self, bits: u32) -> u32;
    fn and(&self, bits: u32) -> u32;
    fn fence();
    /// Sleeps while the flag is `seen`, which is what [`Self::raise`] gave.
    // On the flag and not on the data: a late wake-up may have lowered the bit since it was raised.
    fn sleep(&self, seen: u32, limit: Option<Duration>);
    fn wake(&self);

    /// Asks to be told. Work published before this must still be looked for after it.
    fn raise(&self, bits: u32) -> u32 {
        let seen = self.or(bits) | bits;
        Self::fence();
        seen
    }

    /// Stops asking. Whatever the other side left to the asker must be looked for after it.
    fn lower(&self, bits: u32) {
        self.and(!bits);
        Self::fence();
    }

    /// After publishing work: the bits that are up.
    #[inline]
    fn look(&self) -> u32 {
        Self::fence();
        self.get()
    }

    /// Lowers `bits` and wakes a sleeper among them. Gives those that were up.
    fn answer(&self, bits: u32) -> u32 {
        let up = self.and(!bits) & bits;
        if up & SLEEPING != 0 {
            self.wake();
        }
        up
    }

    /// After publishing work: answers those of `bits` that are up, and gives them.
    #[inline]
    fn notify(&self, bits: u32) -> u32 {
        if self.look() & bits == 0 { 0 } else { self.answer(bits) }
    }

    /// Wakes a sleeper even if its bit was overwritten.
    fn interrupt(&self) {
        Self::fence();
        self.and(!SLEEPING);
        self.wake();
    }
}

impl Flag for AtomicU32 {
    #[inline]
    fn get(&self) -> u32 {
        self.load(Relaxed)
    }

    fn or(&self, bits: u32) -> u32 {
        self.fetch_or(bits, Relaxed)
    }

    fn and(&self, bits: u32) -> u32 {
        self.fetch_and(bits, Relaxed)
    }

    #[inline]
    fn fence() {
        atomic::fence(SeqCst);
    }

    fn sleep(&self, seen: u32, limit: Option<Duration>) {
        futex::wait(self, seen, limit);
    }

    fn wake(&self) {
        futex::wake(self);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use loom::sync::atomic::{self, AtomicU32};
    use loom::sync::{Arc, Condvar, Mutex};
    use std::sync::atomic::Ordering::{Acquire, Release};

    /// A flag with a futex, and a count of published work. loom reports a lost wake-up as a deadlock.
    #[derive(Default)]
    struct Model {
        flag: AtomicU32,
        kernel: Mutex<()>,
        sleepers: Condvar,
        work: AtomicU32,
    }

    impl Flag for Model {
        fn get(&self) -> u32 {
            self.flag.load(Relaxed)
        }

        fn or(&self, bits: u32) -> u32 {
            self.flag.fetch_or(bits, Relaxed)
        }

        fn and(&self, bits: u32) -> u32 {
            self.flag.fetch_and(bits, Relaxed)
        }

        fn fence() {
            atomic::fence(SeqCst);
        }

        fn sleep(&self, seen: u32, _: Option<Duration>) {
            let kernel = self.kernel.lock().unwrap();
            if self.get() == seen {
                drop(self.sleepers.wait(kernel).unwrap());
            }
        }

        fn wake(&self) {
            let _kernel = self.kernel.lock().unwrap();
            self.sleepers.notify_all();
        }
    }

    impl Model {
        fn publish(&self, count: u32) {
            self.work.store(count, Release);
            self.notify(SLEEPING);
        }

        fn wait_for(&self, count: u32) {
            while self.work.load(Acquire) < count {
                let seen = self.raise(SLEEPING);
                if self.work.load(Acquire) < count {
                    self.sleep(seen, None);
                }
                self.lower(SLEEPING);
            }
        }
    }

    /// Explores each way in which `other` and `main` can interleave, with up to three preemptions.
    fn explore(other: fn(&Model), main: fn(&Model)) {
        let mut checker = loom::model::Builder::new();
        checker.preemption_bound = Some(3);
        checker.check(move || {
            let model = Arc::new(Model::default());
            let shared = model.clone();
            let thread = loom::thread::spawn(move || other(&shared));
            main(&model);
            thread.join().unwrap();
        });
    }

    #[test]
    fn no_wake_up_is_lost_even_when_an_earlier_one_comes_late() {
        explore(
            |model| (1..=2).for_each(|n| model.publish(n)),
            |model| (1..=2).for_each(|n| model.wait_for(n)),
        );
    }

    #[test]
    fn an_interrupt_reaches_a_thread_on_its_way_to_sleep() {
        let interrupt = |model: &Model| {
            model.work.store(1, Release);
            model.interrupt();
        };
        explore(interrupt, |model| model.wait_for(1));
    }

    #[test]
    fn a_listener_that_does_not_sleep_sees_the_work_or_is_told_of_it() {
        const LISTENING: u32 = 2;
        loom::model(|| {
            let model = Arc::new(Model::default());
            let shared = model.clone();
            let told = loom::thread::spawn(move || {
                shared.work.store(1, Release);
                shared.notify(SLEEPING | LISTENING) == LISTENING
            });
            model.raise(LISTENING);
            let seen = model.work.load(Acquire) == 1;
            assert!(told.join().unwrap() || seen);
        });
    }
}
