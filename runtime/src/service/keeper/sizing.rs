//! How many seats there are: a pool grows while calls wait, and shrinks when it is idle.

use super::orders::View;
use super::plan::Plan;
use super::roster::Roster;
use super::seat::{DOWN_AFTER, Seat};
use super::tenant::{Reason, Stage};
use crate::deadline::Deadline;
use std::time::Duration;

/// Adds and removes seats.
#[derive(Clone, Debug, Default)]
pub(super) struct Sizer {
    /// The pool grows no sooner than this, after a worker that it had added could not start.
    next_growth: Option<Deadline>,
}

/// No more seats are added while this many are starting, so that a size which the system cannot give
/// fails before it has used much up.
const MOST_STARTING: usize = 64;
/// No call reads the clock for the sake of idleness. The keeper looks this many times in each `idle`.
const LOOKS: u32 = 8;
const SHORTEST_LOOK: Duration = Duration::from_millis(10);

impl Sizer {
    /// A new seat `is_awaited` if a spawn is under way.
    pub(super) fn grow(
        &mut self,
        roster: &mut Roster,
        plan: &Plan,
        view: &View<'_>,
        is_awaited: bool,
    ) {
        self.next_growth.take_if(|moment| roster.has_come(*moment, view));
        if is_failing(roster) {
            return;
        }
        for coming in roster.absent()..MOST_STARTING {
            let is_short = roster.seats.len() < plan.min;
            let is_needed = coming < view.waiting && self.may_grow(roster, plan);
            if !is_short && !is_needed {
                return;
            }
            roster.seats.push(Seat::new(roster.free_number(), is_awaited && is_short, view.now));
        }
    }

    pub(super) fn may_grow(&self, roster: &Roster, plan: &Plan) -> bool {
        roster.seats.len() < plan.max && self.next_growth.is_none() && !is_failing(roster)
    }

    /// How many waiting calls can expect a worker that the pool does not have yet.
    pub(super) fn headroom(&self, roster: &Roster, plan: &Plan) -> usize {
        let is_coming = |seat: &&Seat| seat.is_new && seat.down.is_none();
        let unborn = if self.may_grow(roster, plan) { plan.max - roster.seats.len() } else { 0 };
        unborn.saturating_add(roster.seats.iter().filter(is_coming).count())
    }

    pub(super) fn shrink(&mut self, roster: &mut Roster, plan: &Plan, view: &View<'_>) {
        // Seats that serve nobody go first. Busy ones go when they have answered.
        while roster.seats.len() > plan.max {
            let seats = roster.seats.iter().enumerate().rev();
            let unused = seats.filter(|(_, seat)| !is_at_work(roster, seat, view));
            let Some((index, _)) = unused.min_by_key(|(_, seat)| roster.is_serving(seat)) else {
                break;
            };
            remove_seat(roster, index);
        }
        if plan.max == plan.min {
            return;
        }
        for index in (0..roster.seats.len()).rev() {
            let is_at_work = is_at_work(roster, &roster.seats[index], view);
            let seat = &mut roster.seats[index];
            seat.note_use(seat.life.map_or(0, |life| (view.load)(life).uses), is_at_work, view.now);
            let is_down = seat.down.is_some();
            let idle_at = Deadline::counted_from(seat.idle_since, plan.idle);
            let is_idle = seat.idle_since < view.now && view.waiting == 0;
            if roster.seats.len() <= plan.min {
                continue;
            } else if is_down {
                self.next_growth = Some(Deadline::counted_from(view.now, DOWN_AFTER));
                remove_seat(roster, index);
            } else if is_idle && roster.has_come(idle_at, view) {
                remove_seat(roster, index);
            }
        }
        if roster.seats.len() > plan.min {
            let look = (plan.idle / LOOKS).max(SHORTEST_LOOK);
            roster.due = roster.due.min(Deadline::counted_from(view.now, look));
        }
    }
}

fn is_failing(roster: &Roster) -> bool {
    roster.seats.iter().any(|seat| seat.down.is_some())
}

fn is_at_work(roster: &Roster, seat: &Seat, view: &View<'_>) -> bool {
    let load = seat.life.map(view.load).unwrap_or_default();
    load.is_pinned
        || (load.is_busy && roster.tenant_of(seat).is_some_and(|tenant| tenant.has_started))
}

fn remove_seat(roster: &mut Roster, index: usize) {
    let Some(life) = roster.seats.remove(index).life else { return };
    match roster.tenants[life].stage {
        Stage::Ending(..) => {}
        // It has had no call, and so has nothing to finish.
        Stage::Starting => {
            roster.end(life, Reason::Stop, &roster.stopped("its pool has shrunk"), None);
        }
        _ => roster.tenants[life].stage = Stage::Lingering(Reason::Stop),
    }
}
