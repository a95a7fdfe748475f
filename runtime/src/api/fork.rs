//! Workers that begin as forks: of a template, or of a running worker.

use super::handle::Handle;
use super::pending::Pending;
use super::spec::Spec;
use super::worker::{Proxy, Worker};
use crate::controller::{FORK, Owner};
use crate::serve::Lineage;
use crate::wire::HandleRequest;

impl<W: ?Sized> Spec<W> {
    /// Runs the constructor once, in a *template* process, and makes every life a fork of that.
    ///
    /// A restart or a recycling then takes no longer than a fork, and all the workers of a pool share the
    /// template's memory until they write to it. With [`after_calls(1)`](crate::Recycle::after_calls), each
    /// call gets a process that has seen no other. A template that dies is built again, and so it is by
    /// [`restart`](crate::Handle::restart) and [`reload`](crate::Handle::reload).
    ///
    /// A method with `#[worker(after_fork)]` runs first in each fork. The struct's `Drop` runs in the template
    /// and not in the forks, unless that method also has `owns_resources`.
    ///
    /// A fork shares nothing by accident. So the spawn fails with `Config` if the constructor leaves a second
    /// thread, a Tokio task, a proxy, a channel's end, a socket, a pipe, or a file that is open for writing and
    /// not just for appending. A file that is open for reading gets its own position in each fork.
    ///
    /// `after_fork` runs before a saved state is restored. A fork runs no `atexit` handlers, and does not
    /// drop the objects that it has inherited. The template's `Drop` runs after its forks have ended, and
    /// before a shutdown returns. Its own death reaches the observer as a crash of `Model template`. Under
    /// `runtime = "tokio"` its runtime ends after the constructor, and each fork builds its own. Linux
    /// without `pidfd_open` counts as a system that cannot fork.
    ///
    /// Only Linux can fork safely. On other systems each life runs the constructor, and then `after_fork`.
    ///
    /// ```
    /// use procworker::{Recycle, worker};
    ///
    /// #[worker]
    /// struct Model { weights: Vec<u32>, seen: u32 }
    ///
    /// #[worker]
    /// impl Model {
    ///     pub fn load() -> Self { Self { weights: (0..1000).collect(), seen: 0 } }
    ///     pub fn score(&mut self, input: usize) -> (u32, u32) { self.seen += 1; (self.weights[input], self.seen) }
    /// }
    ///
    /// let pool = ModelProxy::load().template().pool(2).recycle(Recycle::new().after_calls(1)).spawn()?;
    /// for input in 0..5 {
    ///     assert_eq!(pool.score(input)?, (input as u32, 1));
    /// }
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn template(self) -> Self {
        self.with(|options| options.launch.settings.lineage = Lineage::FromTemplate)
    }
}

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
    /// To become the new worker's parent, this process is a subreaper for a moment. If another of its
    /// descendants is orphaned just then, that becomes its child too, and a zombie when it ends.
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
        let limit = self.limit;
        let forked = if self.controller().is_borrowed {
            self.ask_for_loan(&FORK, &HandleRequest::Fork(limit))
        } else {
            let (target, started) = Owner(&self.target).fork(limit);
            Pending::empty(started).map(move |()| Self::new(target, limit))
        };
        forked.map(W::Proxy::from_handle)
    }
}
