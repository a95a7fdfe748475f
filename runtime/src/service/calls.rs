//! Moves calls: into the queue, from there to a life, and back out if they are withdrawn or a life ends.

use super::agenda::Chore;
use super::blockers::Blockers;
use super::keeper::{LifeId, Plan, Resend};
use super::life::{CutOff, Life, Round};
use super::lives::Lives;
use super::queue::{Dispatcher, may_wait_again};
use super::record::{Blame, CallId, Errand, Record, Request, Stage};
use super::records::{Records, SMALL_PACKET};
use super::service_options::Bounds;
use super::stream::Stream;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use crate::launch::Port;
use crate::wire::{Frame, Packet, Withdrawal};
use std::mem;
use std::sync::Arc;

/// The records of a service's calls, and the queue of those that any life may take.
///
/// A call that only one life can take waits with that life, where it holds up no other.
pub(super) struct Calls {
    pub(super) records: Records,
    /// The queue, and the lives that would take a new call now.
    pub(super) dispatcher: Dispatcher<CallId>,
    bounds: Bounds,
    /// Whether a call keeps its arguments after it is sent, for another life.
    resends: bool,
    /// The arguments of the latest direct call, which has no record to keep them in.
    kept: Packet,
    /// The frame that carries a queued call to its link. It is reused, so that working off a deep
    /// queue allocates nothing.
    outgoing: Frame,
    name: Arc<str>,
}

/// A send blocks, or gives `Busy`, while this many bytes wait in a queue.
const MOST_QUEUED: usize = 64 << 20;

impl Calls {
    pub(super) fn new(name: Arc<str>, bounds: Bounds, plan: &Plan) -> Self {
        let resends = plan.resends();
        Self {
            records: Records::new(),
            dispatcher: Dispatcher::new(),
            bounds,
            resends,
            kept: Packet::default(),
            outgoing: Frame::default(),
            name,
        }
    }

    /// The life that would take a new call now. With a `target`, only that life may take it.
    #[inline]
    pub(super) fn taker(&self, target: Option<LifeId>, lives: &Lives) -> Option<LifeId> {
        let is_queue_empty = self.dispatcher.queue.is_empty();
        let Some(target) = target else {
            return self.dispatcher.next_free().filter(|_| is_queue_empty);
        };
        let life = &lives[target];
        // The call must not overtake an older one that this life could be sent.
        let is_first = is_queue_empty || !life.door.admits_any();
        (is_first && life.has_room() && life.queue.is_empty()).then_some(target)
    }

    /// Whether the queue of calls for `target` has room for more arguments.
    fn has_room(&self, target: Option<LifeId>, lives: &Lives) -> bool {
        let waiting = match target.and_then(|life| lives.get(life)) {
            Some(life) => life.queue.weight() + life.unsent(),
            None => {
                let shared = lives.iter().filter(|life| !life.door.is_reserved());
                self.dispatcher.queue.weight() + shared.map(Life::unsent).sum::<usize>()
            }
        };
        waiting < MOST_QUEUED
    }

    /// Whether a new call has to pass [`Self::check_bounds`].
    #[inline]
    pub(super) fn is_bounded(&self) -> bool {
        self.bounds.max_queue.is_some() || self.bounds.queue_timeout.is_some()
    }

    /// Whether the sender of a new call has to wait for room. Under `max_queue` it never does,
    /// since a full queue refuses the call instead.
    pub(super) fn must_wait_for_room(&self, target: Option<LifeId>, lives: &Lives) -> bool {
        self.bounds.max_queue.is_none() && !self.has_room(target, lives)
    }

    /// Refuses a new call that is beyond the bounds, or else sets its expiry. `must_wait` is false
    /// if the call would begin at once. `headroom` more calls may wait, since the pool can still
    /// grow by that much.
    pub(super) fn check_bounds(
        &mut self,
        id: CallId,
        must_wait: bool,
        headroom: usize,
        lives: &Lives,
    ) -> Result<(), Incident> {
        let target = self.records[id].target;
        if must_wait && let Some(most) = self.bounds.max_queue {
            // New workers are of no use to a call that only one life may take.
            let headroom = if target.is_none() { headroom } else { 0 };
            if self.queued(lives) >= most.saturating_add(headroom) {
                return Err(self.busy(&format!("its `max_queue` of {most} is reached")));
            } else if !self.has_room(target, lives) {
                return Err(self.busy("64 MiB of arguments wait for it"));
            }
        }
        // A limit of zero means that no call may wait. It must not fail one that begins at once.
        if let Some(limit) = self.bounds.queue_timeout
            && (must_wait || !limit.is_zero())
        {
            self.records[id].expiry = Deadline::after(limit);
        }
        Ok(())
    }

