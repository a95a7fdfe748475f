//! Starting and stopping a worker, wherever it runs.

mod monitor;
mod output;
mod process;
mod thread;

pub(crate) use monitor::{Watch, Watched, on_monitor_thread};
pub use output::Output;
#[cfg(fuzzing)]
pub(crate) use output::log_record;
pub(crate) use output::{Console, Sink};
pub(crate) use process::InChild;
pub(crate) use thread::InThread;

use crate::error::{Error, ErrorKind, Result};
use crate::serve::Settings;
use crate::sys::stack::Stack;
use crate::transport::{Bell, Step};
use crate::wire::{Fault, Frame, Method};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

/// A place where workers run.
pub(crate) trait Launcher: fmt::Debug + Send + Sync {
    /// Starts a worker that waits for its first request. It must not wait for the worker, since
    /// the monitor calls it for restarts. The link has `watch` look at it whenever it has news.
    fn launch(&self, plan: &Plan, watch: Watch) -> Result<Box<dyn Link>>;

    /// Whether its workers log straight to this process's logger.
    fn shares_logger(&self) -> bool {
        false
    }

    /// Whether its workers can inherit this process's stdout and stderr.
    fn shares_output(&self) -> bool {
        true
    }
}

/// The connection to one life of a worker. No method blocks. Dropping it ends the worker.
pub(crate) trait Link: Send {
    /// Sends a request, or keeps it until there is room.
    fn send(&mut self, frame: Frame);

    /// Moves some data each way, and gives the next frame from the worker if one is complete.
    fn poll(&mut self) -> Step<Frame>;

    /// The bytes that [`Self::send`] has had to keep.
    fn unsent(&self) -> usize;

    /// The bell that rings when [`Self::poll`] has something to do.
    fn bell(&self) -> &Arc<Bell>;

    /// The worker's process, if it has one on this machine.
    fn pid(&self) -> Option<u32>;

    /// Passes on an order. An error says why there will be no stack.
    fn order(&mut self, order: Order) -> Result<()>;

    /// Looks for faults that give no sign of themselves. Called each second while calls wait.
    fn audit(&mut self);

    /// What has happened to the worker. Only the monitor asks. After an exit, the frames that the
    /// worker had completed can still be polled.
    fn news(&mut self) -> Option<News>;
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Order {
    /// Report the stack as [`News::Stack`], and carry on.
    Trace,
    /// Begin no more requests, put the stack in the [`Exit`], and die.
    TraceAndDie,
    Terminate,
    Kill,
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(crate) enum News {
    Stack(Stack),
    Exit(Exit),
}

/// The end of a worker, asked for or not.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Exit {
    /// What to tell the user if nobody asked for it.
    pub(crate) fault: Fault,
    /// How many requests it had begun, wrapping; `None` if any that were sent may have run.
    pub(crate) taken: Option<u32>,
}

/// What a launcher needs to know of a `Spec`.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) name: Arc<str>,
    pub(crate) settings: Settings,
    /// The generated constructor that builds the worker; `None` if a function does.
    pub(crate) constructor: Option<&'static Method>,
    pub(crate) env: Vec<(OsString, OsString)>,
    pub(crate) current_dir: Option<PathBuf>,
    pub(crate) memory_limit: Option<u64>,
    pub(crate) output: Output,
    /// There is one if output is captured or records are forwarded.
    pub(crate) sink: Option<Arc<dyn Sink>>,
}

/// The error for a step of a launch that the system refused.
pub(crate) fn refused(step: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(ErrorKind::Spawn, format!("{step}: {}", crate::sys::explain(&error)))
}
