//! The thread that supervises a run to its end, whether or not the user is waiting for it.
//!
//! It sleeps until a member ends or sends a message, the `Run` makes a request, or a limit passes.

use super::barrier::Barrier;
use super::member::MemberMessage;
use super::status::StatusTable;
use crate::api::Pending;
use crate::controller::{Owner, recv_value};
use crate::data::{AUDIT, Receiver};
use crate::deadline::{Deadline, SuspensionDetector, Timer};
use crate::error::{Error, ErrorKind, Result};
use crate::service::Reading;
use crate::sys::Stack;
use crate::sys::{EXIT_LAG, is_exiting};
use crate::task::Task;
use crate::wire::Message;
use std::mem;
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, mpsc};
use std::task::Wake;
use std::time::{Duration, Instant};

pub(super) struct Director<T> {
    members: Vec<MemberState<T>>,
    barrier: Barrier,
    messages: Receiver<MemberMessage<T>>,
    status: StatusTable,
    /// The ranks of the `until_exit_of` role. The run ends when they have all returned.
    leaders: Option<Range<usize>>,
    /// Runs out at the `timeout` or the `max_run_time`, whichever is earlier.
    limit: Timer,
    /// The `timeout`, if that is the earlier one. Reaching `limit` is then a failure.
    timeout: Option<Duration>,
    suspensions: SuspensionDetector,
    /// Whether the last step has read messages.
    has_read: bool,
    /// How many steps in a row have read messages and then run late.
    late_reads: usize,
    /// True once the user has called `join`, after which no member can be restarted by hand.
    joining: bool,
    inbox: mpsc::Receiver<DirectorMessage>,
    channel_waker: Arc<PollWaker>,
}

/// What ends a run early, other than a member's failure.
pub(super) struct EndConditions {
    pub(super) leaders: Option<Range<usize>>,
    pub(super) timeout: Option<Duration>,
    pub(super) max_run_time: Option<Duration>,
}

/// What wakes the director.
pub(super) enum DirectorMessage {
    /// Check the member of this rank for an outcome or, with `None`, the channel for messages.
    Poll(Option<usize>),
    /// Restart the member of this rank, and send back a `Pending` for the start of its process.
    Restart(usize, mpsc::Sender<Pending<()>>),
    Join,
    Abandon,
}

struct MemberState<T> {
    task: Task<T>,
    /// `None` while it runs, or is being restarted.
    end: Option<MemberEnd>,
    values: Vec<T>,
    /// The return value. It is kept apart to follow the reports that are still in the channel.
    returned: Option<T>,
}

#[derive(Clone, Copy, PartialEq)]
enum MemberEnd {
    Returned,
    Killed,
    Failed,
}

/// Sends a [`DirectorMessage::Poll`] when a task's ticket or the channel wakes it.
struct PollWaker(mpsc::Sender<DirectorMessage>, Option<usize>);

/// For how long messages are read between two checks of the time limit. A much longer time would be
/// taken for a suspension, and so would not count against the limit.
const READING_TIME: Duration = Duration::from_millis(10);
/// How long to hold back a failure while a member that began to fail earlier has no outcome yet.
/// The wait runs out only if that member has caught its panic, or is being restarted.
const ROOT_CAUSE_WAIT: Duration = Duration::from_secs(2);

impl<T: Message> Director<T> {
    /// Returns the director and the sender through which the `Run` makes its requests.
    pub(super) fn new(
        tasks: Vec<Task<T>>,
        mut messages: Receiver<MemberMessage<T>>,
        status: StatusTable,
        EndConditions { leaders, timeout, max_run_time }: EndConditions,
    ) -> Result<(Self, mpsc::Sender<DirectorMessage>)> {
        let (sender, inbox) = mpsc::channel();
        let channel_waker = Arc::new(PollWaker(sender.clone(), None));
        messages.inbox()?;
        let timeout = timeout.filter(|timeout| max_run_time.is_none_or(|time| *timeout < time));
        let now = Instant::now();
        let limit = timeout.or(max_run_time).map_or(Timer::NEVER, |limit| Timer::new(now, limit));
        let barrier = Barrier::new(tasks.len());
        let member = |task| MemberState { task, end: None, values: Vec::new(), returned: None };
        let members = tasks.into_iter().map(member).collect();
        let director = Self {
            members,
            barrier,
            messages,
            status,
            leaders,
            limit,
            timeout,
            suspensions: SuspensionDetector::new(now),
            has_read: false,
            late_reads: 0,
            joining: false,
            inbox,
            channel_waker,
        };
        director.channel_waker.wake_by_ref();
        for rank in 0..director.members.len() {
            director.wake_on_outcome(rank);
        }
        Ok((director, sender))
    }

