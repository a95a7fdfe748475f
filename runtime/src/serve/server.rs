//! The loop that a worker runs, in a process or on a thread.

use super::caller::Caller;
use super::fork::{Forks, Habits, Lineage, Newborn};
use super::guest::Guests;
use super::incoming::{Callee, Incoming};
use super::memory::MemoryGauge;
use super::recipe::Builder;
use super::save::Saver;
use super::{cancel, home, lending, logs, object, panic};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, Cpus};
use crate::transport::{Ended, Replies, WorkerEnd};
use crate::wire::{Audience, Codec, Corruption, Fault, Format, Frame, Kind, Levels, Method};
use crate::wire::{ObjectId, Packet};
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::io::{self, Write};
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::time::Duration;

/// What the loop needs to know of a `Spec`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) lineage: Lineage,
    /// The same for all workers behind one proxy, and for no other. Zero until they are spawned.
    pub(crate) id: u64,
    /// A number that no other life has, for the ids of its objects.
    pub(crate) life: u64,
    pub(crate) codec: Codec,
    pub(crate) max_message: usize,
    /// Whether it runs in a sandbox, so that its caller believes nothing that it says.
    pub(crate) is_confined: bool,
    pub(crate) on_panic: OnPanic,
    /// Whether it is built ahead, and so may never be used.
    pub(crate) is_standby: bool,
    pub(crate) logs: Levels,
    pub(crate) cpus: Option<Cpus>,
    /// The worker tells its caller when it has more bytes of memory than this.
    pub(crate) recycle_above: Option<u64>,
    /// How often it is to save its state, or zero for after each call. `None` if its type does not.
    pub(crate) save_every: Option<Duration>,
}

impl Settings {
    /// The format of the calls that are made to the worker.
    #[inline]
    pub(crate) fn format(&self, audience: Audience) -> Format {
        Format {
            codec: self.codec,
            audience,
            limit: self.max_message,
            is_for_sandbox: self.is_confined,
        }
    }
}

/// Where a loop runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Venue {
    /// In a process of its own, whose logger, panic hook and CPUs are the worker's to set.
    Process,
    /// On a thread of a process that is not its own.
    Thread,
}

/// What becomes of a worker whose method has panicked.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum OnPanic {
    GoOn,
    /// Another life takes over from the last saved state, unless the method changes nothing.
    Undo,
    /// It is a crash.
    Crash,
}

impl OnPanic {
    /// Whether the calls behind a panic of the method with this id must not run in that life.
    pub(crate) fn ends_life(self, method: u16) -> bool {
        match self {
            Self::GoOn => false,
            Self::Undo => !Method::is_read_only(method),
            Self::Crash => true,
        }
    }
}

thread_local! {
    static SERVED_ID: Cell<u64> = const { Cell::new(0) };
}

/// The [`Settings::id`] of the worker whose loop this thread runs, or zero.
#[inline]
pub(crate) fn served_id() -> u64 {
    SERVED_ID.get()
}

/// Answers the requests of one link.
pub(super) struct Server {
    call: Incoming<'static>,
    replies: Arc<Replies>,
    settings: Settings,
    venue: Venue,
    /// Builds the worker. The first request takes it.
    builder: Option<Builder>,
    /// The user's struct, from its constructor until the worker is told to stop.
    callee: Option<Box<dyn Callee>>,
    forks: Forks,
    gauge: Option<MemoryGauge>,
    saver: Option<Saver>,
}

/// Builds the worker and answers its calls, until it is told to stop or cannot go on. In a fork of it, this
/// returns at once, with what the fork needs for a loop of its own.
pub(crate) fn serve(
    end: WorkerEnd,
    settings: &Settings,
    venue: Venue,
    builder: Builder,
) -> Result<Option<Newborn>, Corruption> {
    panic::watch_this_thread(venue);
    SERVED_ID.set(settings.id);
    let mut server = Server::new(end, settings.clone(), venue, builder);
    cancel::install(server.call.link().0.requests.cancel_flag(), venue);
    if venue == Venue::Process {
        lending::install(&server.replies);
        logs::forward(&server.replies, settings.logs);
    }
    let mut guests = Guests::open(server.replies.clone());
    let outcome = server.run(&mut guests);
    if let Some((takeover, origin)) = server.forks.born.take() {
        guests.leave_to_origin();
        home::leave_to_origin();
        let callee = server.callee.take().expect("only a worker that has been built forks");
        return Ok(Some(Newborn::new(takeover, origin, callee)));
    }
    // The `Drop` of a standby could overwrite what the worker's has written, from a fresh state.
    let was_never_used = settings.is_standby && server.call.link().0.requests.begun() <= 1;
    if server.callee.is_some() && (venue == Venue::Process || was_never_used) {
        // After a crash nothing more of the struct runs. A thread has no exit to clean up after it.
        home::forget_all();
        mem::forget(server.callee.take());
    }
    let _ = panic::catch(|| server.drop_worker(&mut guests));
    match outcome {
        Ok(()) | Err(Ended::Closed) => Ok(None),
        Err(Ended::Corrupted(corruption)) => Err(corruption),
    }
}

