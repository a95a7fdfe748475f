//! A worker in a child process, which runs this same program.

use super::link::{Exit, LaunchConfig, Launcher, Link, LinkEvent, Order};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::monitor::Watch;
use crate::output::{Output, OutputPipes};
use crate::serve::{self, Boot};
use crate::sys::child::{Child, Status};
use crate::sys::control::Tag;
use crate::sys::lifeline::Lifeline;
use crate::sys::poller::Doorbell;
use crate::sys::report::Crash;
use crate::sys::socket::{Socket, Wait};
use crate::sys::stack::Stack;
use crate::sys::{refused, relaunch, signal};
use crate::transport::{CallerEnd, Region, ReplySignal};
use crate::wait::Step;
use crate::wire::{Fault, Frame};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The default launcher.
#[derive(Debug)]
pub(crate) struct InChild;

/// It holds three descriptors: the socket, the pidfd and the lifeline. The doorbell stays in the
/// monitor's epoll for as long as the worker holds it open. Captured output takes two more.
struct Process {
    end: CallerEnd,
    child: Child,
    _lifeline: Lifeline,
    pipes: Option<OutputPipes>,
    memory_limit: Option<u64>,
    watch: Watch,
    /// When the worker was first seen to have closed its socket.
    hung_up: Option<Instant>,
    /// Why the link itself killed the worker.
    killed_for: Option<Box<Fault>>,
}

/// A process that exits closes its socket a moment before it is seen to have ended.
const EXIT_GRACE: Duration = Duration::from_secs(1);

