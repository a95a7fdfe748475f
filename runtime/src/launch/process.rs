//! The link to a worker that has a process on this machine.

use super::link::{Exit, Force, Link, LinkEvent, Port};
use super::memory_limit::{Action, MemoryLimit};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::monitor::Watch;
use crate::output::OutputPipes;
use crate::sys::report::Tag;
use crate::sys::{self, Cause, Ending, Stack, Status, VERSION};
use crate::transport::{CallerEnd, ReplySignal};
use crate::wait::Step;
use crate::wire::{CallNumber, Fault, Frame, Levels, Withdrawal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) struct Process {
    pub(super) end: CallerEnd,
    child: sys::Process,
    /// The file that it was started from, if that is another program.
    program: Option<PathBuf>,
    pipes: Option<OutputPipes>,
    memory_limit: Option<u64>,
    /// Enforces `memory_limit`, unless the system does.
    limiter: Option<Box<MemoryLimit>>,
    pub(super) watch: Watch,
    /// When the worker was first seen to have hung up.
    hung_up: Option<Instant>,
    /// Why the link itself killed the worker.
    killed_for: Option<Box<Fault>>,
    /// As [`Exit::was_dying`].
    was_dying: bool,
    /// How the process has ended, as the system tells it.
    pub(super) status: Option<Status>,
}

/// What a launch gives to make a [`Process`] of. The fields are described there.
pub(super) struct Parts {
    pub(super) end: CallerEnd,
    pub(super) child: sys::Process,
    pub(super) program: Option<PathBuf>,
    pub(super) pipes: Option<OutputPipes>,
    pub(super) memory_limit: Option<u64>,
    pub(super) limiter: Option<Box<MemoryLimit>>,
    pub(super) watch: Watch,
}

/// A process that exits hangs up a moment before it is seen to have ended.
const EXIT_GRACE: Duration = Duration::from_secs(1);

/// Explains a memory fault that came before the worker had its signal handlers.
const UNLOADABLE: &str = " with no report; a file of the program may be damaged or half written";

/// Explains a later fault of which the worker sent no report. A handler cannot run on a full stack, and only the
/// main thread is given a second one: nothing tells us when another thread starts.
const THREAD_OVERFLOW: &str =
    " with no report, most likely a stack overflow on a thread that the worker started";

impl Port for Process {
    fn send(&mut self, frame: &mut Frame) -> usize {
        self.end.send(frame);
        self.kill_if_corrupted();
        self.end.unsent()
    }

    fn receive(&mut self, frame: &mut Frame) -> Step<()> {
        if self.pipes.as_ref().is_none_or(OutputPipes::is_idle)
            && let Some(step) = self.end.receive_small(frame)
        {
            return step;
        }
        self.receive_any(frame)
    }

    fn unsent(&self) -> usize {
        self.end.unsent()
    }

    fn cancel(&mut self, call: CallNumber, why: Withdrawal) -> bool {
        self.end.cancel(call, why)
    }

    fn credit(&mut self, call: CallNumber, weight: u64) {
        self.end.credit(call, weight);
    }
}

impl Link for Process {
    fn has_begun(&self, call: CallNumber) -> bool {
        self.end.region().has_begun(call)
    }

    fn is_lending(&self) -> bool {
        self.end.region().is_lending()
    }

    fn was_held_up(&self) -> bool {
        self.end.region().take_held_up()
    }

    fn signal(&self) -> Option<&Arc<ReplySignal>> {
        Some(self.end.signal())
    }

    fn pid(&self) -> Option<u32> {
        Some(self.child.id())
    }

    fn explain_slow_start(&self) -> Option<String> {
        let path = self.program.as_ref()?.display();
        Some(match self.end.taken() {
            Some(0) => format!("{path} has not called `procworker::serve`"),
            _ => format!("{path} was still building its worker"),
        })
    }

    fn request_stack(&mut self) -> Result<Duration> {
        let refuse =
            |why| Error::new(ErrorKind::Timeout, format!("it cannot give its stack: {why}"));
        self.child.request_stack().map_err(refuse)?;
        Ok(Duration::from_secs(2))
    }