impl Server {
    fn new(end: WorkerEnd, settings: Settings, venue: Venue, builder: Builder) -> Self {
        let (requests, replies) = end.split(settings.max_message);
        let replies = Arc::new(replies);
        let format = Format::new(settings.codec, Audience::CALLER, settings.max_message);
        Self {
            call: Incoming::linked(format, Caller::new(requests, replies.clone(), settings.life)),
            replies,
            saver: settings.save_every.map(|interval| Saver::new(interval, settings.on_panic)),
            settings,
            venue,
            builder: Some(builder),
            callee: None,
            forks: Forks::default(),
            gauge: None,
        }
    }

    pub(super) fn for_guest(end: WorkerEnd, settings: Settings, callee: Box<dyn Callee>) -> Self {
        Self::new(end, settings, Venue::Thread, Box::new(|_| Ok(callee)))
    }

    fn run(&mut self, guests: &mut Guests) -> Result<(), Ended> {
        loop {
            let (caller, frame) = self.call.link();
            caller.requests.read(frame)?;
            if frame.kind == Kind::DropObjects || caller.requests.has_chores() {
                self.do_chores(guests);
                if self.call.frame.kind == Kind::DropObjects {
                    continue;
                }
            }
            if !self.answer(Some(guests))? {
                return Ok(());
            }
        }
    }

    /// Serves at most `most` of a guest's frames that have come, and gives their number. `None` once the
    /// guest is gone.
    pub(super) fn serve_waiting(
        &mut self,
        most: usize,
        mut before_each: impl FnMut(),
    ) -> Option<usize> {
        for served in 0..most {
            let (caller, frame) = self.call.link();
            if !caller.requests.try_read(frame).ok()? {
                return Some(served);
            }
            before_each();
            if frame.kind == Kind::DropObjects {
                drop_exports(ObjectId::read_drop(frame));
            } else if !self.answer(None).ok()? {
                return None;
            }
        }
        Some(most)
    }

    /// Lets go of all that a guest has held.
    pub(super) fn end_visit(self) {
        for export in home::dismiss(self.settings.life) {
            drop_quietly(|| drop(export));
        }
        drop_quietly(|| drop(self));
    }

    /// Does all that is no request: it hands a fork over, drops objects, serves other threads and follows
    /// the log level.
    #[inline(never)]
    fn do_chores(&mut self, guests: &mut Guests) {
        self.forks.hand_over();
        let (caller, frame) = self.call.link();
        let has_chores = caller.requests.take_chores();
        if has_chores {
            logs::follow(&self.replies);
        }
        enter(self.callee.as_deref(), || {
            if frame.kind == Kind::DropObjects {
                drop_exports(ObjectId::read_drop(frame));
            }
            if has_chores {
                guests.serve();
            }
        });
    }

    /// Runs the request that has been read, and answers it. False if no other is to follow. Only the loop's
    /// own server has `guests`.
    #[inline(always)]
    fn answer(&mut self, guests: Option<&mut Guests>) -> Result<bool, Ended> {
        let (caller, frame) = self.call.link();
        caller.requests.begin(frame)?;
        let Frame { kind, method, .. } = *frame;
        self.call.begun = true;
        let was_built = self.callee.is_some();
        let outcome = match (kind, self.callee.as_mut()) {
            (Kind::Call, Some(callee)) => panic::catch(|| callee.serve(&mut self.call)),
            _ => self.run_other(kind, guests)?,
        };
        if let Some(gauge) = &mut self.gauge
            && kind.is_call()
            && was_built
            && method != Method::RESTORE
            && gauge.is_oversize()
        {
            self.replies.send(&mut Frame::new(Kind::Oversize, Packet::default()))?;
        }
        let panicked = outcome.as_ref().is_err_and(|fault| fault.kind == ErrorKind::Panicked);
        let mut goes_on =
            self.callee.is_some() && !(panicked && self.settings.on_panic.ends_life(method));
        match outcome {
            Ok(Ok(())) => self.call.frame.kind = Kind::Reply,
            Ok(Err(error)) => self.fail(Fault::from(error).with_may_have_run(self.call.begun))?,
            Err(fault) => self.fail(*fault)?,
        }
        match (&mut self.saver, &mut self.callee) {
            (Some(saver), Some(callee)) if goes_on && was_built => {
                goes_on =
                    saver.answer(kind, method, &mut **callee, &mut self.call, &self.replies)?;
            }
            _ => self.replies.send(&mut self.call.frame)?,
        }
        self.call.frame.packet.clear();
        Ok(goes_on)
    }

