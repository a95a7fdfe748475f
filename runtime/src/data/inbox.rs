//! Receives from a queue without blocking, and without a thread: the monitor does the waiting.

use super::cannot;
use super::mutex::RECHECK;
use super::queue::{PacketQueue, no_sender};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::monitor::{Watch, Watched};
use crate::sync::lock;
use crate::sys::Notifier;
use crate::wire::Packet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

/// The receiving end of a queue, which wakes a [`Waker`] when there is something to receive.
pub(crate) struct Inbox {
    queue: Arc<PacketQueue>,
    alarm: Arc<Alarm>,
    watch: Watch,
    notifier: Notifier,
    /// Whether all senders are known to be gone.
    is_closed: bool,
    is_waiting: bool,
    /// Whether the stream may hold bytes. Until those are taken, the alarm may not ring again.
    must_drain: bool,
    /// Whether the last look found a packet that another receiver was taking.
    was_outrun: bool,
}

struct Alarm {
    has_rung: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

impl Inbox {
    /// No other inbox of this process may have the queue's resources.
    pub(crate) fn new(queue: PacketQueue) -> Result<Self> {
        let alarm = Arc::new(Alarm { has_rung: true.into(), waker: Mutex::default() });
        let watch = Watch::new(Arc::<Alarm>::downgrade(&alarm));
        let start = || -> io::Result<_> {
            watch.start_monitor()?;
            let notifier = watch.notifier()?;
            queue.stream.watch(&notifier)?;
            Ok(notifier)
        };
        let notifier = match start() {
            Ok(notifier) => notifier,
            Err(error) => {
                watch.cancel();
                return Err(cannot("wait for a channel", error));
            }
        };
        Ok(Self {
            queue: Arc::new(queue),
            alarm,
            watch,
            notifier,
            is_closed: false,
            is_waiting: false,
            must_drain: false,
            was_outrun: false,
        })
    }

    pub(crate) fn queue(&self) -> &Arc<PacketQueue> {
        &self.queue
    }

    /// Overwrites `packet` with the next one, if there is one. It fails with `Stopped` at the end.
    pub(crate) fn try_pop(&mut self, packet: &mut Packet) -> Result<bool> {
        self.end_wait();
        self.reset_alarm();
        if self.queue.is_empty() {
            self.was_outrun = false;
            return if self.is_closed { Err(no_sender()) } else { Ok(false) };
        }
        let popped = self.queue.pop_now(packet)?;
        self.was_outrun = !popped;
        Ok(popped)
    }

    /// Has `waker` woken once [`Self::try_pop`] is worth calling again. True if it is already.
    pub(crate) fn subscribe(&mut self, waker: &Waker) -> bool {
        // The earlier waker is dropped with the lock released, since its drop may run the user's code.
        let before = lock(&self.alarm.waker).replace(waker.clone());
        drop(before);
        self.begin_wait();
        self.reset_alarm();
        if self.must_drain {
            self.must_drain = !self.queue.empty_stream(Duration::ZERO);
            self.is_closed = self.queue.is_closed();
        }
        let has_packet = self.queue.subscribe();
        let waits_for_other =
            if has_packet { self.was_outrun } else { self.must_drain && !self.is_closed };
        if waits_for_other {
            // The other receiver may be frozen, so this must not spin.
            self.watch.fire_at(Deadline::after(RECHECK / 10));
            return false;
        }
        has_packet || self.is_closed || self.alarm.has_rung.load(SeqCst)
    }

    /// Wakes the subscriber by `deadline` at the latest.
    pub(crate) fn wake_by(&self, deadline: Deadline) {
        self.watch.fire_at(deadline);
    }

    fn reset_alarm(&mut self) {
        if self.alarm.has_rung.load(SeqCst) && self.queue.is_empty() {
            self.alarm.has_rung.store(false, SeqCst);
            self.must_drain = true;
            self.is_closed = self.queue.is_closed();
        }
    }

    fn begin_wait(&mut self) {
        if !self.is_waiting {
            self.is_waiting = true;
            self.queue.begin_wait();
        }
    }

    fn end_wait(&mut self) {
        if self.is_waiting {
            self.is_waiting = false;
            self.queue.end_wait();
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        // A fork shares the reactor and the queue with its parent, which still waits on them.
        if !self.watch.is_inherited() {
            self.end_wait();
            self.queue.stream.unwatch(&self.notifier);
            self.watch.cancel();
        }
    }
}

impl Watched for Alarm {
    fn on_event(&self) {
        self.has_rung.store(true, SeqCst);
        let waker = lock(&self.waker).take();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

#[test]
fn a_receiver_that_has_been_woken_leaves_the_others_a_way_to_be_woken() {
    use super::WhenFull;

    let [sending, receiving] = PacketQueue::pair(None).unwrap();
    let mut busy = Inbox::new(receiving.duplicate().unwrap()).unwrap();
    let mut packet = Packet::from(vec![1]);
    // Another receiver subscribes, and then gets no time to look at its stream.
    assert!(!receiving.subscribe());
    sending.push(&packet, WhenFull::Wait).unwrap();
    assert!(busy.try_pop(&mut packet).unwrap());
    for subscribes in [false, true] {
        busy.alarm.has_rung.store(true, SeqCst);
        assert!(!busy.try_pop(&mut packet).unwrap());
        if subscribes {
            busy.subscribe(Waker::noop());
        }
        sending.push(&packet, WhenFull::Wait).unwrap();
        assert!(!busy.queue.empty_stream(Duration::MAX));
        assert!(receiving.stream.peek(&mut [0; 8]).is_some(), "the other sleeps on a packet");
        assert!(busy.try_pop(&mut packet).unwrap());
    }
}
