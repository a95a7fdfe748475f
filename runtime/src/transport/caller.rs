//! The caller's end of the transport, which never blocks.

use super::attachments::{self, AttachmentReceiver, AttachmentSender};
use super::buffers::BufferTable;
use super::control::{ControlReader, Screen};
use super::frames::{RingReceiver, RingSender};
use super::region::{BULK, Region};
use super::reply_signal::ReplySignal;
use super::ring::{Direction, MAX_CHUNK, Small};
use super::worker::WorkerEnd;
use crate::deadline::Deadline;
use crate::monitor::POLL_INTERVAL;
use crate::sys::{Control, QuotaWait};
use crate::wait::{self, SLEEPING, Step};
use crate::wire::{CallNumber, Corruption, Frame, Kind, Withdrawal};
use std::sync::Arc;
use std::task::Waker;

/// Writes requests and reads answers by turns, so that two full rings cannot deadlock.
#[derive(Debug)]
pub(crate) struct CallerEnd {
    region: Region,
    signal: Arc<ReplySignal>,
    requests: RingSender,
    answers: RingReceiver,
    /// The one request that the ring has not taken whole.
    outgoing: Option<Frame>,
    /// The weight of `outgoing`, or zero if there is none.
    unsent: usize,
    /// How many requests have been answered, from which the number of each answer follows.
    answered: CallNumber,
    /// Our own copy of the credit. The worker can overwrite the shared one, and we restore it from this.
    credit: (CallNumber, u64),
    /// The first corruption seen. Nothing is read or written after it.
    corruption: Option<Corruption>,
    /// It is woken by the next request that finds the worker asleep.
    wake_listener: Option<Waker>,
}

/// So many chunks hold all of a frame that has one short blob. The worker is woken to read a longer frame
/// while the rest of it is written.
const CHUNKS_BEFORE_WAKING: usize = 3;

impl CallerEnd {
    /// Makes the end for a worker in another process. `attention` is woken when [`Self::tidy`] has work to do.
    pub(crate) fn new(region: Region, control: Control, attention: Waker, limit: usize) -> Self {
        let table = BufferTable::new(region.clone(), attention);
        let incoming =
            AttachmentReceiver::Caller(ControlReader::new(control.clone()), table.clone());
        Self::with(region, AttachmentSender::Caller(control, table), incoming, limit)
    }

    /// Makes both ends for a worker on a thread. They take nothing from the system but memory.
    pub(crate) fn with_thread(region: Region, doorbell: Waker, limit: usize) -> (Self, WorkerEnd) {
        let (to_worker, incoming) = attachments::between_threads();
        let (outgoing, from_worker) = attachments::between_threads();
        let theirs = WorkerEnd::with(region.clone(), outgoing, incoming, doorbell);
        (Self::with(region, to_worker, from_worker, limit), theirs)
    }

    fn with(
        region: Region,
        outgoing: AttachmentSender,
        incoming: AttachmentReceiver,
        max_message: usize,
    ) -> Self {
        Self {
            signal: ReplySignal::in_region(region.clone()),
            requests: RingSender::new(region.clone(), Direction::Requests, outgoing),
            answers: RingReceiver::new(region.clone(), Direction::Replies, incoming, max_message),
            region,
            outgoing: None,
            unsent: 0,
            answered: 0,
            credit: (0, 0),
            corruption: None,
            wake_listener: None,
        }
    }

    /// Has [`Self::receive`] give the pieces of blobs as they come, and frames without those.
    pub(crate) fn passing_blobs(mut self, passes_blobs: bool) -> Self {
        self.answers.arriving.passes_blobs = passes_blobs;
        self
    }

    /// Distrusts the worker, which is in a sandbox: `screen` decides which of its attachments are admitted.
    pub(crate) fn screen(&mut self, screen: Box<dyn Screen>) {
        self.signal = ReplySignal::in_hostile_region(self.region.clone());
        self.control().screen = Some(screen);
    }

    /// The shared memory, for its flags that are no part of a frame.
    pub(crate) fn region(&self) -> &Region {
        &self.region
    }

    pub(crate) fn signal(&self) -> &Arc<ReplySignal> {
        &self.signal
    }

