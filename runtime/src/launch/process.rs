//! A worker in a child process, which runs this same program.

use super::link::{Exit, Force, LaunchConfig, Launcher, Link, LinkEvent, Port};
use super::memory_limit::{Action, MemoryLimit};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::monitor::Watch;
use crate::output::{Output, OutputPipes};
use crate::serve::{self, Boot};
use crate::sys::report::Tag;
use crate::sys::{self, Cause, Command, Control, Ending, Setup, Stack, Status, Streams, refused};
use crate::transport::{CallerEnd, Region, ReplySignal};
use crate::wait::Step;
use crate::wire::{CallNumber, Fault, Frame, Levels, Withdrawal};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The default launcher.
#[derive(Debug)]
pub(crate) struct InChild;

struct Process {
    end: CallerEnd,
    child: sys::Process,
    pipes: Option<OutputPipes>,
    memory_limit: Option<u64>,
    /// What keeps that limit, unless the system does.
    limiter: Option<Box<MemoryLimit>>,
    watch: Watch,
    /// When the worker was first seen to have hung up.
    hung_up: Option<Instant>,
    /// Why the link itself killed the worker.
    killed_for: Option<Box<Fault>>,
    /// As [`Exit::was_dying`].
    was_dying: bool,
}

/// A process that exits hangs up a moment before it is seen to have ended.
const EXIT_GRACE: Duration = Duration::from_secs(1);

impl Launcher for InChild {
    fn launch(&self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        check(config)?;
        let notifier = watch.notifier().map_err(refused("preparing to watch it"))?;
        let open = |sink| OutputPipes::open(sink, config.output, watch);
        let pipes =
            config.sink.clone().map(open).transpose().map_err(refused("making its pipes"))?;
        let (pipes, streams) = pipes.unzip();
        let unpiped =
            if config.output == Output::Discard { Streams::Discarded } else { Streams::Inherited };
        let command = Command {
            name: &config.name,
            env: &config.env,
            env_clear: config.env_clear,
            current_dir: config.current_dir.as_deref(),
            output: streams.flatten().map_or(unpiped, Streams::Piped),
        };
        let (mut child, control) = sys::Process::spawn(serve::entry(), command)?;
        // The rest is made while the child loads.
        let limiter = match limit_memory(config, &mut child, watch) {
            Ok(limiter) => limiter,
            Err(error) => {
                child.abort();
                return Err(refused("setting its `memory_limit`")(error));
            }
        };
        match connect(config, &mut child, &control, &notifier) {
            Ok(region) => Ok(Box::new(Process {
                end: CallerEnd::new(region, control, watch.waker(), config.settings.max_message)
                    .passing_blobs(config.is_relayed),
                child,
                pipes,
                memory_limit: config.memory_limit,
                limiter,
                watch,
                hung_up: None,
                killed_for: None,
                was_dying: false,
            })),
            Err(error) => {
                child.abort();
                Err(refused("connecting to it")(error))
            }
        }
    }
}

fn check(config: &LaunchConfig) -> Result<()> {
    if !config.settings.recipe.is_portable() {
        let cause = "its function lies in another executable or shared library than procworker; \
                     wrap it in a closure, link procworker beside it, or use `in_thread()`";
        return Err(Error::new(ErrorKind::Spawn, cause));
    }
    let has = |text: &std::ffi::OsStr, byte| text.as_encoded_bytes().contains(&byte);
    let bad = |(key, value): &&(std::ffi::OsString, std::ffi::OsString)| {
        key.is_empty() || has(key, b'=') || has(key, 0) || has(value, 0)
    };
    if let Some((key, _)) = config.env.iter().find(bad) {
        let cause =
            format!("{key:?} cannot be set: a variable needs a name without `=`, and no NUL");
        return Err(Error::new(ErrorKind::Config, cause));
    }
    if config.name.contains('\0') {
        return Err(Error::new(ErrorKind::Config, "a process cannot have a NUL in its name"));
    }
    Ok(())
}

fn limit_memory(
    config: &LaunchConfig,
    child: &mut sys::Process,
    watch: Watch,
) -> io::Result<Option<Box<MemoryLimit>>> {
    let Some(bytes) = config.memory_limit else { return Ok(None) };
    if child.limit_memory(bytes)? {
        return Ok(None);
    }
    Ok(Some(MemoryLimit::new(bytes, child.id(), watch.waker())?.into()))
}