    /// Runs a request that is no call of one of the struct's methods.
    #[inline(never)]
    fn run_other(
        &mut self,
        kind: Kind,
        guests: Option<&mut Guests>,
    ) -> Result<Result<Result<()>, Box<Fault>>, Ended> {
        Ok(match (kind, &mut self.callee) {
            (Kind::ObjectCall, Some(callee)) => {
                let mut outcome = Ok(());
                let mut serve =
                    || outcome = object::serve_export(self.settings.life, &mut self.call);
                let caught = panic::catch(|| callee.enter(&mut serve));
                self.call.format.codec = self.settings.codec;
                caught.map(|()| outcome)
            }
            (Kind::ForeignCall, Some(callee)) => {
                self.call.format.codec = Codec::BetweenBuilds;
                let outcome = panic::catch(|| callee.serve(&mut self.call));
                self.call.format.codec = self.settings.codec;
                outcome
            }
            (Kind::Call, None) => panic::catch(|| self.build()),
            (Kind::Fork, Some(callee)) => {
                let habits = callee.habits();
                Ok(self.fork(habits)?)
            }
            (Kind::Save, Some(_)) => Ok(Ok(())),
            (Kind::Stop, _) => panic::catch(|| {
                match guests {
                    Some(guests) => self.drop_worker(guests),
                    None => self.callee = None,
                }
                Ok(())
            }),
            (Kind::Failure, _) => Err(Box::new(Fault::from_bytes(&self.call.frame.packet.bytes))),
            _ => return Err(Ended::Corrupted(Corruption("a tag is wrong"))),
        })
    }

    fn build(&mut self) -> Result<()> {
        self.gauge = prepare(&self.settings, self.venue)?;
        let builder = self.builder.take().expect("a loop ends if its first request fails");
        let callee = builder(&mut self.call)?;
        // A recipe may leave its arguments unread, and a template must not hold what is among them.
        self.call.frame.packet.clear();
        self.callee = Some(self.forks.start(self.settings.lineage, callee, &mut self.call)?);
        Ok(())
    }

    /// Forks the worker. In the fork this ends the loop, whose link is the origin's.
    fn fork(&mut self, habits: Habits) -> Result<Result<()>, Ended> {
        if self.venue == Venue::Thread {
            return Ok(Err(Error::config("`fork` needs a process; drop it or `in_thread()`")));
        }
        let outcome = self.forks.fork(habits, &mut self.call.frame.packet);
        if self.forks.born.is_some() {
            return Err(Ended::Closed);
        }
        if !self.forks.is_template() {
            self.replies.add_chore();
        }
        Ok(outcome)
    }

    /// Makes `fault` the answer, unless the call has failed because the link has ended.
    #[cold]
    fn fail(&mut self, mut fault: Fault) -> Result<(), Ended> {
        let (caller, _) = self.call.link();
        if let Some(ended) = caller.ended {
            return Err(ended);
        }
        if self.settings.codec == Codec::BetweenBuilds {
            fault.value = fault.value.map(|value| value.between_builds().into());
        }
        fault.write_to(&mut self.call.frame);
        Ok(())
    }

    /// Ends a template's forks, and drops the objects and then the struct.
    fn drop_worker(&mut self, guests: &mut Guests) {
        self.forks = Forks::default();
        let callee = self.callee.take();
        let is_origins = self.settings.lineage == Lineage::Fork
            && callee.as_ref().is_some_and(|callee| !callee.habits().owns_resources);
        // A panic in the `Drop` of an object must not drop the struct of a fork either.
        let (callee, inherited) = if is_origins { (None, callee) } else { (callee, None) };
        let inherited = ManuallyDrop::new(inherited);
        enter(callee.as_deref().or(inherited.as_deref()), || {
            guests.close();
            home::evict_all();
        });
    }
}

/// Runs `body` under the executor of `callee`, if there is one.
fn enter(callee: Option<&dyn Callee>, mut body: impl FnMut()) {
    match callee {
        Some(callee) => callee.enter(&mut body),
        None => body(),
    }
}

fn drop_exports(ids: impl Iterator<Item = ObjectId>) {
    for id in ids {
        drop_quietly(|| home::unexport(id));
    }
}

/// Runs a `Drop` that no call waits for, and so prints its panic.
pub(super) fn drop_quietly(drop: impl FnOnce()) {
    if let Err(fault) = panic::catch(drop) {
        let _ = writeln!(io::stderr(), "an object panicked as it was dropped: {}", fault.cause);
    }
}

/// Applies the options that only the worker itself can.
fn prepare(settings: &Settings, venue: Venue) -> Result<Option<MemoryGauge>, Error> {
    let refused = |option| move |error| Error::config(format!("`{option}` cannot be had: {error}"));
    if let Some(cpus) = &settings.cpus {
        sys::run_on(cpus, venue == Venue::Process).map_err(refused("cpus"))?;
    }
    // A worker in a sandbox is not believed, so its parent measures its memory.
    let most = settings.recycle_above.filter(|_| !settings.is_confined);
    let gauge = most.map(|most| MemoryGauge::of(std::process::id(), most));
    gauge.transpose().map_err(refused("above_memory"))
}
