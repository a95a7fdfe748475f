//! The handle to a running cluster, and the report that joining it returns.

use super::director::{Director, DirectorMessage, EndConditions};
use super::member::MemberMessage;
use super::status::StatusTable;
use super::topology::Topology;
use crate::api::Handle;
use crate::controller::output_of;
use crate::data::Receiver;
use crate::error::{Error, ErrorKind, Result};
use crate::line::Line;
use crate::monitor::on_monitor_thread;
use crate::sys::Port;
use crate::sys::refused;
use crate::sys::thread::{self, Role};
use crate::task::Task;
use crate::wire::Message;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;

/// The members of a [`Cluster`](crate::Cluster), running. Dropping it kills them.
///
/// ```
/// use procworker::{Cluster, Member};
///
/// let run = Cluster::new().role("server", 1).spawn((), |_: Member<()>, ()| loop {
///     std::thread::park();
/// })?;
/// let first = run.pid("server", 0);
/// run.restart("server", 0)?;
/// assert_ne!(run.pid("server", 0), first);
/// run.kill("server", 0)?;
/// run.watch()?;
/// assert_eq!(run.join()?.values, []);
/// # Ok::<(), procworker::Error>(())
/// ```
#[must_use = "dropping a run kills its members"]
pub struct Run<T> {
    topology: Topology,
    /// The members, by rank.
    handles: Vec<Handle<Task<T>>>,
    requests: mpsc::Sender<DirectorMessage>,
    director: Option<JoinHandle<Result<Vec<Vec<T>>>>>,
    failure: Arc<OnceLock<Error>>,
    _ports: Vec<Port>,
}

/// What the members of a run gave.
///
/// ```
/// use procworker::{Cluster, Member, Output};
///
/// let cluster = Cluster::new().role("worker", 1).output(Output::Collect);
/// let report = cluster.spawn((), |_: Member<u8>, ()| { println!("done"); 7 })?.join()?;
/// let first = &report.values[0];
/// assert_eq!((first.role.as_str(), first.index, first.value), ("worker", 0, 7));
/// assert_eq!(report.output[0].to_string(), "[worker-0]: done");
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report<T> {
    /// In the order of the roles, then by index. A member's reports come before what it returned.
    pub values: Vec<Value<T>>,
    /// As [`Run::output`].
    pub output: Vec<Line>,
}

/// One value in a [`Report`], which a member reported or returned.
///
/// ```
/// use procworker::{Cluster, Member, Value};
///
/// let run = Cluster::new().role("worker", 2).spawn((), |member: Member<usize>, ()| member.index() * 10)?;
/// let Value { role, index, value, .. } = run.join()?.values.remove(1);
/// assert_eq!((role.as_str(), index, value), ("worker", 1, 10));
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Value<T> {
    /// The member's role.
    pub role: String,
    /// The member's index within its role.
    pub index: usize,
    /// What the member reported or returned.
    pub value: T,
}

impl<T: Message> Run<T> {
    pub(super) fn start(
        topology: Topology,
        ports: Vec<Port>,
        tasks: Vec<Task<T>>,
        messages: Receiver<MemberMessage<T>>,
        status: StatusTable,
        conditions: EndConditions,
    ) -> Result<Self> {
        let handles = Vec::from_iter(tasks.iter().map(|task| task.handle.clone()));
        let refused = refused("starting the thread that directs the cluster");
        let (director, requests) = Director::new(tasks, messages, status, conditions)
            .map_err(|error| Error::new(ErrorKind::Spawn, error.cause()))?;
        let failure = Arc::new(OnceLock::new());
        let direct = {
            let failure = failure.clone();
            let members = handles.clone();
            move || direct(director, &members, &failure)
        };
        let director =
            Some(thread::spawn("procworker-run", Role::Background, direct).map_err(refused)?);
        Ok(Self { topology, handles, requests, director, failure, _ports: ports })
    }
}

/// The director's thread. If the run fails, this also leaves the error in `failure`, for `watch`.
fn direct<T: Message>(
    director: Director<T>,
    members: &[Handle<Task<T>>],
    failure: &OnceLock<Error>,
) -> Result<Vec<Vec<T>>> {
    match catch_unwind(AssertUnwindSafe(|| director.run())) {
        Ok(Ok(values)) => Ok(values),
        Ok(Err(error)) => Err(failure.get_or_init(|| error).clone()),
        Err(panic) => {
            for member in members {
                member.kill();
            }
            failure.get_or_init(|| {
                Error::new(ErrorKind::Panicked, "reading a member's value panicked")
            });
            resume_unwind(panic)
        }
    }
}

