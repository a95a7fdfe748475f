//! The link to a worker in a sandbox. It believes nothing that the worker says.
//!
//! It stands in front of the gate, which checks only that each frame may come when it does. So a host is as safe
//! from its workers as a caller is, and other workers pay nothing.
//!
//! | The worker could | This link |
//! |---|---|
//! | send a function, a descriptor or the id of another's buffer | admits only sealed memory, under a new id ([`screen`]) |
//! | forge an error, a stack or a record | keeps their text, and escapes and bounds that ([`censor`]) |
//! | say that it has not begun a call, was held up, lends a worker, or is small | does not ask it |
//! | send without end | gives it a share of the monitor, and reads only so far after its exit |
//! | leave its ring unread while no limit runs | kills it ([`tally`]) |

mod censor;
#[cfg(all(any(test, fuzzing), feature = "sandbox", target_os = "linux", not(procworker_posix)))]
pub(crate) mod fuzz;
mod screen;
mod tally;
#[cfg(all(test, feature = "sandbox", target_os = "linux", not(procworker_posix)))]
mod tests;

pub(super) use censor::Escaping;

use super::link::{Exit, Force, LaunchConfig, Link, LinkEvent, Port};
use super::process::Process;
use crate::error::{ErrorKind, Result};
use crate::serve::{Lineage, MemoryGauge};
use crate::sys::report::Tag;
use crate::sys::{self, Confinement, Descent, Policy};
use crate::transport::{CELLS, ReplySignal};
use crate::wait::Step;
use crate::wire::{CallNumber, Fault, Frame, Kind, Levels, Method, Packet, Withdrawal};
use screen::Customs;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::{io, mem};
use tally::Tally;

pub(super) struct Confined {
    process: Process,
    confinement: Arc<Confinement>,
    /// Whether a reply needs no look, as long as the [`Confinement::activity`] is still `seen`.
    is_calm: bool,
    seen: u64,
    tally: Tally,
    /// The frames that are to be received next.
    ready: VecDeque<Frame>,
    /// Whether the broker answers its system calls.
    is_brokered: bool,
    /// It tells when the worker is to be recycled, once that has been sent a call of the user's.
    gauge: Option<MemoryGauge>,
    has_served: bool,
    awaits_stack: bool,
    /// Once it has exited: how many more chunks its ring can hold.
    chunks_left: Option<usize>,
    levels: Levels,
    program: Option<PathBuf>,
}

/// The kinds that an answer's fault can have, with and without a withdrawal, and those of an exit's.
const OF_ANSWERS: &[ErrorKind] = OF_WITHDRAWN.split_last_chunk::<2>().unwrap().0;
const OF_WITHDRAWN: &[ErrorKind] = {
    use ErrorKind::*;
    &[Failed, Panicked, Codec, TooLarge, Config, Protocol, Spawn, Busy, Cancelled]
};
const OF_EXITS: &[ErrorKind] =
    &[ErrorKind::Died, ErrorKind::Panicked, ErrorKind::Protocol, ErrorKind::Spawn];

impl Confined {
    pub(super) fn new(
        mut process: Process,
        confinement: Arc<Confinement>,
        descent: Descent,
        policy: &Policy,
        config: &LaunchConfig,
    ) -> io::Result<Self> {
        let pid = process.pid().expect("it is a process");
        let settings = &config.settings;
        process.end.screen(Box::new(Customs {
            confinement: confinement.clone(),
            max_message: settings.max_message,
            template: (settings.lineage == Lineage::Template).then_some(pid),
        }));
        process.watch.pace();
        let is_fork = matches!(descent, Descent::ForkOf(_));
        if is_fork {
            process.begin_limiting();
        }
        Ok(Self {
            process,
            confinement,
            is_calm: false,
            seen: 0,
            tally: Tally::new(policy.longest_stall),
            ready: VecDeque::new(),
            is_brokered: is_fork,
            gauge: settings.recycle_above.map(|most| MemoryGauge::of(pid, most)).transpose()?,
            has_served: false,
            awaits_stack: false,
            chunks_left: None,
            levels: settings.logs,
            program: config.source.program().map(|program| program.executable.path.clone()),
        })
    }