impl Launcher for InChild {
    fn launch(&self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        check(config)?;
        let (socket, theirs) = Socket::pair().map_err(refused("making its socket"))?;
        let mut command = command(config, theirs)?;
        let pipes = config
            .sink
            .clone()
            .map(|sink| OutputPipes::open(sink, config.output, watch, &mut command));
        let pipes = pipes.transpose().map_err(refused("making its pipes"))?;
        // The child's ends are closed with the command.
        let child = Child::spawn(&mut { command }).map_err(|error| {
            match config.current_dir.as_deref().filter(|dir| !dir.join(".").is_dir()) {
                Some(dir) => Error::new(
                    ErrorKind::Spawn,
                    format!("its `current_dir` {} cannot be entered: {error}", dir.display()),
                ),
                None => refused("running /proc/self/exe")(error),
            }
        })?;
        // The rest is made while the child loads.
        match connect(config, watch, &child, &socket) {
            Ok((region, _lifeline)) => Ok(Box::new(Process {
                end: CallerEnd::new(region, socket, config.settings.max_message),
                child,
                _lifeline,
                pipes,
                memory_limit: config.memory_limit,
                watch,
                hung_up: None,
                killed_for: None,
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

fn command(config: &LaunchConfig, socket: Socket) -> Result<Command> {
    let mut command =
        relaunch::command(&config.env).map_err(|cause| Error::new(ErrorKind::Spawn, cause))?;
    command.arg0(&*config.name).env(serve::MARKER, serve::marker());
    // Stdin is the one way to pass a descriptor that needs no `pre_exec` and leaks to no sibling.
    command.stdin(socket.0);
    if let Some(dir) = &config.current_dir {
        command.current_dir(dir);
    }
    if config.output == Output::Discard {
        command.stdout(Stdio::null()).stderr(Stdio::null());
    }
    Ok(command)
}

fn connect(
    config: &LaunchConfig,
    watch: Watch,
    child: &Child,
    socket: &Socket,
) -> io::Result<(Region, Lifeline)> {
    let (lifeline, their_lifeline) = Lifeline::tie(child.id())?;
    let ((region, memory), doorbell) = (Region::create()?, Doorbell::new()?);
    watch.on_input(&doorbell.0)?;
    if let Some(exit) = child.exit_event() {
        watch.on_input(exit)?;
        watch.on_hangup(socket)?;
    } else {
        // Older versions of gVisor report the end of a socket only as input.
        watch.on_input(socket)?;
    }
    let name = crate::text::prefix(&config.name, 15).into();
    let captured = config.output.is_captured();
    let boot = Boot {
        name,
        memory_limit: config.memory_limit,
        captured,
        settings: config.settings.clone(),
    };
    let boot = postcard::to_stdvec(&boot).expect("a boot message is plain data");
    match socket.send(
        &boot,
        &[memory.as_fd(), doorbell.0.as_fd(), their_lifeline.as_fd()],
        Wait::No,
    ) {
        // A child that has died already is reported like any other, with its status.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => Ok((region, lifeline)),
    }
}

impl Link for Process {
    fn send(&mut self, frame: &mut Frame) -> usize {
        self.end.send(frame);
        self.kill_if_corrupted();
        self.end.unsent()
    }

    fn receive(&mut self, frame: &mut Frame) -> Step<()> {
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

    fn unsent(&self) -> usize {
        self.end.unsent()
    }

    fn signal(&self) -> &Arc<ReplySignal> {
        self.end.signal()
    }

    fn pid(&self) -> Option<u32> {
        Some(self.child.id())
    }

    fn request_stack(&mut self) -> Result<()> {
        let cause = "it cannot give its stack: it is frozen, still loading, or blocks SIGURG";
        if self.child.request_trace() { Ok(()) } else { Err(Error::new(ErrorKind::Timeout, cause)) }
    }

    fn order(&mut self, order: Order) {
        if order == Order::Terminate {
            return self.child.terminate();
        }
        self.end.close();
        if order == Order::Kill || !self.child.request_trace() {
            self.child.kill();
        }
    }

    fn audit(&mut self) {
        self.end.audit();
        self.kill_if_corrupted();
    }

    fn next_event(&mut self) -> Option<LinkEvent> {
        let status = self.child.try_reap();
        if !self.end.read_reports() && status.is_none() {
            self.on_hangup();
        }
        let Some(status) = status else {
            self.pipes.iter_mut().for_each(OutputPipes::on_event);
            return self.take_stack(Tag::Stack).map(LinkEvent::Stack);
        };
        self.pipes.iter_mut().for_each(OutputPipes::finish);
        Some(LinkEvent::Exit(self.describe_exit(status)))
    }
}

impl Process {
    #[inline]
    fn kill_if_corrupted(&mut self) {
        if let Some(corruption) = self.end.corruption().filter(|_| self.killed_for.is_none()) {
            self.kill_with(corruption);
        }
    }

    #[cold]
    fn kill_with(&mut self, cause: impl Into<Fault>) {
        self.killed_for = Some(Box::new(cause.into()));
        self.order(Order::Kill);
    }

    /// A worker without its descriptors has no lifeline either, and would outlive this process.
    fn on_hangup(&mut self) {
        let hung_up = *self.hung_up.get_or_insert_with(Instant::now);
        if self.outlived_its_socket() {
            self.child.kill()
        } else {
            self.watch.fire_at(Deadline::At(hung_up + EXIT_GRACE))
        }
        if self.child.exit_event().is_none() {
            // Nothing will tell of the exit, so look again, ever less often.
            let delay = (hung_up.elapsed() / 2).clamp(Duration::from_micros(100), EXIT_GRACE);
            self.watch.fire_at(Deadline::after(delay));
        }
    }

    fn outlived_its_socket(&self) -> bool {
        self.hung_up.is_some_and(|moment| moment.elapsed() >= EXIT_GRACE)
    }

    fn take_stack(&mut self, tag: Tag) -> Option<Stack> {
        let raw = self.end.take_report(tag).filter(|raw| !raw.is_empty())?;
        Some(Stack::Raw(String::from_utf8_lossy(&raw).into()))
    }

    fn describe_exit(&mut self, status: Status) -> Exit {
        let gave_up = self.end.take_report(Tag::GaveUp).map(|bytes| Fault::from_bytes(&bytes));
        let known = self.killed_for.take().map(|fault| *fault).or(gave_up);
        let mut fault = known.unwrap_or_else(|| self.explain(status));
        fault.stack = self.take_stack(Tag::LastStack);
        Exit { fault, taken: self.end.taken() }
    }

    fn explain(&mut self, status: Status) -> Fault {
        if status.signal == Some(signal::KILL) && self.outlived_its_socket() {
            let cause = "the worker closed the descriptors that connect it, or ran another program";
            return Fault::new(ErrorKind::Protocol, cause);
        }
        let crash = self.end.take_report(Tag::Crash).filter(|_| status.code.is_none());
        let crash = crash.and_then(|bytes| Crash::from_bytes(&bytes)).unwrap_or_default();
        // The worker's own report counts first: the status may be that of its handler failing.
        let signal = crash.signal.or(status.signal);
        let panicked = crash.panicking && signal == Some(signal::ABORT);
        let fault = match (self.end.take_report(Tag::Panic), signal, status.code) {
            (Some(panic), ..) if panicked => Fault::from_bytes(&panic),
            (_, Some(signal), _) => Fault::new(ErrorKind::Died, self.describe(signal, crash)),
            (_, None, Some(code)) => Fault::new(ErrorKind::Died, format!("exit code {code}")),
            (_, None, None) => Fault::new(
                ErrorKind::Died,
                "it ended, and the status was lost to this program's SIGCHLD setting",
            ),
        };
        Fault { signal, exit_code: status.code, ..fault }
    }

    fn describe(&self, signal: i32, crash: Crash) -> String {
        let name = signal::describe(signal);
        let limit = self.memory_limit.map(|bytes| match bytes % (1 << 20) {
            0 => format!("its memory limit of {} MiB; see `memory_limit`", bytes >> 20),
            _ => format!("its memory limit of {bytes} bytes; see `memory_limit`"),
        });
        match limit {
            _ if crash.overflow => "stack overflow (SIGSEGV)".into(),
            Some(limit) if crash.out_of_memory => format!("{name}, after it reached {limit}"),
            Some(limit) if signal == signal::ABORT => {
                format!("{name}, perhaps for reaching {limit}")
            }
            None if crash.out_of_memory => format!("{name}, after it was refused memory"),
            _ => name,
        }
    }
}
