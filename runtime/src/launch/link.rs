//! What a process, a thread and a remote worker have in common.

use crate::error::Result;
use crate::monitor::Watch;
use crate::output::{Output, Sink};
use crate::serve::Settings;
use crate::sys::{Scheduling, Stack};
use crate::transport::ReplySignal;
use crate::wait::Step;
use crate::wire::{Cancel, Fault, Frame, Method, Withdrawal};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

/// The way to one life of a worker. No method blocks. Dropping it ends the worker.
pub(crate) trait Link: Send {
    /// Sends a request, or takes it out of `frame` to wait for room. Gives [`Self::unsent`].
    fn send(&mut self, frame: &mut Frame) -> usize;

    /// Moves some data each way, and overwrites `frame` with the worker's next, if that is whole.
    fn receive(&mut self, frame: &mut Frame) -> Step<()>;

    /// The bytes that [`Self::send`] has had to keep.
    fn unsent(&self) -> usize;

    /// Withdraws a request, which is answered all the same. True if it is sure never to run. A link
    /// that learns that only later gives a [`LinkEvent::Withdrawn`].
    fn cancel(&mut self, cancel: Cancel) -> bool;

    /// Lets a stream go on, whose items have been taken up to this `weight`; see `wire::window`.
    fn acknowledge(&mut self, weight: u64);

    /// Whether the worker may have begun the request with this number.
    fn has_begun(&self, number: u64) -> bool;

    /// Whether a message has waited for the system to take its resources, since this was last asked.
    fn was_held_up(&self) -> bool {
        false
    }

    /// It is notified when [`Self::receive`] has something to do.
    fn signal(&self) -> &Arc<ReplySignal>;

    /// The worker's process, if it has one on this machine.
    fn pid(&self) -> Option<u32>;

    /// Asks for a [`LinkEvent::Stack`]. An error says why there will be none.
    fn request_stack(&mut self) -> Result<()>;

    fn order(&mut self, order: Order);

    /// Looks for faults that give no sign of themselves. Called each second while calls wait.
    fn audit(&mut self);

    /// What has happened to the worker. After an exit, the frames that the worker had completed
    /// can still be received.
    fn next_event(&mut self) -> Option<LinkEvent>;
}

/// A way to end a worker that needs no help from its serving loop.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Begin no more requests, put the stack in the [`Exit`] if that is possible, and die.
    TraceAndDie,
    Terminate,
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum LinkEvent {
    Stack(Stack),
    Exit(Exit),
    /// The request with this number will never run.
    Withdrawn(u64, Withdrawal),
}

/// The end of a worker, asked for or not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Exit {
    /// What to tell the user if nobody asked for it.
    pub(crate) fault: Fault,
    /// How many requests it had begun, wrapping; `None` if any that were sent may have run.
    pub(crate) taken: Option<u32>,
    /// True if it had crashed or begun to exit before an [`Order::TraceAndDie`] came.
    pub(crate) was_dying: bool,
}

impl Exit {
    pub(crate) fn new(fault: Fault, taken: Option<u32>) -> Self {
        Self { fault, taken, was_dying: false }
    }
}

/// A place where workers run.
pub(crate) trait Launcher: fmt::Debug + Send + Sync {
    /// Starts a worker that waits for its first request. This may block, so no lock must be held.
    /// The link fires `watch` whenever it has an event.
    fn launch(&self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>>;

    /// Whether its workers log straight to this process's logger.
    fn shares_logger(&self) -> bool {
        false
    }

    /// Whether its workers can inherit this process's stdout and stderr.
    fn shares_output(&self) -> bool {
        true
    }
}

/// What a launcher needs to know of a `Spec`.
#[derive(Clone, Debug)]
pub(crate) struct LaunchConfig {
    pub(crate) name: Arc<str>,
    pub(crate) settings: Settings,
    /// The generated constructor that builds the worker; `None` if a function does.
    pub(crate) constructor: Option<&'static Method>,
    pub(crate) env: Vec<(OsString, OsString)>,
    pub(crate) env_clear: bool,
    pub(crate) current_dir: Option<PathBuf>,
    pub(crate) memory_limit: Option<u64>,
    /// That of the thread which spawned the worker, once it has been spawned.
    pub(crate) scheduling: Option<Scheduling>,
    pub(crate) output: Output,
    /// Whether the link is a host's, which passes blobs on piece by piece.
    pub(crate) is_relayed: bool,
    /// There is one if output is captured or records are forwarded.
    pub(crate) sink: Option<Arc<dyn Sink>>,
}
