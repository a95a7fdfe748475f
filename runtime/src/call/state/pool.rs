//! Hands a pool's calls to its workers one at a time, and takes back those that never ran.

use super::State;
use super::queue::{Waiting, Work};
use crate::call::service_options::{Growth, ServiceOptions};
use crate::connection::{Call, Outcome, Purpose};
use crate::deadline::{Deadline, Timer};
use crate::incident::Incident;
use crate::pool::Recycle;
use crate::wire::Frame;
use std::time::{Duration, Instant};

/// What a pool has beside its members and its queue.
pub(super) struct Pool {
    /// One for each member.
    pub(super) memberships: Vec<Membership>,
    pub(super) size: usize,
    pub(super) growth: Option<Growth>,
    pub(super) recycle: Recycle,
    /// How many members are wanted.
    pub(super) wanted: usize,
    /// Whether a spawn or a restart waits for all workers to start, and whether they ever have.
    pub(super) is_starting: bool,
    pub(super) has_opened: bool,
    /// Why it takes no calls, from a shutdown until a restart.
    pub(super) refusal: Option<Incident>,
    pub(super) closing: Option<Closing>,
    pub(super) restarts: u32,
    /// Whether a call has been refused as `Busy` since it was last settled, which is a reason to grow.
    pub(super) has_refused: bool,
    /// It grows beyond its size no sooner than this, after a worker that it had added could not start.
    pub(super) next_growth: Deadline,
    /// False if something has happened that [`State::settle_pool`] must act on.
    pub(super) is_settled: bool,
    /// When it has to be settled again in any case.
    pub(super) due: Deadline,
}

/// One member's part in its pool.
pub(super) struct Membership {
    /// False once the pool has shrunk by it.
    pub(super) is_wanted: bool,
    pub(super) is_pinned: bool,
    /// Whether it has a call from the queue, which may have to go to another.
    pub(super) has_job: bool,
    /// When it started or came free, whichever was last. That is noted only for `grow_to`.
    pub(super) since: Instant,
    /// When it is old enough to be recycled.
    pub(super) expiry: Deadline,
    /// Since when it has been trying to start, until it has.
    pub(super) trying_since: Option<Instant>,
    /// Why it cannot start, once that has gone on for too long.
    pub(super) down: Option<Incident>,
    /// Whether its next start adds a worker to the pool, and so is no restart.
    pub(super) is_new: bool,
    /// Whether a start or a shutdown of the whole pool waits for it.
    pub(super) is_awaited: bool,
    pub(super) is_leaving: bool,
}

/// A shutdown that is under way. The queue is worked off first, and then the members are stopped.
pub(super) struct Closing {
    pub(super) timer: Timer,
    /// `None` to kill.
    pub(super) grace: Option<Duration>,
    pub(super) has_stopped_members: bool,
    /// The first failure.
    pub(super) outcome: Outcome,
}

impl Pool {
    pub(super) fn new(options: &ServiceOptions) -> Option<Self> {
        Some(Self {
            memberships: Vec::new(),
            size: options.pool?,
            growth: options.growth,
            recycle: options.recycle.unwrap_or_default(),
            wanted: 0,
            is_starting: true,
            has_opened: false,
            refusal: None,
            closing: None,
            restarts: 0,
            has_refused: false,
            next_growth: Deadline::now(),
            is_settled: false,
            due: Deadline::Never,
        })
    }

    pub(super) fn add_membership(&mut self) {
        self.memberships.push(Membership::new());
        self.wanted += 1;
    }

    /// The most workers that it may have.
    #[inline]
    pub(super) fn most(&self) -> usize {
        self.growth.map_or(self.size, |growth| growth.most)
    }

    /// Whether it has workers that are to go as soon as they have answered.
    #[inline]
    pub(super) fn is_shrinking(&self) -> bool {
        self.wanted > self.most()
    }

    #[inline]
    pub(super) fn is_settled(&self) -> bool {
        self.is_settled
    }

