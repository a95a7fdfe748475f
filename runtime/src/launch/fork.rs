//! What a life needs in order to begin as a fork of another process, and not by its constructor.

use crate::error::{Error, ErrorKind, Result};
use crate::incident::Incident;
use crate::sys::{self, Control, refused};
use crate::wire::{Held, Offspring, Packet};
use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

/// Gets the forks for the lives of one service. Its [`Launcher`](super::Launcher) connects to them.
pub(crate) trait Forker: Any + fmt::Debug + Send + Sync {
    /// The wait for the next life's fork, or `None` if that life is to run the constructor. `args`
    /// are the constructor's arguments.
    ///
    /// This is called under the service's lock. The future is polled with no lock held, and may
    /// block for a moment.
    fn next(self: Arc<Self>, args: &Arc<Packet>) -> Option<Forking>;
}

pub(crate) type Forking = Pin<Box<dyn Future<Output = Result<Fork, Incident>> + Send>>;

/// A process that has been forked, and waits for its first message.
pub(crate) struct Fork {
    /// Its origin's reply to [`Kind::Fork`](crate::wire::Kind::Fork). Only the launcher can read it.
    pub(crate) reply: Packet,
    /// Keeps its template for as long as the life lasts.
    pub(crate) template: Option<Held>,
}

/// A fork that this process has taken charge of. Dropping this kills the fork.
#[derive(Debug)]
pub(crate) struct Claimed {
    pub(super) child: sys::Process,
    pub(super) control: Control,
    /// As [`Offspring::confined_origin`].
    pub(super) confined_origin: Option<u32>,
}

/// Takes charge of the process that a local origin's `reply` tells of. It blocks for a moment.
pub(crate) fn claim_fork(reply: &Packet) -> Result<Claimed> {
    let damaged = || Error::new(ErrorKind::Protocol, "its origin has answered with no fork");
    let Offspring { control, parent, confined_origin } =
        Offspring::find(reply).ok_or_else(damaged)?;
    let child = sys::fork::adopt(parent, confined_origin).map_err(refused("forking"))?;
    Ok(Claimed { child, control, confined_origin })
}
