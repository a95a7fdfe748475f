//! Where a batch learns which of its slots have finished, so that it never has to scan them.

use crate::deadline::Deadline;
use crate::launch::{Watch, Watched};
use crate::sync::lock;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Wake, Waker};

#[derive(Default)]
pub(super) struct Inbox {
    notes: Mutex<Notes>,
    /// The monitor is the timer of a batch that is awaited, which has no executor's to use.
    alarm: OnceLock<Watch>,
}

#[derive(Default)]
struct Notes {
    finished: VecDeque<usize>,
    reader: Option<Waker>,
}

struct SlotWaker {
    inbox: Arc<Inbox>,
    slot: usize,
}

impl Inbox {
    /// A waker that notes `slot` as finished.
    pub(super) fn waker(self: &Arc<Self>, slot: usize) -> Waker {
        Arc::new(SlotWaker { inbox: self.clone(), slot }).into()
    }

    pub(super) fn pop(&self) -> Option<usize> {
        lock(&self.notes).finished.pop_front()
    }

    /// Has `reader` woken by the next note. False, and nothing is set, if there is one already.
    pub(super) fn subscribe(&self, reader: Waker) -> bool {
        let mut notes = lock(&self.notes);
        let empty = notes.finished.is_empty();
        let before = if empty { notes.reader.replace(reader) } else { Some(reader) };
        // Dropping a waker runs the user's code.
        drop(notes);
        drop(before);
        empty
    }

    pub(super) fn unsubscribe(&self) -> Option<Waker> {
        lock(&self.notes).reader.take()
    }

    /// Wakes the reader at `deadline` too.
    pub(super) fn set_alarm(self: &Arc<Self>, deadline: Deadline) {
        if deadline != Deadline::Never {
            self.alarm.get_or_init(|| Watch::new(Arc::<Self>::downgrade(self))).at(deadline);
        }
    }
}

impl Watched for Inbox {
    fn attend(&self) {
        self.unsubscribe().into_iter().for_each(Waker::wake);
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.alarm.take().into_iter().for_each(Watch::cancel);
    }
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        lock(&self.inbox.notes).finished.push_back(self.slot);
        self.inbox.attend();
    }
}
