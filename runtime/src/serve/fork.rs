//! A worker's part in forks: it becomes a template, forks when it is asked to, and begins as a fork.

use super::incoming::{Callee, Incoming};
use super::recipe::Builder;
use crate::error::{Error, Result};
use crate::sys::fork::{Origin, Side};
use crate::sys::{self, Takeover, refused};
use crate::wire::{Offspring, Packet};
use serde::{Deserialize, Serialize};
use std::io;
use std::mem::ManuallyDrop;

/// What a life has to do with templates.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Lineage {
    /// It runs its constructor, and serves.
    Plain,
    /// It runs its constructor, and then only forks.
    Template,
    /// Its spec has `template()`. Where it cannot be a fork, it runs the constructor and then
    /// `after_fork`.
    FromTemplate,
    /// It is a fork. Only the worker itself says this.
    Fork,
}

/// What `#[worker(after_fork)]` says.
#[derive(Clone, Copy, Debug)]
pub struct AfterFork {
    /// Whether the method is also marked `owns_resources`.
    pub owns_resources: bool,
}

/// What a worker's type means for a fork.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Habits {
    /// Its `after_fork` gives each fork its own files and sockets, so a fork runs `Drop` too.
    pub(super) owns_resources: bool,
    /// Its executor has a thread.
    pub(super) has_runtime: bool,
}

/// The state of one process that may fork.
#[derive(Default)]
pub(super) struct Forks {
    /// What a template makes all of its forks from.
    template: Option<Origin>,
    /// What an ordinary worker has made its latest fork from, until the caller has adopted that fork.
    latest: Option<Origin>,
    /// Set in a new fork, until it has left the loop of its origin.
    pub(super) born: Option<(Takeover, Origin)>,
}

/// A fork on its way to a loop of its own.
pub(crate) struct Newborn {
    pub(super) takeover: Takeover,
    /// Whether it has got its own copy of each file. Only its caller can be told if not.
    pub(super) inherited: io::Result<()>,
    pub(super) builder: Builder,
}

impl Forks {
    /// Does what follows the constructor in a life of this `lineage`.
    pub(super) fn start(
        &mut self,
        lineage: Lineage,
        mut callee: Box<dyn Callee>,
        call: &mut Incoming<'_>,
    ) -> Result<Box<dyn Callee>> {
        match lineage {
            Lineage::Plain => {}
            Lineage::Template => {
                callee.suspend()?;
                let checks_resources = !callee.habits().owns_resources;
                let origin = Origin::template(checks_resources);
                self.template = Some(origin.map_err(refusal("be a template"))?);
            }
            Lineage::FromTemplate => callee.after_fork(call)?,
            Lineage::Fork => {
                // If the hook fails, what the struct holds may still be its origin's.
                let mut inherited = ManuallyDrop::new(callee);
                inherited.after_fork(call)?;
                callee = ManuallyDrop::into_inner(inherited);
            }
        }
        Ok(callee)
    }

    /// Forks. The origin's `reply` then leads to the fork, and the fork has [`Self::born`].
    pub(super) fn fork(&mut self, habits: Habits, reply: &mut Packet) -> Result<()> {
        let slot = if self.template.is_some() { &mut self.template } else { &mut self.latest };
        let origin = match slot {
            Some(origin) => origin,
            None => slot.insert(survey(habits).map_err(refusal("fork"))?),
        };
        match origin.fork().map_err(refused("forking"))? {
            Side::Origin([control, parent]) => {
                let offspring = Offspring { control, parent, confined_origin: None };
                reply.extras_mut().attachments = offspring.into_attachments();
            }
            Side::Fork(takeover) => self.born = slot.take().map(|origin| (takeover, origin)),
        }
        Ok(())
    }

    pub(super) fn is_template(&self) -> bool {
        self.template.is_some()
    }

    /// Blocks until the caller has adopted a worker's latest fork. It must come before the next request.
    pub(super) fn hand_over(&mut self) {
        self.latest = None;
    }
}

/// Checks that a running worker can fork, and notes what the fork will inherit.
fn survey(habits: Habits) -> Result<Origin, String> {
    if !sys::fork::is_possible() {
        return Err(
            "that is safe only on Linux 5.4 and later, and not under gVisor or valgrind".into()
        );
    }
    if habits.has_runtime {
        return Err(
            "its Tokio runtime has a thread, which a fork would lack; use `template()`".into()
        );
    }
    Origin::worker(!habits.owns_resources)
}

fn refusal(wish: &'static str) -> impl Fn(String) -> Error {
    move |cause| Error::config(format!("it cannot {wish}: {cause}"))
}

impl Newborn {
    pub(super) fn new(takeover: Takeover, origin: Origin, callee: Box<dyn Callee>) -> Self {
        // No `Drop` of the user's may run in a fork that never gets a caller.
        let callee = ManuallyDrop::new(callee);
        Self {
            takeover,
            inherited: origin.inherit(),
            builder: Box::new(move |_| Ok(ManuallyDrop::into_inner(callee))),
        }
    }
}