    /// Supervises the run, and returns each member's values once all members are gone.
    pub(super) fn run(mut self) -> Result<Vec<Vec<T>>> {
        let result = loop {
            match self.step() {
                Ok(ControlFlow::Continue(())) => {}
                result => break result.map(drop),
            }
        };
        for task in self.running() {
            task.handle.begin_kill().detach();
        }
        // Members that ended by themselves may still be exiting, with a last line to print.
        for member in &self.members {
            member.task.wait(Duration::MAX);
        }
        result?;
        for rank in 0..self.members.len() {
            // A value that came before the kill counts. A failure that the kills caused does not.
            let _ = self.take_outcome(rank);
        }
        while self.read_messages()? {}
        let values =
            |member: MemberState<T>| member.values.into_iter().chain(member.returned).collect();
        Ok(self.members.drain(..).map(values).collect())
    }

    /// Waits for one message or for the time limit, and acts on it.
    fn step(&mut self) -> Result<ControlFlow<()>> {
        let now = Instant::now();
        let is_running = self.running().next().is_some();
        self.excuse_suspension(now, is_running);
        if is_running && self.limit.expired(now).is_some() {
            return self.on_limit();
        }
        let due = if is_running {
            SuspensionDetector::tick(now, self.limit.due())
        } else {
            Deadline::Never
        };
        match self.inbox.recv_timeout(due.left().unwrap_or(AUDIT).min(AUDIT)) {
            Ok(DirectorMessage::Poll(Some(rank))) => self.check_member(rank)?,
            Ok(DirectorMessage::Poll(None)) | Err(_) => {
                self.has_read = true;
                if self.read_messages()? {
                    self.channel_waker.wake_by_ref();
                }
            }
            Ok(DirectorMessage::Restart(rank, reply)) => {
                let started = self.restart(rank)?;
                let _ = reply.send(started);
            }
            Ok(DirectorMessage::Join) => self.joining = true,
            Ok(DirectorMessage::Abandon) => return Ok(ControlFlow::Break(())),
        }
        if self.is_finished() {
            return self.finish();
        }
        if let Some(ended) = self.members.iter().find(|member| member.end.is_some()) {
            let how =
                if ended.end == Some(MemberEnd::Killed) { "was killed" } else { "has returned" };
            self.barrier.reject_all(&format!("{} {how}", ended.task.handle.name()));
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Gives the limit back the time for which this process was suspended since the last step.
    fn excuse_suspension(&mut self, now: Instant, is_running: bool) {
        let expected = if is_running {
            SuspensionDetector::tick(self.suspensions.seen(), self.limit.due())
        } else {
            Deadline::Never
        };
        let lost = self.suspensions.look(now, expected);
        let is_late_read = mem::take(&mut self.has_read) && !lost.is_zero();
        self.late_reads = if is_late_read { self.late_reads + 1 } else { 0 };
        // One late read may be a suspension. Several in a row are the work of a slow `Deserialize`.
        if self.late_reads <= 1 {
            self.limit.postpone(lost, now);
        }
    }

    /// True if the run is over. Until the user joins, a member that was killed may yet be
    /// restarted, and so may one that has returned, unless it is a leader.
    fn is_finished(&self) -> bool {
        let awaited = &self.members[self.leaders.clone().unwrap_or(0..self.members.len())];
        let has_leaders = self.leaders.is_some();
        awaited.iter().all(|member| match member.end {
            Some(MemberEnd::Returned) => self.joining || has_leaders,
            Some(_) => self.joining,
            None => false,
        })
    }

    fn running(&self) -> impl Iterator<Item = &Task<T>> {
        self.members.iter().filter(|member| member.end.is_none()).map(|member| &member.task)
    }

    fn wake_on_outcome(&self, rank: usize) {
        let waker = Arc::new(PollWaker(self.channel_waker.0.clone(), Some(rank))).into();
        self.members[rank].task.outcome.ticket.sleeper().set_waker(waker, Reading::ByMonitor);
    }

    /// Takes a member's outcome. If it failed, returns the error of the member that failed first.
    fn check_member(&mut self, rank: usize) -> Result<()> {
        let Err(error) = self.take_outcome(rank) else { return Ok(()) };
        self.let_exits_show();
        // A crash records no time, and so sorts first. It seldom has another cause.
        let mut first_error = error;
        let mut first_began = self.status.failing_since(rank);
        let due = Deadline::after(ROOT_CAUSE_WAIT);
        for other in 0..self.members.len() {
            // The time is compared again after the wait, in which the member may have begun to fail anew.
            if self.status.failing_since(other) < first_began
                && self.is_failing(other)
                && self.members[other].task.outcome.ticket.wait(due)
                && let Err(error) = self.take_outcome(other)
                && self.status.failing_since(other) < first_began
            {
                first_error = error;
                first_began = self.status.failing_since(other);
            }
        }
        Err(first_error)
    }

    /// Takes every outcome that has come, and fails as [`Self::check_member`] does.
    fn check_all_members(&mut self) -> Result<()> {
        for rank in 0..self.members.len() {
            self.check_member(rank)?;
        }
        Ok(())
    }

    /// Waits until a member that has begun to exit shows as exiting, if any member still runs.
    fn let_exits_show(&self) {
        if self.running().next().is_some() {
            std::thread::sleep(EXIT_LAG);
        }
    }

    /// Whether a member that has no outcome yet has begun to panic, to exit or to die.
    fn is_failing(&self, rank: usize) -> bool {
        let MemberState { task, end, .. } = &self.members[rank];
        end.is_none()
            && (self.status.failing_since(rank).is_some() || task.pid().is_none_or(is_exiting))
    }

    /// Ends the run, unless a member was already failing: that may be why a leader returned.
    fn finish(&mut self) -> Result<ControlFlow<()>> {
        self.let_exits_show();
        let failing = (0..self.members.len()).filter(|&rank| self.is_failing(rank));
        let failing: Vec<_> = failing.map(|rank| (rank, self.status.failing_since(rank))).collect();
        self.check_all_members()?;
        let due = Deadline::after(ROOT_CAUSE_WAIT);
        for (rank, began) in failing {
            let MemberState { task, end, .. } = &self.members[rank];
            // A failure that begins during this wait came after the run ended, so it is ignored.
            if end.is_none()
                && task.outcome.ticket.wait(due)
                && self.status.failing_since(rank) == began
            {
                self.check_member(rank)?;
            }
        }
        Ok(ControlFlow::Break(()))
    }

    /// Takes a member's outcome, if it is there. An error is the member's failure.
    fn take_outcome(&mut self, rank: usize) -> Result<()> {
        let MemberState { task, end: end @ None, returned, .. } = &mut self.members[rank] else {
            return Ok(());
        };
        let Some(result) = task.outcome.try_take() else { return Ok(()) };
        match result {
            Ok(value) => {
                *end = Some(MemberEnd::Returned);
                *returned = Some(value);
            }
            Err(error) if error.kind() == ErrorKind::Stopped => *end = Some(MemberEnd::Killed),
            Err(error) => {
                *end = Some(MemberEnd::Failed);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Handles a batch of the members' messages. Returns true if more may be waiting.
    fn read_messages(&mut self) -> Result<bool> {
        let due = Deadline::after(READING_TIME);
        loop {
            match self.messages.try_recv() {
                Ok(MemberMessage::Report(rank, value)) => {
                    if let Some(member) = self.members.get_mut(rank) {
                        member.values.push(value);
                    }
                }
                Ok(MemberMessage::Arrive(rank, arrival)) => {
                    self.barrier.arrive(rank, arrival, |rank| self.members[rank].task.pid());
                }
                Err(error) if error.kind() == ErrorKind::Stopped => return Ok(false),
                Err(error) if error.kind() == ErrorKind::Timeout => {
                    // The channel is empty, but a message may come before the waker is set.
                    let waker = self.channel_waker.clone().into();
                    return Ok(self.messages.inbox()?.subscribe(&waker));
                }
                Err(error) => {
                    let cause = format!("a member's report cannot be read: {}", error.cause());
                    return Err(error.with_cause(cause));
                }
            }
            if due.has_passed() {
                return Ok(true);
            }
        }
    }

    fn restart(&mut self, rank: usize) -> Result<Pending<()>> {
        self.members[rank].task.kill();
        self.check_member(rank)?;
        // The reports of the old process come before its return value, and may still be in the
        // channel.
        while self.members[rank].returned.is_some()
            && !self.limit.due().has_passed()
            && self.read_messages()?
        {}
        let member = &mut self.members[rank];
        member.values.extend(member.returned.take());
        member.end = None;
        let started = member.task.rerun();
        self.wake_on_outcome(rank);
        Ok(started)
    }

    fn on_limit(&mut self) -> Result<ControlFlow<()>> {
        // A failure takes precedence over the limit, even if its wake-up has not arrived yet.
        self.check_all_members()?;
        match self.timeout {
            _ if self.is_finished() => self.finish(),
            _ if self.running().next().is_none() => Ok(ControlFlow::Continue(())),
            Some(timeout) => Err(self.timeout_error(timeout)),
            None => self.finish(),
        }
    }

    /// The error that says who is still running, and where.
    fn timeout_error(&self, timeout: Duration) -> Error {
        // Request every stack before waiting for any, so that the waits overlap.
        let requests: Vec<_> =
            self.running().flat_map(|task| Owner(&task.handle.target).request_stacks()).collect();
        let mut stacks: Vec<(Arc<str>, Option<Stack>)> = Vec::new();
        for (_, request) in requests {
            stacks.push((request.info().name().clone(), recv_value(request).ok()));
        }
        let names = stacks.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join(", ");
        let cause =
            format!("the cluster overran its `timeout` of {timeout:?}; still running: {names}");
        let render = |(name, stack): (Arc<str>, Option<Stack>)| match stack {
            Some(stack) => format!("{name}:\n{}", stack.render()),
            None => format!("{name}: no stack could be had\n"),
        };
        let error = Error::new(ErrorKind::Timeout, cause).with_may_have_run(true).with_state_lost();
        error.with_backtrace(move || stacks.into_iter().map(render).collect())
    }
}

impl Wake for PollWaker {
    fn wake(self: Arc<Self>) {
        // A director that has ended needs no waking.
        let _ = self.0.send(DirectorMessage::Poll(self.1));
    }
}