    #[inline(never)]
    fn send_with_care(&mut self, frame: &mut Frame) -> usize {
        self.is_calm = false;
        if frame.kind.is_request() {
            self.tally.sent = frame.call;
        }
        self.has_served |=
            frame.kind.is_call() && frame.call > 1 && frame.method != Method::RESTORE;
        if frame.kind == Kind::Fork {
            self.confinement.allow_fork();
        }
        self.process.send(frame);
        self.watch_for_stall();
        self.process.unsent()
    }

    /// `step` is what the ring has given already, if it has been asked.
    #[inline(never)]
    fn receive_with_care(&mut self, frame: &mut Frame, step: Option<Step<()>>) -> Step<()> {
        let step = match step {
            Some(step) => step,
            None if self.ready.is_empty() => self.read(frame),
            None => Step::Idle,
        };
        self.follow_broker();
        let passes = matches!(step, Step::Done(())) && self.inspect(frame);
        if passes && !self.ready.is_empty() {
            self.ready.push_back(mem::take(frame));
        }
        self.watch_for_stall();
        let next = self.ready.pop_front();
        self.is_calm = self.ready.is_empty()
            && self.tally.is_plain()
            && self.gauge.is_none()
            && self.chunks_left.is_none()
            && !self.process.is_paused();
        match (next, step) {
            (Some(next), _) => {
                *frame = next;
                Step::Done(())
            }
            (None, Step::Done(())) if !passes => Step::Moved,
            (None, step) => step,
        }
    }

    fn read(&mut self, frame: &mut Frame) -> Step<()> {
        // A template that has been taken over could go on writing to the ring of its fork.
        match &mut self.chunks_left {
            Some(0) => return Step::Idle,
            Some(left) => *left -= 1,
            None => {}
        }
        self.process.receive_frame(frame)
    }

    /// Takes note of what the broker has seen since the last time.
    fn follow_broker(&mut self) {
        let activity = self.confinement.activity();
        if mem::replace(&mut self.seen, activity) == activity {
            return;
        }
        self.tally.noisy = self.tally.sent.max(self.tally.answered + 1);
        let refusals = self.confinement.take_refusals();
        self.ready.extend(refusals.iter().map(|call| censor::refusal(call, self.levels)));
    }

    /// Mends a frame that has come, and makes ready what is to go before it. False if it is not to be passed on.
    fn inspect(&mut self, frame: &mut Frame) -> bool {
        let call = frame.call;
        let holds_fault = frame.holds_fault();
        // To look at its pipes takes two system calls, which most answers can do without.
        if call <= self.tally.noisy || holds_fault || frame.kind == Kind::Log {
            self.process.pass_on_output_before(frame);
        }
        match frame.kind {
            Kind::Log => {
                return censor::record(&frame.packet.bytes).map(|fit| *frame = fit).is_some();
            }
            Kind::Oversize => return false,
            _ if holds_fault => {
                let kinds = if call <= self.tally.withdrawn { OF_WITHDRAWN } else { OF_ANSWERS };
                let theirs = Fault::from_bytes(&frame.packet.bytes);
                frame.packet =
                    censor::fault(theirs, kinds, self.program.as_deref()).to_bytes().into();
            }
            _ => {}
        }
        if frame.kind.ends_call() {
            self.end_call(call);
        }
        true
    }

    fn end_call(&mut self, call: CallNumber) {
        self.tally.answered = call;
        if self.tally.answered >= self.tally.sent {
            self.confinement.allow_no_fork();
        }
        if self.has_served && self.gauge.as_mut().is_some_and(MemoryGauge::is_oversize) {
            self.ready.push_back(Frame::new(Kind::Oversize, Packet::default()));
        }
    }

    fn watch_for_stall(&mut self) {
        let end = self.tally.follow_stall(self.process.unsent() > 0);
        if end.has_passed() {
            let cause = "it has left what it was sent unread for longer than a call may take";
            self.process.kill_with(Fault::new(ErrorKind::Protocol, cause));
        } else {
            self.process.watch.fire_at(end);
        }
    }