impl<T> Run<T> {
    /// Waits until the run has ended and all its processes are gone.
    ///
    /// # Errors
    /// The first failure of a member, which names it. Otherwise `Timeout`, which names those who
    /// were still running and has their stacks. Both carry the [`output`](Self::output).
    ///
    /// # Panics
    /// If the `Deserialize` of a member's value does.
    pub fn join(mut self) -> Result<Report<T>> {
        let _ = self.requests.send(DirectorMessage::Join);
        let outcome = self.director.take().expect("only this and the drop take it").join();
        // The director runs the user's `Deserialize`, so its panic is passed on to the user.
        let outcome = outcome.unwrap_or_else(|panic| resume_unwind(panic));
        let values = outcome.map_err(|error| self.with_output(error))?;
        let values = self.topology.members().zip(values).flat_map(|((role, index), values)| {
            values.into_iter().map(move |value| Value { role: role.into(), index, value })
        });
        Ok(Report { values: values.collect(), output: self.output() })
    }

    /// Tells whether the run has failed. It never blocks.
    ///
    /// # Errors
    /// What [`join`](Self::join) will fail with, once the run has failed and been stopped.
    pub fn watch(&self) -> Result<()> {
        match self.failure.get() {
            Some(error) => Err(self.with_output(error.clone())),
            None => Ok(()),
        }
    }

    fn with_output(&self, error: Error) -> Error {
        let lines = self.output();
        error.with_output(move |_| lines.clone())
    }

    /// A member's process. `None` while none runs, or if there is no such member.
    #[must_use]
    pub fn pid(&self, role: &str, index: usize) -> Option<u32> {
        self.handles[self.topology.rank(role, index, "pid").ok()?].pid()
    }

    /// The addresses of a role's members, by index. A role that the cluster lacks has none.
    #[must_use]
    pub fn addresses(&self, role: &str) -> &[String] {
        self.topology.addresses(role)
    }

    /// What the members have printed so far, in the order in which it was read, if the cluster's
    /// [`Output`](crate::Output) collects.
    #[must_use]
    pub fn output(&self) -> Vec<Line> {
        output_of(self.handles.iter().map(Handle::controller))
    }

    /// Kills a member, and returns once it is gone. That is no failure, and no policy restarts it.
    ///
    /// The barrier fails until the member is restarted.
    ///
    /// # Errors
    /// `Config` if there is no such member.
    pub fn kill(&self, role: &str, index: usize) -> Result<()> {
        self.handles[self.topology.rank(role, index, "kill")?].kill();
        Ok(())
    }

    /// Runs a member's function again in a new process, and returns once that has started.
    ///
    /// If the member is running it is killed first, and the barrier waits for the new one.
    ///
    /// # Errors
    /// `Config` if there is no such member, and `Stopped` if the run has ended. If the process
    /// cannot be started, the run fails too.
    pub fn restart(&self, role: &str, index: usize) -> Result<()> {
        let (reply, started) = mpsc::channel();
        let rank = self.topology.rank(role, index, "restart")?;
        let _ = self.requests.send(DirectorMessage::Restart(rank, reply));
        let over = format!("{role}-{index} cannot be restarted: the run has ended; see `join`");
        started.recv().map_err(|_| Error::new(ErrorKind::Stopped, over))?.recv()
    }
}

impl<T> Drop for Run<T> {
    fn drop(&mut self) {
        let Some(director) = self.director.take() else { return };
        if self.handles[0].controller().is_inherited() {
            // This process is a fork, in which the director's thread does not exist.
            std::mem::forget(director);
            return;
        }
        let _ = self.requests.send(DirectorMessage::Abandon);
        // The director waits for the monitor thread, so joining it from there would deadlock.
        if !on_monitor_thread() {
            let _ = director.join();
        }
    }
}

impl<T> fmt::Debug for Run<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("members", &self.handles).finish_non_exhaustive()
    }
}
