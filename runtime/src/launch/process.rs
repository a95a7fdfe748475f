//! A worker in a child process, which runs this same executable.

use super::output::Taps;
use super::{Exit, Launcher, Link, News, Order, Output, Plan, Watch, refused};
use crate::error::{Error, ErrorKind, Result};
use crate::serve::{self, Boot, LAST_WORDS, PANIC_REPORT};
use crate::sys::child::{Child, Status};
use crate::sys::lifeline::Lifeline;
use crate::sys::poller::Doorbell;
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

/// The default launcher.
#[derive(Debug)]
pub(crate) struct InProcess;

/// It holds three descriptors: the socket, the pidfd and the lifeline. The doorbell stays in the
/// monitor's epoll for as long as the worker holds it open. Captured output takes two more.
struct Process {
    end: CallerEnd,
    child: Child,
    _lifeline: Lifeline,
    taps: Option<Taps>,
    memory_limit: Option<u64>,
    /// For how many audits the worker has lived on without its socket.
    cut_off: u8,
    /// Why the link itself killed the worker.
    verdict: Option<Fault>,
}

impl Launcher for InProcess {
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
                cut_off: 0,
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
        // A process that exits closes its socket a moment before it is seen to have ended.
        self.cut_off = if self.end.fetch_reports() { 0 } else { self.cut_off.saturating_add(1) };
        if self.cut_off > 1 {
            let cause = "the worker closed the descriptors that connect it, or ran another program";
            self.condemn(Fault::new(ErrorKind::Protocol, cause));
        }
    }

    fn news(&mut self) -> Option<News> {
        let status = self.child.try_reap();
        self.end.fetch_reports();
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
        // The worker's own word outranks the status, which may be that of its handler failing.
        let (signal, overflow, panicking) = match self.end.take_report(report::CRASH).as_deref() {
            Some(&[signal, overflow, panicking]) if status.code.is_none() => {
                (Some(signal.into()), overflow == 1, panicking == 1)
            }
            _ => (status.signal, false, false),
        };
        let aborted = signal == Some(signal::ABORT);
        let cause = match (signal, status.code, self.memory_limit) {
            (Some(_), ..) if overflow => "stack overflow (SIGSEGV)".into(),
            (Some(signal), _, Some(limit)) if aborted => format!(
                "{}, perhaps for reaching its memory limit of {limit} bytes; see `memory_limit`",
                signal::describe(signal)
            ),
            (Some(signal), ..) => signal::describe(signal),
            (None, Some(code), _) => format!("exit code {code}"),
            (None, None, _) => {
                "it ended, and the status was lost to this program's SIGCHLD setting".into()
            }
        };
        let fault = match self.end.take_report(PANIC_REPORT).filter(|_| aborted && panicking) {
            Some(panic) => Fault::from_bytes(&panic),
            None => Fault::new(ErrorKind::Died, cause),
        };
        Fault { signal, exit_code: status.code, ..fault }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill();
    }
}