    fn busy(&self, cause: &str) -> Incident {
        let cause = format!("{cause}; try later, or add workers");
        Error::new(ErrorKind::Busy, cause).with_worker(self.name.clone()).into()
    }

    /// How many calls wait for their turn, in the queue or behind another call in a life.
    pub(super) fn queued(&self, lives: &Lives) -> usize {
        self.dispatcher.queue.len()
            + lives.iter().map(|life| life.calls().saturating_sub(1)).sum::<usize>()
    }

    /// Gives a new call to the `life` that [`Self::taker`] has named. Its arguments are in `frame`.
    #[inline]
    pub(super) fn hand_over(&mut self, id: CallId, frame: &mut Frame, life: &mut Life) {
        let record = &mut self.records[id];
        if let Errand::Pin(_) = record.errand {
            self.grant(id, life);
        } else {
            if self.resends && record.target.is_none() {
                frame.packet.copy_to(&mut record.packet);
            }
            if life.sender().send(id, record, frame) {
                self.records.agenda.touch(life.id);
            }
        }
        self.follow_up(life);
    }

    /// Copies the arguments of a direct call, if another life may need them. False if they are too
    /// large for that, in which case the call must take the general path.
    #[inline(always)]
    pub(super) fn keep_arguments(&mut self, frame: &Frame) -> bool {
        if self.resends {
            if frame.packet.extras.is_some() || frame.packet.bytes.len() > SMALL_PACKET {
                return false;
            }
            self.kept.bytes.clone_from(&frame.packet.bytes);
        }
        true
    }

    /// Opens the record of a direct call, which `life` has been sent.
    pub(super) fn list_sent(&mut self, request: &Request<'_>, life: &mut Life) -> CallId {
        let id = self.records.open(request);
        let record = &mut self.records[id];
        if request.pin.is_some() {
            record.target = Some(life.id);
        } else if self.resends {
            mem::swap(&mut record.packet, &mut self.kept);
        }
        life.sender().list(id, record);
        self.follow_up(life);
        id
    }

    /// Does what has to follow when `life` has been sent a call: it may need the monitor, and may
    /// be free no more.
    #[inline(always)]
    fn follow_up(&mut self, life: &mut Life) {
        if life.link.unsent() > 0 || !life.streams.is_empty() || life.needs_attention() {
            self.records.agenda.touch(life.id);
        }
        if !life.takes_next_call() {
            self.retract(life);
        }
    }

    /// Gives `life` to the pin that the call `id` asks for.
    #[cold]
    fn grant(&mut self, id: CallId, life: &mut Life) {
        if let Errand::Pin(grant) = &self.records[id].errand {
            grant.request.get_or_init(|| (id, self.records[id].serial));
            grant.life.get_or_init(|| life.id);
            grant.audience.get_or_init(|| life.audience);
            life.door.pin(grant);
        }
        self.records.resolve(id, Ok(()));
        self.records.agenda.mark(Chore::Decide);
    }

    /// Queues a call whose arguments are in its record.
    pub(super) fn enqueue(&mut self, id: CallId, lives: &mut Lives) {
        let record = &mut self.records[id];
        let queue = match record.target {
            Some(life) => &mut lives[life].queue,
            None => &mut self.dispatcher.queue,
        };
        let weight = size_of::<Record>() + record.packet.size();
        record.stage = Stage::Queued(queue.insert(record.serial, weight, id));
        match record.target {
            Some(life) => self.records.agenda.touch(life),
            None => self.records.agenda.mark(Chore::Queue),
        }
    }

