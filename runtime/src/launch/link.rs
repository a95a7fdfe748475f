//! What a process, a thread and a remote worker have in common.

use crate::error::{Error, Result};
use crate::incident::Incident;
use crate::monitor::Watch;
use crate::output::{Output, Sink};
use crate::serve::{Recipe, Settings};
use crate::sys::{Executable, Policy, Scheduling, Stack};
use crate::transport::ReplySignal;
use crate::wait::Step;
use crate::wire::{CallNumber, Fault, Frame, Interface, Kind, Levels, Method, Packet, Withdrawal};
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::convert::identity;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Moves frames to what answers them, and back. No method blocks.
pub(crate) trait Port {
    /// Sends a request, and may take it out of `frame`. Gives the new value of [`Self::unsent`].
    /// A call may be sent only while that is zero.
    fn send(&mut self, frame: &mut Frame) -> usize;

    /// Moves some data each way, and overwrites `frame` with the next that has come, if that is whole.
    fn receive(&mut self, frame: &mut Frame) -> Step<()>;

    /// The bytes that [`Self::send`] has had to keep. While there are any, it takes no other request.
    fn unsent(&self) -> usize;

    /// Withdraws a request, which is answered all the same. True if it is sure never to run. A port
    /// that learns that only later gives a [`Kind::Withdrawn`].
    fn cancel(&mut self, call: CallNumber, why: Withdrawal) -> bool {
        self.send(&mut Frame::with_number(Kind::Cancel, call, why as u64));
        false
    }

    /// Lets a stream go on, up to this `weight` of items; see `wire::window`.
    fn credit(&mut self, call: CallNumber, weight: u64) {
        self.send(&mut Frame::with_number(Kind::Credit, call, weight));
    }

    /// Tells the owner of a passed proxy that nothing more of a call is wanted, and whether the user
    /// has `heard` of its failure.
    fn release(&mut self, call: CallNumber, heard: Heard) {
        self.send(&mut Frame::with_number(Kind::Release, call, heard as u64));
    }
}

/// Whether the user's code has been given a call's failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Heard {
    No,
    Yes,
}

/// The way to one life of a worker. No method blocks. Dropping it ends the worker.
pub(crate) trait Link: Port + Send {
    /// Whether the worker may have begun the request with this number.
    fn has_begun(&self, _call: CallNumber) -> bool {
        true
    }

    /// Whether others use a worker that this one has spawned. The watch is fired when that changes.
    fn is_lending(&self) -> bool {
        false
    }

    /// Whether a message has waited for the system to take its resources, since this was last asked.
    fn was_held_up(&self) -> bool {
        false
    }

    /// The signal that is notified when [`Port::receive`] has something to do. If the link has none, only
    /// the monitor can wait for it.
    fn signal(&self) -> Option<&Arc<ReplySignal>>;

    /// Has the watch fired once for each of `bits`. True if [`Port::receive`] may have something to do
    /// already, for which the watch will not be fired.
    fn subscribe(&mut self, bits: u32) -> bool {
        self.signal().is_some_and(|signal| signal.subscribe_monitor(bits))
    }

    /// The worker's process, if it has one on this machine.
    fn pid(&self) -> Option<u32>;

    /// What to add to the error of a start that has taken too long.
    fn explain_slow_start(&self) -> Option<String> {
        None
    }

    /// Asks for a [`LinkEvent::Stack`], and gives the time that it may take to come. An error says why there will be none.
    fn request_stack(&mut self) -> Result<Duration>;

    fn force(&mut self, force: Force);

    /// Changes the levels of the log records that the worker sends, from its next request or record on.
    fn set_levels(&mut self, _levels: Levels) {}

    /// Looks for faults that give no sign of themselves. Called each second while calls wait.
    fn audit(&mut self);

    /// What has happened to the worker. After an exit, the frames that the worker had completed
    /// can still be received.
    fn next_event(&mut self) -> Option<LinkEvent>;
}

/// A way to end a worker that needs no help from its serving loop.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Force {
    /// Begin no more requests, put the stack in the [`Exit`] if that is possible, and die.
    TraceAndDie,
    Terminate,
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum LinkEvent {
    Stack(Stack),
    /// Why the stack that was asked for will not come, if the link has learned that only later.
    NoStack(Fault),
    Exit(Exit),
}

