//! A table in shared memory of who holds which ranges of a buffer.
//!
//! To lock a range, a thread writes its hold into a vacant slot, and then looks at all the others.
//! A fence lies between the two, so of two rivals at least one sees the other, and withdraws. The
//! table has no lock of its own, so a process that is frozen or killed blocks only what it holds.
//!
//! A hold counts only while its *seal*, a hash of the rest, fits. So one that is half written or
//! overwritten blocks nobody. A write that did not end well leaves a *mark* in its slot, which
//! blocks nobody either, and which says that the range may be half written.

use crate::sys::Identity;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

#[derive(Clone, Copy)]
pub(super) struct RangeTable<'a> {
    /// No slot from this index on has ever been taken.
    pub(super) used: &'a AtomicU64,
    pub(super) slots: &'a [Slot],
}

/// Any bytes are valid, and zeroes are a vacant slot.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Slot {
    /// [`VACANT`], [`MARK`], or the identity of the process that alone may write the rest.
    owner: AtomicU64,
    start: AtomicU64,
    end: AtomicU64,
    writes: AtomicU64,
    thread: AtomicU64,
    handle: AtomicU64,
    seal: AtomicU64,
}

const VACANT: u64 = 0;
const MARK: u64 = 1;

/// A range that is not empty, and who has or wants it.
#[derive(Clone, Debug)]
pub(super) struct Hold {
    pub(super) range: Range<u64>,
    pub(super) writes: bool,
    pub(super) process: Identity,
    /// Numbers for the thread and for the handle that it was taken through, unique in the process.
    pub(super) thread: u64,
    pub(super) handle: u64,
}

/// What the table means for one wanted hold.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Survey {
    pub(super) is_blocked: bool,
    /// The same thread holds something that blocks it.
    pub(super) blocks_itself: bool,
    /// The same thread holds anything at all.
    pub(super) holds_others: bool,
    pub(super) is_marked: bool,
}

impl RangeTable<'_> {
    /// Looks at every slot but `own`.
    #[inline]
    pub(super) fn survey(self, wanted: &Hold, own: Option<usize>) -> Survey {
        let mut survey = Survey::default();
        for (_, slot) in self.taken().filter(|(index, _)| Some(*index) != own) {
            let owner = slot.owner.load(Acquire);
            if let Some(other) = slot.hold_of(owner) {
                let blocks = wanted.excludes(&other.range, other.writes);
                let is_own = (other.process, other.thread) == (wanted.process, wanted.thread);
                survey.is_blocked |= blocks;
                survey.blocks_itself |= blocks && is_own;
                survey.holds_others |= is_own;
            } else if owner != VACANT {
                // The slot holds a mark, or a hold that may have become one since its owner was read.
                survey.is_marked |= slot.mark().is_some_and(|mark| overlap(&mark, &wanted.range));
            }
        }
        survey
    }

    /// Enters `hold`, and gives its slot. The range is locked only if a survey after this finds it
    /// not blocked. `None` if the table is full.
    #[inline]
    pub(super) fn enter(self, hold: &Hold) -> Option<usize> {
        let index = self.claim(0, hold.process)?;
        let slot = &self.slots[index];
        slot.set_range(&hold.range);
        slot.writes.store(hold.writes.into(), Release);
        slot.thread.store(hold.thread, Release);
        slot.handle.store(hold.handle, Release);
        slot.seal.store(hold.seal(), Release);
        fence(SeqCst);
        Some(index)
    }

    /// Whether a slot still has the hold with this seal, and so was not overwritten.
    #[inline]
    pub(super) fn has(self, index: usize, seal: u64) -> bool {
        self.slots[index].seal.load(Relaxed) == seal
    }

    /// Vacates the slots of marks that lie in none of `len` elements. Stray writes make those.
    #[cold]
    pub(super) fn remove_false_marks(self, len: u64) {
        for (_, slot) in self.taken() {
            if slot.mark().is_some_and(|mark| mark.is_empty() || mark.end > len) {
                let _ = slot.owner.compare_exchange(MARK, VACANT, AcqRel, Relaxed);
            }
        }
    }

    /// Vacates a slot of this process, or a mark's.
    #[inline]
    pub(super) fn remove(self, index: usize) {
        self.slots[index].seal.store(0, Release);
        self.slots[index].owner.store(VACANT, Release);
    }

    /// Turns a hold of this process into a mark.
    pub(super) fn abandon(self, index: usize) {
        self.slots[index].owner.store(MARK, Release);
    }

    /// Frees the holds that were taken through a handle of this process, and marks those that write.
    pub(super) fn abandon_all(self, process: Identity, handle: u64) {
        for (index, slot) in self.taken() {
            let hold = slot.hold_of(slot.owner.load(Acquire));
            match hold.filter(|hold| (hold.process, hold.handle) == (process, handle)) {
                Some(hold) if hold.writes => self.abandon(index),
                Some(_) => self.remove(index),
                None => {}
            }
        }
    }

    /// Frees the holds of dead processes, and marks those that write. With `wanted`, it looks only at the
    /// holds that block that one.
    #[cold]
    pub(super) fn reclaim(self, wanted: Option<&Hold>) {
        let mut known_alive = Identity::current().0;
        for (_, slot) in self.taken() {
            let owner = slot.owner.load(Acquire);
            let blocks = |wanted: &Hold| {
                slot.hold_of(owner).is_some_and(|other| wanted.excludes(&other.range, other.writes))
            };
            if [VACANT, MARK, known_alive].contains(&owner) || !wanted.is_none_or(blocks) {
                continue;
            } else if Identity(owner).is_alive() {
                known_alive = owner;
                continue;
            }
            // The owner may have used the slot for another hold between our look and its death.
            let was_writing = slot.hold_of(owner).is_some_and(|hold| hold.writes);
            let left = if was_writing { MARK } else { VACANT };
            let _ = slot.owner.compare_exchange(owner, left, AcqRel, Relaxed);
        }
    }

    /// Takes the range of `hold`, which must be locked for writing, out of all marks. Only one thread
    /// may do this at a time. No survey for another range notices any step of it.
    #[cold]
    pub(super) fn unmark(self, hold: &Hold) {
        let Range { start, end } = hold.range;
        for (index, slot) in self.taken() {
            let Some(mark) = slot.mark().filter(|mark| overlap(mark, &hold.range)) else {
                continue;
            };
            match (mark.start < start, end < mark.end) {
                (false, false) => self.remove(index),
                (false, true) => slot.start.store(end, Release),
                (true, false) => slot.end.store(start, Release),
                // The rest goes to a later slot, which a survey that is under way has yet to pass.
                (true, true) => {
                    let Some(rest) = self.claim(index + 1, hold.process) else { continue };
                    self.slots[rest].set_range(&(end..mark.end));
                    self.abandon(rest);
                    slot.end.store(start, Release);
                }
            }
        }
    }

    /// Takes the first vacant slot from the index `first` on.
    #[inline]
    fn claim(self, first: usize, owner: Identity) -> Option<usize> {
        let take = |slot: &Slot| {
            slot.owner.load(Relaxed) == VACANT
                && slot.owner.compare_exchange(VACANT, owner.0, AcqRel, Relaxed).is_ok()
        };
        let index = first + self.slots[first..].iter().position(take)?;
        if self.used.load(Acquire) <= index as u64 {
            self.used.fetch_max(index as u64 + 1, AcqRel);
        }
        Some(index)
    }

    /// The slots that may be taken, including any that are added while it runs.
    #[inline]
    fn taken(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.slots
            .iter()
            .enumerate()
            .take_while(|(index, _)| self.used.load(Acquire) > *index as u64)
    }
}

