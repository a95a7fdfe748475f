//! Sleeping on a word of memory, which may be shared with another process.
//!
//! `WaitOnAddress` does not cross processes. So each word in shared memory has an event, which every
//! process finds by a name that is made of the memory's id and the word's offset in it.

use super::object::{self, Event};
use crate::sync::lock;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use windows_sys::Win32::System::Threading::{WaitOnAddress, WakeByAddressAll};

/// One mapping of shared memory.
struct View {
    id: u64,
    /// The part of the memory that it shows.
    range: Range<usize>,
    /// The events of the words that have been used, by offset.
    events: BTreeMap<usize, Arc<Event>>,
}

/// What the threads that sleep on a word wait for.
enum Waking {
    /// The word is in shared memory, and has this event.
    Event(Arc<Event>),
    /// The word is in shared memory, but no event could be made for it. They have to poll.
    Nothing,
    /// The word is in this process's own memory.
    Address,
}

/// By the address at which each begins.
static VIEWS: Mutex<BTreeMap<usize, View>> = Mutex::new(BTreeMap::new());

/// How long to sleep between looks at a word for which no event could be made.
const POLL: Duration = Duration::from_millis(10);

/// Blocks while `word` holds `expected`, for at most `limit`. It may also return for no reason.
pub(crate) fn wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    let limit = limit.unwrap_or(Duration::MAX);
    match waking_of(word) {
        // An event that is set stays so until a waiter comes, so this cannot miss a wake-up.
        Waking::Event(event) => {
            if word.load(SeqCst) == expected
                && object::wait(&event.0, limit)
                && word.load(SeqCst) != expected
            {
                // The event lets one waiter through at a time, so each wakes the next. The first to find the
                // word unchanged ends the chain.
                event.set();
            }
        }
        Waking::Nothing => std::thread::sleep(limit.min(POLL)),
        Waking::Address => {
            let millis = object::millis(limit);
            // SAFETY: the call only reads the two words, and both outlive it.
            unsafe { WaitOnAddress(word.as_ptr().cast(), (&raw const expected).cast(), 4, millis) };
        }
    }
}

/// Wakes those who sleep on `word`. Of several in shared memory, only one wakes for certain.
pub(crate) fn wake(word: &AtomicU32) {
    match waking_of(word) {
        Waking::Event(event) => event.set(),
        Waking::Nothing => {}
        // SAFETY: the system uses the address only as a key.
        Waking::Address => unsafe { WakeByAddressAll(word.as_ptr().cast()) },
    }
}

fn waking_of(word: &AtomicU32) -> Waking {
    let address = word.as_ptr().addr();
    let mut views = lock(&VIEWS);
    let Some((start, View { id, range, events })) = views.range_mut(..=address).next_back() else {
        return Waking::Address;
    };
    let offset = range.start + (address - start);
    if !range.contains(&offset) {
        return Waking::Address;
    }
    if !events.contains_key(&offset)
        && let Ok(event) = Event::named(&format!(r"Local\procworker-{id:x}-{offset:x}"))
    {
        events.insert(offset, event.into());
    }
    events.get(&offset).cloned().map_or(Waking::Nothing, Waking::Event)
}

/// Takes note that `range` of the memory `id` is mapped at `start`.
pub(super) fn add_view(start: usize, id: u64, range: Range<usize>) {
    lock(&VIEWS).insert(start, View { id, range, events: BTreeMap::new() });
}

pub(super) fn remove_view(start: usize) {
    lock(&VIEWS).remove(&start);
}
