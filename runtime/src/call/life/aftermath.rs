//! What follows a worker's exit: who is told what, and whether it comes back.

use super::ending::{Ending, Rung};
use super::{Life, State, Then};
use crate::call::queue::{Call, Role};
use crate::call::restart::Restart;
use crate::call::slots::Occasion;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind};
use crate::launch::Exit;
use crate::wire::{Fault, Frame, Packet};
use std::mem;
use std::time::{Duration, Instant};

/// An exit that has been judged, and that no caller has been told of yet. The worker's group
/// learns of it in between, so whoever hears of the crash finds the group restarting already.
#[derive(Debug)]
pub(in crate::call) struct Burial {
    /// `None` if the worker ended as it was asked to.
    crash: Option<Error>,
    /// Whether it had not got past its constructor, or not even been launched.
    starting: bool,
    taken: Option<u32>,
    /// The pause before a restart, if the policy grants one.
    pause: Option<Duration>,
    /// What the rest of the group is to do.
    contagion: Option<Then>,
}

/// What a crash does to the rest of a group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Spread {
    None,
    Restart,
    Stop,
}

/// The way back from one crash, over as many failed starts as the policy allows.
#[derive(Debug)]
pub(super) struct Recovery {
    crash: Error,
    /// The first start that failed, and how many have.
    failed: Option<(Error, u32)>,
}

impl Burial {
    pub(in crate::call) fn contagion(&self) -> Option<(&Error, Then)> {
        self.crash.as_ref().zip(self.contagion)
    }
}

impl State {
    pub(super) fn on_exit(&mut self, Exit { fault, taken }: Exit) -> Burial {
        if let Some(link) = self.link.take() {
            // A thread that sleeps on this bell would never hear the next worker's.
            link.bell().interrupt();
        }
        let first = self.queue.first().copied();
        let starting = self.is_constructing();
        let running = first.filter(|_| starting || self.queue.first_may_have_run(taken));
        let crash = self.ending().crash_behind(fault).map(|crash| match running {
            Some(call) => crash.with_method(call.method.name).with_may_have_run(true),
            None => crash.with_may_have_run(false),
        });
        self.judge(crash, starting, taken)
    }

    pub(super) fn judge(
        &mut self,
        crash: Option<Error>,
        starting: bool,
        taken: Option<u32>,
    ) -> Burial {
        let ending = self.ending();
        ending.due = Deadline::Never;
        let requested = ending.request.is_some();
        let mut burial = Burial { crash: None, starting, taken, pause: None, contagion: None };
        let Some(crash) = crash.map(|crash| self.named(crash)) else { return burial };
        burial.crash = Some(if self.is_unborn() { crash } else { crash.with_state_lost() });
        // A start that somebody asked for is theirs to try again.
        if !requested && (!starting || self.recovery.is_some()) {
            burial.pause = self.grant_restart(starting);
            burial.contagion = match (self.spread, burial.pause) {
                (Spread::None, _) => None,
                (_, None) => Some(Then::Stop),
                (_, Some(_)) => (!starting).then_some(Then::Restart),
            };
        }
        burial
    }

    fn grant_restart(&mut self, failed_start: bool) -> Option<Duration> {
        let own = Some(self.options.restart).filter(|policy| policy.on_crash);
        let policy = match self.spread {
            Spread::Stop => return None,
            Spread::None if self.pools == 0 => own?,
            Spread::None if !failed_start => return Some(Duration::ZERO),
            Spread::None | Spread::Restart => own.unwrap_or(Restart::on_crash()),
        };
        // Starts that fail slowly would age out of the window, and go on for ever.
        let failed_before =
            self.recovery.as_ref().and_then(|it| it.failed.as_ref()).map_or(0, |it| it.1);
        if failed_start && failed_before + 1 >= policy.count {
            return None;
        }
        self.budget.spend(policy, Instant::now())
    }

