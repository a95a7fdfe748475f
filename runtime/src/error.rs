//! The one error type, and how it is shown.

use crate::line::Line;
use crate::text::OneLine;
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, LazyLock, OnceLock};

/// A result whose error is [`Error`].
///
/// ```
/// fn double(n: u32) -> procworker::Result<u32> {
///     procworker::spawn(n, |n| n * 2)?.join()
/// }
///
/// assert_eq!(double(21)?, 42);
/// # Ok::<(), procworker::Error>(())
/// ```
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a worker could not be started or a call gave no value.
///
/// `Display` is one line with the worker, the method and the cause. `Debug`, which is what
/// `fn main() -> Result<()>` prints, is a report with the worker's stack and last output.
///
/// A wrapper such as `anyhow::Error` prints only the line. To get the report out of one, use
/// `downcast_ref::<procworker::Error>()`.
///
/// ```
/// use procworker::{ErrorKind, worker};
///
/// #[worker]
/// struct Solver;
///
/// #[worker]
/// impl Solver {
///     pub fn new() -> Self { Self }
///     pub fn solve(&self) { std::process::exit(3) }
/// }
///
/// let error = SolverProxy::new().spawn()?.solve().unwrap_err();
/// assert_eq!(error.to_string(), "Solver died in `solve`: exit code 3");
/// assert_eq!((error.kind(), error.exit_code(), error.signal()), (ErrorKind::Died, Some(3), None));
/// assert_eq!((error.worker(), error.method()), (Some("Solver"), Some("solve")));
/// assert!(error.may_have_run() && error.state_lost());
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

/// The class of an [`Error`].
///
/// ```
/// use procworker::ErrorKind;
///
/// let kind_of = |job: fn(())| procworker::spawn((), job).unwrap().join().unwrap_err().kind();
/// assert_eq!(kind_of(|()| panic!("no licence")), ErrorKind::Panicked);
/// assert_eq!(kind_of(|()| std::process::exit(0)), ErrorKind::Died);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The process could not be started.
    Spawn,
    /// A constructor or a flattened method returned `Err`.
    Failed,
    /// A constructor, method or task panicked.
    Panicked,
    /// The process ended unasked: by a signal, or by any exit, code 0 included.
    Died,
    /// A limit passed. [`Error::state_lost`] tells whether the worker was killed and lost its state.
    Timeout,
    /// The worker was shut down, killed or restarted on request.
    Stopped,
    /// A value could not be encoded or decoded. The worker lives on.
    Codec,
    /// A message is past the stated size or nesting. The worker lives on.
    TooLarge,
    /// The transport was corrupted, the worker has closed procworker's descriptors, or the two sides do
    /// not match.
    Protocol,
    /// A remote host cannot be reached, or refused us.
    Unreachable,
    /// The options or arguments make no sense.
    Config,
    /// The queue was full, the call had waited in it for too long, or a stream was in its way. It did
    /// not run. A `reload` of a lone worker that is in use gives it too.
    Busy,
    /// The call was cancelled before it began, or the worker was killed for a cancelled call, which may
    /// be another one than this. [`Error::may_have_run`] tells whether this one began. It is also the last
    /// item of a stream that was cancelled.
    Cancelled,
}

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    cause: String,
    worker: Option<Arc<str>>,
    method: Option<Cow<'static, str>>,
    pid: Option<u32>,
    signal: Option<i32>,
    exit_code: Option<i32>,
    hit_memory_limit: bool,
    value: Option<Arc<(ErrorValue, Decoded)>>,
    backtrace: Option<Arc<LazyText>>,
    output: Option<Arc<LazyLines>>,
    may_have_run: bool,
    state_lost: bool,
    /// True if the failure came before the turn of `method`, which is then not to blame.
    never_ran: bool,
}

/// The user's own error, encoded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ErrorValue {
    pub(crate) type_name: Cow<'static, str>,
    pub(crate) bytes: Vec<u8>,
}

/// The same, once somebody has asked for it. Nothing changes it after that.
pub(crate) type Decoded = AssertUnwindSafe<OnceLock<Box<dyn Any + Send + Sync>>>;

type LazyText = LazyLock<String, Box<dyn FnOnce() -> String + Send + UnwindSafe>>;

/// Lines that are made only when somebody asks for them.
struct LazyLines {
    newest: Box<Newest>,
    all: OnceLock<Vec<Line>>,
}

/// Gives at least this many of the newest lines, if there are that many.
type Newest = dyn Fn(usize) -> Vec<Line> + Send + Sync + UnwindSafe + RefUnwindSafe;

/// How many of the newest output lines the `Debug` report shows.
const REPORTED_LINES: usize = 20;
/// Ends a chain of sources that loops.
const MOST_CAUSES: usize = 64;

impl Error {
    /// The class of the failure.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the worker that failed.
    #[must_use]
    pub fn worker(&self) -> Option<&str> {
        self.0.worker.as_deref()
    }

