//! One function, run in a worker of its own.

use crate::api::{Handle, Pending, Spec};
use crate::error::{ErrorKind, Result};
use crate::group::Batch;
use crate::launch::Source;
use crate::line::Line;
use crate::serve::{Built, Callee, Incoming, Lineage, Recipe};
use crate::service::{OnDrop, Options};
use crate::wire::{Codec, Message, Method};
use std::convert::identity;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

/// A function that runs in a child process. Join it or await it; dropping it kills it.
///
/// ```
/// use procworker::{ErrorKind, Task};
/// use std::time::Duration;
///
/// let sum = procworker::spawn(vec![1, 2, 3], |numbers| numbers.iter().sum::<i32>())?;
/// assert_eq!(sum.join()?, 6);
///
/// let stuck = Task::new((), |()| std::thread::sleep(Duration::MAX));
/// let error = stuck.timeout(Duration::from_millis(50)).spawn()?.join().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Timeout);
/// # Ok::<(), procworker::Error>(())
/// ```
#[must_use = "dropping a task kills it"]
pub struct Task<T> {
    /// The function's outcome.
    pub(crate) outcome: Pending<T>,
    /// Resolves when the last process that runs the function has ended.
    over: Pending<()>,
    pub(crate) handle: Handle<Self>,
}

static RUN: Method = Method::named("run");

/// Runs `function(args)` in a child process. It is short for `Task::new(args, function).spawn()`.
///
/// `function` is a function or a closure that captures nothing: pass what it needs in `args`.
///
/// # Errors
/// If the process cannot be started, or `args` cannot be sent.
///
/// # Examples
/// ```
/// let task = procworker::spawn("hello".to_string(), |text| (text.len(), std::process::id()))?;
/// let (length, pid) = task.join()?;
/// assert_eq!(length, 5);
/// assert_ne!(pid, std::process::id());
/// # Ok::<(), procworker::Error>(())
/// ```
pub fn spawn<A: Message, T: Message>(args: A, function: fn(A) -> T) -> Result<Task<T>> {
    Task::new(args, function).spawn()
}

/// Waits for all tasks, and gives their values in order.
///
/// # Errors
/// The first failure, as soon as it happens. The other tasks have been killed by then.
///
/// # Examples
/// ```
/// let tasks: Result<Vec<_>, _> = (0..3).map(|n| procworker::spawn(n, |n: u32| n * n)).collect();
/// assert_eq!(procworker::join_all(tasks?)?, [0, 1, 4]);
/// # Ok::<(), procworker::Error>(())
/// ```
pub fn join_all<T: Message>(tasks: impl IntoIterator<Item = Task<T>>) -> Result<Vec<T>> {
    let mut outcomes = Batch::new();
    let mut ends = Batch::new();
    let mut handles = Vec::new();
    for task in tasks {
        outcomes.push(task.outcome);
        ends.push(task.over);
        handles.push(task.handle);
    }
    let values = outcomes.recv_all();
    if values.is_err() {
        for handle in &handles {
            handle.begin_release();
        }
    }
    ends.recv_each();
    values
}

/// The options that every task begins with. They name no function yet.
pub(crate) fn default_options() -> Options {
    let options = Options::new("task", Source::none(), Codec::SelfDescribing);
    Options { on_drop: OnDrop::Kill, restartable: false, ..options }
}

impl<T: Message> Task<T> {
    /// The spec of a task, which takes the options of any worker.
    ///
    /// `timeout` limits one run of the function, and a `restart` policy runs it again. Arguments
    /// and results use the self-describing codec.
    pub fn new<A: Message>(args: A, function: fn(A) -> T) -> Spec<Self> {
        Self::with_options(default_options(), args, function)
    }

    /// As [`Self::new`], with `options` that began as [`default_options`].
    pub(crate) fn with_options<A: Message>(
        mut options: Options,
        args: A,
        function: fn(A) -> T,
    ) -> Spec<Self> {
        let recipe = Recipe::new(function, identity::<()>, |function, _, call| -> Built {
            Ok(Box::new(TaskWorker { args: Some(call.args()?), function }))
        });
        options.launch.source = Source::Recipe(recipe);
        Spec::from_options(options, &args)
    }

