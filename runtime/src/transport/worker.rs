//! The worker's end of the transport, which blocks.

use super::attachments::{AttachmentReceiver, AttachmentSender};
use super::control::ControlReader;
use super::frames::{RingReceiver, RingSender};
use super::region::Region;
use super::reply_signal::{ANSWER, NEEDS_REQUESTS};
use super::ring::Direction;
use crate::deadline::Deadline;
use crate::sync::lock;
use crate::sys::Control;
use crate::wait::{self, SLEEPING, Signal, SpinPolicy, Step, Wait};
use crate::wire::{CallNumber, Corruption, Frame, Levels, ObjectId, Part, Withdrawal};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Waker;

/// What a worker is given to reach its caller.
#[derive(Debug)]
pub(crate) struct WorkerEnd {
    caller: Caller,
    outgoing: AttachmentSender,
    incoming: AttachmentReceiver,
}

/// The ways to wait for the caller and to wake it.
#[derive(Clone, Debug)]
struct Caller {
    region: Region,
    /// Wakes the caller's monitor.
    doorbell: Waker,
}

/// Why a worker cannot go on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ended {
    /// The caller has given up on it.
    Closed,
    Corrupted(Corruption),
}

/// The requests, for the thread that serves them.
#[derive(Debug)]
pub(crate) struct Requests {
    caller: Caller,
    receiver: RingReceiver,
    /// How many requests the worker has begun, which is also the number of the latest.
    taken: Arc<AtomicU64>,
}

/// Tells any thread whether the latest request has been cancelled.
#[derive(Clone, Debug)]
pub(crate) struct CancelFlag {
    region: Region,
    taken: Arc<AtomicU64>,
}

/// The way back to the caller. The loop answers through it, and any thread may use it to log.
#[derive(Debug)]
pub(crate) struct Replies {
    caller: Caller,
    pub(super) sender: Mutex<RingSender>,
}

impl WorkerEnd {
    /// Makes the end for a worker in a process of its own.
    pub(crate) fn new(region: Region, control: Control, doorbell: Waker) -> Self {
        let reader = ControlReader::new(control.clone());
        let incoming = AttachmentReceiver::Worker(reader, region.clone(), Vec::new());
        let outgoing = AttachmentSender::Worker(control, region.clone(), doorbell.clone());
        Self::with(region, outgoing, incoming, doorbell)
    }

    pub(super) fn with(
        region: Region,
        outgoing: AttachmentSender,
        incoming: AttachmentReceiver,
        doorbell: Waker,
    ) -> Self {
        Self { caller: Caller { region, doorbell }, outgoing, incoming }
    }

    pub(crate) fn split(self, max_message: usize) -> (Requests, Replies) {
        let Self { caller, outgoing, incoming } = self;
        let region = &caller.region;
        let receiver =
            RingReceiver::new(region.clone(), Direction::Requests, incoming, max_message);
        let sender = RingSender::new(region.clone(), Direction::Replies, outgoing).into();
        let requests = Requests { caller: caller.clone(), receiver, taken: Arc::default() };
        (requests, Replies { caller, sender })
    }
}

impl Caller {
    /// Repeats `attempt` until it is done, and sleeps on `signal` while it can get no further.
    #[inline]
    fn repeat(
        &self,
        signal: &Signal,
        attempt: impl FnMut(Look) -> Result<Step<()>, Corruption>,
    ) -> Result<(), Ended> {
        let mut transfer = Transfer { region: &self.region, signal, attempt };
        wait::block(&mut transfer, SpinPolicy::ADAPTIVE, Deadline::Never).expect("no deadline")
    }

    /// Gets a thread of the caller's to move data: one that sleeps for a reply, or the monitor.
    fn wake(&self) {
        if self.region.reply_signal.notify(SLEEPING) == 0 {
            self.region.reply_signal.notify(NEEDS_REQUESTS);
            self.doorbell.wake_by_ref();
        }
    }
}

impl Requests {
    /// Waits for the next frame. If a chore comes instead, this gives a
    /// [`Kind::DropObjects`](crate::wire::Kind::DropObjects) that names no object.
    #[inline(always)]
    pub(crate) fn read(&mut self, frame: &mut Frame) -> Result<(), Ended> {
        self.wait(frame, |region| region.has_chores.load(SeqCst) != 0)
    }

