//! The thread that sees a run through, whether or not the user is waiting for it.
//!
//! It sleeps until a member's task has its outcome, the members' channel has an event, the user
//! gives an order or a limit passes.

use super::barrier::Barrier;
use super::ledger::Ledger;
use super::member::Event;
use crate::call::Pending;
use crate::data::Receiver;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::monitor::{Watch, Watched};
use crate::sys::child::is_exiting;
use crate::sys::stack::Stack;
use crate::task::Task;
use crate::wire::Message;
use std::io;
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, mpsc};
use std::task::Wake;
use std::time::Duration;

pub(super) struct Director<T> {
    members: Vec<MemberState<T>>,
    barrier: Barrier,
    events: Receiver<Event<T>>,
    ledger: Ledger,
    /// The places whose return ends the run.
    leaders: Option<Range<usize>>,
    /// The earlier of the two limits, and the timeout if that is the one.
    limit: (Deadline, Option<Duration>),
    /// Nobody can be restarted any more.
    joining: bool,
    notes: mpsc::Receiver<Note>,
    channel_waker: Arc<NoteSender>,
    watch: Watch,
}

/// When a run ends, apart from a failure or the end of all its members.
pub(super) struct Rules {
    pub(super) leaders: Option<Range<usize>>,
    pub(super) timeout: Option<Duration>,
    pub(super) max_run_time: Option<Duration>,
}

/// What wakes the director.
pub(super) enum Note {
    /// The task at this place may have its outcome, or with `None` the channel an event.
    Look(Option<usize>),
    /// The sender gets the wait for the new process.
    Restart(usize, mpsc::Sender<Pending<()>>),
    Join,
    Abandon,
}

struct MemberState<T> {
    task: Task<T>,
    /// `None` while it runs, or is being restarted.
    end: Option<End>,
    values: Vec<T>,
    /// It goes after the values, of which some may still be in the channel.
    returned: Option<T>,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Returned,
    Killed,
    Failed,
}

/// Sends a [`Note::Look`], as a ticket's waker or as what the monitor fires.
struct NoteSender(mpsc::Sender<Note>, Option<usize>);

/// So many events are read between two looks at the clock.
const EVENTS_AT_A_TIME: usize = 256;
/// How long a failure waits for that of a member whose trouble began earlier. The wait runs out only
/// if that member has caught its panic, or is being restarted.
const ROOT_CAUSE_WAIT: Duration = Duration::from_secs(2);

impl<T: Message> Director<T> {
    /// Also gives the way to send it notes.
    pub(super) fn new(
        tasks: Vec<Task<T>>,
        events: Receiver<Event<T>>,
        ledger: Ledger,
        Rules { leaders, timeout, max_run_time }: Rules,
    ) -> io::Result<(Self, mpsc::Sender<Note>)> {
        let (sender, notes) = mpsc::channel();
        let channel_waker = Arc::new(NoteSender(sender.clone(), None));
        let watch = Watch::new(Arc::<NoteSender>::downgrade(&channel_waker));
        let timeout = timeout.filter(|timeout| max_run_time.is_none_or(|time| *timeout < time));
        let limit = (timeout.or(max_run_time).map_or(Deadline::Never, Deadline::after), timeout);
        let barrier = Barrier::new(tasks.len());
        let member = |task| MemberState { task, end: None, values: Vec::new(), returned: None };
        let members = tasks.into_iter().map(member).collect();
        let director = Self {
            members,
            barrier,
            events,
            ledger,
            leaders,
            limit,
            joining: false,
            notes,
            channel_waker,
            watch,
        };
        watch.on_input(director.events.bell())?;
        (0..director.members.len()).for_each(|place| director.listen(place));
        Ok((director, sender))
    }

