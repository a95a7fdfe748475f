//! Where each outcome waits for its caller, or for `watch` if the caller has left.

use crate::error::{Error, ErrorKind, Result};
use crate::wire::Packet;
use slab::Slab;
use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

/// The outcomes of one worker's calls. A key is reused only after both its outcome has come and
/// its ticket has gone, so no reply can reach another call.
#[derive(Debug, Default)]
pub(super) struct Slots {
    slots: Slab<Slot>,
    /// Threads that sleep for a slot, beside its listener. Several may share one.
    sleepers: Vec<(Key, Listener)>,
    /// How many listeners and sleepers are eager.
    eager: usize,
    /// Slots that wait for something other than an answer.
    waiting: Vec<(Occasion, Key)>,
    unheard: VecDeque<Error>,
    /// Wakers run the user's code, so they are woken only once the lock is released.
    woken: Woken,
}

pub(super) type Key = usize;

#[derive(Debug)]
enum Slot {
    Waiting(Option<Listener>),
    Abandoned,
    Done(Result<Packet>),
}

/// Who is to be woken when a slot gets its outcome.
#[derive(Debug)]
pub(super) struct Listener {
    pub(super) waker: Waker,
    /// It will not look for the reply itself, so the monitor has to.
    pub(super) eager: bool,
}

/// A turn in a worker's life that can be waited for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Occasion {
    /// The constructor has returned or failed.
    Started,
    /// The worker has ended. The outcome tells how it went.
    ShutDown,
    /// The worker has ended, never mind how.
    Gone,
    /// It has ended, and no restart follows.
    Over,
    Stack,
    /// There is room for more unsent data.
    Room,
}

/// The first has a place of its own, so that waking one caller allocates nothing.
#[derive(Debug, Default)]
pub(super) struct Woken(Option<Waker>, Vec<Waker>);

/// The most failures kept for `watch`. Past it, the newest takes the place of the one before.
const MOST_UNHEARD: usize = 1024;

impl Slots {
    pub(super) fn new() -> Self {
        // A call that has to sleep is not to allocate.
        Self { sleepers: Vec::with_capacity(1), ..Self::default() }
    }

    #[inline]
    pub(super) fn open(&mut self) -> Key {
        self.slots.insert(Slot::Waiting(None))
    }

    pub(super) fn open_for(&mut self, occasion: Occasion) -> Key {
        let key = self.open();
        self.waiting.push((occasion, key));
        key
    }

    #[inline]
    pub(super) fn is_awaited(&self, occasion: Occasion) -> bool {
        self.waiting.iter().any(|(awaited, _)| *awaited == occasion)
    }

    /// Resolves every slot that waits for `occasion`.
    pub(super) fn announce(&mut self, occasion: Occasion, outcome: &Result<Packet>) {
        while let Some(index) = self.waiting.iter().position(|(awaited, _)| *awaited == occasion) {
            let (_, key) = self.waiting.swap_remove(index);
            self.resolve(key, outcome.clone());
        }
    }

    #[inline]
    pub(super) fn resolve(&mut self, key: Key, outcome: Result<Packet>) {
        while let Some(sleeper) = self.remove_sleeper(key, |_| true) {
            self.wake(sleeper);
        }
        match mem::replace(&mut self.slots[key], Slot::Done(outcome)) {
            Slot::Waiting(None) => {}
            Slot::Waiting(Some(listener)) => {
                self.eager -= usize::from(listener.eager);
                self.wake(listener.waker);
            }
            Slot::Abandoned => drop(self.abandon(key)),
            Slot::Done(_) => unreachable!("a call resolves once"),
        }
    }

    #[inline]
    pub(super) fn is_done(&self, key: Key) -> bool {
        matches!(self.slots[key], Slot::Done(_))
    }

    pub(super) fn failure(&self, key: Key) -> Option<Error> {
        if let Slot::Done(Err(error)) = &self.slots[key] { Some(error.clone()) } else { None }
    }