    /// Waits for the next frame in the midst of a call, when no chore can be done.
    pub(crate) fn read_answer(&mut self, frame: &mut Frame) -> Result<(), Ended> {
        self.wait(frame, |_| false)
    }

    /// Reads the next frame, if it has begun to come.
    pub(crate) fn try_read(&mut self, frame: &mut Frame) -> Result<bool, Ended> {
        match self.receiver.read(frame).map_err(Ended::Corrupted)? {
            Step::Idle if self.caller.region.is_closed() => Err(Ended::Closed),
            Step::Idle => {
                if self.caller.region.reply_signal.has(NEEDS_REQUESTS) {
                    self.caller.wake();
                }
                Ok(false)
            }
            Step::Moved => self.read_answer(frame).map(|()| true),
            Step::Done(()) => Ok(true),
        }
    }

    #[inline(always)]
    fn wait(&mut self, frame: &mut Frame, gives_up: impl Fn(&Region) -> bool) -> Result<(), Ended> {
        let Self { caller, receiver, .. } = self;
        caller.repeat(&caller.region.request_signal, |look| {
            let step = receiver.read(frame)?;
            if look == Look::BeforeSleep && matches!(step, Step::Idle) {
                receiver.ring.audit()?;
                if caller.region.reply_signal.has(NEEDS_REQUESTS) {
                    caller.wake();
                }
                if gives_up(&caller.region) {
                    ObjectId::write_drop(std::iter::empty(), frame);
                    return Ok(Step::Done(()));
                }
            }
            Ok(step)
        })
    }

    /// Counts the request in `frame` as begun. One that has been withdrawn becomes a failure, to be sent
    /// back.
    #[inline(always)]
    pub(crate) fn begin(&mut self, frame: &mut Frame) -> Result<(), Ended> {
        let Self { caller, taken, .. } = self;
        let number = taken.load(Relaxed) + 1;
        taken.store(number, Relaxed);
        if !caller.region.begin(number as u32) {
            return Err(Ended::Closed);
        }
        if let Some(why) = caller.region.withdrawal(number) {
            *frame = why.fault().to_frame();
        }
        frame.call = number;
        Ok(())
    }

    /// Whether [`Self::take_chores`] is worth calling.
    #[inline(always)]
    pub(crate) fn has_chores(&self) -> bool {
        self.caller.region.has_chores.load(Relaxed) != 0
    }

    /// True if there have been any chores since this was last called.
    pub(crate) fn take_chores(&self) -> bool {
        self.has_chores() && self.caller.region.has_chores.swap(0, SeqCst) != 0
    }

    /// How many requests have come, the constructor's included.
    pub(crate) fn begun(&self) -> u64 {
        self.taken.load(Relaxed)
    }

    pub(crate) fn cancel_flag(&self) -> CancelFlag {
        CancelFlag { region: self.caller.region.clone(), taken: self.taken.clone() }
    }
}

impl CancelFlag {
    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.region.withdrawal(self.taken.load(Relaxed)) == Some(Withdrawal::Cancelled)
    }
}

impl Replies {
    /// Returns once all of `frame` is in the ring, where it outlasts this process.
    #[inline(always)]
    pub(crate) fn send(&self, frame: &mut Frame) -> Result<(), Ended> {
        self.send_held(frame)?;
        let subscribers = self.caller.region.reply_signal.notify(SLEEPING | ANSWER);
        // The monitor is woken only if no thread sleeps for a reply. Such a thread reads the ring in the
        // monitor's place, and subscribes the monitor again if need be.
        if subscribers == ANSWER {
            self.announce();
        } else if !frame.kind.can_wait() {
            // Failures and records matter even if nobody waits for them.
            self.announce_soon();
        }
        Ok(())
    }

    /// As [`Self::send`], for a held answer. Nobody need be told of it before what follows.
    #[inline(always)]
    pub(crate) fn send_held(&self, frame: &mut Frame) -> Result<(), Ended> {
        if lock(&self.sender).write_small(frame) {
            return Ok(());
        }
        self.write(|sender| sender.write(frame))
    }

    /// Has the caller's monitor read what has been sent, even if nobody waits for it.
    pub(crate) fn announce(&self) {
        self.caller.doorbell.wake_by_ref();
    }

    /// As [`Self::announce`], but it may take until the monitor's next poll.
    #[inline(never)]
    pub(crate) fn announce_soon(&self) {
        if self.caller.region.moderation.note_frame() {
            self.announce();
        }
    }

