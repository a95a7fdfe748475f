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
//! | send without end | reads only so much at a time, and gives it a share of the monitor |
//! | leave its ring unread while no limit runs | kills it ([`progress`]) |

mod censor;
#[cfg(all(any(test, fuzzing), feature = "sandbox", target_os = "linux", not(procworker_posix)))]
pub(crate) mod fuzz;
mod progress;
mod screen;
#[cfg(all(test, feature = "sandbox", target_os = "linux", not(procworker_posix)))]
mod tests;

pub(super) use censor::Escaping;

use super::link::{Exit, Force, LaunchConfig, Link, LinkEvent, Port};
use super::process::Process;
use crate::error::{ErrorKind, Result};
use crate::serve::MemoryGauge;
use crate::sys::report::Tag;
use crate::sys::{self, Confinement, Descent, Ending, Policy};
use crate::transport::{CELLS, ReplySignal};
use crate::wait::Step;
use crate::wire::{CallNumber, Fault, Frame, Kind, Levels, Method, Packet, Withdrawal};
use progress::Progress;
use screen::SealedOnly;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

pub(super) struct Confined {
    process: Process,
    confinement: Arc<Confinement>,
    /// If this is true, a short reply or item is passed on unchecked, as long as the broker has seen nothing new.
    /// Only [`Self::look_at`] sets it, and every event that may need a check clears it.
    is_calm: bool,
    /// The [`Confinement::activity`] at the latest check.
    seen: u64,
    progress: Progress,
    /// The frames that are to be received next.
    ready: VecDeque<Frame>,
    is_template: bool,
    /// Whether the broker answers the worker's system calls.
    is_brokered: bool,
    /// Tells when the worker has grown so large that it is to be recycled.
    gauge: Option<MemoryGauge>,
    /// Whether the worker has been sent a call of the user's. The gauge is not read before that.
    has_served: bool,
    awaits_stack: bool,
    ration: Ration,
    levels: Levels,
    program: Option<PathBuf>,
}

/// Bounds the work that one thread does for the link in one go. A chunk counts for one, and text for one more with
/// each kibibyte.
#[derive(Debug, Default)]
struct Ration {
    spent: usize,
    /// Whether the monitor has been asked to go on with what was left.
    is_handed_on: bool,
    /// Once the worker has exited: how many more chunks its ring can hold. A template that has been taken over
    /// could go on writing to the ring of its fork.
    chunks_left: Option<usize>,
}

