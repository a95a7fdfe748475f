//! A word that names a process in shared memory, so that others can tell when it has ended.

use super::imp::{Generation, clock, pid_namespace, start_time};
use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::process;

/// From the top: 14 bits that check the rest, 8 of the namespace of its id, 10 of its start time, and
/// the id. The two in the middle are zeroes where they are not known.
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
                let started = fold(start_time(process::id()).unwrap_or(0), STARTED);
                let own = Self::new(process::id(), started, fold(pid_namespace(), NAMESPACE));
                OWN.set(Some((own, Generation::current())));
                own
            }
        }
    }

    fn new(pid: u32, started: u64, namespace: u64) -> Self {
        let named = namespace << 42 | started << 32 | u64::from(pid);
        Self((named.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 50 | 1) << 50 | named)
    }

    fn parts(self) -> (u32, u64, u64) {
        (self.0 as u32, self.0 >> 32 & STARTED, self.0 >> 42 & NAMESPACE)
    }

    /// False only if the process has surely ended, or if the word never named one.
    pub(crate) fn is_alive(self) -> bool {
        let (pid, started, namespace) = self.parts();
        let may_be_same = |one, other| one == 0 || other == 0 || one == other;
        let is_running =
            || start_time(pid).is_some_and(|it| may_be_same(started, fold(it, STARTED)));
        // The id of another namespace's process means nothing here.
        self == Self::new(pid, started, namespace)
            && (!may_be_same(namespace, Self::current().parts().2) || is_running())
    }
}

const STARTED: u64 = (1 << 10) - 1;
const NAMESPACE: u64 = (1 << 8) - 1;

/// Brings a number down to at most `most`. Only zero, which stands for "not known", gives zero.
fn fold(number: u64, most: u64) -> u64 {
    if number == 0 { 0 } else { number % most + 1 }
}

/// A number that no other call gives, in any process.
pub(crate) fn unique_number() -> u64 {
    RandomState::new().hash_one((process::id(), clock()))
}

#[test]
fn only_the_word_of_a_running_process_is_alive() {
    let (own, (pid, started, namespace)) = (Identity::current(), Identity::current().parts());
    assert!(own.is_alive() && Identity::new(pid, 0, 0).is_alive());
    assert!((0..64).filter(|bit| Identity(own.0 ^ 1 << bit).is_alive()).count() == 0);
    assert!(![0, 1, u64::MAX, pid.into()].into_iter().any(|it| Identity(it).is_alive()));
    let (later, nobody) = (started % STARTED + 1, i32::MAX.cast_unsigned());
    assert_eq!(Identity::new(pid, later, namespace).is_alive(), started == 0);
    assert!(!Identity::new(nobody, 0, namespace).is_alive());
    assert_eq!(Identity::new(nobody, 0, namespace % NAMESPACE + 1).is_alive(), namespace != 0);
}