    fn force(&mut self, force: Force) {
        if force == Force::Terminate {
            self.end.region().announce_termination();
            return self.child.terminate();
        }
        if force == Force::TraceAndDie {
            // To dump its core or free its memory can take a process longer than its call was given.
            self.end.read_reports();
            self.was_dying = self.has_exceeded_its_limit()
                || self.end.control().has_report(Tag::Crash)
                || sys::is_exiting(self.child.id());
        }
        self.end.close();
        if force == Force::Kill || self.child.request_stack().is_err() {
            self.child.kill();
        }
    }

    fn set_levels(&mut self, levels: Levels) {
        self.end.region().set_levels(levels);
    }

    fn audit(&mut self) {
        self.end.audit();
        self.kill_if_corrupted();
    }

    fn next_event(&mut self) -> Option<LinkEvent> {
        let status = self.child.try_reap();
        self.end.tidy();
        self.watch.fire_at(self.end.note_visit());
        let has_hung_up = self.child.has_hung_up();
        let is_control_open = self.end.read_reports();
        if (has_hung_up || !is_control_open) && status.is_none() {
            self.on_hangup();
        }
        let groups = self.end.control().take_report(Tag::Groups);
        self.child.follow_groups(&groups.unwrap_or_default());
        let Some(status) = status else {
            self.enforce_memory_limit();
            if let Some(pipes) = &mut self.pipes {
                pipes.on_event();
            }
            return self.take_stack(Tag::Stack).map(LinkEvent::Stack);
        };
        self.status = Some(status);
        if let Some(pipes) = &mut self.pipes {
            pipes.finish();
        }
        Some(LinkEvent::Exit(self.describe_exit(status)))
    }
}

impl Process {
    pub(super) fn new(parts: Parts) -> Self {
        let Parts { end, child, program, pipes, memory_limit, limiter, watch } = parts;
        Self {
            end,
            child,
            program,
            pipes,
            memory_limit,
            limiter,
            watch,
            hung_up: None,
            killed_for: None,
            was_dying: false,
            status: None,
        }
    }

    #[inline(never)]
    fn receive_any(&mut self, frame: &mut Frame) -> Step<()> {
        let step = self.receive_frame(frame);
        if let Step::Done(()) = step {
            self.pass_on_output_before(frame);
        }
        step
    }

    /// As [`Port::receive`], but it leaves the pipes unread.
    #[inline]
    pub(super) fn receive_frame(&mut self, frame: &mut Frame) -> Step<()> {
        if self.is_paused() {
            return Step::Idle;
        }
        let step = self.end.receive(frame);
        self.kill_if_corrupted();
        step
    }

    #[inline]
    pub(super) fn pass_on_output_before(&mut self, frame: &Frame) {
        if let Some(pipes) = &mut self.pipes {
            pipes.before_frame(frame);
        }
    }

    /// Whether the worker's frames are left unread until what it has printed and logged has got out.
    #[inline]
    pub(super) fn is_paused(&self) -> bool {
        self.pipes.as_ref().is_some_and(OutputPipes::is_paused)
    }

    /// Begins to measure the worker's memory against its limit.
    pub(super) fn begin_limiting(&mut self) {
        if let Some(limiter) = &mut self.limiter {
            limiter.begin();
            self.watch.fire_at(limiter.due());
        }
    }

    #[inline]
    fn kill_if_corrupted(&mut self) {
        if let Some(corruption) = self.end.corruption().filter(|_| self.killed_for.is_none()) {
            self.kill_with(corruption);
        }
    }

    #[cold]
    pub(super) fn kill_with(&mut self, cause: impl Into<Fault>) {
        self.killed_for.get_or_insert_with(|| Box::new(cause.into()));
        self.force(Force::Kill);
    }

    fn enforce_memory_limit(&mut self) {
        let Some(limiter) = &mut self.limiter else { return };
        let has_begun = self.end.taken() != Some(0);
        let action = limiter.check(has_begun);
        self.watch.fire_at(limiter.due());
        match action {
            Action::Nothing => {}
            Action::AwaitRequest => self.end.listen_for_wake(self.watch.waker()),
            Action::TraceAndDie => self.force(Force::TraceAndDie),
            Action::Kill => self.force(Force::Kill),
        }
    }

    pub(super) fn has_exceeded_its_limit(&self) -> bool {
        self.limiter.as_ref().is_some_and(|limiter| limiter.is_exceeded())
    }

