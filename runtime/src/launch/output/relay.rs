//! The thread that prints and logs for the workers that one thread has spawned.
//!
//! A new thread inherits libtest's capture from the one that starts it. So with one relay for each
//! spawning thread, a worker's output counts as that of its own test.

use super::outbox::{Outbox, Pulse};
use crate::sys::signal::spawn_background;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};

/// The thread ends once this is dropped and nothing is left to pass on.
#[derive(Debug)]
pub(super) struct Relay {
    busy: Sender<Arc<Outbox>>,
    pulse: Arc<Pulse>,
    /// A fork inherits the relay, but not its thread.
    pid: u32,
}

thread_local! {
    static CURRENT: RefCell<Weak<Relay>> = const { RefCell::new(Weak::new()) };
}

impl Relay {
    pub(super) fn of_this_thread() -> io::Result<Arc<Self>> {
        let pid = std::process::id();
        let current = CURRENT.try_with(|current| current.borrow().upgrade()).ok().flatten();
        if let Some(relay) = current.filter(|relay| relay.pid == pid) {
            return Ok(relay);
        }
        let (busy, receiver) = mpsc::channel();
        spawn_background("procworker-out", move || run(&receiver))?;
        let relay = Arc::new(Self { busy, pulse: Arc::default(), pid });
        let _ = CURRENT.try_with(|current| current.replace(Arc::downgrade(&relay)));
        Ok(relay)
    }

    pub(super) fn pulse(&self) -> Arc<Pulse> {
        self.pulse.clone()
    }

    /// Has `outbox` emptied.
    pub(super) fn take_up(&self, outbox: Arc<Outbox>) {
        self.busy.send(outbox).expect("the thread outlives its relay");
    }
}

/// Takes the outboxes in turn, so that one worker's flood delays the others but little.
fn run(busy: &Receiver<Arc<Outbox>>) {
    let mut turns = VecDeque::new();
    while let Some(outbox) = turns.pop_front().or_else(|| busy.recv().ok()) {
        let more = outbox.pass_one();
        turns.extend(busy.try_iter().chain(more.then_some(outbox)));
    }
}
