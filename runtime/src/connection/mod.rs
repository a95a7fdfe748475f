//! One life of one worker, as its caller sees it: the link, the calls in flight, and their waiters.
//!
//! Nothing here knows what follows a life. It tells what happens as a [`ConnectionEvent`].

mod buffer;
mod copies;
mod event;
mod in_flight;
mod limits;
mod saved;
mod slots;
mod stream;
mod withdraw;

pub(crate) use buffer::ItemBuffer;
pub(crate) use copies::RequestCopy;
pub(crate) use event::{ConnectionEvent, ExitOutcome};
pub(crate) use in_flight::{Call, Purpose};
pub(crate) use slots::{Key, Outcome, Serial, Slots, Waiter};

use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::incident::Incident;
use crate::launch::{Exit, LaunchConfig, LazyLink, LinkEvent, Order};
use crate::output::Console;
use crate::transport::ReplySignal;
use crate::wait::Step;
use crate::wire::{self, Codec, Fault, Frame, Kind, Method, Packet};
use copies::Copies;
use in_flight::InFlight;
use saved::SavedState;
use std::sync::Arc;
use std::time::{Duration, Instant};
use stream::Flow;

/// One life of a worker. No method blocks.
pub(crate) struct Connection {
    link: LazyLink,
    calls: InFlight,
    /// The latest frame from the worker.
    frame: Frame,
    health: Health,
    flow: Flow,
    copies: Copies,
    saved: SavedState,
    /// How many of the newest calls came after the crash or the exit, and so were never sent.
    never_sent: usize,
    /// An exit that is reported once the last answers have been read.
    exit: Option<Exit>,
    /// The answer to the request to stop.
    stopped: Option<Result<()>>,
    next_audit: Deadline,
    /// The slots that wait for the worker's stack, and when they give up.
    stack_requests: Vec<Key>,
    stack_due: Deadline,
    name: Arc<str>,
    codec: Codec,
    end_on_panic: bool,
    console: Option<Arc<Console>>,
    /// How many calls had been answered when the console was told to hold up the next no more.
    unthrottled_at: Option<u64>,
    /// How many had been answered when one first waited for the user's quota, and until when it may.
    quota_wait: Option<(u64, Deadline)>,
    /// How many methods it has run to their end.
    pub(crate) completed: u64,
    /// Whether it has said that it has more memory than it may keep.
    pub(crate) is_oversize: bool,
}

enum Health {
    Sound,
    /// It has been ordered to end. Its answers still count, but no limit runs.
    Ending,
    /// It overran or broke. That moment counts as its death, whatever it still gets done.
    Crashed(Error),
    Gone,
}

const STACK_WAIT: Duration = Duration::from_secs(2);

impl Connection {
    pub(crate) fn new(
        link: LazyLink,
        config: &LaunchConfig,
        console: Option<Arc<Console>>,
    ) -> Self {
        Self {
            link,
            calls: InFlight::new(),
            frame: Frame::default(),
            health: Health::Sound,
            flow: Flow::NONE,
            copies: Copies::default(),
            saved: SavedState::new(config.settings.save_every.is_some()),
            never_sent: 0,
            exit: None,
            stopped: None,
            next_audit: Deadline::Never,
            stack_requests: Vec::new(),
            stack_due: Deadline::Never,
            name: config.name.clone(),
            codec: config.settings.codec,
            end_on_panic: config.settings.end_on_panic,
            console,
            unthrottled_at: None,
            quota_wait: None,
            completed: 0,
            is_oversize: false,
        }
    }

    #[inline]
    pub(crate) fn send(&mut self, call: Call, frame: &mut Frame) {
        match self.health {
            Health::Sound | Health::Ending => self.link.send(frame),
            Health::Crashed(_) | Health::Gone => self.never_sent += 1,
        }
        self.calls.push(call);
    }

    /// As [`Self::send`], for a call that another life is to run if this one never begins it.
    #[inline]
    pub(crate) fn send_keeping_copy(&mut self, call: Call, frame: &mut Frame, expiry: Deadline) {
        self.copies.drop_answered(self.calls.answered());
        self.copies.push(self.calls.answered() + self.len() as u64 + 1, frame, expiry);
        self.send(call, frame);
    }

