//! Where a waiter for many tickets learns which are ready, so that it never has to scan them.

use crate::deadline::Deadline;
use crate::monitor::{Watch, Watched};
use crate::sync::lock;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Wake, Waker};

/// The *slots* whose tickets are ready. A slot is the waiter's own number for a ticket.
#[derive(Default)]
pub(crate) struct ReadyList {
    state: Mutex<Finished>,
    /// The timer of a batch that is awaited. It works on any executor, and so uses the monitor for
    /// this.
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

    /// Adds `slot` to the list, without waking the reader.
    pub(crate) fn push(&self, slot: usize) {
        lock(&self.state).slots.push_back(slot);
    }

    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.state).slots.is_empty()
    }

    /// Has `reader` woken by the next slot. If one is listed already, this sets nothing and gives
    /// false.
    pub(crate) fn subscribe(&self, reader: Waker) -> bool {
        let mut state = lock(&self.state);
        let is_empty = state.slots.is_empty();
        let unused = if is_empty { state.reader.replace(reader) } else { Some(reader) };
        // Dropping a waker runs the user's code, so the lock is released first.
        drop(state);
        drop(unused);
        is_empty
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
        if let Some(reader) = self.unsubscribe() {
            reader.wake();
        }
    }
}

impl Drop for ReadyList {
    fn drop(&mut self) {
        if let Some(alarm) = self.alarm.take() {
            alarm.cancel();
        }
    }
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.list.push(self.slot);
        self.list.on_event();
    }
}
