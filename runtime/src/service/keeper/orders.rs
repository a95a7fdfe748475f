//! What goes into the keeper, and what comes out. All of it is plain values.

use crate::deadline::Timer;
use crate::incident::Incident;
use crate::service::{EventKind, Outcome, Serial};
use std::time::{Duration, Instant};

/// The keeper gives each life its id, and may give that again once the life is buried.
pub(crate) type LifeId = usize;

/// All that the keeper knows of the world.
pub(crate) struct View<'a> {
    pub(crate) now: Instant,
    /// How many calls wait in the queue.
    pub(crate) waiting: usize,
    /// The oldest of those calls.
    pub(crate) oldest: Option<Serial>,
    /// The latest call that was made.
    pub(crate) newest: Serial,
    /// Whether the state as of the last answer is at hand, and no `restore` has refused it.
    pub(crate) is_saved: bool,
    pub(crate) load: &'a dyn Fn(LifeId) -> Load,
}

impl View<'_> {
    pub(super) fn load_of(&self, life: LifeId) -> Load {
        (self.load)(life)
    }
}

/// What one life is doing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    /// Whether the life has a constructor or a call of the user's to finish.
    pub(crate) is_busy: bool,
    /// How many calls it has run to their end.
    pub(crate) completed: u64,
    /// How many calls and pins it has been given.
    pub(crate) uses: u64,
    pub(crate) is_pinned: bool,
    /// Whether others hold one of its objects, or use a worker that it has spawned.
    pub(crate) is_lending: bool,
    /// Whether it has more memory than it may keep.
    pub(crate) is_oversize: bool,
}

impl Load {
    /// Whether somebody holds something that would end with this life.
    pub(super) fn is_in_use(&self) -> bool {
        self.is_pinned || self.is_lending
    }
}

/// What the user, or a group, can ask of the keeper.
#[derive(Clone, Debug)]
pub(crate) enum Wish {
    /// Ends the lives after the queued calls and within this grace, or with none at once.
    Stop(Incident, Option<Duration>),
    /// Replaces the lives with fresh ones now.
    Restart(Incident),
    /// Replaces the lives in turn, at the cost of no call.
    Reload,
    /// Starts the worker if it is down because of its crashes, and otherwise does nothing. A saved
    /// state is kept.
    Revive,
    /// Restarts the worker for a crash in its group, unless it is down or closed.
    FollowRestart(Incident),
    /// Stops the worker in the same case.
    FollowStop(Incident),
}

/// How a life has ended.
#[derive(Clone, Debug)]
pub(crate) enum Ending {
    /// The life has ended as it was ordered to. The outcome is a failure if it had to be forced, or
    /// its `Drop` panicked.
    Ordered(Outcome),
    /// It has died, overrun a limit, or failed to start.
    Crashed(Incident),
    /// It was ended in order to undo this panic.
    Undone(Incident),
}

/// What the service has to know between two decisions.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outlook {
    /// Why new calls fail.
    pub(crate) refusal: Option<Incident>,
    /// How many waiting calls can expect a worker that does not exist yet.
    pub(crate) headroom: usize,
    /// Whether a change in the queue's length can change the keeper's mind.
    pub(crate) follows_queue: bool,
    /// Whether some life is on its way to taking calls.
    pub(crate) expects_life: bool,
}

/// What the keeper has the service do. Orders are carried out in the sequence in which they were
/// given, and all of them before the keeper is asked again.
#[derive(Clone, Debug)]
pub(crate) enum Order {
    /// Starts a life. Its `number` gives it its name.
    Launch { life: LifeId, number: usize, role: Role },
    /// Has a standby take the saved state, and start as a worker.
    Promote(LifeId),
    /// Sets which calls from the queue a life takes. A new life takes none.
    SetIntake(LifeId, Intake),
    /// Has a life save its state. The keeper is told how that went.
    Save(LifeId),
    /// Ends a life: after its calls and within this grace, or with none at once.
    End(LifeId, Option<Timer>),
    /// Settles the calls of a life that has ended, and forgets the life.
    Bury { life: LifeId, cause: Incident, resend: Resend },
    /// Fails the calls that wait in the queue.
    FailQueue(Incident),
    /// Makes this the news that must come before any later call's reply.
    LoseState(Incident),
    /// Drops the saved state, and the news of any loss.
    StartAfresh,
    /// Keeps this failure for `watch`, in case no call reports it.
    KeepForWatch(Incident),
    /// Tells the observer.
    Report { number: usize, role: Role, life: Option<LifeId>, kind: EventKind },
    /// Stands for telling the listener. The service finds this order ahead of time, in a copy of
    /// the keeper, and so has told the listener already.
    Notify(Notice),
    /// Resolves the waits for this milestone.
    Reach(Milestone, Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Worker,
    /// Only its constructor runs, until it is promoted.
    Standby,
}

/// Which calls from the queue a life takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Intake {
    /// The life takes no more calls once it has completed this many.
    pub(crate) calls: u64,
    /// The life takes no call that was made after this one.
    pub(crate) until: Serial,
}

impl Intake {
    pub(crate) const NONE: Self = Self { calls: 0, until: 0 };
}

/// Which calls of a life that has ended go back to the queue. The rest fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Resend {
    Nothing,
    Unbegun,
    Everything,
}

/// What a listener is told.
#[derive(Clone, Debug)]
pub(crate) enum Notice {
    /// The worker has crashed, and will be restarted.
    Restarting(Incident),
    /// It has crashed or has failed to come back, and stays down.
    GaveUp(Incident),
}

/// Something that a request can wait for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Milestone {
    /// Each worker of a spawn or a restart has started, or one has failed to.
    Started,
    /// Each worker of a reload has been replaced, or one could not be.
    Reloaded,
    /// The lives of a shutdown are gone. The outcome tells how that went.
    ShutDown,
    /// This one life is gone. The outcome tells how it has ended.
    Ended(LifeId),
}