    /// Moves some data each way. A method's answer goes to its slot.
    #[inline]
    pub(crate) fn receive(&mut self, slots: &mut Slots) -> Step<ConnectionEvent> {
        match self.link.receive(&mut self.frame) {
            Step::Done(()) => {}
            Step::Moved => return Step::Moved,
            Step::Idle => return Step::Idle,
        }
        match (self.frame.kind, self.calls.first(), &self.health) {
            (
                Kind::Reply,
                Some(&Call { purpose: Purpose::Method(key), method, .. }),
                Health::Sound,
            ) => {
                self.saved.is_current &= Method::is_read_only(method.id);
                self.calls.pop();
                self.completed += 1;
                slots.reply(key, &mut self.frame.packet);
                Step::Done(ConnectionEvent::Answered)
            }
            (Kind::HeldReply | Kind::HeldFailure, ..) => {
                self.hold_answer();
                Step::Moved
            }
            (Kind::Saved, ..) => self.on_saved(slots),
            (Kind::Open | Kind::Item | Kind::LostItem, ..) => {
                self.on_stream_frame(slots).map_or(Step::Moved, Step::Done)
            }
            _ => self.on_other_frame(slots).map_or(Step::Moved, Step::Done),
        }
    }

    #[inline(never)]
    fn on_other_frame(&mut self, slots: &mut Slots) -> Option<ConnectionEvent> {
        let mut frame = std::mem::take(&mut self.frame);
        if frame.kind == Kind::Log {
            let span = match self.calls.first() {
                Some(&Call { purpose: Purpose::Method(key), .. }) => slots.span(key).clone(),
                _ => None,
            };
            self.console.as_ref().inspect(|console| console.log(&frame.packet.bytes, span));
            return None;
        } else if frame.kind == Kind::Oversize {
            self.is_oversize = true;
            return None;
        } else if !self.answers_count() {
            return None;
        }
        let Some(&call) = self.calls.first().filter(|_| frame.kind.ends_call()) else {
            return Some(self.break_off("it answered a call never made"));
        };
        self.saved.held = Frame::default();
        let answer = match frame.kind {
            Kind::Reply => Ok(()),
            _ => Err(self.failure(&call, Fault::from_bytes(&frame.packet.bytes))),
        };
        if let Some(error) = answer.as_ref().err().filter(|error| self.is_fatal(&call, error)) {
            self.health = Health::Crashed(error.clone());
            return Some(ConnectionEvent::Broke);
        }
        match call.purpose {
            Purpose::Withdrawn => self.calls.pop_withdrawn(),
            _ => self.calls.pop(),
        }
        match call.purpose {
            Purpose::Construct if self.is_constructing() => None,
            Purpose::Construct => Some(ConnectionEvent::Started),
            Purpose::Withdrawn => Some(ConnectionEvent::Answered),
            Purpose::Save => {
                slots.unclaimed.extend(answer.err().map(Incident::from));
                Some(ConnectionEvent::Answered)
            }
            Purpose::Method(key) => {
                let has_run = answer.as_ref().err().is_none_or(Error::may_have_run);
                self.saved.is_current &= !has_run || Method::is_read_only(call.method.id);
                self.completed += u64::from(has_run && call.method.id != Method::SAVE);
                match answer {
                    Ok(()) => slots.reply(key, &mut frame.packet),
                    Err(error) => slots.resolve(key, Err(error.into())),
                }
                Some(ConnectionEvent::Answered)
            }
            Purpose::Stop => {
                self.stopped = Some(answer);
                None
            }
        }
    }

    fn is_constructing(&self) -> bool {
        self.calls.first().is_some_and(|call| call.purpose == Purpose::Construct)
    }

    /// False once it has crashed or is gone.
    #[inline]
    fn answers_count(&self) -> bool {
        matches!(self.health, Health::Sound | Health::Ending)
    }

    /// Gives up on a worker that has sent what it never should.
    #[cold]
    fn break_off(&mut self, cause: &str) -> ConnectionEvent {
        self.health = Health::Crashed(self.error(ErrorKind::Protocol, cause));
        ConnectionEvent::Broke
    }