impl Slot {
    /// The hold, if it is whole and `owner`'s.
    #[inline]
    fn hold_of(&self, owner: u64) -> Option<Hold> {
        if owner == VACANT || owner == MARK {
            return None;
        }
        let writes = self.writes.load(Acquire);
        let thread = self.thread.load(Acquire);
        let handle = self.handle.load(Acquire);
        let hold = Hold {
            range: self.range(),
            writes: writes != 0,
            process: Identity(owner),
            thread,
            handle,
        };
        (self.seal.load(Acquire) == hold.seal()).then_some(hold)
    }

    fn mark(&self) -> Option<Range<u64>> {
        if self.owner.load(Acquire) != MARK {
            return None;
        }
        let range = self.range();
        // The slot may have been vacated and taken again while the range was read.
        (self.owner.load(Acquire) == MARK).then_some(range)
    }

    #[inline]
    fn range(&self) -> Range<u64> {
        self.start.load(Acquire)..self.end.load(Acquire)
    }

    #[inline]
    fn set_range(&self, range: &Range<u64>) {
        self.start.store(range.start, Release);
        self.end.store(range.end, Release);
    }
}

impl Hold {
    #[inline]
    pub(super) fn excludes(&self, range: &Range<u64>, writes: bool) -> bool {
        overlap(&self.range, range) && (self.writes || writes)
    }

    /// A hash of the hold. It is never zero, which is the seal of a vacant slot.
    #[inline]
    pub(super) fn seal(&self) -> u64 {
        let Self { range, writes, process, thread, handle } = self;
        super::checksum([range.start, range.end, (*writes).into(), process.0, *thread, *handle]) | 1
    }
}

#[inline]
fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_agrees_with_a_list_of_holds_and_a_flag_for_each_element() {
        let used = AtomicU64::new(0);
        let slots = [(); 200].map(|()| Slot::default());
        let table = RangeTable { used: &used, slots: &slots };
        let mut random = fastrand::Rng::with_seed(1);
        let mut held = Vec::<(usize, Hold)>::new();
        let mut marked = [false; 24];
        let elements = |hold: &Hold| hold.range.start as usize..hold.range.end as usize;
        for _ in 0..20_000 {
            if !held.is_empty() && random.bool() {
                let (index, hold) = held.swap_remove(random.usize(..held.len()));
                let fails = hold.writes && random.u8(..4) == 0;
                if fails {
                    table.abandon(index);
                    marked[elements(&hold)].fill(true);
                } else {
                    table.remove(index);
                }
                continue;
            }
            let start = random.u64(..16);
            let process = Identity::current();
            let range = start..start + random.u64(1..9);
            let hold =
                Hold { range, writes: random.bool(), process, thread: random.u64(..3), handle: 0 };
            let index = table.enter(&hold).unwrap();
            let survey = table.survey(&hold, Some(index));
            let mut rivals =
                held.iter().filter(|(_, other)| hold.excludes(&other.range, other.writes));
            assert_eq!(survey.is_blocked, rivals.clone().next().is_some());
            assert_eq!(survey.blocks_itself, rivals.any(|(_, rival)| rival.thread == hold.thread));
            assert_eq!(survey.is_marked, marked[elements(&hold)].contains(&true));
            if survey.is_blocked {
                table.remove(index);
                continue;
            } else if hold.writes {
                table.unmark(&hold);
                marked[elements(&hold)].fill(false);
            }
            held.push((index, hold));
        }
    }
}
