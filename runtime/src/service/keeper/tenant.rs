//! What the keeper knows of one life.

use super::orders::{Intake, Load, Role, View};
use super::plan::Plan;
use crate::deadline::Deadline;
use crate::incident::Incident;
use crate::service::Serial;

/// One life, from its launch until it is buried.
#[derive(Clone, Debug)]
pub(super) struct Tenant {
    pub(super) number: usize,
    pub(super) role: Role,
    pub(super) stage: Stage,
    /// Whether its constructor has returned, and for a worker also its `restore`.
    pub(super) has_started: bool,
    /// Whether it was launched before a reload that is to replace it.
    pub(super) is_stale: bool,
    /// Whether a shutdown is over only once this life is gone.
    pub(super) holds_up_shutdown: bool,
    /// When it is old enough to be recycled.
    pub(super) expiry: Deadline,
    /// The most calls that the life may run.
    pub(super) most_calls: u64,
    /// The life is not replaced before it has completed this many calls. A failed save raises it.
    pub(super) fewest_calls: u64,
    /// What it was last ordered to take.
    pub(super) intake: Intake,
}

#[derive(Clone, Debug)]
pub(super) enum Stage {
    Starting,
    /// The life takes calls. A standby at this stage is ready to take over.
    Serving,
    /// The life is to be replaced, once it has finished the calls up to this one. With 0, it takes
    /// no more.
    Draining(Serial),
    /// The life has finished its calls, and is saving its state.
    Saving,
    Saved,
    /// The life has lost its seat, and ends when nothing of it is in use any more.
    Lingering(Reason),
    /// The life has been ordered to end. The calls that this cuts off fail with the incident.
    Ending(Reason, Incident),
}

/// Why a life is ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reason {
    /// For a shutdown, or because it is not needed.
    Stop,
    /// For a fresh start that the user has asked for.
    Restart,
    /// For a crash in its group.
    Follow,
    /// For a recycling or a reload.
    Replace,
}

impl Tenant {
    pub(super) fn new(number: usize, role: Role) -> Self {
        Self {
            number,
            role,
            stage: Stage::Starting,
            has_started: false,
            is_stale: false,
            holds_up_shutdown: false,
            expiry: Deadline::Never,
            most_calls: u64::MAX,
            fewest_calls: 0,
            intake: Intake::NONE,
        }
    }

    pub(super) fn is_starting(&self) -> bool {
        matches!(self.stage, Stage::Starting)
    }

    pub(super) fn is_serving(&self) -> bool {
        matches!(self.stage, Stage::Serving)
    }

    pub(super) fn is_ending(&self) -> bool {
        matches!(self.stage, Stage::Ending(..))
    }

    /// Whether its replacement waits for calls that may still be in the queue.
    pub(super) fn awaits_last_call(&self) -> bool {
        matches!(self.stage, Stage::Draining(1..))
    }

    /// Whether it must take no further call.
    pub(super) fn is_spent(&self, load: &Load) -> bool {
        load.completed >= self.most_calls
    }

    /// Whether it is to be replaced when its turn comes.
    pub(super) fn is_due(&self, load: &Load, view: &View<'_>) -> bool {
        self.is_stale || (self.is_worn(load, view) && load.completed >= self.calls_owed(view))
    }

    /// Whether it has passed the bound on its age or its memory.
    fn is_worn(&self, load: &Load, view: &View<'_>) -> bool {
        load.is_oversize || self.expiry <= Deadline::At(view.now)
    }

    /// How many calls it must complete before it is replaced for wear. However soon a life is worn,
    /// it takes one call that waits, or no call might ever run.
    fn calls_owed(&self, view: &View<'_>) -> u64 {
        if view.waiting > 0 { self.fewest_calls.max(1) } else { self.fewest_calls }
    }

    /// Which calls it may take now.
    pub(super) fn wanted_intake(&self, plan: &Plan, load: &Load, view: &View<'_>) -> Intake {
        let calls = match self.stage {
            _ if self.role == Role::Standby => return Intake::NONE,
            Stage::Draining(until) => return Intake { calls: self.most_calls, until },
            // A lone worker that is in use cannot be replaced, and so has to go on.
            Stage::Serving if load.is_in_use() && !plan.is_interchangeable() => u64::MAX,
            Stage::Serving if self.is_worn(load, view) && !self.is_due(load, view) => {
                self.calls_owed(view)
            }
            Stage::Serving => self.most_calls,
            _ => return Intake::NONE,
        };
        Intake { calls, until: Serial::MAX }
    }
}