    fn is_fatal(&self, call: &Call, error: &Error) -> bool {
        match call.purpose {
            Purpose::Construct => true,
            Purpose::Method(_) | Purpose::Save => {
                self.end_on_panic && error.kind() == ErrorKind::Panicked
            }
            Purpose::Withdrawn | Purpose::Stop => false,
        }
    }

    /// Takes in the link's events. True if the worker has exited: then [`Self::receive`] must be
    /// called until it is idle, so that no complete answer is lost.
    pub(crate) fn read_events(&mut self, slots: &mut Slots) -> bool {
        if self.next_audit.has_passed() {
            self.next_audit = Deadline::Never;
            self.link.audit();
        }
        if self.unthrottled_at.take_if(|answered| *answered != self.calls.answered()).is_some() {
            self.console.iter().for_each(|console| console.throttle());
        }
        let was_launching = self.link.get().is_none();
        while self.exit.is_none() && !matches!(self.health, Health::Gone) {
            match self.link.next_event() {
                Some(LinkEvent::Stack(stack)) => {
                    let packet = wire::encode(self.codec, &stack, usize::MAX);
                    self.answer_stack(slots, &packet.map_err(Into::into));
                }
                Some(LinkEvent::Withdrawn(number, why)) => {
                    if let Some(index) = number.checked_sub(self.calls.answered() + 1) {
                        self.on_withdrawn(index as usize, why, slots);
                    }
                }
                Some(LinkEvent::Exit(exit)) => self.exit = Some(exit),
                None => break,
            }
        }
        if was_launching || self.has_waited_for_quota() {
            self.calls.start_clock();
        }
        self.exit.is_some()
    }

    /// Reports an exit or an overrun. Call it after the answers that had come by `now` were received.
    pub(crate) fn check(&mut self, slots: &mut Slots, now: Instant) -> Option<ConnectionEvent> {
        if let Some(exit) = self.exit.take() {
            return Some(self.classify_exit(exit));
        }
        if self.stack_due.has_passed() {
            let cause = format!(
                "it gave no stack within {STACK_WAIT:?}; it may be frozen, or block signals"
            );
            self.answer_stack(slots, &Err(self.error(ErrorKind::Timeout, cause).into()));
        }
        let call = self.calls.first().filter(|_| self.timer().expired(now).is_some())?;
        let cause = match (call.purpose, call.limit?) {
            (Purpose::Construct, limit) => {
                format!("it was not ready within its `start_timeout` of {limit:?}")
            }
            (_, limit) if call.is_on_grace => {
                format!("the call had not returned within the `cancel_grace` of {limit:?}")
            }
            (_, limit) if self.is_saving() => {
                format!("it was still saving its state when the limit of {limit:?} ran out")
            }
            (_, limit) if self.is_streaming() => {
                format!("the stream's next item overran its limit of {limit:?}")
            }
            (_, limit) => format!("the call overran its limit of {limit:?}"),
        };
        let kind = if call.is_on_grace { ErrorKind::Cancelled } else { ErrorKind::Timeout };
        let error = self.error(kind, cause).with_method(call.method.name);
        self.health = Health::Crashed(error);
        Some(ConnectionEvent::Overran)
    }

    /// Gives up on a worker that outlives every order.
    pub(crate) fn abandon(&mut self) -> ConnectionEvent {
        let fault = Fault::new(ErrorKind::Died, "it is stuck in the kernel, and was left there");
        self.classify_exit(Exit::new(fault, None))
    }

