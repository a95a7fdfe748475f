//! The calls that wait for something other than a life's answer.

use super::agenda::Chore;
use super::calls::Calls;
use super::keeper::{Keeper, LifeId, Milestone};
use super::life::Life;
use super::lives::Lives;
use super::record::{CallId, Outcome, Serial};
use super::records::Records;
use crate::incident::Incident;

/// Each such record, with what it waits for.
#[derive(Debug, Default)]
pub(super) struct Waits(Vec<(Awaited, CallId)>);

/// The condition that ends a wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Awaited {
    /// The keeper reaches this milestone, and the wait gets its outcome.
    Outcome(Milestone),
    /// The keeper reaches this milestone, and the wait succeeds whatever the outcome.
    End(Milestone),
    /// There is no life, and none comes unless the user asks.
    Over,
    /// There is room for more arguments in the queue, or in that of this life.
    Room(Option<LifeId>),
    /// Some life takes calls, and no call up to this serial number is still in its way.
    Turn(Serial),
}

/// All that decides whether a wait is over.
pub(super) struct Situation<'a> {
    pub(super) calls: &'a Calls,
    pub(super) lives: &'a Lives,
    pub(super) keeper: &'a Keeper,
    pub(super) refusal: Option<&'a Incident>,
}

impl Waits {
    pub(super) fn add(&mut self, awaited: Awaited, id: CallId, records: &mut Records) {
        self.0.push((awaited, id));
        records.agenda.mark(Chore::Queue);
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether somebody waits for a life to come free.
    #[inline]
    pub(super) fn wants_turn(&self) -> bool {
        self.turns().next().is_some()
    }

    /// The waits for a life to come free.
    pub(super) fn turns(&self) -> impl Iterator<Item = CallId> {
        let turns = self.0.iter().filter(|(awaited, _)| matches!(awaited, Awaited::Turn(_)));
        turns.map(|(_, id)| *id)
    }

    /// What the record `id` waits for, if it is one of these.
    pub(super) fn awaited_by(&self, id: CallId) -> Option<Awaited> {
        self.0.iter().find(|(_, other)| *other == id).map(|(awaited, _)| *awaited)
    }

    /// Forgets a wait. The caller of this has to resolve its record.
    pub(super) fn remove(&mut self, id: CallId) {
        self.0.retain(|(_, other)| *other != id);
    }

    /// Resolves the waits for `milestone`, which the keeper has reached with this `outcome`.
    pub(super) fn reach(&mut self, milestone: Milestone, outcome: &Outcome, records: &mut Records) {
        let is_reached = |(awaited, _): &mut (Awaited, CallId)| {
            *awaited == Awaited::Outcome(milestone) || *awaited == Awaited::End(milestone)
        };
        for (awaited, id) in self.0.extract_if(.., is_reached) {
            let wants_outcome = matches!(awaited, Awaited::Outcome(_));
            records.resolve(id, if wants_outcome { outcome.clone() } else { Ok(()) });
        }
    }

    /// Takes out the waits that are over, each with its outcome.
    pub(super) fn take_met(&mut self, situation: &Situation<'_>) -> Vec<(CallId, Outcome)> {
        let mut met = Vec::new();
        self.0.retain(|&(awaited, id)| {
            let Some(outcome) = situation.outcome_of(awaited) else { return true };
            met.push((id, outcome));
            false
        });
        met
    }
}

impl Situation<'_> {
    /// The outcome of a wait for `awaited`. `None` if the wait goes on, as one for a milestone does
    /// until the keeper announces that.
    pub(super) fn outcome_of(&self, awaited: Awaited) -> Option<Outcome> {
        let queue = &self.calls.dispatcher.queue;
        let is_met = match awaited {
            Awaited::Outcome(_) | Awaited::End(_) => false,
            Awaited::Over => self.keeper.is_over(queue.len()),
            Awaited::Room(target) => !self.calls.must_wait_for_room(target, self.lives),
            Awaited::Turn(_) if self.refusal.is_some() => return self.refusal.cloned().map(Err),
            Awaited::Turn(last) => {
                let is_earlier = |id: CallId| self.calls.records[id].serial <= last;
                let is_free = |life: &Life| {
                    life.door.admits(Serial::MAX)
                        && !life.calls_in_flight().next().is_some_and(is_earlier)
                };
                queue.first().is_none_or(|(oldest, _)| oldest > last)
                    && self.lives.iter().any(is_free)
            }
        };
        is_met.then_some(Ok(()))
    }
}