    /// Kills a worker that has closed our descriptors and does not exit. Nothing ties it to this process any
    /// more, so it would outlive that too.
    fn on_hangup(&mut self) {
        let hung_up = *self.hung_up.get_or_insert_with(Instant::now);
        if self.outlived_its_hangup() {
            self.child.kill()
        } else {
            self.watch.fire_at(Deadline::At(hung_up + EXIT_GRACE))
        }
        if !self.child.tells_of_exit() {
            // Nothing will tell of the exit, so look again, ever less often.
            let delay = (hung_up.elapsed() / 2).clamp(Duration::from_micros(100), EXIT_GRACE);
            self.watch.fire_at(Deadline::after(delay));
        }
    }

    fn outlived_its_hangup(&self) -> bool {
        self.hung_up.is_some_and(|moment| moment.elapsed() >= EXIT_GRACE)
    }

    fn take_stack(&mut self, tag: Tag) -> Option<Stack> {
        let raw = self.end.control().take_report(tag).filter(|raw| !raw.is_empty())?;
        Some(Stack::Raw(String::from_utf8_lossy(&raw).into()))
    }

    fn describe_exit(&mut self, status: Status) -> Exit {
        let gave_up =
            self.end.control().take_report(Tag::GaveUp).map(|bytes| Fault::from_bytes(&bytes));
        let known = self.killed_for.take().map(|fault| *fault).or(gave_up);
        let stack = self.take_stack(Tag::LastStack);
        let fault = known.unwrap_or_else(|| self.explain(status, stack.as_ref()));
        let fault = Fault { stack, ..self.blame_program(fault) };
        Exit { was_dying: self.was_dying, ..Exit::new(fault, self.end.taken()) }
    }

    /// Explains the end of another program that has not begun to serve.
    fn blame_program(&mut self, fault: Fault) -> Fault {
        let program = self.program.as_ref().filter(|_| self.end.taken() == Some(0));
        let Some(path) = program.map(|path| path.display().to_string()) else { return fault };
        if let Some(version) = self.end.control().take_report(Tag::Version) {
            let theirs = String::from_utf8_lossy(&version);
            let cause = format!("{path} has procworker {theirs:.20}, and this program {VERSION}");
            return Fault::new(ErrorKind::Protocol, cause);
        }
        let cause = format!(
            "{path} is no worker: it ended before it called `procworker::serve`, with {}",
            fault.cause
        );
        Fault { kind: ErrorKind::Spawn, cause, ..fault }
    }

    fn explain(&mut self, status: Status, stack: Option<&Stack>) -> Fault {
        let mut ending = status.explain(self.end.control().take_report(Tag::Crash).as_deref());
        if ending.is_unreported_fault && self.end.taken() == Some(0) {
            ending.text += UNLOADABLE;
        } else if ending.is_unreported_fault && ending.may_be_overflow {
            ending.text += THREAD_OVERFLOW;
        }
        // Printing a backtrace on the way to the abort overwrites the system's error number.
        ending.out_of_memory |= stack.is_some_and(Stack::shows_failed_allocation);
        if self.has_exceeded_its_limit() {
            ending = Ending {
                text: "killed".into(),
                out_of_memory: true,
                cause: Cause::Other,
                ..ending
            };
        }
        if ending.cause == Cause::Kill && self.outlived_its_hangup() {
            return Fault::new(ErrorKind::Protocol, sys::HUNG_UP);
        }
        let panicked = ending.panicking && ending.cause == Cause::Abort;
        let fault = match self.end.control().take_report(Tag::Panic).filter(|_| panicked) {
            Some(panic) => Fault::from_bytes(&panic),
            None => self.death(&ending),
        };
        Fault { signal: ending.signal, exit_code: ending.exit_code, ..fault }
    }

    /// The fault for an ending that was no panic. It names the memory limit if that was the cause.
    fn death(&self, ending: &Ending) -> Fault {
        let Ending { text, cause, out_of_memory, .. } = ending;
        if !out_of_memory || *cause == Cause::StackOverflow {
            return Fault::new(ErrorKind::Died, text);
        }
        let limit = match self.memory_limit {
            Some(bytes) if bytes % (1 << 20) == 0 => format!("{} MiB", bytes >> 20),
            Some(bytes) => format!("{bytes} bytes"),
            None => {
                return Fault::new(ErrorKind::Died, format!("{text}, after it was refused memory"));
            }
        };
        let cause =
            format!("{text}, after it reached its memory limit of {limit}; see `memory_limit`");
        Fault { hit_memory_limit: true, ..Fault::new(ErrorKind::Died, cause) }
    }
}
