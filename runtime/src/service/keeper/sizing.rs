//! How many seats there are: a pool grows while calls wait, and shrinks when it is idle.

use super::milestones::Milestones;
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

/// No more seats are added while this many are starting. So a size that the system cannot give
/// fails before it has used up much.
const MOST_STARTING: usize = 64;
/// How many times the keeper looks for idle seats within the plan's `idle`. Looking spares each
/// call a read of the clock.
const LOOKS: u32 = 8;
const SHORTEST_LOOK: Duration = Duration::from_millis(10);

impl Sizer {
    /// Adds seats up to the plan's `min`, and beyond that one for each call that would have to wait.
    pub(super) fn grow(
        &mut self,
        roster: &mut Roster,
        plan: &Plan,
        milestones: &Milestones,
        view: &View<'_>,
    ) {
        if self.next_growth.is_some_and(|moment| roster.has_come(moment, view)) {
            self.next_growth = None;
        }
        if is_failing(roster) {
            return;
        }
        let mut coming = roster.seats.iter().filter(|seat| roster.expects_life(seat)).count();
        // A life that has just started or answered gets its next call only after this decision.
        let free = roster.seats.iter().filter(|seat| is_free(roster, seat, view)).count();
        while coming < MOST_STARTING {
            let is_short = roster.seats.len() < plan.min;
            let is_needed = coming + free < view.waiting && self.may_grow(roster, plan);
            if !is_short && !is_needed {
                return;
            }
            let mut seat = Seat::new(roster.free_number(), view.now);
            seat.is_awaited = is_short && milestones.awaits_start;
            roster.seats.push(seat);
            coming += 1;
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

    /// Removes the seats beyond the plan's `max`, and those beyond its `min` that are of no use.
    pub(super) fn shrink(&mut self, roster: &mut Roster, plan: &Plan, view: &View<'_>) {
        while roster.seats.len() > plan.max
            && let Some(index) = least_needed(roster, view)
        {
            remove_seat(roster, index);
        }
        if plan.max == plan.min {
            return;
        }
        for index in (0..roster.seats.len()).rev() {
            note_use(roster, index, view);
            if roster.seats.len() <= plan.min {
                continue;
            }
            if roster.seats[index].down.is_some() {
                self.next_growth = Some(Deadline::counted_from(view.now, DOWN_AFTER));
                remove_seat(roster, index);
            } else if has_idled_out(roster, index, plan, view) {
                remove_seat(roster, index);
            }
        }
        if roster.seats.len() > plan.min {
            let look = (plan.idle / LOOKS).max(SHORTEST_LOOK);
            roster.due = roster.due.min(Deadline::counted_from(view.now, look));
        }
    }
}

/// The seat to remove next. One without a serving life goes first, and a busy one only when it has
/// answered.
fn least_needed(roster: &Roster, view: &View<'_>) -> Option<usize> {
    let newest_first = roster.seats.iter().enumerate().rev();
    let unused = newest_first.filter(|(_, seat)| !is_at_work(roster, seat, view));
    let (index, _) = unused.min_by_key(|(_, seat)| roster.is_serving(seat))?;
    Some(index)
}

/// Starts a seat's idle time anew, if it has been used since the last look.
fn note_use(roster: &mut Roster, index: usize, view: &View<'_>) {
    let is_at_work = is_at_work(roster, &roster.seats[index], view);
    let seat = &mut roster.seats[index];
    let uses = seat.life.map_or(0, |life| view.load_of(life).uses);
    if seat.is_new || is_at_work || uses != seat.uses_seen {
        seat.idle_since = view.now;
        seat.uses_seen = uses;
    }
}

fn has_idled_out(roster: &mut Roster, index: usize, plan: &Plan, view: &View<'_>) -> bool {
    let seat = &roster.seats[index];
    let is_idle = seat.idle_since < view.now && view.waiting == 0;
    let idle_at = Deadline::counted_from(seat.idle_since, plan.idle);
    // The other seats may be failing to start, and then this one is all that the pool has.
    let is_last_serving = roster.is_serving(seat) && roster.absent() + 1 == roster.seats.len();
    is_idle && !is_last_serving && roster.has_come(idle_at, view)
}

fn is_failing(roster: &Roster) -> bool {
    roster.seats.iter().any(|seat| seat.down.is_some())
}

/// Whether a waiting call can count on this seat: on its life, or on the one that replaces that now.
fn is_free(roster: &Roster, seat: &Seat, view: &View<'_>) -> bool {
    !roster.expects_life(seat) && !is_at_work(roster, seat, view)
}

fn is_at_work(roster: &Roster, seat: &Seat, view: &View<'_>) -> bool {
    let load = seat.life.map(view.load).unwrap_or_default();
    // A constructor is no work that anybody waits for.
    let has_started = roster.tenant_of(seat).is_some_and(|tenant| tenant.has_started);
    load.is_pinned || (load.is_busy && has_started)
}

fn remove_seat(roster: &mut Roster, index: usize) {
    let Some(life) = roster.seats.remove(index).life else { return };
    match roster.tenants[life].stage {
        Stage::Ending(..) => {}
        // The life has had no call, and so has nothing to finish.
        Stage::Starting => {
            roster.end(life, Reason::Stop, &roster.stopped("its pool has shrunk"), None);
        }
        _ => roster.tenants[life].stage = Stage::Lingering(Reason::Stop),
    }
}
