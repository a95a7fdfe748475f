//! Keeps a second worker built, whose connection a lone worker takes over when it is restarted.
//!
//! The standby is a member with a lifecycle of its own. Its link fires the first member's watch, since
//! it will be that member's link one day, so the monitor always checks the two together.

use super::{Awaited, State};
use crate::call::member::Member;
use crate::connection::{Connection, Outcome};
use crate::error::Error;
use crate::launch::LazyLink;
use crate::lifecycle::{Action, EventKind, Lifecycle, LifecycleEvent, Milestone, Policy};
use std::mem;

/// The standby's index among the members, once there has been one.
const STANDBY: usize = 1;

#[derive(Default)]
pub(super) struct Standby {
    /// Whether one is to be built, as soon as the one before is gone.
    is_wanted: bool,
    /// The end of the worker, which is told only once the standby is gone too.
    untold: Vec<(Milestone, Outcome)>,
}

impl Standby {
    /// Each life of the worker gives its standby a new chance.
    pub(super) fn want(&mut self) {
        self.is_wanted = true;
    }

    /// True if [`State::settle_standby`] has nothing to do beside this `worker`, which runs or is over.
    #[inline]
    pub(super) fn is_settled(&self, worker: &Lifecycle) -> bool {
        !self.is_wanted && worker.is_running()
    }
}

impl State {
    #[inline]
    pub(super) fn is_standby(&self, index: usize) -> bool {
        self.standby.is_some() && index == STANDBY
    }

    fn standby_lifecycle(&self) -> Option<&Lifecycle> {
        self.standby.as_ref().and(self.members.get(STANDBY)).map(|member| &member.lifecycle)
    }

    /// Builds a standby, has it take over or stops it, as the worker's state calls for. True if that
    /// has changed the worker.
    pub(super) fn settle_standby(&mut self) -> bool {
        if self.standby.is_none() {
            return false;
        }
        let (worker, standby) = (&self.members[0].lifecycle, self.standby_lifecycle());
        let is_absent = standby.is_none_or(Lifecycle::is_over);
        if worker.why_over().is_some() {
            self.kill_standby();
        } else if worker.is_in_backoff() && standby.is_some_and(Lifecycle::is_running) {
            self.step(0, LifecycleEvent::SkipBackoff);
            return true;
        } else if worker.is_running() && !self.is_standby_ending() {
            let was_wanted = self.standby.as_mut().is_some_and(|it| mem::take(&mut it.is_wanted));
            if was_wanted && is_absent {
                self.build_standby();
            }
        }
        false
    }

    fn is_standby_ending(&self) -> bool {
        self.standby_lifecycle().is_some_and(|it| it.why_over().is_some() && !it.is_over())
    }

    /// The monitor's round for the standby, if there is one. No listener hears of its crashes.
    pub(super) fn check_standby(&mut self) {
        if self.standby_lifecycle().is_some() {
            self.check_member(STANDBY);
            if self.members[STANDBY].notice.take().is_some() {
                self.step(STANDBY, LifecycleEvent::Notified);
            }
        }
    }

    fn build_standby(&mut self) {
        let name = format!("{} standby", self.members[0].name).into();
        let restart = self.info.options.policy.restart;
        let policy = Policy { restart, retries_first_start: true, ..Policy::default() };
        self.members.truncate(STANDBY);
        self.members.push(Member::new(name, policy, None, (self.info.watched)(STANDBY)));
        self.connect_standby();
    }

    pub(super) fn connect_standby(&mut self) {
        let connection =
            self.members[0].connect(&self.info.options, self.args.clone(), LazyLink::offload);
        self.members[STANDBY].connection = Some(connection);
    }

    /// The standby's connection, if it has started or is on its way there.
    pub(super) fn take_standby(&mut self) -> Option<Connection> {
        self.standby_lifecycle().filter(|it| it.is_running() || it.is_starting())?;
        self.step(STANDBY, LifecycleEvent::HandedOver(self.stopped("it has taken over")));
        self.members[STANDBY].connection.take()
    }

    /// Its `Drop` must not run: that could overwrite what the worker's writes, from a fresh state.
    pub(super) fn kill_standby(&mut self) {
        self.standby.iter_mut().for_each(|standby| standby.is_wanted = false);
        if self.standby_lifecycle().is_some_and(|it| it.why_over().is_none()) {
            self.end(
                STANDBY,
                LifecycleEvent::Stop,
                self.stopped("it is not needed any more"),
                None,
            );
        }
    }

    /// Keeps the worker's `milestone` to be told later, if its standby is still on its way out. True if so.
    pub(super) fn defer_until_standby_is_gone(
        &mut self,
        milestone: Milestone,
        outcome: &Outcome,
    ) -> bool {
        let is_ending = self.is_standby_ending();
        let is_awaited = self.awaited.iter().any(|it| it.0 == Awaited::Milestone(milestone));
        let standby = self.standby.as_mut().filter(|_| is_ending && is_awaited);
        standby.map(|it| it.untold.push((milestone, outcome.clone()))).is_some()
    }

    /// Carries out an action of the standby's lifecycle that does not act on its connection.
    pub(super) fn perform_for_standby(&mut self, action: Action) {
        let name = self.members[STANDBY].name.clone();
        let own = |error: Error| error.with_worker(name).with_state_kept();
        match action {
            Action::KeepForWatch(crash) => self.keep_for_watch(Some(crash.reworded(own))),
            Action::Report(EventKind::Started) => self.report(STANDBY, EventKind::Started),
            Action::Report(EventKind::Stopped) => self.report(STANDBY, EventKind::Stopped),
            Action::Report(EventKind::Crashed(error)) => {
                self.report(STANDBY, EventKind::Crashed(own(error)))
            }
            Action::Report(EventKind::GaveUp(error)) => {
                let cause =
                    format!("{}; there is no standby until the next restart", error.cause());
                let error = own(error).with_cause(cause);
                self.keep_for_watch(Some(error.clone().into()));
                self.report(STANDBY, EventKind::GaveUp(error));
            }
            Action::Reach(Milestone::Gone, _) => {
                let untold =
                    self.standby.as_mut().map_or(Vec::new(), |it| mem::take(&mut it.untold));
                untold
                    .iter()
                    .for_each(|(it, outcome)| self.announce(Awaited::Milestone(*it), outcome));
            }
            _ => {}
        }
    }
}