fn connect(
    config: &LaunchConfig,
    child: &mut sys::Process,
    control: &Control,
    notifier: &sys::Notifier,
) -> io::Result<Region> {
    let name = crate::text::prefix(&config.name, 15).into();
    let setup = Setup { name, captured: config.output.is_captured() };
    let ties = child.tie(control, notifier)?;
    let (region, memory) = Region::create()?;
    let boot = Boot {
        setup,
        memory_limit: config.memory_limit,
        region: memory.id,
        settings: config.settings.clone(),
    };
    let boot = postcard::to_stdvec(&boot).expect("a boot message is plain data");
    let resources: Vec<_> = ties.iter().chain([&*memory.resource]).collect();
    match sys::QuotaWait::send(control, &boot, &resources) {
        // A child that has died already is reported like any other, with its status.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => Ok(region),
    }
}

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
        self.end.has_begun(call)
    }

    fn is_lending(&self) -> bool {
        self.end.is_lending()
    }

    fn was_held_up(&self) -> bool {
        self.end.was_held_up()
    }

    fn signal(&self) -> Option<&Arc<ReplySignal>> {
        Some(self.end.signal())
    }

    fn pid(&self) -> Option<u32> {
        Some(self.child.id())
    }

    fn request_stack(&mut self) -> Result<()> {
        let refuse =
            |why| Error::new(ErrorKind::Timeout, format!("it cannot give its stack: {why}"));
        self.child.request_stack().map_err(refuse)
    }

    fn force(&mut self, force: Force) {
        if force == Force::Terminate {
            self.end.announce_termination();
            return self.child.terminate();
        }
        if force == Force::TraceAndDie {
            // To dump its core or free its memory can take a process longer than its call was given.
            self.end.read_reports();
            self.was_dying = self.has_exceeded_its_limit()
                || self.end.has_report(Tag::Crash)
                || sys::is_exiting(self.child.id());
        }
        self.end.close();
        if force == Force::Kill || self.child.request_stack().is_err() {
            self.child.kill();
        }
    }

    fn set_levels(&mut self, levels: Levels) {
        self.end.set_levels(levels);
    }

    fn audit(&mut self) {
        self.end.audit();
        self.kill_if_corrupted();
    }

    fn next_event(&mut self) -> Option<LinkEvent> {
        let status = self.child.try_reap();
        self.end.tidy();
        self.watch.fire_at(self.end.next_attempt());
        if (self.child.has_hung_up() | !self.end.read_reports()) && status.is_none() {
            self.on_hangup();
        }
        self.child.follow_groups(&self.end.take_report(Tag::Groups).unwrap_or_default());
        let Some(status) = status else {
            self.enforce_memory_limit();
            self.pipes.iter_mut().for_each(OutputPipes::on_event);
            return self.take_stack(Tag::Stack).map(LinkEvent::Stack);
        };
        self.pipes.iter_mut().for_each(OutputPipes::finish);
        Some(LinkEvent::Exit(self.describe_exit(status)))
    }
}

impl Process {
    #[inline(never)]
    fn receive_any(&mut self, frame: &mut Frame) -> Step<()> {
        if self.pipes.as_ref().is_some_and(OutputPipes::is_paused) {
            return Step::Idle;
        }
        let step = self.end.receive(frame);
        self.kill_if_corrupted();
        if let (Some(pipes), Step::Done(())) = (&mut self.pipes, &step) {
            pipes.before_frame(frame);
        }
        step
    }

    #[inline]
    fn kill_if_corrupted(&mut self) {
        if let Some(corruption) = self.end.corruption().filter(|_| self.killed_for.is_none()) {
            self.kill_with(corruption);
        }
    }

    #[cold]
    fn kill_with(&mut self, cause: impl Into<Fault>) {
        self.killed_for = Some(Box::new(cause.into()));
        self.force(Force::Kill);
    }

    fn enforce_memory_limit(&mut self) {
        let Some(limiter) = &mut self.limiter else { return };
        let action = limiter.check(self.end.taken() != Some(0));
        self.watch.fire_at(limiter.due());
        match action {
            Action::Nothing => {}
            Action::AwaitRequest => self.end.listen_for_wake(self.watch.waker()),
            Action::TraceAndDie => self.force(Force::TraceAndDie),
            Action::Kill => self.force(Force::Kill),
        }
    }

    fn has_exceeded_its_limit(&self) -> bool {
        self.limiter.as_ref().is_some_and(|limiter| limiter.is_exceeded())
    }

    /// A worker that has cut its ties and lives on would outlive this process too.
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
        let raw = self.end.take_report(tag).filter(|raw| !raw.is_empty())?;
        Some(Stack::Raw(String::from_utf8_lossy(&raw).into()))
    }

    fn describe_exit(&mut self, status: Status) -> Exit {
        let gave_up = self.end.take_report(Tag::GaveUp).map(|bytes| Fault::from_bytes(&bytes));
        let known = self.killed_for.take().map(|fault| *fault).or(gave_up);
        let stack = self.take_stack(Tag::LastStack);
        let fault = known.unwrap_or_else(|| self.explain(status, stack.as_ref()));
        let fault = Fault { stack, ..fault };
        Exit { fault, begun: self.end.taken(), was_dying: self.was_dying }
    }

    fn explain(&mut self, status: Status, stack: Option<&Stack>) -> Fault {
        let mut ending = status.explain(self.end.take_report(Tag::Crash).as_deref());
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
        let fault = match self.end.take_report(Tag::Panic).filter(|_| panicked) {
            Some(panic) => Fault::from_bytes(&panic),
            None => self.death(&ending),
        };
        Fault { signal: ending.signal, exit_code: ending.exit_code, ..fault }
    }

    fn death(&self, Ending { text, cause, out_of_memory, .. }: &Ending) -> Fault {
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