    /// Has the loop look at what other threads have left for it, even if it sleeps.
    pub(crate) fn add_chore(&self) {
        self.caller.region.has_chores.store(1, SeqCst);
        self.caller.region.request_signal.notify_all();
    }

    /// The log levels, if the caller has changed them since they were last taken.
    pub(crate) fn take_new_levels(&self) -> Option<Levels> {
        self.caller.region.take_new_levels()
    }

    /// Tells the caller whether others use a worker that this one has spawned.
    pub(crate) fn set_lending(&self, is_lending: bool) {
        self.caller.region.is_lending.store(is_lending.into(), SeqCst);
        self.announce();
    }

    /// Blocks until `may_go_on`, given the credit that the caller has granted to the stream of `call`.
    #[inline]
    pub(crate) fn wait_for_reader(
        &self,
        call: CallNumber,
        may_go_on: impl Fn(u64) -> bool,
    ) -> Result<(), Ended> {
        let Caller { region, .. } = &self.caller;
        let mut has_told = false;
        self.caller.repeat(&region.window_signal, |look| {
            if may_go_on(region.credit(call)) {
                return Ok(Step::Done(()));
            }
            if look == Look::BeforeSleep && !has_told {
                has_told = true;
                // Only once it has read all items does the caller know that the worker waits for it.
                self.announce();
            }
            Ok(Step::Idle)
        })
    }

    /// Sends a blob of the next answer straight from the user's value.
    pub(crate) fn send_blob(&self, number: u8, data: &[u8]) -> Result<(), Ended> {
        self.write(|sender| sender.write_ahead(Part { element: number, data, is_last: false }))
    }

    #[inline(never)]
    fn write(
        &self,
        mut attempt: impl FnMut(&mut RingSender) -> Result<Step<()>, Corruption>,
    ) -> Result<(), Ended> {
        let mut sender = lock(&self.sender);
        let mut is_first_chunk = true;
        self.caller.repeat(&self.caller.region.room_signal, |look| {
            let step = attempt(&mut sender)?;
            // A caller that shares this core would take it over for each chunk that it is told of. So it is told
            // of the first, which lets one on another core read along, and then only of a full ring.
            match step {
                Step::Idle if look == Look::BeforeSleep => self.caller.wake(),
                Step::Idle => self.caller.region.reply_signal.notify_all(),
                Step::Moved if std::mem::take(&mut is_first_chunk) => {
                    self.caller.region.reply_signal.notify_all();
                }
                _ => {}
            }
            Ok(step)
        })
    }
}

/// When an attempt to read or write is made.
#[derive(Clone, Copy, PartialEq)]
enum Look {
    /// The worker spins or yields, and will try again at once.
    Spinning,
    /// The worker sleeps if this attempt gets nowhere, so it is the time to wake the caller.
    BeforeSleep,
}

/// A read or a write that waits for the caller.
struct Transfer<'a, F> {
    region: &'a Region,
    signal: &'a Signal,
    attempt: F,
}

impl<F: FnMut(Look) -> Result<Step<()>, Corruption>> Transfer<'_, F> {
    #[inline]
    fn step(&mut self, look: Look) -> Step<Result<(), Ended>> {
        match (self.attempt)(look) {
            Ok(step) => step.map(Ok),
            Err(corruption) => Step::Done(Err(Ended::Corrupted(corruption))),
        }
    }
}

impl<F: FnMut(Look) -> Result<Step<()>, Corruption>> Wait for Transfer<'_, F> {
    type Output = Result<(), Ended>;

    #[inline]
    fn look(&mut self) -> Step<Self::Output> {
        self.step(Look::Spinning)
    }

    #[inline(never)]
    fn sleep(&mut self, deadline: Deadline) -> Step<Self::Output> {
        // The subscription comes first, so that whatever the last look misses ends the sleep.
        let seen = self.signal.subscribe(SLEEPING);
        let step = self.step(Look::BeforeSleep);
        if !matches!(step, Step::Idle) {
            self.signal.unsubscribe(SLEEPING);
        } else if self.region.is_closed() {
            return Step::Done(Err(Ended::Closed));
        } else {
            wait::share_yield_cooldown(&self.region.yield_cooldown);
            self.signal.sleep(seen, deadline);
            wait::read_crowd(&self.region.crowd);
        }
        step
    }
}