    /// Writes `frame`, or takes it for [`Self::receive`] to write. Nothing may be [unsent](Self::unsent).
    #[inline(always)]
    pub(crate) fn send(&mut self, frame: &mut Frame) {
        if self.corruption.is_none() && self.requests.write_small(frame) {
            self.on_written(frame.kind);
        } else {
            self.send_any(frame);
        }
    }

    #[inline(never)]
    fn send_any(&mut self, frame: &mut Frame) {
        if self.outgoing.is_some() {
            let answers_callback = matches!(frame.kind, Kind::Return | Kind::Unwind);
            assert!(answers_callback, "a request is sent only when the one before is in the ring");
            self.corruption = Some(Corruption("a callback came before its call was whole"));
            return;
        }
        if self.corruption.is_none() {
            match self.requests.write_some(frame, CHUNKS_BEFORE_WAKING) {
                Ok(Step::Done(())) => return self.on_written(frame.kind),
                Ok(_) => self.region.request_signal.notify_all(),
                Err(corruption) => self.corruption = Some(corruption),
            }
        }
        self.unsent = frame.weight();
        self.outgoing = Some(std::mem::take(frame));
    }

    #[inline(always)]
    fn on_written(&mut self, kind: Kind) {
        if self.requests.unanswered == 0 {
            wait::join_crowd();
        }
        self.requests.unanswered += usize::from(kind.is_request());
        if self.region.request_signal.notify(SLEEPING) != 0 {
            self.on_worker_woken();
        }
    }

    #[inline(never)]
    fn on_worker_woken(&mut self) {
        wait::publish_crowd(&self.region.crowd);
        if let Some(listener) = self.wake_listener.take() {
            listener.wake();
        }
    }

    /// Has `listener` woken once, when a request next wakes the worker.
    pub(crate) fn listen_for_wake(&mut self, listener: Waker) {
        self.wake_listener = Some(listener);
    }

    /// Withdraws a request. True if it is sure never to run. It is answered all the same.
    pub(crate) fn cancel(&mut self, call: CallNumber, why: Withdrawal) -> bool {
        let is_withdrawn = self.region.withdraw(call, why);
        // The call may be a stream that waits for its reader, and has to wake to see the withdrawal.
        self.region.window_signal.notify_all();
        is_withdrawn
    }

    /// Lets the stream of `call` go on, up to this `weight` of items.
    pub(crate) fn credit(&mut self, call: CallNumber, weight: u64) {
        self.credit = (call, weight);
        self.region.set_credit(call, weight);
        self.region.window_signal.notify_all();
    }

    /// How many bytes of memory the request holds that waits to be written. Zero if none waits.
    #[inline]
    pub(crate) fn unsent(&self) -> usize {
        self.unsent
    }

    /// Writes what the ring has room for, and reads at most one chunk. `frame` is overwritten when a whole one has come.
    #[inline(always)]
    pub(crate) fn receive(&mut self, frame: &mut Frame) -> Step<()> {
        self.receive_small(frame).unwrap_or_else(|| self.receive_any(frame))
    }

    /// The usual case of [`Self::receive`]: the ring is empty or has a frame in one cell, and nothing else is
    /// to be done. Gives `None` in any other case, and leaves it to the full path to find corruption.
    #[inline(always)]
    pub(crate) fn receive_small(&mut self, frame: &mut Frame) -> Option<Step<()>> {
        if self.unsent > 0 || self.corruption.is_some() || self.region.room_signal.has(SLEEPING) {
            return None;
        }
        match self.answers.read_small(frame) {
            Small::Other => None,
            Small::Empty => Some(Step::Idle),
            Small::Taken(()) => {
                self.number(frame);
                Some(Step::Done(()))
            }
        }
    }

    #[inline(never)]
    fn receive_any(&mut self, frame: &mut Frame) -> Step<()> {
        if self.corruption.is_some() {
            return Step::Idle;
        }
        self.try_receive(frame).unwrap_or_else(|corruption| {
            self.corruption = Some(corruption);
            Step::Idle
        })
    }

