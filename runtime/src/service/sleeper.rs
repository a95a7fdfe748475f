//! How a thread or a task sleeps until a call is ready, and whom it tells that it is waiting.

use super::claim::Claim;
use super::core::Core;
use super::keeper::LifeId;
use super::record::{CallId, Reading, Stage, Waiter};
use super::stream::Party;
use super::{Service, Ticket};
use crate::deadline::Deadline;
use crate::transport::WaitPermit;
use crate::wait::{Await, Step, Wait};
use crate::wire::{CallingThread, HandleRequest, Method};
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;

/// The side of a wait that begins when spinning has not helped. [`Ticket::sleeper`] gives it.
///
/// Before it sleeps, a waiter tells the service who it is. That is how the service finds the waits
/// that could never end: for a call behind the waiter's own stream, or behind its own callback.
pub(crate) struct Sleeper<'a> {
    pub(super) core: &'a Core,
    pub(super) id: CallId,
    pub(super) method: &'static Method,
    /// Whether the owner of a passed proxy has been told that a callback waits for this call.
    pub(super) has_told_owner: &'a AtomicBool,
}

/// Which answers have to be read while a thread sleeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Awaits {
    /// The thread waits for this call alone, or has left wakers with the others.
    ThisCall,
    /// The thread waits for any call of the service.
    AnyCall,
}

/// The signal on which a thread sleeps for a call.
struct Bed {
    permit: WaitPermit,
    /// The life whose signal it is. That life wakes the thread directly, without the monitor.
    life: Option<LifeId>,
    reading: Reading,
}

impl Sleeper<'_> {
    /// Whether the thread may yield its core for a while before it sleeps.
    ///
    /// It may not while calls wait for one of several lives. Every core then has work, and the worker
    /// wakes a sleeping thread itself, while one that has yielded would leave the answer to the
    /// monitor. Under a lease the calls are too quick for sleeping to pay.
    pub(crate) fn may_yield(&self) -> bool {
        let service = self.core.lock();
        service.calls.dispatcher.queue.is_empty()
            || service.lives.end() <= 1
            || service.lease.is_held()
    }

    /// Sleeps until the call is ready or `deadline` passes, but may return sooner. True if data moved.
    ///
    /// `also` gets a waker that ends the sleep too. It gives false if there is no need to sleep.
    #[inline(never)]
    pub(crate) fn sleep_once(
        &self,
        deadline: Deadline,
        awaits: Awaits,
        also: impl FnOnce(Waker) -> bool,
    ) -> bool {
        self.note_waiter(Party::this_thread());
        let mut service = self.core.lock();
        // The permit is taken before the last look, so that no answer can come unnoticed between the two.
        let bed = Bed::choose(&service, self.id);
        let has_moved = service.pump();
        if !has_moved && !service.calls.records[self.id].is_ready() {
            bed.lie_down(&mut service, self.id, awaits);
            drop(service);
            if also(bed.permit.waker()) {
                bed.permit.sleep(deadline);
            }
            service = self.core.lock();
            service.calls.records.remove_sleeper(&bed.permit.waker());
        }
        bed.leave(&mut service) || has_moved
    }

    /// Has `waker` woken when the call is ready, in place of any waker that was set before.
    pub(crate) fn set_waker(&self, waker: Waker, reading: Reading) {
        let before = self.core.lock().calls.records.set_waiter(self.id, Waiter { waker, reading });
        // Dropping a waker runs the user's code, so the lock has been released first.
        drop(before);
    }

    /// Takes note that `party` waits for the call. The call must then not wait for a stream that
    /// `party` reads, or for a callback that this thread is running.
    pub(crate) fn note_waiter(&self, party: Party) {
        for request in self.with_claim(|claim| claim.note_waiter(party)) {
            self.tell_owner(&request);
        }
        if let Some(thread) = CallingThread::in_callback() {
            self.wait_in_callback(thread);
        }
    }

    /// Takes note that `thread`, of any process, waits for the call in the midst of a callback.
    pub(crate) fn wait_in_callback(&self, thread: CallingThread) {
        if let Some(request) = self.with_claim(|claim| claim.wait_in_callback(thread))
            && !self.has_told_owner.swap(true, Relaxed)
        {
            self.tell_owner(&request);
        }
    }

    /// Takes note that the reader of `stream`, which is in another process, waits for the call.
    pub(crate) fn wait_as_reader_of(&self, stream: &Self) {
        self.with_claim(|claim| claim.wait_as_reader_of(stream.id));
    }

    /// Sends `request` to the owner of a passed proxy, and does not wait for the answer.
    fn tell_owner(&self, request: &HandleRequest) {
        drop(Ticket::ask_owner(self.core, self.method, None, request));
    }

    fn with_claim<T>(&self, act: impl FnOnce(&mut Claim<'_>) -> T) -> T {
        act(&mut Claim { service: &mut self.core.lock(), id: self.id })
    }
}

