//! A cluster as one of its members sees it.

use super::barrier::Arrival;
use super::json;
use super::layout::Layout;
use super::ledger::Ledger;
use crate::data::Sender;
use crate::error::Result;
use crate::wire::Message;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// What a cluster's function is given. `T` is what it reports and returns.
///
/// ```
/// use procworker::{Cluster, Member};
/// use std::net::{TcpListener, TcpStream};
///
/// let run = Cluster::new().role("peer", 2).spawn((), |member: Member<bool>, ()| {
///     let listener = TcpListener::bind(member.address()).unwrap();
///     member.barrier().unwrap();
///     let other = &member.addresses("peer")[1 - member.index()];
///     member.report(TcpStream::connect(other).is_ok()).unwrap();
///     listener.accept().is_ok()
/// })?;
/// assert_eq!(run.join()?.values.iter().filter(|it| it.value).count(), 4);
/// # Ok::<(), procworker::Error>(())
/// ```
pub struct Member<T> {
    layout: Arc<Layout>,
    place: usize,
    /// Its own, even when a fork uses it.
    pid: u32,
    restarts: u32,
    events: Sender<Event<T>>,
}

/// What a member tells the parent, with its place.
#[derive(Serialize, Deserialize)]
pub(super) enum Event<T> {
    Report(usize, T),
    Arrive(usize, Arrival),
}

impl<T> Member<T> {
    pub(super) fn of_this_process(events: Sender<Event<T>>, ledger: Ledger) -> Self {
        let (layout, place) = json::whereabouts().expect("the cluster has set the variable");
        let restarts = ledger.enter(place);
        Self { layout: layout.into(), place, pid: std::process::id(), restarts, events }
    }

    fn identity(&self) -> (&str, usize) {
        self.layout.members().nth(self.place).expect("the place is in the layout")
    }

    /// The name of its role.
    #[must_use]
    pub fn role(&self) -> &str {
        self.identity().0
    }

    /// Its position within its role, from 0.
    #[must_use]
    pub fn index(&self) -> usize {
        self.identity().1
    }

    /// How many times its function has run before, so that it can skip a barrier at the start.
    #[must_use]
    pub fn restarts(&self) -> u32 {
        self.restarts
    }

    /// Its own address, such as `127.0.0.1:40123`. It is the same after a restart.
    #[must_use]
    pub fn address(&self) -> &str {
        &self.addresses(self.role())[self.index()]
    }

    /// The addresses of a role's members, by index. A role that the cluster lacks has none.
    #[must_use]
    pub fn addresses(&self, role: &str) -> &[String] {
        self.layout.addresses(role)
    }
}

impl<T: Message> Member<T> {
    /// Waits until every member is waiting here. It can be used any number of times.
    ///
    /// A member that is being restarted is waited for, and its next call of this counts.
    ///
    /// # Errors
    /// `Stopped`, naming the member, if one has returned or was killed and so cannot come.
    pub fn barrier(&self) -> Result<()> {
        Arrival::wait(self.pid, |arrival| self.events.send(Event::Arrive(self.place, arrival)))
    }

    /// Adds `value` to the run's [`Report`](crate::Report), even if this member never returns.
    ///
    /// # Errors
    /// `Codec` or `TooLarge` if it cannot be encoded.
    pub fn report(&self, value: T) -> Result<()> {
        self.events.send(Event::Report(self.place, value))
    }
}

impl<T> Clone for Member<T> {
    fn clone(&self) -> Self {
        Self { layout: self.layout.clone(), events: self.events.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Member<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("role", &self.role()).field("index", &self.index()).finish()
    }
}