    /// Waits until the function has returned and its process is gone.
    ///
    /// # Errors
    /// If it panicked, died, overran its `timeout` or was killed, or its result cannot be sent.
    pub fn join(self) -> Result<T> {
        self.over.wait(Duration::MAX);
        self.outcome.recv()
    }

    /// Runs the function again, once the task is over. Gives the wait for its new process.
    pub(crate) fn rerun(&mut self) -> Pending<()> {
        let started = self.handle.begin_restart();
        self.outcome = Pending::decoding(self.handle.controller().send_now(&RUN));
        self.over = Pending::empty(self.handle.controller().when_over());
        started
    }
}

impl<T> Task<T> {
    /// Blocks for at most `limit`. True once [`join`](Self::join) would not block.
    pub fn wait(&self, limit: Duration) -> bool {
        self.over.wait(limit)
    }

    /// Tells whether the task has failed. It never blocks.
    ///
    /// # Errors
    /// What [`join`](Self::join) will fail with, if that is known, unless the task was killed.
    pub fn watch(&self) -> Result<()> {
        let ticket = &self.outcome.ticket;
        match ticket.failure() {
            Some(failure) if failure.error.kind() != ErrorKind::Stopped => {
                Err(ticket.report(&failure))
            }
            _ => Ok(()),
        }
    }

    /// Whether the task is still running, or is about to be restarted.
    #[must_use]
    pub fn is_alive(&self) -> bool {
        !self.handle.controller().is_over()
    }

    /// The id of the task's process, while one runs.
    #[must_use]
    pub fn pid(&self) -> Option<u32> {
        self.handle.pid()
    }

    /// Kills the task and the processes that it started, and returns once it is gone.
    pub fn kill(&self) {
        self.handle.kill();
    }

    /// What the task has printed so far, as [`Handle::output`] gives it.
    #[must_use]
    pub fn output(&self) -> Vec<Line> {
        self.handle.output()
    }

    /// Where the task's function is now, with symbols.
    ///
    /// # Errors
    /// As [`Handle::stack_trace`].
    pub fn stack_trace(&self) -> Result<String> {
        self.handle.stack_trace()
    }
}

impl<T: Message> Spec<Task<T>> {
    /// Starts the task, and returns once its process has the arguments.
    ///
    /// # Errors
    /// If the process cannot be started, or the arguments cannot be sent. `Config` for an option that
    /// is meant for many calls, such as `pool`, `max_queue` or `standby`.
    pub fn spawn(&self) -> Result<Task<T>> {
        self.start().recv()
    }

    /// Begins a [`spawn`](Self::spawn), without blocking.
    pub fn start(&self) -> Pending<Task<T>> {
        let mut spec = self.clone();
        let has_template = spec.options.launch.settings.lineage != Lineage::Plain;
        let refused = spec.options.service.any_used().or(has_template.then_some("template"));
        if let Some(option) = refused {
            spec.refuse(format!("a task makes one call, and so takes no `{option}`"));
        }
        spec.options.is_task = true;
        let (handle, started) = spec.launch();
        let outcome = Pending::decoding(handle.controller().send_now(&RUN));
        let over = Pending::empty(handle.controller().when_over());
        started.map(move |()| Task { outcome, over, handle })
    }
}

impl<T: Message> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        ready!(Pin::new(&mut self.over).poll(context))?;
        Pin::new(&mut self.outcome).poll(context)
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("name", &self.handle.name()).field("pid", &self.pid()).finish()
    }
}

/// The worker behind a task.
struct TaskWorker<A, T> {
    args: Option<A>,
    function: fn(A) -> T,
}

impl<A, T: Message> Callee for TaskWorker<A, T> {
    fn serve(&mut self, call: &mut Incoming<'_>) -> Result<()> {
        let args = self.args.take().expect("a task is called once");
        call.reply(&(self.function)(args))
    }
}