    /// The method or constructor whose call failed.
    #[must_use]
    pub fn method(&self) -> Option<&str> {
        self.0.method.as_deref()
    }

    /// The process that failed. `None` in a thread, on another host, or if the failure is no process's.
    ///
    /// ```
    /// let task = procworker::spawn((), |()| panic!("{}", std::process::id()))?;
    /// let error = task.join().map(|()| ()).unwrap_err();
    /// assert!(error.to_string().contains(&error.pid().unwrap().to_string()));
    /// # Ok::<(), procworker::Error>(())
    /// ```
    #[must_use]
    pub fn pid(&self) -> Option<u32> {
        self.0.pid
    }

    /// The signal that ended the worker.
    #[must_use]
    pub fn signal(&self) -> Option<i32> {
        self.0.signal
    }

    /// The code that the worker exited with.
    #[must_use]
    pub fn exit_code(&self) -> Option<i32> {
        self.0.exit_code
    }

    /// Whether the worker died of its [`memory_limit`](crate::Spec::memory_limit). The kind is then
    /// [`ErrorKind::Died`].
    ///
    /// ```
    /// let hoard = procworker::Task::new((), |()| {
    ///     let blocks: Vec<_> = (0..1024).map(|_| vec![1u8; 1 << 20]).collect();
    ///     blocks.len()
    /// });
    /// let error = hoard.memory_limit(32 << 20).spawn()?.join().unwrap_err();
    /// assert!(error.hit_memory_limit());
    /// # Ok::<(), procworker::Error>(())
    /// ```
    #[must_use]
    pub fn hit_memory_limit(&self) -> bool {
        self.0.hit_memory_limit
    }

    /// The worker's stack at the panic, crash or overrun.
    ///
    /// The first use looks the symbols up, which can take some hundred milliseconds. The process then keeps
    /// the debug information that it has read, which may be tens of MiB.
    #[must_use]
    pub fn backtrace(&self) -> Option<&str> {
        self.0.backtrace.as_ref().map(|text| text.as_str())
    }

    /// The last 1,000 lines that the life which failed had printed, if its output was collected. In a pool
    /// they are only those of this call. The error of a cluster has all that was kept of every member's.
    #[must_use]
    pub fn output(&self) -> &[Line] {
        match &self.0.output {
            Some(output) => output.all.get_or_init(|| (output.newest)(usize::MAX)),
            None => &[],
        }
    }

    /// Whether the call may have had an effect. If not, it is safe to send again.
    #[must_use]
    pub fn may_have_run(&self) -> bool {
        self.0.may_have_run
    }

