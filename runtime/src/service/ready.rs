//! Where a waiter for many tickets learns which are ready, so that it never has to scan them.

use crate::deadline::Deadline;
use crate::monitor::{Watch, Watched};
use crate::sync::lock;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Wake, Waker};

#[derive(Default)]
pub(crate) struct ReadyList {
    state: Mutex<Finished>,
    /// The monitor is the timer of a batch that is awaited, which has no executor's to use.
    alarm: OnceLock<Watch>,
}

#[derive(Default)]
struct Finished {
    slots: VecDeque<usize>,
    reader: Option<Waker>,
}

struct SlotWaker {
    list: Arc<ReadyList>,
    slot: usize,
}

/// After a burst of more slots than this, their room is given back.
const MOST_KEPT: usize = 4096;

impl ReadyList {
    /// A waker that adds `slot` to the list.
    pub(crate) fn waker(self: &Arc<Self>, slot: usize) -> Waker {
        Arc::new(SlotWaker { list: self.clone(), slot }).into()
    }

    pub(crate) fn pop(&self) -> Option<usize> {
        let slots = &mut lock(&self.state).slots;
        if slots.is_empty() {
            slots.shrink_to(MOST_KEPT);
        }
        slots.pop_front()
    }

    /// Adds `slot` to the list, for the reader itself.
    pub(crate) fn push(&self, slot: usize) {
        lock(&self.state).slots.push_back(slot);
    }

    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.state).slots.is_empty()
    }

    /// Has `reader` woken by the next slot. False, and nothing is set, if there is one already.
    pub(crate) fn subscribe(&self, reader: Waker) -> bool {
        let mut state = lock(&self.state);
        let empty = state.slots.is_empty();
        let before = if empty { state.reader.replace(reader) } else { Some(reader) };
        // Dropping a waker runs the user's code.
        drop(state);
        drop(before);
        empty
    }

    pub(crate) fn unsubscribe(&self) -> Option<Waker> {
        lock(&self.state).reader.take()
    }

    /// Wakes the reader at `deadline` too.
    pub(crate) fn set_alarm(self: &Arc<Self>, deadline: Deadline) {
        if deadline != Deadline::Never {
            self.alarm.get_or_init(|| Watch::new(Arc::<Self>::downgrade(self))).fire_at(deadline);
        }
    }
}

impl Watched for ReadyList {
    fn on_event(&self) {
        self.unsubscribe().into_iter().for_each(Waker::wake);
    }
}

impl Drop for ReadyList {
    fn drop(&mut self) {
        self.alarm.take().into_iter().for_each(Watch::cancel);
    }
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.list.push(self.slot);
        self.list.on_event();
    }
}
