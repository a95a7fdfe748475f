//! Decides when a lone worker is asked to save its state, and whether its next life gets that.

use super::State;
use crate::call::member::SAVE;
use crate::connection::{Call, Connection, Purpose};
use crate::deadline::Deadline;
use crate::incident::Incident;
use crate::lifecycle::LifecycleEvent;
use crate::wire::{Frame, Kind, Packet};
use std::time::Duration;

/// Saves the changes of a worker with `save_every` that has gone idle. While it has calls, it saves
/// by its own clock.
pub(super) struct SaveTimer {
    interval: Duration,
    /// When to look, and how many saves there had been when that was decided.
    due: Option<(Deadline, u64)>,
    /// How many calls had been completed when it last asked. A save that fails is tried only once.
    asked_at: Option<u64>,
}

/// The least time between two looks at a worker that has not saved meanwhile, as in a long call.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

impl SaveTimer {
    /// `None` if every call saves.
    pub(super) fn new(interval: Duration) -> Option<Self> {
        (!interval.is_zero()).then_some(Self { interval, due: None, asked_at: None })
    }

    pub(super) fn due(&self) -> Deadline {
        self.due.map_or(Deadline::Never, |(due, _)| due)
    }

    /// Whether it has to run, since the worker has changes unsaved or may be making some.
    fn is_needed(&self, connection: &Connection) -> bool {
        connection.len() > 0
            || (!connection.is_saved() && self.asked_at != Some(connection.completed))
    }

    /// True if [`State::settle_saving`] has nothing to do before it is due.
    #[inline]
    pub(super) fn is_settled(&self, connection: &Connection) -> bool {
        self.due
            .map_or_else(|| !self.is_needed(connection), |(_, saves)| saves == connection.saves())
    }
}

impl State {
    /// Sets the timer, and asks for a save if that has run out.
    pub(super) fn settle_saving(&mut self) {
        let Some(timer) = &mut self.save_timer else { return };
        let member = &self.members[0];
        let Some(connection) = member.connection.as_ref().filter(|_| member.lifecycle.is_running())
        else {
            (timer.due, timer.asked_at) = (None, None);
            return;
        };
        timer.due.take_if(|(_, saves)| *saves != connection.saves());
        let has_run_out = timer.due.take_if(|(due, _)| due.has_passed()).is_some();
        if !timer.is_needed(connection) {
            return;
        }
        let wait = if has_run_out { timer.interval.max(LOOK_AGAIN) } else { timer.interval };
        timer.due.get_or_insert_with(|| (Deadline::after(wait), connection.saves()));
        if has_run_out && connection.len() == 0 {
            timer.asked_at = Some(connection.completed);
            self.save_unasked();
        }
    }

    /// Has an idle worker save. A failure goes to `watch`. No user could stop waiting for this, so it
    /// always has a limit.
    pub(super) fn save_unasked(&mut self) {
        let limit = self.info.options.timeout.unwrap_or(self.info.options.start_timeout);
        let frame = &mut Frame::new(Kind::Save, Packet::default());
        self.lone().connection().send(Call::new(Purpose::Save, 0, &SAVE, Some(limit)), frame);
    }

    /// Whether a lone worker that is ended now can be expected to come back as it last answered.
    pub(in crate::call) fn would_keep_state(&self) -> bool {
        let member = &self.members[0];
        match &member.connection {
            Some(connection) if !member.lifecycle.is_starting() => connection.is_saved(),
            _ => self.info.options.saves(),
        }
    }

    /// As [`Self::restart`], but the next life gets no saved state, and no standby's place.
    pub(in crate::call) fn restart_afresh(&mut self, cause: Incident) {
        self.pump();
        self.kill_standby();
        if !self.info.options.saves() {
            return self.restart(cause);
        }
        // Those calls count on the state.
        self.fail_queue(&cause);
        let member = self.lone();
        let is_starting = member.lifecycle.is_starting();
        (member.saved, member.is_recycling) = (None, false);
        if let Some(connection) =
            member.connection.as_mut().filter(|it| it.has_state() || !is_starting)
        {
            connection.discard_state();
            if is_starting {
                self.end(0, LifecycleEvent::Abort, cause.clone(), None);
            }
        }
        self.restart(cause);
    }
}