    /// Sends a life as many calls as it takes, oldest first, and lists it as free if it would take
    /// more. Afterwards the caller must ask the monitor to look after the life.
    pub(super) fn feed(&mut self, life: &mut Life) {
        life.sender().send_own_requests();
        life.sender().send_releases();
        while life.has_room() {
            let shared =
                self.dispatcher.queue.first().filter(|(serial, _)| life.door.admits(*serial));
            // The older of the two queues' first calls goes next. If that is the shared one and the
            // life is at its depth, the life's own calls wait too, so that they cannot starve it.
            let queue = match (life.queue.first(), shared) {
                (Some((own, _)), Some((serial, _))) if own < serial => &mut life.queue,
                (_, Some(_)) if life.is_below_depth() => &mut self.dispatcher.queue,
                (Some(_), None) => &mut life.queue,
                _ => break,
            };
            let id = queue.pop().expect("its first call was just seen");
            self.send_queued(id, life);
            life.sender().send_releases();
            self.records.agenda.mark(Chore::Queue);
        }
        life.sender().send_stop_if_due();
        if life.takes_next_call() { self.offer(life) } else { self.retract(life) }
    }

    /// As [`Self::hand_over`], for a call whose arguments are in its record.
    #[inline]
    fn send_queued(&mut self, id: CallId, life: &mut Life) {
        let record = &mut self.records[id];
        if let Errand::Pin(_) = record.errand {
            return self.grant(id, life);
        }
        if self.resends && record.target.is_none() {
            record.packet.copy_to(&mut self.outgoing.packet);
        } else {
            mem::swap(&mut record.packet, &mut self.outgoing.packet);
        }
        life.sender().send(id, record, &mut self.outgoing);
        // The frame is kept, but must not keep large arguments or their resources alive.
        self.outgoing.packet.clear_to(SMALL_PACKET);
    }

    /// Lists `life` as free, unless it is listed already.
    #[inline]
    pub(super) fn offer(&mut self, life: &mut Life) {
        if !mem::replace(&mut life.is_offered, true) {
            self.dispatcher.offer(life.id);
        }
    }

    /// Undoes [`Self::offer`].
    #[inline]
    pub(super) fn retract(&mut self, life: &mut Life) {
        if mem::take(&mut life.is_offered) {
            self.dispatcher.retract(life.id);
        }
    }

    /// Takes a call back, wherever it waits. A call that has begun goes on, but can see that it is
    /// cancelled.
    pub(super) fn withdraw(&mut self, id: CallId, why: Withdrawal, lives: &mut Lives) {
        match self.records[id].stage {
            Stage::Queued(_) => {
                self.dequeue(id, lives);
                self.fail_withdrawn(id, why);
            }
            Stage::Sent { life, .. } => {
                lives[life]
                    .sent_call(id, &mut self.records)
                    .withdraw(why, self.bounds.cancel_grace);
            }
            Stage::Free | Stage::Waiting | Stage::Done => {}
        }
    }

    /// Takes a call out of its queue, if it is in one.
    pub(super) fn dequeue(&mut self, id: CallId, lives: &mut Lives) {
        let Record { stage: Stage::Queued(place), target, .. } = self.records[id] else { return };
        if let Some(life) = target {
            lives[life].queue.remove(place);
            self.records.agenda.touch(life);
        } else {
            self.dispatcher.queue.remove(place);
        }
        self.records.agenda.mark(Chore::Queue);
    }

    /// Takes back every call that waits behind the one that `life` is running.
    pub(super) fn withdraw_all_behind(&mut self, life: LifeId, why: Withdrawal, lives: &mut Lives) {
        for id in Vec::from_iter(lives[life].calls_in_flight().skip(1)) {
            self.withdraw(id, why, lives);
        }
        while let Some((_, &id)) = lives[life].queue.first() {
            self.withdraw(id, why, lives);
        }
    }

    pub(super) fn fail_withdrawn(&mut self, id: CallId, why: Withdrawal) {
        let error = Error::from(why.fault()).with_worker(self.name.clone());
        self.fail(id, &error.into(), Blame::Bystander);
    }

    /// When the oldest call in the queue passes the `queue_timeout`.
    pub(super) fn next_expiry(&self) -> Deadline {
        self.dispatcher.queue.first().map_or(Deadline::Never, |(_, id)| self.records[*id].expiry)
    }