    fn try_receive(&mut self, frame: &mut Frame) -> Result<Step<()>, Corruption> {
        let wrote = self.write_outgoing()?;
        let step = self.answers.read(frame)?;
        if let Step::Done(()) = step {
            self.number(frame);
            // A request with resources may have waited for this answer. It is written now, since this
            // thread may not call `receive` again.
            if self.requests.unanswered == 0 {
                self.corruption = self.write_outgoing().err();
            }
        }
        // A worker that shares this core would take it over for each chunk that it is offered room for.
        if !matches!(step, Step::Moved) {
            self.offer_room();
        }
        Ok(if wrote && matches!(step, Step::Idle) { Step::Moved } else { step })
    }

    /// Gives a frame that has come the number of its call.
    #[inline(always)]
    fn number(&mut self, frame: &mut Frame) {
        frame.call = self.answered + 1;
        if frame.kind.ends_call() {
            self.answered += 1;
            self.requests.unanswered = self.requests.unanswered.saturating_sub(1);
        }
    }

    /// Wakes a worker that waits for room in the ring of answers.
    ///
    /// This may miss a worker that is just going to sleep for room. Such a worker wakes the caller's
    /// side first, so another `receive` follows.
    #[inline(always)]
    fn offer_room(&self) {
        if self.region.room_signal.has(SLEEPING) {
            self.region.room_signal.notify_all();
        }
    }

    /// Writes as much of the unsent request as the ring holds, and only then wakes the worker. True if there was
    /// one, and room for any of it.
    fn write_outgoing(&mut self) -> Result<bool, Corruption> {
        let Some(frame) = &mut self.outgoing else { return Ok(false) };
        match self.requests.write_some(frame, BULK / MAX_CHUNK)? {
            Step::Idle => return Ok(false),
            Step::Moved => {}
            Step::Done(()) => {
                self.requests.unanswered += usize::from(frame.kind.is_request());
                self.outgoing = None;
                self.unsent = 0;
            }
        }
        self.region.request_signal.notify_all();
        Ok(true)
    }

    #[inline]
    pub(crate) fn corruption(&self) -> Option<Corruption> {
        self.corruption
    }

    /// Looks for corruption that makes both sides wait instead of fail, and wakes the worker so
    /// that it looks too.
    pub(crate) fn audit(&mut self) {
        let sound = self.region.audit().and_then(|()| self.answers.ring.audit());
        match sound.and_then(|()| self.requests.ring.is_drained()) {
            Ok(drained) => {
                let (call, weight) = self.credit;
                self.region.set_credit(call, weight);
                self.region.window_signal.interrupt();
                self.region.room_signal.interrupt();
                if !drained || self.outgoing.is_some() {
                    self.region.request_signal.interrupt();
                }
            }
            Err(corruption) => self.corruption = self.corruption.or(Some(corruption)),
        }
    }

    /// Keeps the worker from beginning another request. Its answers can still be read.
    pub(crate) fn close(&mut self) {
        self.region.close();
        self.outgoing = None;
        self.unsent = 0;
        self.region.request_signal.interrupt();
        self.region.room_signal.interrupt();
        self.region.window_signal.interrupt();
    }

    /// How many requests the worker has begun, wrapping, if that can be trusted.
    pub(crate) fn taken(&self) -> Option<u32> {
        self.region.taken().filter(|_| self.corruption.is_none())
    }

    /// Takes note that the monitor is about to call [`Self::receive`]. Gives the time at which it has to
    /// do so again, since nothing will tell it to.
    pub(crate) fn note_visit(&self) -> Deadline {
        if self.region.moderation.note_visit() {
            Deadline::after(POLL_INTERVAL)
        } else if self.outgoing.is_some() && self.requests.is_refused() {
            Deadline::after(QuotaWait::PAUSE)
        } else {
            Deadline::Never
        }
    }

    /// Has the worker drop the buffers that this process has dropped.
    pub(crate) fn tidy(&mut self) {
        if self.corruption.is_none() && self.requests.forget_buffers() {
            self.region.request_signal.notify_all();
        }
    }

    /// Reads what a worker process has reported. False once it is seen to have closed its end.
    pub(crate) fn read_reports(&mut self) -> bool {
        let control = self.control();
        let is_open = control.read_all();
        let flood = control.flood;
        self.corruption = self.corruption.or(flood);
        is_open
    }

    /// The reports that have been read. Only a worker in another process has any.
    pub(crate) fn control(&mut self) -> &mut ControlReader {
        self.answers.attachments.control().expect("the worker is a process")
    }
}