/// How much of a [`Ration`] may be spent in one go, which is some milliseconds of work.
const RATION: usize = 256;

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
        let is_template = descent == Descent::Template;
        process.end.screen(Box::new(SealedOnly {
            confinement: confinement.clone(),
            max_message: settings.max_message,
            template: is_template.then_some(pid),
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
            progress: Progress::new(policy.longest_stall),
            ready: VecDeque::new(),
            is_template,
            is_brokered: is_fork,
            gauge: settings.recycle_above.map(|most| MemoryGauge::of(pid, most)).transpose()?,
            has_served: false,
            awaits_stack: false,
            ration: Ration::default(),
            levels: settings.logs,
            program: config.source.program().map(|program| program.executable.path.clone()),
        })
    }

    #[inline(never)]
    fn send_with_care(&mut self, frame: &mut Frame) -> usize {
        self.is_calm = false;
        if frame.kind.is_request() {
            self.progress.on_request();
        }
        let is_constructor = self.progress.sent == 1;
        self.has_served |=
            frame.kind.is_call() && !is_constructor && frame.method != Method::RESTORE;
        if frame.kind == Kind::Fork {
            self.confinement.allow_fork();
        }
        self.process.send(frame);
        self.watch_for_stall();
        self.process.unsent()
    }

    #[inline(never)]
    fn receive_with_care(&mut self, frame: &mut Frame) -> Step<()> {
        let step = if self.ready.is_empty() { self.read(frame) } else { Step::Idle };
        self.look_at(step, frame)
    }

    fn read(&mut self, frame: &mut Frame) -> Step<()> {
        let ration = &mut self.ration;
        match &mut ration.chunks_left {
            Some(0) => return Step::Idle,
            Some(left) => *left -= 1,
            None if ration.spent >= RATION => {
                *ration = Ration { is_handed_on: true, ..Ration::default() };
                self.process.watch.fire();
                return Step::Idle;
            }
            None => {}
        }
        let step = self.process.receive_frame(frame);
        ration.spent = if let Step::Idle = step { 0 } else { ration.spent + 1 };
        step
    }

    /// Takes the `step` that the ring has given, and gives the one that the caller is to get.
    #[inline(never)]
    fn look_at(&mut self, mut step: Step<()>, frame: &mut Frame) -> Step<()> {
        self.follow_broker();
        if matches!(step, Step::Done(())) && !self.inspect(frame) {
            step = Step::Moved;
        }
        self.watch_for_stall();
        if let Some(earlier) = self.ready.pop_front() {
            let later = mem::replace(frame, earlier);
            if let Step::Done(()) = step {
                self.ready.push_back(later);
            }
            step = Step::Done(());
        }
        self.is_calm = self.ready.is_empty()
            && self.progress.is_plain()
            && self.gauge.is_none()
            && !self.is_template
            && self.ration.chunks_left.is_none()
            && !self.process.is_paused();
        step
    }

    /// Takes note of what the broker has seen since the last time.
    fn follow_broker(&mut self) {
        let activity = self.confinement.activity();
        if mem::replace(&mut self.seen, activity) == activity {
            return;
        }
        self.progress.on_print();
        let refusals = self.confinement.take_refusals();
        self.ready.extend(refusals.iter().map(|call| censor::refusal(call, self.levels)));
    }

    /// Mends a frame that has come, and makes ready what is to go before it. False if it is not to be passed on.
    fn inspect(&mut self, frame: &mut Frame) -> bool {
        let call = frame.call;
        let holds_fault = frame.holds_fault();
        // To look at the worker's pipes takes two system calls, which most answers can do without.
        if call <= self.progress.noisy || holds_fault || frame.kind == Kind::Log {
            self.process.pass_on_output_before(frame);
        }
        if holds_fault || frame.kind == Kind::Log {
            self.ration.spent += frame.packet.size() >> 10;
        }
        match frame.kind {
            Kind::Log => *frame = censor::record(&frame.packet.bytes, self.levels),
            Kind::Oversize => return false,
            // A host has no gate, and its remote would keep all of this unread.
            _ if !self.progress.owes_answer() => {
                self.process
                    .kill_with(Fault::new(ErrorKind::Protocol, "it answered a call never made"));
                return false;
            }
            _ if holds_fault => {
                let was_withdrawn = call <= self.progress.withdrawn;
                let fault =
                    censor::answer(&frame.packet.bytes, was_withdrawn, self.program.as_deref());
                frame.packet = fault.to_bytes().into();
            }
            _ => {}
        }
        if frame.kind.ends_call() {
            self.end_call(call);
        }
        true
    }

    fn end_call(&mut self, call: CallNumber) {
        self.progress.answered = call;
        self.confinement.on_built();
        if !self.progress.owes_answer() {
            self.confinement.on_idle();
        }
        if self.has_served && self.gauge.as_mut().is_some_and(MemoryGauge::is_oversize) {
            self.ready.push_back(Frame::new(Kind::Oversize, Packet::default()));
        }
    }

    fn watch_for_stall(&mut self) {
        let end = self.progress.follow_stall(self.process.unsent() > 0);
        if end.has_passed() {
            let cause = "it has left what it was sent unread for longer than a call may take";
            self.process.kill_with(Fault::new(ErrorKind::Protocol, cause));
        } else {
            self.process.watch.fire_at(end);
        }
    }

    /// Hands the broker the worker's filter, once the worker has said that it is confined.
    fn start_brokering(&mut self) {
        if self.is_brokered || !self.process.end.control().has_report(Tag::Confined) {
            return;
        }
        self.is_brokered = true;
        self.process.begin_limiting();
        let listener = self.process.end.control().listener.take();
        let listener = listener.ok_or_else(|| io::Error::other(sys::OUT_OF_RESOURCES));
        if let Err(error) = listener.and_then(|listener| self.confinement.listen(listener)) {
            self.process.kill_with(sys::refused("watching over its sandbox")(error));
        }
    }

    fn on_exit(&mut self, exit: Exit) -> Exit {
        self.ration.chunks_left = Some(CELLS + 1);
        let Ending { signal, exit_code, .. } =
            self.process.status.expect("it has exited").explain(None);
        let fault = censor::exit(exit.fault, self.program.as_deref());
        let hit_memory_limit = self.process.has_exceeded_its_limit();
        Exit { fault: Fault { signal, exit_code, hit_memory_limit, ..fault }, begun: None, ..exit }
    }
}

impl Port for Confined {
    fn send(&mut self, frame: &mut Frame) -> usize {
        if !self.is_calm || !frame.kind.is_call() {
            return self.send_with_care(frame);
        }
        self.progress.on_request();
        self.process.send(frame)
    }

    fn receive(&mut self, frame: &mut Frame) -> Step<()> {
        let small = if self.is_calm { self.process.end.receive_small(frame) } else { None };
        let Some(step) = small else { return self.receive_with_care(frame) };
        if let Step::Done(()) = step {
            let is_value =
                matches!(frame.kind, Kind::Reply | Kind::Item) && self.progress.owes_answer();
            if !is_value || self.confinement.activity() != self.seen {
                return self.look_at(step, frame);
            }
            self.progress.answered += u64::from(frame.kind == Kind::Reply);
        }
        step
    }

    fn unsent(&self) -> usize {
        self.process.unsent()
    }

    fn cancel(&mut self, call: CallNumber, why: Withdrawal) -> bool {
        self.progress.withdrawn = self.progress.withdrawn.max(call);
        let says_it_has_not_begun = self.process.cancel(call, why);
        // No limit runs while a stream waits for its reader, so the worker could keep such a call for good.
        let is_behind_stream =
            matches!(why, Withdrawal::BehindOwnStream | Withdrawal::BehindStalledStream);
        // The first call may be running, and has to keep its limit and to count.
        call > self.progress.answered + 1 && (says_it_has_not_begun || is_behind_stream)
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
        let may_have_more = self.process.subscribe(bits) || !self.ready.is_empty();
        may_have_more && !self.ration.is_handed_on
    }

    fn pid(&self) -> Option<u32> {
        self.process.pid()
    }

    fn explain_slow_start(&self) -> Option<String> {
        self.process.explain_slow_start()
    }

    fn request_stack(&mut self) -> Result<Duration> {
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
        self.ration.is_handed_on = false;
        let event = self.process.next_event();
        self.start_brokering();
        self.watch_for_stall();
        match event? {
            LinkEvent::Exit(exit) => Some(LinkEvent::Exit(self.on_exit(exit))),
            LinkEvent::Stack(stack) if mem::take(&mut self.awaits_stack) => {
                stack.vetted(self.program.as_deref()).map(LinkEvent::Stack)
            }
            LinkEvent::Stack(_) | LinkEvent::NoStack(_) => None,
        }
    }
}
