//! The options of a pool, a bounded queue, saved state and an observer, as plain values.

use super::events::Observer;
use super::keeper::Recycle;
use crate::error::{Error, Result};
use std::time::Duration;

/// The options that make sense only for a worker that takes many calls, and the observer.
#[derive(Clone, Debug, Default)]
pub(crate) struct ServiceOptions {
    pub(crate) pool: Option<usize>,
    pub(crate) growth: Option<Growth>,
    pub(crate) bounds: Bounds,
    pub(crate) recycle: Option<Recycle>,
    pub(crate) save_every: Option<Duration>,
    pub(crate) has_standby: bool,
    pub(crate) observer: Option<Observer>,
}

/// How many calls may wait, and for how long.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bounds {
    pub(crate) max_queue: Option<usize>,
    pub(crate) queue_timeout: Option<Duration>,
    pub(crate) cancel_grace: Option<Duration>,
}

/// The arguments of `grow_to`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Growth {
    pub(crate) most: usize,
    pub(crate) idle: Duration,
}

pub(crate) const NEEDS_HOOKS: &str = "needs a type that saves its state; mark two methods `#[worker(save)]` and `#[worker(restore)]`";

impl ServiceOptions {
    /// The name of any option that is set and that a task has to refuse.
    pub(crate) fn any_used(&self) -> Option<&'static str> {
        let options = [
            ("pool", self.pool.is_some()),
            ("grow_to", self.growth.is_some()),
            ("max_queue", self.bounds.max_queue.is_some()),
            ("queue_timeout", self.bounds.queue_timeout.is_some()),
            ("cancel_grace", self.bounds.cancel_grace.is_some()),
            ("recycle", self.recycle.is_some()),
            ("save_every", self.save_every.is_some()),
            ("standby", self.has_standby),
        ];
        options.into_iter().find_map(|(name, is_used)| is_used.then_some(name))
    }

    /// Refuses options that do not fit each other. `saves` says whether the worker's type saves its
    /// state, and `restarts` whether its policy restarts it.
    pub(super) fn check(&self, saves: bool, restarts: bool) -> Result<()> {
        let refuse = |cause: &str| Err(Error::config(cause));
        let is_pool = self.pool.is_some();
        if is_pool && saves {
            return refuse(
                "a pool's workers are interchangeable, so none has a state to save; drop `pool`, \
                 or the `save` and `restore` of its type",
            );
        }
        if self.save_every.is_some() && !saves {
            return refuse(&format!("`save_every` {NEEDS_HOOKS}"));
        }
        if self.has_standby && !is_pool && !restarts {
            return refuse(
                "a `standby` takes over at a restart; add `restart(Restart::on_crash())`",
            );
        }
        if self.pool == Some(0) {
            return refuse("a `pool` needs at least one worker");
        }
        if self.growth.is_some() && !is_pool {
            return refuse("`grow_to` needs a `pool`; add `pool(1)`");
        }
        if self.recycle.is_some() && !is_pool && !saves {
            return refuse(
                "`recycle` would lose a lone worker's state; add `pool(1)`, or give its type a \
                 `#[worker(save)]` and a `#[worker(restore)]`",
            );
        }
        if let Some(size) = self.pool
            && let Some(Growth { most, .. }) = self.growth
            && most < size
        {
            return refuse(&format!(
                "`grow_to({most})` is below `pool({size})`; raise the one or lower the other"
            ));
        }
        if let Some(rule) = self.recycle
            && (rule.calls == Some(0) || rule.age == Some(Duration::ZERO))
        {
            return refuse(
                "`recycle` would let no worker take a call; give it a count or an age above zero",
            );
        }
        Ok(())
    }
}