    /// Hands the broker the worker's filter, once the worker has said that it is confined.
    fn start_brokering(&mut self) {
        if self.is_brokered || !self.process.end.has_report(Tag::Confined) {
            return;
        }
        self.is_brokered = true;
        self.process.begin_limiting();
        let listener = self.process.end.take_listener();
        let listener = listener.ok_or_else(|| io::Error::other(sys::OUT_OF_RESOURCES));
        if let Err(error) = listener.and_then(|listener| self.confinement.listen(listener)) {
            self.process.kill_with(sys::refused("watching over its sandbox")(error));
        }
    }

    fn on_exit(&mut self, exit: Exit) -> Exit {
        self.chunks_left = Some(CELLS + 1);
        let Fault { signal, exit_code, .. } = exit.fault;
        let fault = censor::fault(exit.fault, OF_EXITS, self.program.as_deref());
        let hit_memory_limit = self.process.has_exceeded_its_limit();
        Exit { fault: Fault { signal, exit_code, hit_memory_limit, ..fault }, begun: None, ..exit }
    }
}

impl Port for Confined {
    fn send(&mut self, frame: &mut Frame) -> usize {
        if !self.is_calm || !frame.kind.is_call() {
            return self.send_with_care(frame);
        }
        self.tally.sent = frame.call;
        self.process.send(frame)
    }

    fn receive(&mut self, frame: &mut Frame) -> Step<()> {
        let step = if self.is_calm { self.process.end.receive_small(frame) } else { None };
        match step {
            Some(Step::Idle) => Step::Idle,
            Some(Step::Done(()))
                if matches!(frame.kind, Kind::Reply | Kind::Item)
                    && self.confinement.activity() == self.seen =>
            {
                self.tally.answered += u64::from(frame.kind == Kind::Reply);
                Step::Done(())
            }
            step => self.receive_with_care(frame, step),
        }
    }

    fn unsent(&self) -> usize {
        self.process.unsent()
    }

    fn cancel(&mut self, call: CallNumber, why: Withdrawal) -> bool {
        self.tally.withdrawn = self.tally.withdrawn.max(call);
        // No limit runs while a stream waits for its reader, so the worker could keep such a call for good.
        let is_behind_stream =
            matches!(why, Withdrawal::BehindOwnStream | Withdrawal::BehindStalledStream);
        self.process.cancel(call, why) || is_behind_stream
    }

    fn credit(&mut self, call: CallNumber, weight: u64) {
        self.process.credit(call, weight);
    }
}

impl Link for Confined {
    fn signal(&self) -> Option<&Arc<ReplySignal>> {
        self.process.signal()
    }

    fn subscribe(&mut self, bits: u32) -> bool {
        self.process.subscribe(bits) || !self.ready.is_empty()
    }

    fn pid(&self) -> Option<u32> {
        self.process.pid()
    }

    fn explain_slow_start(&self) -> Option<String> {
        self.process.explain_slow_start()
    }

    fn request_stack(&mut self) -> Result<()> {
        self.awaits_stack = true;
        self.process.request_stack()
    }

    fn force(&mut self, force: Force) {
        self.process.force(force);
    }

    fn set_levels(&mut self, levels: Levels) {
        self.levels = levels;
        self.process.set_levels(levels);
    }

    fn audit(&mut self) {
        self.process.audit();
    }

    fn next_event(&mut self) -> Option<LinkEvent> {
        self.is_calm = false;
        let event = self.process.next_event();
        self.start_brokering();
        self.watch_for_stall();
        match event? {
            LinkEvent::Exit(exit) => Some(LinkEvent::Exit(self.on_exit(exit))),
            LinkEvent::Stack(stack) if mem::take(&mut self.awaits_stack) => {
                stack.vetted(self.program.as_deref()).map(LinkEvent::Stack)
            }
            LinkEvent::Stack(_) => None,
        }
    }
}
