//! The figures of a service, and of each of its lives.

use super::keeper::{Ending, LifeId, Role};
use super::life::Life;
use super::record::History;
use super::{EventKind, Grant, Service};
use crate::error::ErrorKind;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The load on a worker or a pool at one moment. [`Handle::stats`](crate::Handle::stats) gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// How many workers are starting or running. A standby does not count.
    pub workers: usize,
    /// How many of them have a call, or are pinned in a pool.
    pub busy: usize,
    /// How many calls wait for their turn.
    pub queued: usize,
    /// How many calls have run to their end, or to a crash.
    pub calls: u64,
    /// How many deaths, overruns and failed starts there have been.
    pub crashes: u64,
    /// How many calls have got `Busy` in place of their turn.
    pub refused: u64,
    /// How many calls have overrun their time limit. Each is one of the crashes too.
    pub timeouts: u64,
    /// How many workers have been [replaced as planned](EventKind::Recycled).
    pub recycled: u64,
}

/// One process or thread behind a proxy. [`Handle::workers`](crate::Handle::workers) has an example.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerStats {
    /// Its name, as its events have it.
    pub name: String,
    /// Its process. `None` in a thread, on another host, or while the process is being made.
    pub pid: Option<u32>,
    /// How many calls it has run to their end since it started.
    pub calls: u64,
    /// How many bytes it has in memory that no other process shares. `None` without a `pid`, or if
    /// the system does not tell.
    ///
    /// Unlike the figure of `memory_limit`, it includes the pages of files and shared buffers that no other
    /// process has touched. Under gVisor and Linux before 4.14 it is the resident pages that belong to no
    /// file. On macOS it is the physical footprint, and on FreeBSD `None`. On Windows it is the private
    /// working set, or before the update of September 2023 the committed private memory, and
    /// `Recycle::above_memory` goes by it there.
    pub private_memory: Option<u64>,
    /// For how long all its threads have run. `None` as for `private_memory`.
    pub cpu_time: Option<Duration>,
}

/// What a handle's getters give.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) pid: Option<u32>,
    pub(crate) is_alive: bool,
    pub(crate) restarts: u32,
    pub(crate) stats: Stats,
}

/// Which lives a question is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scope {
    All,
    /// The life of a pin. It is `None` once that life has ended.
    Pinned(Option<LifeId>),
}

impl Scope {
    /// A grant changes only under the service's lock, so that must be held.
    pub(super) fn of(pin: Option<&Grant>) -> Self {
        pin.map_or(Self::All, |pin| Self::Pinned(pin.living()))
    }
}

/// The running counts of events, and of the calls of lives that have ended.
#[derive(Debug, Default)]
pub(super) struct Tally(Stats);

impl Tally {
    pub(super) fn on_event(&mut self, kind: &EventKind) {
        self.0.crashes += u64::from(matches!(kind, EventKind::Crashed(_)));
        self.0.recycled += u64::from(matches!(kind, EventKind::Recycled));
    }

    /// Adds the calls of a life that has ended. `cut_off` is the history of the call that it was running, or
    /// was to begin next.
    pub(super) fn on_exit(&mut self, life: &Life, ending: &Ending, cut_off: Option<&mut History>) {
        self.0.calls += life.door.completed;
        let Some(history) = cut_off else { return };
        self.0.calls += u64::from(history.may_have_run);
        let is_timeout =
            matches!(ending, Ending::Crashed(crash) if crash.error.kind() == ErrorKind::Timeout);
        // A call that had not begun may go to the next life, and overrun there too.
        if is_timeout && !life.own.is_starting() && !history.has_overrun {
            history.has_overrun = true;
            self.0.timeouts += 1;
        }
    }
}

pub(super) fn status(service: &Service, scope: Scope) -> Status {
    let Service { calls, lives, keeper, tally, .. } = service;
    let mut stats =
        Stats { queued: calls.queued(lives), refused: calls.records.refused, ..tally.0 };
    stats.calls += lives.iter().map(|life| life.door.completed).sum::<u64>();
    for life in keeper.seated().filter_map(|id| lives.get(id)) {
        let load = life.load();
        stats.workers += 1;
        let has_call = load.is_busy && !life.own.is_starting();
        stats.busy += usize::from(has_call || life.door.is_reserved());
    }
    let mut workers = in_scope(service, scope).filter(|life| life.role == Role::Worker);
    let first = workers.next();
    let has_one_process = scope != Scope::All || !keeper.plan.numbers_lives();
    let pid = first.filter(|_| has_one_process).and_then(Life::last_pid);
    Status { pid, is_alive: first.is_some(), restarts: keeper.restarts(), stats }
}

/// Describes each life in `scope`, workers first. The figures that only the system has are left out.
pub(super) fn workers(service: &Service, scope: Scope) -> Vec<WorkerStats> {
    let mut lives = Vec::from_iter(in_scope(service, scope));
    lives.sort_by_key(|life| (life.role == Role::Standby, life.number));
    let describe = |life: &Life| WorkerStats {
        name: service.info.title_of(life.number, life.role),
        pid: life.last_pid(),
        calls: life.door.completed,
        private_memory: None,
        cpu_time: None,
    };
    lives.into_iter().map(describe).collect()
}

pub(super) fn in_scope(service: &Service, scope: Scope) -> impl Iterator<Item = &Life> {
    service
        .lives
        .iter()
        .filter(move |life| scope == Scope::All || scope == Scope::Pinned(Some(life.id)))
}
