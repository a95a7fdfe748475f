//! A cluster as one of its members sees it.

use super::barrier::Arrival;
use super::json;
use super::status::StatusTable;
use super::topology::Topology;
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
/// assert_eq!(run.join()?.values.iter().filter(|given| given.value).count(), 4);
/// # Ok::<(), procworker::Error>(())
/// ```
pub struct Member<T> {
    topology: Arc<Topology>,
    rank: usize,
    /// The pid of the member's process, even when a fork of that process uses this value.
    pid: u32,
    restarts: u32,
    messages: Sender<MemberMessage<T>>,
}

/// What a member sends to the director. The number is the member's rank.
#[derive(Serialize, Deserialize)]
pub(super) enum MemberMessage<T> {
    Report(usize, T),
    Arrive(usize, Arrival),
}

impl<T> Member<T> {
    pub(super) fn of_this_process(messages: Sender<MemberMessage<T>>, status: StatusTable) -> Self {
        let (topology, rank) = json::from_env().expect("the cluster has set the variable");
        let restarts = status.register(rank);
        Self { topology: topology.into(), rank, pid: std::process::id(), restarts, messages }
    }

    fn identity(&self) -> (&str, usize) {
        self.topology.members().nth(self.rank).expect("the rank is in the topology")
    }

    /// The name of this member's role.
    #[must_use]
    pub fn role(&self) -> &str {
        self.identity().0
    }

    /// This member's position within its role, from 0.
    #[must_use]
    pub fn index(&self) -> usize {
        self.identity().1
    }

    /// How many times this member's function has run before, so that it can skip a barrier at the
    /// start.
    #[must_use]
    pub fn restarts(&self) -> u32 {
        self.restarts
    }

    /// This member's address, such as `127.0.0.1:40123`. It is the same after a restart.
    #[must_use]
    pub fn address(&self) -> &str {
        &self.addresses(self.role())[self.index()]
    }

    /// The addresses of a role's members, by index. A role that the cluster lacks has none.
    #[must_use]
    pub fn addresses(&self, role: &str) -> &[String] {
        self.topology.addresses(role)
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
        Arrival::wait(self.pid, |arrival| {
            self.messages.send(MemberMessage::Arrive(self.rank, arrival))
        })
    }

    /// Adds `value` to the run's [`Report`](crate::Report), even if this member never returns.
    ///
    /// # Errors
    /// `Codec` or `TooLarge` if it cannot be encoded.
    pub fn report(&self, value: T) -> Result<()> {
        self.messages.send(MemberMessage::Report(self.rank, value))
    }
}

impl<T> Clone for Member<T> {
    fn clone(&self) -> Self {
        Self { topology: self.topology.clone(), messages: self.messages.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Member<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("role", &self.role()).field("index", &self.index()).finish()
    }
}