/// The end of a worker, asked for or not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Exit {
    /// What to tell the user if nobody asked for it.
    pub(crate) fault: Fault,
    /// How many requests it had begun, wrapping; `None` if any that were sent may have run.
    pub(crate) begun: Option<u32>,
    /// True if it had crashed or begun to exit before a [`Force::TraceAndDie`] came.
    pub(crate) was_dying: bool,
    /// Why its launch has failed, with all that a fault leaves out.
    #[serde(skip)]
    pub(crate) failed_launch: Option<Incident>,
}

impl Exit {
    pub(crate) fn new(fault: Fault, begun: Option<u32>) -> Self {
        Self { fault, begun, was_dying: false, failed_launch: None }
    }

    pub(crate) fn of_launch(failure: Incident) -> Self {
        let exit = Self::new(failure.error.clone().into(), Some(0));
        Self { failed_launch: Some(failure), ..exit }
    }
}

/// A place where workers run.
pub(crate) trait Launcher: Any + fmt::Debug + Send + Sync {
    /// Starts a worker that waits for its first request. This may block, so no lock must be held.
    /// The link fires `watch` whenever it has an event.
    fn launch(&self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>>;

    /// Whether its workers can be asked to fork.
    fn can_fork(&self) -> bool {
        false
    }

    /// As [`Self::launch`], for the fork that one of its workers has told of in a `reply`.
    fn adopt(&self, _reply: Packet, _: &LaunchConfig, _: Watch) -> Result<Box<dyn Link>> {
        Err(Error::config("only a worker that has a process can fork"))
    }

    /// What is at the other end of its links.
    fn peer(&self) -> Peer {
        Peer::Worker
    }

    /// Whether this side enforces the time limits of calls. The owner of a passed proxy does that itself.
    fn keeps_limits(&self) -> bool {
        self.peer() == Peer::Worker
    }

    /// Whether its workers log straight to this process's logger.
    fn shares_logger(&self) -> bool {
        false
    }

    /// Whether its workers can inherit this process's stdout and stderr.
    fn shares_output(&self) -> bool {
        true
    }
}

/// What answers the calls that are sent on a link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Peer {
    /// A worker. It needs a constructor, and answers in order.
    Worker,
    /// The process that has passed a proxy to this one. It enforces the limits, and answers in any order.
    Owner,
}

/// What a launcher needs to know of a `Spec`.
#[derive(Clone, Debug)]
pub(crate) struct LaunchConfig {
    pub(crate) name: Arc<str>,
    pub(crate) source: Source,
    pub(crate) settings: Settings,
    /// The generated constructor that builds the worker; `None` if a function does.
    pub(crate) constructor: Option<&'static Method>,
    pub(crate) env: Vec<(OsString, OsString)>,
    pub(crate) env_clear: bool,
    pub(crate) current_dir: Option<PathBuf>,
    pub(crate) memory_limit: Option<u64>,
    pub(crate) sandbox: Option<Policy>,
    /// The scheduling of the thread that spawned the worker. `None` until the spawn.
    pub(crate) scheduling: Option<Scheduling>,
    pub(crate) output: Output,
    /// Whether the link is a host's, which passes blobs on piece by piece.
    pub(crate) is_relayed: bool,
    /// Where the worker's lines go. `None` unless output is captured or records may be forwarded.
    pub(crate) sink: Option<Arc<dyn Sink>>,
}

/// Where a worker's code is.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// In this build.
    Recipe(Recipe),
    Program(Arc<Program>),
    /// In the shared library of this build. The interpreter loads that from the path in its last argument.
    Extension {
        recipe: Recipe,
        interpreter: Arc<Executable>,
    },
}

/// Another program, and the type that it is to serve.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub(crate) executable: Executable,
    pub(crate) interface: Interface,
}

impl Source {
    /// A source that is never used, for a worker that somebody else has built.
    pub(crate) fn none() -> Self {
        Self::Recipe(Recipe::new(identity::<()>, identity::<()>, |_, _, _| {
            unreachable!("it has been built already")
        }))
    }

    pub(crate) fn program(&self) -> Option<&Program> {
        if let Self::Program(program) = self { Some(program) } else { None }
    }
}