    /// Takes back the calls that have passed the `queue_timeout`: those of the life `target`, or
    /// without one those in the queue. It stops after a batch, so that a flood of them does not
    /// hold the monitor up. True if more may be left.
    pub(super) fn expire(
        &mut self,
        target: Option<LifeId>,
        now: Deadline,
        lives: &mut Lives,
    ) -> bool {
        const AT_A_TIME: usize = 1024;
        for _ in 0..AT_A_TIME {
            let sent = target.and_then(|life| {
                let mut round = Round { life: &mut lives[life], records: &mut self.records };
                round.next_expired(now)
            });
            let queue = target.map_or(&self.dispatcher.queue, |life| &lives[life].queue);
            let queued =
                queue.first().map(|(_, id)| *id).filter(|id| self.records[*id].expiry <= now);
            let Some(id) = sent.or(queued) else { return false };
            self.withdraw(id, Withdrawal::Expired, lives);
        }
        true
    }

    pub(super) fn fail(&mut self, id: CallId, cause: &Incident, blame: Blame) {
        let failure = self.records[id].cut_off_by(cause, blame);
        self.records.resolve(id, Err(failure));
    }

    pub(super) fn fail_queue(&mut self, cause: &Incident) {
        while let Some(id) = self.dispatcher.queue.pop() {
            self.fail(id, cause, Blame::Bystander);
            self.records.agenda.mark(Chore::Queue);
        }
    }

    /// Settles the calls of a life that has ended: each fails with `cause`, or goes back to the queue.
    pub(super) fn bury(
        &mut self,
        life: &mut Life,
        cause: &Incident,
        resend: Resend,
        lives: &mut Lives,
    ) {
        self.retract(life);
        let lost = cause.reworded(Error::with_state_lost);
        let mut returning = Vec::new();
        for CutOff { id, is_first } in life.close(cause, &mut self.records) {
            let record = &mut self.records[id];
            // Only the first call's return is counted. Those behind it come back for another call's
            // crash, which is not their doing.
            record.history.returns = record.history.returns.saturating_add(is_first.into());
            let is_resent = match resend {
                // A call that is tied to this life cannot go to another.
                _ if record.target.is_some() => false,
                Resend::Nothing => false,
                Resend::Unbegun => {
                    !record.history.may_have_run
                        && may_wait_again(record.history.returns.into(), lives.end() + 1)
                }
                Resend::Everything => true,
            };
            if !is_resent {
                let is_named = is_first && cause.error.method().is_some();
                let blame = if is_named { Blame::Culprit } else { Blame::Bystander };
                let cause = if record.target.is_some() { &lost } else { cause };
                self.fail(id, cause, blame);
            } else if record.history.is_cancelled {
                self.fail_withdrawn(id, Withdrawal::Cancelled);
            } else if record.expiry.has_passed() {
                self.fail_withdrawn(id, Withdrawal::Expired);
            } else {
                record.history.was_refused = false;
                // Under a `queue_timeout` of zero the call had no expiry, since it did not have to
                // wait. Now it does.
                let expiry = self.bounds.queue_timeout.map_or(Deadline::Never, Deadline::after);
                record.expiry = record.expiry.min(expiry);
                returning.push(id);
            }
        }
        // Going from the newest to the oldest, each call belongs at the front, where it is found at
        // once.
        for id in returning.into_iter().rev() {
            self.enqueue(id, lives);
        }
        while let Some(id) = life.queue.pop() {
            self.fail(id, &lost, Blame::Bystander);
        }
        self.records.agenda.mark(Chore::Queue);
    }

    /// The stream of a call that has one.
    pub(super) fn stream(&mut self, id: CallId) -> &mut Stream {
        self.records[id].stream.as_mut().expect("only a call that streams gets here")
    }

    /// Lets `act` use the blockers of the call `id`'s stream together with all records. They lie in
    /// one of those records, and so are taken out meanwhile.
    pub(super) fn with_blockers<T>(
        &mut self,
        id: CallId,
        act: impl FnOnce(&mut Blockers, &Records) -> T,
    ) -> T {
        let mut blockers = mem::take(&mut self.stream(id).blockers);
        let outcome = act(&mut blockers, &self.records);
        self.stream(id).blockers = blockers;
        outcome
    }
}
