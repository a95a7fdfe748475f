//! What goes into a lifecycle, and what comes out.
//!
//! A call is *sent* once a connection has it. While no worker is ready for it, it is *held*.

use crate::connection::ConnectionEvent;
use crate::error::Error;
use crate::incident::Incident;
use crate::launch::Order;
use std::time::{Duration, Instant};

#[derive(Debug)]
pub(crate) enum LifecycleEvent {
    /// From the present life's connection.
    Connection(ConnectionEvent),
    /// The user wants the worker ended.
    Stop(StopRequest),
    /// The user wants the worker replaced by a fresh one, with a fresh budget.
    Restart(StopRequest),
    /// The same, for a worker that is starting from a saved state, and so must start again.
    Abort(StopRequest),
    /// The worker is to share in another's crash, or to be recycled. That revives none which has
    /// ended for good. Its saved state is to go on unless the request's cause has `state_lost`.
    Follow(StopRequest, AfterExit),
    /// A standby is ready, so a restart need not wait.
    SkipBackoff,
    /// This is a standby, and its connection has been taken over.
    HandedOver(Incident),
    /// The listener has had the [`Action::Notify`].
    Notified,
    /// Time has passed.
    Tick,
    /// So much of the time that has passed was not the worker's to use.
    Lost(Duration),
}

/// A wish to end the present life.
#[derive(Debug)]
pub(crate) struct StopRequest {
    /// What the calls that it cuts off are told.
    pub(crate) cause: Incident,
    /// How long the worker may take to finish. `None` kills it at once.
    pub(crate) grace: Option<Duration>,
    /// Whether any calls are held. A stop with a grace lets those run too.
    pub(crate) has_held_calls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AfterExit {
    Stop,
    Restart,
}

/// Actions are to be carried out in order, and all before the next event.
#[derive(Debug)]
pub(crate) enum Action {
    /// Open a new connection, and send it the constructor's call.
    Launch,
    SendHeld,
    /// Send the request to drop the struct and exit.
    SendStop,
    Order(Order),
    /// Have the connection report an exit that it has not seen.
    Abandon,
    /// Tell the listener, and then step with [`LifecycleEvent::Notified`]. No caller hears of the
    /// crash before that, so whoever does finds that the listener has acted on it.
    Notify(Notice),
    /// Close the connection, and fail the calls that it leaves.
    FailSent(Incident),
    /// Close the connection, and hold the calls that it leaves for the next.
    HoldSent(Incident),
    /// Close the connection, hold the calls that it has not begun for the next, and fail the rest.
    HoldUnbegun(Incident),
    FailHeld(Incident),
    /// Keep this for `watch`, in case that no call reports it.
    KeepForWatch(Incident),
    /// The next call is to fail with this, unless it has been reported by then.
    LoseState(Incident),
    Reach(Milestone, Result<(), Incident>),
    /// Tell the user's observer.
    Report(EventKind),
}

/// What has happened to a worker. [`Spec::on_event`](crate::Spec::on_event) has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// Its constructor has returned, for the first time or after a restart.
    Started,
    /// It died, overran a limit, or failed to start.
    Crashed(Error),
    /// It has ended under the spec's [`Recycle`](crate::Recycle), and another takes its place.
    Recycled,
    /// Its restart policy allows no further start. A pool's worker is still tried now and then.
    GaveUp(Error),
    /// It has ended on request, or because its pool has shrunk.
    Stopped,
}

/// What a listener is told.
#[derive(Clone, Debug)]
pub(crate) enum Notice {
    /// The worker has crashed, and will be restarted.
    Restarting(Incident),
    /// It has crashed or has failed to come back, and stays dead.
    GaveUp(Incident),
}

/// A point in a worker's life that can be waited for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Milestone {
    /// A constructor has returned, or none will.
    Started,
    /// A life has ended. The outcome tells how its shutdown went.
    ShutDown,
    /// The same, for those who do not care how. It never fails.
    Gone,
    /// The worker has ended, and no restart follows unless one is asked for. It never fails.
    Over,
}

/// A transition's input and output.
pub(super) struct Transition {
    pub(super) now: Instant,
    pub(super) actions: Vec<Action>,
}

impl Transition {
    /// Fails all that waits for a life which will not come.
    pub(super) fn refuse_held(&mut self, cause: &Incident) {
        let started = Action::Reach(Milestone::Started, Err(cause.clone()));
        self.actions.extend([Action::FailHeld(cause.clone()), started]);
    }

    /// Tells everyone that the worker has ended for good, and gives the `cause` back.
    pub(super) fn end(&mut self, cause: Incident) -> Incident {
        self.refuse_held(&cause);
        self.actions.push(Action::Reach(Milestone::Over, Ok(())));
        cause
    }

    pub(super) fn reach_gone(&mut self, shutdown: Result<(), Incident>) {
        let gone = Action::Reach(Milestone::Gone, Ok(()));
        self.actions.extend([Action::Reach(Milestone::ShutDown, shutdown), gone]);
    }
}
