//! Which threads of this process hold which ranges of a segment.
//!
//! The kernel keeps processes apart. It sees this process as one holder, so threads are kept apart
//! here.

use crate::sys::fork::Generation;
use crate::sys::locks::{self, Access};
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::thread::ThreadId;

/// This process's locks on one segment.
pub(super) struct Holders {
    /// The open file description that holds the locks. It is not shared, so it closes at exit.
    own: OwnedFd,
    generation: Generation,
    holds: Vec<Hold>,
}

/// A range of bytes that is not empty, and who has or wants it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Hold {
    pub(super) range: Range<u64>,
    pub(super) access: Access,
    pub(super) thread: ThreadId,
}

impl Hold {
    pub(super) fn excludes(&self, range: &Range<u64>, access: Access) -> bool {
        self.overlaps(range) && (self.access == Access::Write || access == Access::Write)
    }

    fn overlaps(&self, range: &Range<u64>) -> bool {
        self.range.start < range.end && range.start < self.range.end
    }
}

impl Holders {
    pub(super) fn open(memory: &OwnedFd) -> io::Result<Self> {
        let own = locks::reopen(memory)?;
        Ok(Self { own, generation: Generation::current(), holds: Vec::new() })
    }

    /// Whether a fork copied these from its parent, whose locks it must neither use nor free.
    pub(super) fn are_inherited(&self) -> bool {
        !self.generation.is_current()
    }

    pub(super) fn description(&self) -> &OwnedFd {
        &self.own
    }

    pub(super) fn of(&self, thread: ThreadId) -> impl Iterator<Item = &Hold> {
        self.holds.iter().filter(move |hold| hold.thread == thread)
    }

    /// Takes `wanted`, unless anyone in any process is in the way.
    pub(super) fn try_add(&mut self, wanted: &Hold) -> io::Result<bool> {
        let is_free = !self.holds.iter().any(|hold| hold.excludes(&wanted.range, wanted.access))
            && locks::try_lock(&self.own, &wanted.range, wanted.access)?;
        if is_free {
            self.holds.push(wanted.clone());
        }
        Ok(is_free)
    }

    /// Gives up `done`, but for the parts that other readers here still have.
    pub(super) fn remove(&mut self, done: &Hold) {
        let Some(index) = self.holds.iter().position(|hold| hold == done) else { return };
        self.holds.swap_remove(index);
        let mut kept: Vec<_> =
            self.holds.iter().filter(|hold| hold.overlaps(&done.range)).collect();
        kept.sort_by_key(|hold| hold.range.start);
        let Range { mut start, end } = done.range;
        for next in kept.iter().map(|hold| &hold.range).chain([&(end..end)]) {
            if start < next.start {
                locks::unlock(&self.own, &(start..next.start));
            }
            start = start.max(next.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::memory;

    #[test]
    fn the_kernel_holds_exactly_the_bytes_that_some_thread_does() {
        let rival = memory::create(c"test", 1).unwrap();
        let (mut holders, mut rng) = (Holders::open(&rival).unwrap(), fastrand::Rng::with_seed(1));
        let mut held: Vec<Hold> = Vec::new();
        for _ in 0..2000 {
            if held.is_empty() || rng.bool() {
                let start = rng.u64(..12);
                let range = start..start + rng.u64(1..5);
                let access = if rng.u8(..4) == 0 { Access::Write } else { Access::Read };
                let is_free = !held.iter().any(|hold| hold.excludes(&range, access));
                let hold = Hold { range, access, thread: std::thread::current().id() };
                assert_eq!(holders.try_add(&hold).unwrap(), is_free);
                held.extend(is_free.then_some(hold));
            } else {
                holders.remove(&held.swap_remove(rng.usize(..held.len())));
            }
            for byte in 0..16 {
                let expected = held.iter().any(|hold| hold.range.contains(&byte));
                assert_eq!(locks::is_locked(&rival, &(byte..byte + 1)).unwrap(), expected);
            }
        }
    }
}