    /// Frees a slot that is done.
    #[inline]
    pub(super) fn take(&mut self, key: Key) -> Result<Packet> {
        let Slot::Done(outcome) = self.slots.remove(key) else { unreachable!("the slot is done") };
        if self.slots.is_empty() && self.slots.capacity() > 4096 {
            self.slots = Slab::new();
        }
        outcome
    }

    /// Gives up on a slot. Gives its listener, to be dropped outside the lock.
    pub(super) fn abandon(&mut self, key: Key) -> Option<Listener> {
        if self.is_done(key) {
            if let Err(error) = self.take(key) {
                self.keep_for_watch(error);
            }
            return None;
        }
        let listener = self.listen(key, None);
        self.slots[key] = Slot::Abandoned;
        // A caller who polls for an occasion must not leave a slot behind each time.
        let polled = |&(occasion, awaiting): &_| awaiting == key && occasion == Occasion::Over;
        if let Some(index) = self.waiting.iter().position(polled) {
            self.waiting.swap_remove(index);
            self.slots.remove(key);
        }
        listener
    }

    /// Sets the listener, and gives the one before. On a slot that is done it is woken at once.
    pub(super) fn listen(&mut self, key: Key, listener: Option<Listener>) -> Option<Listener> {
        let eager =
            |listener: &Option<Listener>| listener.as_ref().map_or(0, |it| usize::from(it.eager));
        let Slot::Waiting(present) = &mut self.slots[key] else {
            listener.into_iter().for_each(|listener| self.wake(listener.waker));
            return None;
        };
        self.eager = self.eager + eager(&listener) - eager(present);
        mem::replace(present, listener)
    }

    pub(super) fn add_sleeper(&mut self, key: Key, sleeper: Listener) {
        self.eager += usize::from(sleeper.eager);
        self.sleepers.push((key, sleeper));
    }

    #[inline]
    pub(super) fn remove_sleeper(
        &mut self,
        key: Key,
        which: impl Fn(&Waker) -> bool,
    ) -> Option<Waker> {
        let index =
            self.sleepers.iter().position(|(it, sleeper)| *it == key && which(&sleeper.waker))?;
        let (_, sleeper) = self.sleepers.swap_remove(index);
        self.eager -= usize::from(sleeper.eager);
        Some(sleeper.waker)
    }

    /// Whether all who wait look for answers, and do so by themselves.
    #[inline]
    pub(super) fn is_calm(&self) -> bool {
        self.eager == 0 && self.waiting.is_empty()
    }

    #[inline]
    pub(super) fn has_eager_listeners(&self) -> bool {
        self.eager > 0
    }

    /// Notes a failure that the user may never hear of in another way.
    pub(super) fn keep_for_watch(&mut self, error: Error) {
        while self.unheard.pop_back_if(|last| last.is_heard()).is_some() {}
        let known = self.unheard.back().is_some_and(|last| last.is_same_failure(&error));
        if !known && !error.is_heard() && error.kind() != ErrorKind::Stopped {
            self.unheard.truncate(MOST_UNHEARD - 1);
            self.unheard.push_back(error);
        }
    }

    /// The oldest failure that nobody has heard of. It counts as heard from now on.
    pub(super) fn next_unheard(&mut self) -> Option<Error> {
        std::iter::from_fn(|| self.unheard.pop_front()).find(Error::mark_heard)
    }

    fn wake(&mut self, waker: Waker) {
        match self.woken.0 {
            None => self.woken.0 = Some(waker),
            Some(_) => self.woken.1.push(waker),
        }
    }

    #[inline]
    pub(super) fn take_woken(&mut self) -> Option<Woken> {
        self.woken.0.is_some().then(|| mem::take(&mut self.woken))
    }
}

impl Woken {
    pub(super) fn wake(self) {
        for waker in self.0.into_iter().chain(self.1) {
            // One waker's panic must not cost the others their wake-up, or cut a transition short.
            let _ = std::panic::catch_unwind(|| waker.wake());
        }
    }
}
