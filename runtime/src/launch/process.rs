//! A worker in a child process, which runs this same executable.

use super::output::Taps;
use super::{Exit, Launcher, Link, News, Order, Output, Plan, Watch, refused};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::serve::{self, Boot, LAST_WORDS, PANIC_REPORT};
use crate::sys::child::{Child, Status};
use crate::sys::lifeline::Lifeline;
use crate::sys::poller::Doorbell;
use crate::sys::report::Crash;
use crate::sys::socket::{Socket, Wait};
use crate::sys::stack::Stack;
use crate::sys::{code, report, signal};
use crate::transport::{Bell, CallerEnd, Region, Step};
use crate::wire::{Fault, Frame};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

/// The default launcher.
#[derive(Debug)]
pub(crate) struct InChild;

/// It holds three descriptors: the socket, the pidfd and the lifeline. The doorbell stays in the
/// monitor's epoll for as long as the worker holds it open. Captured output takes two more.
struct Process {
    end: CallerEnd,
    child: Child,
    _lifeline: Lifeline,
    taps: Option<Taps>,
    memory_limit: Option<u64>,
    watch: Watch,
    /// When a worker that has closed its socket has lived on for too long.
    cut_off: Deadline,
    /// Why the link itself killed the worker.
    verdict: Option<Fault>,
}

impl Launcher for InChild {
    fn launch(&self, plan: &Plan, watch: Watch) -> Result<Box<dyn Link>> {
        check(plan)?;
        let (socket, theirs) = Socket::pair().map_err(refused("making its socket"))?;
        let mut command = command(plan, theirs);
        let taps = Taps::open(plan, watch, &mut command).map_err(refused("making its pipes"))?;
        // The child's ends are closed with the command.
        let child = Child::spawn(&mut { command }).map_err(|error| {
            match plan.current_dir.as_deref().filter(|dir| !dir.join(".").is_dir()) {
                Some(dir) => Error::new(
                    ErrorKind::Spawn,
                    format!("its `current_dir` {} cannot be entered: {error}", dir.display()),
                ),
                None => refused("running /proc/self/exe")(error),
            }
        })?;
        // The rest is made while the child loads.
        match connect(plan, watch, &child, &socket) {
            Ok((region, _lifeline)) => Ok(Box::new(Process {
                end: CallerEnd::new(region, socket, plan.settings.max_message),
                child,
                _lifeline,
                taps,
                memory_limit: plan.memory_limit,
                watch,
                cut_off: Deadline::Never,
                verdict: None,
            })),
            Err(error) => {
                child.abort();
                Err(refused("connecting to it")(error))
            }
        }
    }
}

fn check(plan: &Plan) -> Result<()> {
    if let Some(reason) = code::why_not_relaunchable() {
        return Err(Error::new(ErrorKind::Spawn, reason));
    }
    if !plan.settings.recipe.is_portable() {
        let cause = "its function lies in a shared library; wrap it in a closure of this program's";
        return Err(Error::new(ErrorKind::Spawn, cause));
    }
    let has = |text: &std::ffi::OsStr, byte| text.as_encoded_bytes().contains(&byte);
    let bad = |(key, value): &&(std::ffi::OsString, std::ffi::OsString)| {
        key.is_empty() || has(key, b'=') || has(key, 0) || has(value, 0)
    };
    if let Some((key, _)) = plan.env.iter().find(bad) {
        let cause =
            format!("{key:?} cannot be set: a variable needs a name without `=`, and no NUL");
        return Err(Error::new(ErrorKind::Config, cause));
    }
    if plan.name.contains('\0') {
        return Err(Error::new(ErrorKind::Config, "a process cannot have a NUL in its name"));
    }
    Ok(())
}

fn command(plan: &Plan, socket: Socket) -> Command {
    // The literal link still runs this build after the file was replaced or deleted.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(&*plan.name).envs(plan.env.iter().cloned()).env(serve::MARKER, serve::marker());
    // Stdin is the one way to pass a descriptor that needs no `pre_exec` and leaks to no sibling.
    command.stdin(socket.0);
    if let Some(dir) = &plan.current_dir {
        command.current_dir(dir);
    }
    if plan.output == Output::Discard {
        command.stdout(Stdio::null()).stderr(Stdio::null());
    }
    command
}

