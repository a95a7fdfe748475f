//! A word that names a process in shared memory, so that others can tell when it has ended.

use super::imp::{Generation, clock, start_time};
use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::process;

/// From the top: 16 bits that check the rest, 16 of the start time or zeroes, and the process id.
///
/// The start time tells the process from a later one with its id. The check tells it from a stray
/// write, which would otherwise often name a process that never ends. It is never 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Identity(pub(crate) u64);

impl Identity {
    /// It takes no system call, but for the first time on each thread.
    #[inline]
    pub(crate) fn current() -> Self {
        thread_local! {
            static OWN: Cell<Option<(Identity, Generation)>> = const { Cell::new(None) };
        }
        match OWN.get() {
            Some((own, generation)) if generation.is_current() => own,
            _ => {
                let own = Self::new(process::id(), start_time(process::id()).map_or(0, fold));
                OWN.set(Some((own, Generation::current())));
                own
            }
        }
    }

    fn new(pid: u32, started: u16) -> Self {
        let named = u64::from(started) << 32 | u64::from(pid);
        let check = named.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48 | 1;
        Self(check << 48 | named)
    }

    /// False only if the process has surely ended, or if the word never named one.
    pub(crate) fn is_alive(self) -> bool {
        let (pid, started) = (self.0 as u32, (self.0 >> 32) as u16);
        let is_same = |now| started == 0 || now == 0 || now == started;
        self == Self::new(pid, started) && start_time(pid).map(fold).is_some_and(is_same)
    }
}

/// Zero, which stands for a time that is not known, stays zero.
fn fold(time: u64) -> u16 {
    if time == 0 { 0 } else { (time % u64::from(u16::MAX)) as u16 + 1 }
}

/// A number that no other call gives, in any process.
pub(crate) fn unique_number() -> u64 {
    RandomState::new().hash_one((process::id(), clock()))
}

#[test]
fn only_the_word_of_a_running_process_is_alive() {
    let own = Identity::current();
    assert!(own.is_alive() && Identity::new(process::id(), 0).is_alive());
    assert!((0..64).filter(|bit| Identity(own.0 ^ 1 << bit).is_alive()).count() == 0);
    assert!(![0, 1, u64::MAX, process::id().into()].into_iter().any(|it| Identity(it).is_alive()));
    if let started @ 1.. = (own.0 >> 32) as u16 {
        assert!(!Identity::new(process::id(), started % 1000 + 1001).is_alive());
    }
}