impl Bed {
    /// Takes the signal of the life that has the call, or is the only one that can get it. If there
    /// is no such life, or another thread sleeps there, the monitor has to wake this one.
    fn choose(service: &Service, id: CallId) -> Self {
        let (life, reading) = match service.calls.records[id].stage {
            Stage::Sent { life, .. } => (service.lives.get(life), Reading::ByCallers),
            _ => (service.lives.only(), Reading::ByMonitor),
        };
        match life.and_then(|life| life.link.signal()?.try_permit()) {
            Some(permit) => Self { permit, life: life.map(|life| life.id), reading },
            None => {
                Self { permit: WaitPermit::detached(), life: None, reading: Reading::ByMonitor }
            }
        }
    }

    /// Has the thread woken when the call `id` is ready, and has the monitor read the links that the
    /// thread will not.
    fn lie_down(&self, service: &mut Service, id: CallId, awaits: Awaits) {
        service.end_lease();
        let Service { calls, lives, .. } = service;
        let reading = if awaits == Awaits::AnyCall { Reading::ByMonitor } else { self.reading };
        calls.records.add_sleeper(id, Waiter { waker: self.permit.waker(), reading });
        if awaits == Awaits::AnyCall {
            for life in lives.iter().filter(|life| life.has_flights()) {
                calls.records.agenda.touch(life.id);
            }
        }
    }

    /// Gives the permit back, and reads what has come. True if data moved.
    fn leave(self, service: &mut Service) -> bool {
        drop(self.permit);
        // A worker that has woken a thread has not told the monitor, and has used up the monitor's
        // subscription. So the monitor may have to be asked again.
        let life = self.life.and_then(|life| service.lives.get(life));
        if let Some(life) = life.filter(|life| life.needs_attention()) {
            service.calls.records.agenda.touch(life.id);
        }
        service.pump()
    }
}

/// A wait that ends when `look` has taken something from the ticket.
pub(super) struct Take<'a, C: Deref<Target = Core>, F> {
    pub(super) ticket: &'a mut Ticket<C>,
    pub(super) look: F,
}

impl<C: Deref<Target = Core>, T, F: FnMut(&mut Ticket<C>) -> Step<T>> Wait for Take<'_, C, F> {
    type Output = T;

    #[inline]
    fn look(&mut self) -> Step<T> {
        (self.look)(self.ticket)
    }

    fn sleep(&mut self, deadline: Deadline) -> Step<T> {
        Step::moved_if(self.ticket.sleeper().sleep_once(deadline, Awaits::ThisCall, |_| true))
    }

    fn may_yield(&self) -> bool {
        self.ticket.sleeper().may_yield()
    }
}

impl<C: Deref<Target = Core>, F> Await for Take<'_, C, F>
where
    Self: Wait,
{
    fn is_settled(&self) -> bool {
        self.ticket.is_resolved()
    }

    fn register(&mut self, waker: &Waker) {
        let sleeper = self.ticket.sleeper();
        sleeper.note_waiter(Party::task(waker));
        sleeper.set_waker(waker.clone(), Reading::ByMonitor);
    }
}

/// A wait that ends when the call is ready, and leaves the outcome in its record.
pub(super) struct Peek<'a>(pub(super) Sleeper<'a>);

impl Wait for Peek<'_> {
    type Output = ();

    fn look(&mut self) -> Step<()> {
        self.0.core.lock().pump_for(self.0.id)
    }

    fn sleep(&mut self, deadline: Deadline) -> Step<()> {
        Step::moved_if(self.0.sleep_once(deadline, Awaits::ThisCall, |_| true))
    }
}