    /// Tells everyone who waits on the worker that has ended, and moves on to what follows.
    pub(in crate::call) fn bury(&mut self, burial: Burial) {
        let Burial { crash, starting, taken, pause, .. } = burial;
        let Life::Ending(mut ending) = mem::replace(&mut self.life, Life::Resting(Deadline::Never))
        else {
            unreachable!("only the monitor leaves `Ending`")
        };
        let request = ending.request.take();
        let cause = crash.as_ref().or(request.as_ref().map(|request| &request.cause));
        let cause = cause.expect("an exit is a crash unless it was requested").clone();
        let rerun = self.fail_queue(&cause, taken, pause.is_some() && request.is_none());
        self.answer_stack(&Err(cause.clone()));

        let forced =
            request.as_ref().and_then(|request| request.grace).filter(|_| !ending.is_graceful());
        let shutdown = match (&crash, forced) {
            (Some(crash), _) => Err(crash.clone()),
            (None, Some(grace)) => {
                let cause = format!("it had not shut down after {grace:?}, and was forced to");
                Err(self.error(ErrorKind::Timeout, cause).with_state_lost())
            }
            (None, None) => ending.farewell.take().unwrap_or(Ok(Packet::default())),
        };
        if ending.next.is_none() {
            self.slots.announce(Occasion::ShutDown, &shutdown);
            self.slots.announce(Occasion::Gone, &Ok(Packet::default()));
        }

        if let Some(crash) = &crash {
            match &mut self.recovery {
                Some(recovery) if starting => recovery.count(crash),
                _ if rerun => {}
                _ => self.slots.keep_for_watch(crash.clone()),
            }
        }
        if let Some(shutdown) = ending.next {
            self.start();
            return self.end_now(shutdown);
        }
        match (request, pause) {
            (Some(request), _) if request.then == Then::Stop => self.stay_stopped(request.cause),
            // The monitor starts it, so that the group learns of a failure to launch.
            (Some(_), _) if self.recovery.is_some() => self.life = Life::Resting(Deadline::now()),
            (Some(_), _) => self.start(),
            (None, Some(pause)) => {
                if !starting {
                    self.note_loss(&cause);
                    self.recovery = Some(Recovery::new(cause));
                }
                self.life = Life::Resting(Deadline::after(pause));
            }
            (None, None) => {
                let cause = match self.recovery.take() {
                    Some(recovery) => recovery.give_up(),
                    None if !starting
                        && self.options.restart.on_crash
                        && self.spread != Spread::Stop =>
                    {
                        let why = format!(
                            "it is past its restart limit; the last crash: {}",
                            cause.cause()
                        );
                        cause.with_cause(why)
                    }
                    None => cause,
                };
                self.refuse_held(&cause);
                self.come_to_rest(Life::Dead(cause));
            }
        }
    }

    /// Fails the calls that the worker left unanswered. True if a task's is to run again instead.
    fn fail_queue(&mut self, cause: &Error, taken: Option<u32>, restarting: bool) -> bool {
        let mut rerun = false;
        for (index, (call, may_have_run)) in self.queue.drain(taken).enumerate() {
            match call.role {
                Role::Job { key, has_run } if restarting => {
                    let role = Role::Job { key, has_run: has_run || may_have_run };
                    self.queue.hold(
                        Call { role, ..call },
                        Frame::call(call.method.id, Packet::default()),
                    );
                    rerun = true;
                }
                _ => self.fail(call, cause, may_have_run, index == 0 && cause.method().is_some()),
            }
        }
        rerun
    }

    /// The next call is to fail with `loss`, or with an earlier one that nobody has heard of.
    pub(super) fn note_loss(&mut self, loss: &Error) {
        if self.lost.as_ref().is_none_or(Error::is_heard) {
            self.lost = Some(loss.clone());
        }
    }
}

impl Ending {
    /// The crash that an exit stands for, unless it is the end that was asked for.
    fn crash_behind(&mut self, fault: Fault) -> Option<Error> {
        let clean = fault.signal.is_none() && fault.exit_code.is_none_or(|code| code == 0);
        let asked = self.request.is_some()
            && (self.rung > Rung::Grace || (self.farewell.is_some() && clean));
        match (self.crash.take(), fault.stack.clone()) {
            (Some(crash), Some(stack)) if crash.kind() == ErrorKind::Timeout => {
                Some(crash.with_backtrace(|| stack.render()))
            }
            (Some(crash), _) => Some(crash),
            (None, _) => (!asked).then(|| fault.into()),
        }
    }
}

impl Recovery {
    pub(super) fn new(crash: Error) -> Self {
        Self { crash, failed: None }
    }

    fn count(&mut self, failure: &Error) {
        self.failed.get_or_insert_with(|| (failure.clone(), 0)).1 += 1;
    }

    /// The first crash, with why no restart mended it.
    fn give_up(self) -> Error {
        let Some((failure, count)) = self.failed else { return self.crash };
        let (crash, first) = (self.crash.cause(), failure.cause());
        let cause = match count {
            1 => format!("{crash}; then its restart failed with: {first}"),
            _ => format!("{crash}; then {count} restarts failed, the first with: {first}"),
        };
        // A worker that only followed its group has had no crash of its own but this one.
        if self.crash.kind() == ErrorKind::Stopped { failure } else { self.crash }.with_cause(cause)
    }
}