    #[inline]
    pub(super) fn unsettle(&mut self) {
        self.is_settled = false;
    }

    /// Why no worker can start, if that is so of all.
    pub(super) fn why_down(&self) -> Option<&Incident> {
        let mut causes =
            self.memberships.iter().filter(|it| it.is_wanted).map(|it| it.down.as_ref());
        causes.next()?.filter(|_| causes.all(|cause| cause.is_some()))
    }

    /// Whether it takes a call into its queue.
    pub(super) fn admit(&mut self) -> Result<(), Incident> {
        self.unsettle();
        self.refusal.as_ref().or(self.why_down()).cloned().map_or(Ok(()), Err)
    }

    pub(super) fn note_refusal(&mut self) {
        self.has_refused = true;
    }

    pub(super) fn postpone(&mut self, lost: Duration) {
        self.closing.iter_mut().for_each(|it| it.timer.postpone(lost, Instant::now()));
    }
}

impl Membership {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            is_wanted: true,
            is_pinned: false,
            has_job: false,
            since: now,
            expiry: Deadline::Never,
            trying_since: Some(now),
            down: None,
            is_new: true,
            is_awaited: true,
            is_leaving: false,
        }
    }
}

impl State {
    #[inline]
    pub(super) fn pool(&mut self) -> &mut Pool {
        self.pool.as_mut().expect("only a pool gets here")
    }

    /// Gives a call to a member that was free.
    #[inline]
    pub(super) fn hand_over(
        &mut self,
        index: usize,
        call: Call,
        expiry: Deadline,
        frame: &mut Frame,
    ) {
        self.pool().memberships[index].has_job = true;
        if let Purpose::Method(key) = call.purpose {
            self.slots.set_member(key, index);
        }
        self.members[index].connection().send_keeping_copy(call, frame, expiry);
    }

    /// Whether any call has yet to begin, so that it may need another worker than the one that it has.
    pub(in crate::call) fn has_unbegun_calls(&self) -> bool {
        let memberships = self.pool.iter().flat_map(|pool| &pool.memberships).zip(&self.members);
        let mut busy = memberships
            .filter(|(membership, _)| membership.has_job)
            .filter_map(|(_, it)| it.connection.as_ref());
        !self.queue.is_empty() || busy.any(|it| it.live() > 0 && !it.has_begun())
    }

    /// Gives waiting calls to free members.
    #[inline]
    pub(super) fn dispatch(&mut self) {
        while let Some((index, job)) = self.queue.calls.next_pair() {
            let Waiting { call, expiry, work } = self.queue.took(job);
            match work {
                Work::Call(mut frame) => self.hand_over(index, call, expiry, &mut frame),
                Work::Pin(grant) => {
                    self.pool().memberships[index].is_pinned = true;
                    self.grant(index, call, &grant);
                }
            }
            let pool = self.pool();
            pool.is_settled &= pool.closing.is_none();
        }
    }

    /// Decides what a member does next, if it has nothing left to do.
    pub(super) fn release(&mut self, index: usize) {
        let (Some(pool), member) = (&mut self.pool, &self.members[index]) else { return };
        let (is_shrinking, membership) = (pool.is_shrinking(), &mut pool.memberships[index]);
        let connection = member.connection.as_ref().filter(|_| member.lifecycle.is_running());
        let Some(connection) = connection.filter(|it| it.len() == 0 && !membership.is_pinned)
        else {
            return;
        };
        membership.has_job = false;
        let is_worn =
            pool.recycle.is_due(connection.completed, connection.is_oversize, membership.expiry);
        if is_shrinking {
            self.retire(index);
        } else if is_worn {
            self.recycle(index);
        } else {
            if pool.growth.is_some() {
                membership.since = Instant::now();
            }
            // One that has had no call may have passed its age while it was pinned.
            pool.is_settled &= connection.completed > 0;
            self.queue.calls.offer(index);
            self.dispatch();
        }
    }
}
