//! The options that make a worker's state, and its service, outlast a crash.

use super::spec::Spec;
use std::time::Duration;

impl<W: ?Sized> Spec<W> {
    /// Saves the worker's state no more often than this, in place of after each call.
    ///
    /// A type saves its state if it has a method marked `#[worker(save)]` and one marked
    /// `#[worker(restore)]`. This process keeps the latest state in memory, and a restart under a
    /// policy or a recycling puts it back. By default the state travels with every reply, so that a
    /// crash costs only the call that was running.
    ///
    /// With an interval, a call saves only if that much time has passed since the last save, and a
    /// worker that has gone idle saves about that long after a change. A crash with changes unsaved
    /// has [`state_lost`](crate::Error::state_lost), and the worker comes back as it was last saved.
    ///
    /// The state is also saved after the constructor, and after a call that returns an error. A stream is
    /// saved when it ends, and is undone whole if it crashes. What another thread of the worker changes
    /// counts from the next save. This process keeps a copy of each call's arguments until it is answered.
    ///
    /// A call's time limit includes its save, and a save that crashes is a crash of that call. A save that
    /// no call waits for has the spec's `timeout`, or else its `start_timeout`. If it fails, `watch` tells
    /// of that, and it is tried again after the next call. `restore` runs under the `start_timeout`.
    ///
    /// A panic is undone only if the state is saved after each call. That replaces the process and ends its
    /// pins, and the struct that panicked runs no `Drop`, except on a thread. Under `Restart::or_panic` it
    /// is a crash instead.
    ///
    /// A spawn fails with `Config` if the type saves no state.
    ///
    /// ```
    /// use procworker::{Restart, worker};
    /// use std::time::Duration;
    ///
    /// #[worker]
    /// struct Sim(u64);
    ///
    /// #[worker]
    /// impl Sim {
    ///     pub fn new() -> Self { Self(0) }
    ///     pub fn step(&mut self) -> u64 { self.0 += 1; self.0 }
    ///     pub fn crash(&mut self) { std::process::exit(1) }
    ///
    ///     #[worker(save)]
    ///     fn save(&self) -> u64 { self.0 }
    ///     #[worker(restore)]
    ///     fn restore(&mut self, steps: u64) { self.0 = steps }
    /// }
    ///
    /// let spec = SimProxy::new().restart(Restart::on_crash());
    /// let always = spec.spawn()?;
    /// let hourly = spec.save_every(Duration::from_secs(3600)).spawn()?;
    /// assert_eq!((always.step()?, hourly.step()?), (1, 1));
    /// assert!(!always.crash().unwrap_err().state_lost());
    /// assert!(hourly.crash().unwrap_err().state_lost());
    /// assert_eq!((always.step()?, hourly.step()?), (2, 1));
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn save_every(self, interval: Duration) -> Self {
        self.with(|options| options.service.save_every = Some(interval))
    }

    /// Keeps a second worker built and ready, to take over at a restart with no pause.
    ///
    /// It needs a [`restart`](Self::restart) policy or a [`pool`](Self::pool). A planned replacement
    /// waits until it is ready. The standby is built in the background once the
    /// worker runs, and so is the next after each takeover. **Its constructor runs while the first
    /// worker lives**, so it must not need what that one holds, such as a port or a lock file. One
    /// that is not needed any more is killed, and its `Drop` does not run, on a
    /// [thread](Self::in_thread) either.
    ///
    /// A standby that dies or cannot start fails no call. [`watch`](crate::Handle::watch) and the
    /// [observer](Self::on_event) tell of it, and it is tried again within the policy's limit.
    /// Past that limit the worker goes without one, until its next restart or planned replacement.
    ///
    /// `spawn` does not wait for the standby. Its events have a name such as `Account standby`. A pool has
    /// one for all its workers, whose number, as in `Parser-2 standby`, stays when it takes over.
    ///
    /// ```
    /// use procworker::{Restart, worker};
    ///
    /// #[worker]
    /// struct Model;
    ///
    /// #[worker]
    /// impl Model {
    ///     pub fn load() -> Self { Self }
    ///     pub fn predict(&self, x: u32) -> u32 { if x == 0 { std::process::exit(1) } else { 60 / x } }
    /// }
    ///
    /// let model = ModelProxy::load().restart(Restart::on_crash()).standby().spawn()?;
    /// assert!(model.predict(0).is_err());
    /// assert_eq!(model.predict(2)?, 30);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn standby(self) -> Self {
        self.with(|options| options.service.has_standby = true)
    }
}