    fn classify_exit(&mut self, Exit { fault, taken, was_dying }: Exit) -> ConnectionEvent {
        let is_clean = fault.signal.is_none() && fault.exit_code.is_none_or(|code| code == 0);
        let (error, outcome) = match (std::mem::replace(&mut self.health, Health::Gone), fault) {
            (Health::Crashed(_), fault) if was_dying => (self.named(fault), ExitOutcome::Crashed),
            (Health::Crashed(error), Fault { stack: Some(stack), .. })
                if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Cancelled) =>
            {
                (error.with_backtrace(|| stack.render()), ExitOutcome::Crashed)
            }
            (Health::Crashed(error), _) => (error, ExitOutcome::Crashed),
            (_, fault) => {
                let stopped = self.stopped.take().filter(|_| is_clean);
                (self.named(fault), stopped.map_or(ExitOutcome::Died, ExitOutcome::Finished))
            }
        };
        self.calls.mark_begun(taken, self.never_sent);
        // Whatever ends a worker between its launch and its first answer is the constructor's.
        let running = self.calls.first().filter(|call| match call.purpose {
            Purpose::Construct => self.link.get().is_some(),
            Purpose::Withdrawn => false,
            _ => call.may_have_run,
        });
        let error = running.iter().fold(error, |error, call| error.with_method(call.method.name));
        // By the time that somebody takes this error, the next life may have printed.
        let error = self.console.iter().fold(error, |error, console| console.annotate(error));
        let error = error.with_may_have_run(running.is_some());
        ConnectionEvent::Exited { error, outcome, is_saved: self.is_saved() }
    }

    pub(crate) fn order(&mut self, order: Order) {
        if let Health::Sound = self.health {
            self.health = Health::Ending;
        }
        self.link.order(order);
    }

    /// Asks where the worker is. The slot `key` gets its stack.
    pub(crate) fn request_stack(&mut self, key: Key, slots: &mut Slots) {
        self.stack_requests.push(key);
        match self.link.request_stack() {
            Ok(()) => self.stack_due = self.stack_due.min(Deadline::after(STACK_WAIT)),
            Err(error) => {
                self.answer_stack(slots, &Err(error.with_worker(self.name.clone()).into()))
            }
        }
    }

    pub(crate) fn answer_stack(&mut self, slots: &mut Slots, stack: &Result<Packet, Incident>) {
        self.stack_due = Deadline::Never;
        for key in self.stack_requests.drain(..) {
            match stack.clone() {
                Ok(mut packet) => slots.reply(key, &mut packet),
                Err(incident) => slots.resolve(key, Err(incident)),
            }
        }
    }

    /// Ends the connection, and gives the calls that it leaves unanswered, each with its copy if it
    /// has one and has not begun.
    pub(crate) fn close(self) -> Vec<(Call, Option<RequestCopy>)> {
        // A thread that sleeps on this signal would never hear the next life's.
        self.signal().inspect(|signal| signal.interrupt());
        let (first, mut copies) = (self.calls.answered() + 1, self.copies);
        let with_copy = |(call, number): (Call, u64)| {
            let is_unbegun = !call.may_have_run && matches!(call.purpose, Purpose::Method(_));
            (call, copies.take(number).filter(|_| is_unbegun))
        };
        self.calls.into_calls().into_iter().zip(first..).map(with_copy).collect()
    }

    /// How many requests are unanswered.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.calls.len()
    }

    /// How many requests are running, or are still to be run.
    #[inline]
    pub(crate) fn live(&self) -> usize {
        self.calls.live()
    }

    /// How many requests have been answered.
    pub(crate) fn answered(&self) -> u64 {
        self.calls.answered()
    }

    /// Whether it has no constructor or method left to run.
    pub(crate) fn is_idle(&self) -> bool {
        self.calls.is_idle()
    }

    #[inline]
    pub(crate) fn unsent(&self) -> usize {
        self.link.unsent()
    }

    pub(crate) fn signal(&self) -> Option<&Arc<ReplySignal>> {
        self.link.signal()
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.last_pid().filter(|_| !matches!(self.health, Health::Gone))
    }

    /// As [`Self::pid`], also once the process is gone.
    pub(crate) fn last_pid(&self) -> Option<u32> {
        self.link.get()?.pid()
    }

    /// The error of a `call` that was answered with `fault`.
    fn failure(&self, call: &Call, fault: Fault) -> Error {
        match fault.kind {
            ErrorKind::Busy | ErrorKind::Cancelled if !fault.may_have_run => {
                self.named(fault).before_turn_of(call.method.name)
            }
            _ => self.named(fault).with_method(call.method.name),
        }
    }

    fn error(&self, kind: ErrorKind, cause: impl Into<String>) -> Error {
        Error::new(kind, cause).with_worker(self.name.clone())
    }

    fn named(&self, fault: Fault) -> Error {
        Error::from(fault).with_worker(self.name.clone())
    }
}
