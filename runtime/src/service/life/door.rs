//! Which calls a life takes from the queue, and who has pinned it.
//!
//! A door is *shut* once the keeper wants no newer call to come in, or the life has run all the
//! calls that it may. It is *narrow* if it is shut, or one more answer could shut it.

use crate::service::Grant;
use crate::service::keeper::{Intake, Plan};
use crate::service::record::Serial;
use std::sync::Arc;

#[derive(Debug)]
pub(in crate::service) struct Door {
    /// What the keeper has ordered.
    pub(in crate::service) intake: Intake,
    /// How many requests the life may have in flight.
    pub(super) depth: usize,
    pub(super) pins: Vec<Arc<Grant>>,
    /// Whether a pin keeps all other calls out.
    reserves_pinned: bool,
    /// How many calls the life has run to their end.
    pub(in crate::service) completed: u64,
    /// How many calls and pins it has been given. The keeper tells by this whether it has been idle.
    pub(super) uses: u64,
}

impl Door {
    pub(super) fn new(plan: &Plan) -> Self {
        Self {
            intake: Intake::NONE,
            depth: plan.depth,
            pins: Vec::new(),
            reserves_pinned: plan.reserves_pinned(),
            completed: 0,
            uses: 0,
        }
    }

    /// Whether the call with this serial number may come in, once there is room.
    #[inline]
    pub(in crate::service) fn admits(&self, serial: Serial) -> bool {
        serial <= self.intake.until && self.completed < self.intake.calls && !self.is_reserved()
    }

    /// Whether a pin has the life to itself.
    #[inline]
    pub(in crate::service) fn is_reserved(&self) -> bool {
        self.reserves_pinned && !self.pins.is_empty()
    }

    /// Whether the door admits any call at all, however old.
    pub(in crate::service) fn admits_any(&self) -> bool {
        self.admits(1)
    }

    /// Whether it is shut, or the next answer may shut it.
    #[inline]
    pub(super) fn is_narrow(&self) -> bool {
        self.intake.until != Serial::MAX || self.completed + 1 >= self.intake.calls
    }

    /// Whether the keeper waits for the calls that are inside to end.
    pub(in crate::service) fn is_shut(&self) -> bool {
        self.intake.until != Serial::MAX || self.completed >= self.intake.calls
    }

    pub(in crate::service) fn pin(&mut self, grant: &Arc<Grant>) {
        self.pins.push(grant.clone());
        self.uses += 1;
    }

    pub(in crate::service) fn unpin(&mut self, grant: &Grant) {
        self.pins.retain(|other| !std::ptr::eq(&**other, grant));
    }
}