fn connect(
    plan: &Plan,
    watch: Watch,
    child: &Child,
    socket: &Socket,
) -> io::Result<(Region, Lifeline)> {
    let (lifeline, their_lifeline) = Lifeline::tie(child.id())?;
    let ((region, memory), doorbell) = (Region::create()?, Doorbell::new()?);
    watch.add(&doorbell.0)?;
    watch.add(child)?;
    watch.add_hangup(socket)?;
    let name = plan.name[..plan.name.floor_char_boundary(15)].into();
    let captured = plan.output.is_captured();
    let boot =
        Boot { name, memory_limit: plan.memory_limit, captured, settings: plan.settings.clone() };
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
    fn send(&mut self, frame: Frame) {
        self.end.send(frame);
        self.kill_if_damaged();
    }

    fn poll(&mut self) -> Step<Frame> {
        if self.taps.as_ref().is_some_and(Taps::is_holding) {
            return Step::Idle;
        }
        let step = self.end.poll();
        self.kill_if_damaged();
        if let (Some(taps), Step::Done(frame)) = (&mut self.taps, &step) {
            taps.precede(frame);
        }
        step
    }

    fn unsent(&self) -> usize {
        self.end.unsent()
    }

    fn bell(&self) -> &Arc<Bell> {
        self.end.bell()
    }

    fn pid(&self) -> Option<u32> {
        Some(self.child.id())
    }

    fn order(&mut self, order: Order) -> Result<()> {
        if matches!(order, Order::TraceAndDie | Order::Kill) {
            self.end.close();
        }
        match order {
            Order::Terminate => self.child.terminate(),
            Order::Kill => self.child.kill(),
            Order::Trace | Order::TraceAndDie if self.child.request_trace() => {}
            Order::Trace | Order::TraceAndDie => {
                let cause =
                    "it cannot give its stack: it is frozen, still loading, or blocks SIGURG";
                return Err(Error::new(ErrorKind::Timeout, cause));
            }
        }
        Ok(())
    }

    fn audit(&mut self) {
        self.end.audit();
        self.kill_if_damaged();
    }

    fn news(&mut self) -> Option<News> {
        let status = self.child.try_reap();
        if !self.end.fetch_reports() && status.is_none() {
            self.on_hangup();
        }
        self.taps.iter_mut().for_each(if status.is_some() { Taps::finish } else { Taps::attend });
        match status {
            Some(status) => Some(News::Exit(self.post_mortem(status))),
            None => self.take_stack(report::STACK).map(News::Stack),
        }
    }
}

impl Process {
    #[inline]
    fn kill_if_damaged(&mut self) {
        if let Some(damage) = self.end.damage().filter(|_| self.verdict.is_none()) {
            self.condemn(damage.into());
        }
    }

    #[cold]
    fn condemn(&mut self, fault: Fault) {
        self.verdict.get_or_insert(fault);
        self.end.close();
        self.child.kill();
    }

    /// A worker without its descriptors has no lifeline either, and would outlive this process.
    fn on_hangup(&mut self) {
        // A process that exits closes its socket a moment before it is seen to have ended.
        self.cut_off = self.cut_off.min(Deadline::after(Duration::from_secs(1)));
        if self.cut_off.has_passed() { self.child.kill() } else { self.watch.at(self.cut_off) }
    }

    fn take_stack(&mut self, tag: u8) -> Option<Stack> {
        let raw = self.end.take_report(tag).filter(|raw| !raw.is_empty())?;
        Some(Stack::Raw(String::from_utf8_lossy(&raw).into()))
    }

    fn post_mortem(&mut self, status: Status) -> Exit {
        let last_words = self.end.take_report(LAST_WORDS).map(|bytes| Fault::from_bytes(&bytes));
        let mut fault = self.verdict.take().or(last_words).unwrap_or_else(|| self.explain(status));
        fault.stack = self.take_stack(report::LAST_STACK);
        Exit { fault, taken: self.end.taken() }
    }

    fn explain(&mut self, status: Status) -> Fault {
        if status.signal == Some(signal::KILL) && self.cut_off.has_passed() {
            let cause = "the worker closed the descriptors that connect it, or ran another program";
            return Fault::new(ErrorKind::Protocol, cause);
        }
        let crash = self.end.take_report(report::CRASH).filter(|_| status.code.is_none());
        let crash = crash.and_then(|bytes| Crash::from_bytes(&bytes)).unwrap_or_default();
        // The worker's own word outranks the status, which may be that of its handler failing.
        let signal = crash.signal.or(status.signal);
        let panicked = crash.panicking && signal == Some(signal::ABORT);
        let fault = match (self.end.take_report(PANIC_REPORT), signal, status.code) {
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

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill();
    }
}