    /// Whether the worker's state is gone, so that a later call finds a fresh worker, an older saved
    /// state, or no worker.
    #[must_use]
    pub fn state_lost(&self) -> bool {
        self.0.state_lost
    }
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self(Arc::new(Inner {
            kind,
            cause: cause.into(),
            worker: None,
            method: None,
            pid: None,
            signal: None,
            exit_code: None,
            hit_memory_limit: false,
            value: None,
            backtrace: None,
            output: None,
            may_have_run: false,
            state_lost: false,
            never_ran: false,
        }))
    }

    /// For a request or an option that makes no sense.
    #[cold]
    pub(crate) fn config(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, cause)
    }

    /// For an error of the user's, with this message and this chain of causes.
    #[cold]
    pub(crate) fn failed(
        mut text: String,
        source: Option<&(dyn std::error::Error + 'static)>,
    ) -> Self {
        for cause in std::iter::successors(source, |&cause| cause.source()).take(MOST_CAUSES) {
            let cause = cause.to_string();
            // Many errors print their source themselves.
            if !text.ends_with(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        Self::new(ErrorKind::Failed, text)
    }

    /// The message, without the worker and the method.
    pub(crate) fn cause(&self) -> &str {
        &self.0.cause
    }

    /// The cause and the user's value. They are copied only if the error has a clone.
    pub(crate) fn into_cause_and_value(self) -> (String, Option<ErrorValue>) {
        let Inner { cause, value, .. } = Arc::unwrap_or_clone(self.0);
        let value = value.map(|value| match Arc::try_unwrap(value) {
            Ok((value, _)) => value,
            Err(shared) => shared.0.clone(),
        });
        (cause, value)
    }

    #[inline]
    fn edit(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn with_cause(self, cause: impl Into<String>) -> Self {
        self.edit(|inner| inner.cause = cause.into())
    }

    pub(crate) fn with_worker(self, name: impl Into<Arc<str>>) -> Self {
        self.edit(|inner| inner.worker = Some(name.into()))
    }

    pub(crate) fn with_method(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.edit(|inner| inner.method = Some(name.into()))
    }

    pub(crate) fn with_pid(self, pid: Option<u32>) -> Self {
        self.edit(|inner| inner.pid = pid)
    }

    pub(crate) fn with_status(self, signal: Option<i32>, exit_code: Option<i32>) -> Self {
        self.edit(|inner| {
            inner.signal = signal;
            inner.exit_code = exit_code;
        })
    }

    pub(crate) fn with_hit_memory_limit(self, hit_memory_limit: bool) -> Self {
        self.edit(|inner| inner.hit_memory_limit = hit_memory_limit)
    }

    pub(crate) fn with_value(self, value: Option<ErrorValue>) -> Self {
        let value = value.map(|value| Arc::new((value, Decoded::default())));
        self.edit(|inner| inner.value = value)
    }

    pub(crate) fn value(&self) -> Option<&(ErrorValue, Decoded)> {
        self.0.value.as_deref()
    }

    /// Adds a stack that `render` turns into text when somebody asks for it.
    pub(crate) fn with_backtrace(
        self,
        render: impl FnOnce() -> String + Send + UnwindSafe + 'static,
    ) -> Self {
        self.edit(|inner| inner.backtrace = Some(Arc::new(LazyLock::new(Box::new(render)))))
    }

    /// Adds the output of which `newest` gives the last lines.
    pub(crate) fn with_output(
        self,
        newest: impl Fn(usize) -> Vec<Line> + Send + Sync + UnwindSafe + RefUnwindSafe + 'static,
    ) -> Self {
        let lines = LazyLines { newest: Box::new(newest), all: OnceLock::new() };
        self.edit(|inner| inner.output = Some(Arc::new(lines)))
    }

    pub(crate) fn has_output(&self) -> bool {
        self.0.output.is_some()
    }

    pub(crate) fn with_may_have_run(self, may_have_run: bool) -> Self {
        self.edit(|inner| inner.may_have_run = may_have_run)
    }

    /// Whether it is worded as [`Self::before_turn_of`] words it.
    pub(crate) fn is_before_turn(&self) -> bool {
        self.0.never_ran
    }

    pub(crate) fn with_state_lost(self) -> Self {
        self.edit(|inner| inner.state_lost = true)
    }

    /// For a crash after which the worker comes back as it was.
    pub(crate) fn with_state_kept(self) -> Self {
        self.edit(|inner| inner.state_lost = false)
    }

    /// The same failure, as told to a call of `method` whose turn never came.
    pub(crate) fn before_turn_of(self, method: impl Into<Cow<'static, str>>) -> Self {
        self.edit(|inner| {
            if let Some(culprit) = inner.method.as_ref().filter(|_| !inner.never_ran) {
                inner.cause = format!("{} (in `{culprit}`)", inner.cause);
            }
            inner.method = Some(method.into());
            inner.may_have_run = false;
            inner.never_ran = true;
        })
    }

    /// Names `method` as the call that has failed, unless this names one.
    pub(crate) fn or_of_call(self, method: &'static str) -> Self {
        match self.method() {
            Some(_) => self,
            None if self.may_have_run() => self.with_method(method),
            None => self.before_turn_of(method),
        }
    }

    /// The same loss of state, as told to a call of `method` that has run on the fresh state.
    pub(crate) fn in_place_of_reply(self, method: &'static str) -> Self {
        let error = self.before_turn_of(method).with_may_have_run(true);
        let cause = format!(
            "{}; `{method}` then ran without what was lost, so its reply is withheld",
            error.cause()
        );
        error.with_cause(cause)
    }

    fn write_subject(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(worker) = self.worker() else { return Ok(()) };
        let verb = match self.kind() {
            ErrorKind::Spawn => "could not start",
            ErrorKind::Panicked => "panicked",
            ErrorKind::Died => "died",
            ErrorKind::Timeout => "timed out",
            ErrorKind::Stopped => "was stopped",
            ErrorKind::Unreachable => "became unreachable",
            ErrorKind::Busy => "was busy",
            ErrorKind::Cancelled => "was cancelled",
            _ => "failed",
        };
        write!(f, "{} {verb}", OneLine(worker))?;
        match self.method() {
            Some(method) if self.0.never_ran => write!(f, " before `{method}` ran: "),
            Some(method) => write!(f, " in `{method}`: "),
            None => f.write_str(": "),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_subject(f)?;
        OneLine(&self.cause().lines().map(str::trim).collect::<Vec<_>>().join("; ")).fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_subject(f)?;
        f.write_str(self.cause())?;
        write!(f, "\n  kind: {:?}", self.kind())?;
        if self.worker().is_some() {
            let answer = |yes| if yes { "yes" } else { "no" };
            let ran = answer(self.may_have_run());
            let lost = answer(self.state_lost());
            write!(f, ", may have run: {ran}, state lost: {lost}")?;
        }
        if let Some(backtrace) = self.backtrace() {
            write!(f, "\n\nThe worker's stack:\n{}", backtrace.trim_end())?;
        }
        let lines =
            self.0.output.as_ref().map_or(Vec::new(), |output| (output.newest)(REPORTED_LINES));
        let newest = &lines[lines.len().saturating_sub(REPORTED_LINES)..];
        if !newest.is_empty() {
            f.write_str("\n\nThe last output:")?;
        }
        newest.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

impl std::error::Error for Error {}
