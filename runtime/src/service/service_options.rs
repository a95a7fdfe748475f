//! The options of a pool, a bounded queue, saved state and an observer, as plain values.

use super::events::Observer;
use super::keeper::Recycle;
use crate::error::{Error, Result};
use std::time::Duration;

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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Growth {
    pub(crate) most: usize,
    pub(crate) idle: Duration,
}

pub(crate) const NEEDS_HOOKS: &str = "needs a type that saves its state; mark two methods `#[worker(save)]` and `#[worker(restore)]`";

impl ServiceOptions {
    /// The name of an option that is set, of those that make sense only for many calls.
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

    /// For a type that `saves` its state or does not, with or without a policy that `restarts`.
    pub(super) fn check(&self, saves: bool, restarts: bool) -> Result<()> {
        let cause: String = match (self.pool, self.growth, self.recycle) {
            (Some(_), ..) if saves => {
                "a pool's workers are interchangeable, so none has a state to save; drop `pool`, \
                 or the `save` and `restore` of its type"
                    .into()
            }
            _ if self.save_every.is_some() && !saves => format!("`save_every` {NEEDS_HOOKS}"),
            (None, ..) if self.has_standby && !restarts => {
                "a `standby` takes over at a restart; add `restart(Restart::on_crash())`".into()
            }
            (Some(0), ..) => "a `pool` needs at least one worker".into(),
            (None, Some(_), _) => "`grow_to` needs a `pool`; add `pool(1)`".into(),
            (None, _, Some(_)) if !saves => {
                "`recycle` would lose a lone worker's state; add `pool(1)`, or give its type a \
                 `#[worker(save)]` and a `#[worker(restore)]`"
                    .into()
            }
            (Some(size), Some(Growth { most, .. }), _) if most < size => {
                format!(
                    "`grow_to({most})` is below `pool({size})`; raise the one or lower the other"
                )
            }
            (.., Some(rule)) if rule.calls == Some(0) || rule.age == Some(Duration::ZERO) => {
                "`recycle` would let no worker take a call; give it a count or an age above zero"
                    .into()
            }
            _ => return Ok(()),
        };
        Err(Error::config(cause))
    }
}
