//! A new worker that begins as a fork of a running one.

use super::controller::Controller;
use super::handle::Handle;
use super::pending::Pending;
use super::target::Target;
use super::worker::{Proxy, Worker};
use crate::deadline::Deadline;
use crate::error::ErrorKind;
use crate::incident::Incident;
use crate::launch::{Fork, Forker, Forking};
use crate::service::{Core, Errand, Grant, Party, Request, Ticket};
use crate::sync::lock;
use crate::wire::{Frame, HandleRequest, Kind, Method, Packet, Terms};
use std::sync::{Arc, Mutex};
use std::task::Context;
use std::time::Duration;
use std::{fmt, future};

/// Gives a service its first life, from a request that its origin has been sent.
struct Branch(Mutex<Option<Ticket>>);

/// The request has no id of its own. That of its hook counts as read-only, and a fork changes no state.
static FORK: Method = Method { id: Method::AFTER_FORK, ..Method::named("fork") };

impl<W: Worker + ?Sized> Handle<W> {
    /// Gives a new worker that is as this one will be after the calls sent so far. From then on each goes its
    /// own way, so this branches a simulator that cannot save its state.
    ///
    /// The new worker is a fork of this one's process, and shares its memory until either writes to that. It
    /// has the same options, and outlives this one. A restart runs the constructor. It runs
    /// `#[worker(after_fork)]` first and no `Drop`, as the fork of a [`template`](crate::Spec::template) does.
    ///
    /// The request waits in the queue as a call does, and can fail as a blocking one does: in one of the
    /// worker's callbacks, or behind a stream that this thread reads. It fails with `Config` for
    /// what could not be a template, and also for a thread, an object, a worker with a Tokio runtime or a sandbox, and on
    /// any system but Linux. Of a pool, [pin](Self::pinned) a worker first.
    ///
    /// ```
    /// # #[procworker::worker] struct Game(Vec<u8>);
    /// # #[procworker::worker] impl Game {
    /// #     pub fn new() -> Self { Self(Vec::new()) }
    /// #     pub fn play(&mut self, turn: u8) -> Vec<u8> { self.0.push(turn); self.0.clone() }
    /// # }
    /// # if cfg!(any(not(target_os = "linux"), procworker_posix)) { return Ok(()) }
    /// let game = GameProxy::new().spawn()?;
    /// game.play(1)?;
    /// let branch = game.handle().fork().recv()?;
    /// assert_eq!(branch.play(2)?, [1, 2]);
    /// assert_eq!(game.play(3)?, [1, 3]);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn fork(&self) -> Pending<W::Proxy> {
        let forked = self.ask_owner_for_handle(&FORK, HandleRequest::Fork(self.limit));
        let forked = forked.unwrap_or_else(|| {
            let limit = self.limit;
            let (target, started) = fork(&self.target, limit);
            started.map(move |()| Self::new(target, limit))
        });
        forked.map(W::Proxy::from_handle)
    }
}

/// Gives the fork of `origin` at once, beside the wait for its start. Its request has this `limit`, if that
/// outranks the spec's.
pub(crate) fn fork(origin: &Target, limit: Option<Duration>) -> (Target, Pending<()>) {
    let core = origin.core();
    let options = origin.controller.options();
    let refusal = if origin.import().is_some() || origin.lodger().is_some() {
        Some("an object cannot be forked apart from its worker")
    } else if options.service.pool.is_some() && origin.grant().is_none() {
        Some("a pool has no one state to fork; fork a worker that is `pinned()`")
    } else if options.launch.sandbox.is_some() {
        Some("a worker in a sandbox cannot fork; use `template()`")
    } else if core.is_inherited() {
        Some("the worker belongs to the process that this one is a fork of")
    } else {
        None
    };
    if let Some(cause) = refusal {
        let failure = core.info.error(ErrorKind::Config, cause).into();
        return (
            origin.clone(),
            Pending::empty(Ticket::resolved(core.clone(), &FORK, Err(failure))),
        );
    }
    let args = core.lock().args();
    let request = request_fork(core, origin.grant(), limit.or(options.timeout));
    // The user waits on the branch's service, where the origin's checks for a deadlock would not see it.
    request.note_waiter(Party::this_thread());
    let mut options = options.for_fork();
    options.forker = Some(Arc::new(Branch(Mutex::new(Some(request)))));
    let (controller, started) = Controller::start(options, args);
    (Target::new(controller), started)
}

pub(super) fn request_fork(
    core: &Arc<Core>,
    pin: Option<&Grant>,
    limit: Option<Duration>,
) -> Ticket {
    let terms = Terms { limit, ..Terms::default() };
    let request = Request { terms, pin, ..Request::new(&FORK, Errand::Order(Kind::Fork)) };
    Ticket::submit(core.clone(), request, &mut Frame::default()).into_slow()
}

/// Awaits a `request` in a [`Job`](crate::helpers::Job), and lets out what its worker has printed before.
/// Nobody counts as told of a failure.
pub(super) async fn reply_to(mut request: Ticket) -> Result<Packet, Incident> {
    let mut reply = Packet::default();
    let take =
        |context: &mut Context<'_>| request.poll_by(|ticket| ticket.try_take(&mut reply), context);
    let outcome = future::poll_fn(take).await;
    request.flush_output(Deadline::Never);
    outcome.map(|()| reply)
}

impl Forker for Branch {
    fn next(self: Arc<Self>, _: &Arc<Packet>) -> Option<Forking> {
        let request = lock(&self.0).take()?;
        Some(Box::pin(async { Ok(Fork { reply: reply_to(request).await?, template: None }) }))
    }
}

impl fmt::Debug for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Branch")
    }
}
