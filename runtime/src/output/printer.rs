//! The thread that prints and logs for the workers that one thread has spawned.
//!
//! A new thread inherits libtest's capture from the one that starts it. So with one printer for
//! each spawning thread, a worker's output counts as that of its own test.

use super::outbox::{Outbox, StallDetector};
use crate::deadline::Deadline;
use crate::sys::Generation;
use crate::sys::thread::{self, Role};
use crate::wait::{self, SpinPolicy, Step, Wait};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, OnceLock, Weak};

/// A handle to the printer thread, which ends once this is dropped and every outbox is empty.
#[derive(Debug)]
pub(super) struct Printer {
    /// The thread starts only once a worker has something for it.
    busy: OnceLock<Sender<Arc<Outbox>>>,
    pub(super) stalls: Arc<StallDetector>,
    /// A fork inherits the printer, but not its thread.
    generation: Generation,
}

thread_local! {
    static CURRENT: RefCell<Weak<Printer>> = const { RefCell::new(Weak::new()) };
}

impl Printer {
    pub(super) fn of_this_thread() -> Arc<Self> {
        let current = CURRENT.try_with(|current| current.borrow().upgrade()).ok().flatten();
        if let Some(printer) = current.filter(|printer| printer.generation.is_current()) {
            return printer;
        }
        let generation = Generation::current();
        let printer = Arc::new(Self { busy: OnceLock::new(), stalls: Arc::default(), generation });
        let _ = CURRENT.try_with(|current| current.replace(Arc::downgrade(&printer)));
        printer
    }

    pub(super) fn start(&self) -> io::Result<()> {
        if !self.is_started() {
            let (busy, receiver) = mpsc::channel();
            thread::spawn("procworker-out", Role::Background, move || run(&receiver))?;
            // If another thread has been first, this one's printer ends at once.
            let _ = self.busy.set(busy);
        }
        Ok(())
    }

    pub(super) fn is_started(&self) -> bool {
        self.busy.get().is_some()
    }

    /// Asks the thread, which must have been started, to empty `outbox`.
    pub(super) fn schedule(&self, outbox: Arc<Outbox>) {
        let busy = self.busy.get().expect("it has been started");
        busy.send(outbox).expect("the thread outlives its printer");
    }
}

/// Takes one item from each outbox in turn, so that one worker's flood barely delays the others.
fn run(busy: &Receiver<Arc<Outbox>>) {
    let mut queue = VecDeque::new();
    let wait_for_more = || wait::block(&mut Idle(busy), SpinPolicy::yielding(), Deadline::Never)?;
    while let Some(outbox) = queue.pop_front().or_else(wait_for_more) {
        let more = outbox.emit_one();
        queue.extend(busy.try_iter().chain(more.then_some(outbox)));
    }
}

/// The wait for an outbox. It does not sleep at once, since a caller that waits for one call's records
/// is likely to wait for the next call's too. It gives `None` once the printer has been dropped.
struct Idle<'a>(&'a Receiver<Arc<Outbox>>);

impl Wait for Idle<'_> {
    type Output = Option<Arc<Outbox>>;

    fn look(&mut self) -> Step<Self::Output> {
        match self.0.try_recv() {
            Err(TryRecvError::Empty) => Step::Idle,
            outcome => Step::Done(outcome.ok()),
        }
    }

    fn sleep(&mut self, _: Deadline) -> Step<Self::Output> {
        Step::Done(self.0.recv().ok())
    }
}
