//! A word that names a process in shared memory, so that others can tell when it has ended.

use super::imp::{Generation, clock, pid_namespace, start_time};
use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::process;

/// From the top: 14 bits that check the rest, 8 of the process's pid namespace, 10 of its start time, and
/// 32 of its id. The namespace and the start time are zeroes where they are not known.
///
/// The start time tells the process from a later one with its id. The check tells it from a stray
/// write, which would otherwise often name a process that never ends. It is never 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Identity(pub(crate) u64);

/// What an [`Identity`] is made of, but for its check.
#[derive(Clone, Copy)]
struct Parts {
    pid: u32,
    started: u64,
    namespace: u64,
}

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
                let own = Self::new(Parts {
                    pid: process::id(),
                    started: fold(start_time(process::id()).unwrap_or(0), STARTED),
                    namespace: fold(pid_namespace(), NAMESPACE),
                });
                OWN.set(Some((own, Generation::current())));
                own
            }
        }
    }

    fn new(Parts { pid, started, namespace }: Parts) -> Self {
        let named = namespace << 42 | started << 32 | u64::from(pid);
        Self((named.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 50 | 1) << 50 | named)
    }

    fn parts(self) -> Parts {
        Parts {
            pid: self.0 as u32,
            started: self.0 >> 32 & STARTED,
            namespace: self.0 >> 42 & NAMESPACE,
        }
    }

    /// False only if the process has surely ended, or if the word never named one.
    pub(crate) fn is_alive(self) -> bool {
        let parts = self.parts();
        if self != Self::new(parts) {
            return false;
        }
        let may_be_same = |one, other| one == 0 || other == 0 || one == other;
        if !may_be_same(parts.namespace, Self::current().parts().namespace) {
            // The id of another namespace's process means nothing here, so that process cannot be looked up.
            return true;
        }
        start_time(parts.pid).is_some_and(|time| may_be_same(parts.started, fold(time, STARTED)))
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
    let own = Identity::current();
    let Parts { pid, started, namespace } = own.parts();
    let is_alive =
        |pid, started, namespace| Identity::new(Parts { pid, started, namespace }).is_alive();
    assert!(own.is_alive() && is_alive(pid, 0, 0));
    assert!((0..64).filter(|bit| Identity(own.0 ^ 1 << bit).is_alive()).count() == 0);
    assert!(![0, 1, u64::MAX, pid.into()].into_iter().any(|word| Identity(word).is_alive()));
    let later = started % STARTED + 1;
    assert_eq!(is_alive(pid, later, namespace), started == 0);
    let nobody = i32::MAX.cast_unsigned();
    assert!(!is_alive(nobody, 0, namespace));
    assert_eq!(is_alive(nobody, 0, namespace % NAMESPACE + 1), namespace != 0);
}