    /// Gives each member's values, once all members are gone.
    pub(super) fn run(mut self) -> Result<Vec<Vec<T>>> {
        let verdict = loop {
            match self.step() {
                Ok(ControlFlow::Continue(())) => {}
                verdict => break verdict.map(drop),
            }
        };
        let running = self.members.iter().filter(|member| member.end.is_none());
        running.for_each(|member| drop(member.task.handle.control().kill()));
        // The others are on their way out, and may still have a last line to print.
        self.members.iter().for_each(|member| _ = member.task.wait(Duration::MAX));
        verdict?;
        for place in 0..self.members.len() {
            // A value that came before the kill counts. A failure that the kills caused does not.
            let _ = self.collect(place);
        }
        while self.read_events()? {}
        let values =
            |member: MemberState<T>| member.values.into_iter().chain(member.returned).collect();
        Ok(self.members.drain(..).map(values).collect())
    }

    /// Waits for one note or the limit, and acts on it.
    fn step(&mut self) -> Result<ControlFlow<()>> {
        let due = if self.running().next().is_some() { self.limit.0 } else { Deadline::Never };
        if due.has_passed() {
            return self.on_limit();
        }
        match self.notes.recv_timeout(due.left().unwrap_or(Duration::MAX)) {
            Ok(Note::Look(Some(place))) => self.review(place)?,
            Ok(Note::Look(None)) => {
                if self.read_events()? {
                    self.channel_waker.on_event();
                }
            }
            Ok(Note::Restart(place, reply)) => _ = reply.send(self.restart(place)?),
            Ok(Note::Join) => self.joining = true,
            Ok(Note::Abandon) => return Ok(ControlFlow::Break(())),
            Err(_) => {}
        }
        if self.is_finished() {
            return self.conclude();
        }
        if let Some(gone) = self.members.iter().find(|member| member.end.is_some()) {
            let how = if gone.end == Some(End::Killed) { "was killed" } else { "has returned" };
            self.barrier.turn_away(&format!("{} {how}", gone.task.handle.name()));
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Until the user joins, a member that was killed may yet be restarted. So may one that has
    /// returned, unless it is a leader.
    fn is_finished(&self) -> bool {
        let awaited = &self.members[self.leaders.clone().unwrap_or(0..self.members.len())];
        let led = self.leaders.is_some();
        awaited.iter().all(|member| match member.end {
            Some(End::Returned) => self.joining || led,
            Some(_) => self.joining,
            None => false,
        })
    }

    fn running(&self) -> impl Iterator<Item = &Task<T>> {
        self.members.iter().filter(|member| member.end.is_none()).map(|member| &member.task)
    }

    fn listen(&self, place: usize) {
        let waker = Arc::new(NoteSender(self.channel_waker.0.clone(), Some(place))).into();
        self.members[place].task.outcome.ticket.set_waker(waker, true);
    }

    /// Takes a member's outcome. If that is a failure, the error is the one that came first.
    fn review(&mut self, place: usize) -> Result<()> {
        let Err(error) = self.collect(place) else { return Ok(()) };
        // A death by a signal notes no time. It is seldom the result of another failure.
        let (mut first, due) =
            ((self.ledger.trouble_began(place), error), Deadline::after(ROOT_CAUSE_WAIT));
        for other in 0..self.members.len() {
            if self.ledger.trouble_began(other) < first.0
                && self.is_in_trouble(other)
                && self.members[other].task.outcome.ticket.wait(due)
                && let Err(error) = self.collect(other)
                && self.ledger.trouble_began(other) < first.0
            {
                first = (self.ledger.trouble_began(other), error);
            }
        }
        Err(first.1)
    }

    /// Whether a member that has no outcome yet has begun to panic, to exit or to die.
    fn is_in_trouble(&self, place: usize) -> bool {
        let MemberState { task, end, .. } = &self.members[place];
        end.is_none()
            && (self.ledger.trouble_began(place).is_some() || task.pid().is_none_or(is_exiting))
    }

    /// Ends the run, unless a member was already failing: that may be why a leader returned.
    fn conclude(&mut self) -> Result<ControlFlow<()>> {
        let troubled = (0..self.members.len()).filter(|&place| self.is_in_trouble(place));
        let troubled: Vec<_> = troubled.map(|it| (it, self.ledger.trouble_began(it))).collect();
        (0..self.members.len()).try_for_each(|place| self.review(place))?;
        let due = Deadline::after(ROOT_CAUSE_WAIT);
        for (place, began) in troubled {
            let MemberState { task, end, .. } = &self.members[place];
            // Trouble that begins during this wait came after the end, and does not count.
            if end.is_none()
                && task.outcome.ticket.wait(due)
                && self.ledger.trouble_began(place) == began
            {
                self.review(place)?;
            }
        }
        Ok(ControlFlow::Break(()))
    }

    /// Takes a member's outcome, if it is there. An error is the member's failure.
    fn collect(&mut self, place: usize) -> Result<()> {
        let MemberState { task, end: end @ None, returned, .. } = &mut self.members[place] else {
            return Ok(());
        };
        let Some(result) = task.outcome.try_take() else { return Ok(()) };
        match result {
            Ok(value) => (*end, *returned) = (Some(End::Returned), Some(value)),
            Err(error) if error.kind() == ErrorKind::Stopped => *end = Some(End::Killed),
            Err(error) => {
                *end = Some(End::Failed);
                return Err(error);
            }
        }
        Ok(())
    }

    /// True if there may be more.
    fn read_events(&mut self) -> Result<bool> {
        for _ in 0..EVENTS_AT_A_TIME {
            match self.events.try_recv() {
                Ok(Event::Report(place, value)) => {
                    if let Some(member) = self.members.get_mut(place) {
                        member.values.push(value);
                    }
                }
                Ok(Event::Arrive(place, arrival)) => {
                    self.barrier.arrive(place, arrival, |place| self.members[place].task.pid());
                }
                Err(error) if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Stopped) => {
                    return Ok(false);
                }
                Err(error) => {
                    let cause = format!("a member's report cannot be read: {}", error.cause());
                    return Err(error.with_cause(cause));
                }
            }
        }
        Ok(true)
    }

    fn restart(&mut self, place: usize) -> Result<Pending<()>> {
        self.members[place].task.kill();
        self.review(place)?;
        while self.members[place].returned.is_some()
            && !self.limit.0.has_passed()
            && self.read_events()?
        {}
        let member = &mut self.members[place];
        member.values.extend(member.returned.take());
        member.end = None;
        let started = member.task.rerun();
        self.listen(place);
        Ok(started)
    }

    fn on_limit(&mut self) -> Result<ControlFlow<()>> {
        // A failure outranks the limit, even if its note is still on the way.
        (0..self.members.len()).try_for_each(|place| self.review(place))?;
        match self.limit.1 {
            _ if self.is_finished() => self.conclude(),
            _ if self.running().next().is_none() => Ok(ControlFlow::Continue(())),
            Some(timeout) => Err(self.overrun(timeout)),
            None => self.conclude(),
        }
    }

    /// The error that says who is still running, and where.
    fn overrun(&self, timeout: Duration) -> Error {
        // All are asked before any is waited for.
        let asked: Vec<_> =
            self.running().map(|task| task.handle.control().request_stack()).collect();
        let stack = |asked: Pending<Stack>| (asked.ticket.worker().clone(), asked.recv().ok());
        let stacks: Vec<_> = asked.into_iter().map(stack).collect();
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

impl<T> Drop for Director<T> {
    fn drop(&mut self) {
        self.watch.cancel();
    }
}

impl Watched for NoteSender {
    fn on_event(&self) {
        // A director that has ended needs no waking.
        let _ = self.0.send(Note::Look(self.1));
    }
}

impl Wake for NoteSender {
    fn wake(self: Arc<Self>) {
        self.on_event();
    }
}
