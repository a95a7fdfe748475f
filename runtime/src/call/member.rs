//! One worker of those behind a proxy: its lifecycle, its present connection, and its place in the
//! monitor.

use super::options::{Args, Options};
use crate::connection::{Call, Connection, Purpose, Serial};
use crate::deadline::{Deadline, SuspensionDetector, Timer};
use crate::incident::Incident;
use crate::launch::{LaunchConfig, LazyLink};
use crate::lifecycle::{Lifecycle, Notice, Policy};
use crate::monitor::{Watch, Watched};
use crate::output::Console;
use crate::wire::{Frame, Kind, Method, Packet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

/// A lone worker, or one of a pool, across its restarts.
pub(super) struct Member {
    pub(super) lifecycle: Lifecycle,
    /// There is one while the worker is starting, running or stopping.
    pub(super) connection: Option<Connection>,
    pub(super) name: Arc<str>,
    pub(super) console: Option<Arc<Console>>,
    /// The process of the latest life that was reported on.
    pub(super) last_pid: Option<u32>,
    /// The latest saved state, while there is no connection to have it.
    pub(super) saved: Option<Packet>,
    /// Whether the present life is ending because it is recycled.
    pub(super) is_recycling: bool,
    /// The pins on the present life.
    pub(super) pins: Vec<Weak<Grant>>,
    /// What the monitor is to tell the listener, once it has released the lock.
    pub(super) notice: Option<Notice>,
    pub(super) watch: Watch,
    _watched: Arc<dyn Watched>,
    /// When the monitor has been asked to look next.
    alarm: Deadline,
    /// When it is to look next for the sake of a time limit, which needs a look every so often.
    tick: Deadline,
}

/// The part of a pin that the worker's state holds too. It changes only under the worker's lock.
#[derive(Debug)]
pub(super) struct Grant {
    /// That of the request for it.
    pub(super) serial: Serial,
    /// The worker's index, once it has one.
    pub(super) member: OnceLock<usize>,
    /// What ended the life, once that has ended.
    pub(super) end: OnceLock<Incident>,
}

impl Grant {
    /// The worker's index, while the life lasts.
    pub(super) fn living(&self) -> Option<usize> {
        self.member.get().copied().filter(|_| self.end.get().is_none())
    }
}

/// What a request of [`Kind::Save`] is known by.
pub(super) static SAVE: Method = Method { id: Method::SAVE, ..Method::named("save") };

/// A launch, which blocks.
pub(super) type Launch = Box<dyn FnOnce() + Send>;

impl Member {
    /// Its lifecycle is starting, so it must be given a connection.
    pub(super) fn new(
        name: Arc<str>,
        policy: Policy,
        console: Option<Arc<Console>>,
        watched: Arc<dyn Watched>,
    ) -> Self {
        Self {
            lifecycle: Lifecycle::new(name.clone(), policy),
            connection: None,
            name,
            console,
            last_pid: None,
            saved: None,
            is_recycling: false,
            pins: Vec::new(),
            notice: None,
            watch: Watch::new(Arc::downgrade(&watched)),
            _watched: watched,
            alarm: Deadline::Never,
            tick: Deadline::Never,
        }
    }

    /// Opens the connection of a life that this member has now, or is to take over. `run` gets its
    /// launch, unless that is bound to fail.
    pub(super) fn connect(
        &self,
        options: &Options,
        args: Args,
        run: impl FnOnce(&mut LazyLink, Launch),
    ) -> Connection {
        static FROM_FN: Method = Method::named("from_fn");
        let sink = self.console.clone().map(|console| console as _);
        let config = LaunchConfig { name: self.name.clone(), sink, ..options.launch.clone() };
        let (mut link, launch) =
            LazyLink::new(options.launcher.clone(), config.clone(), self.watch);
        match &args {
            Ok(_) => run(&mut link, Box::new(launch)),
            Err(error) => link.fail(error.clone()),
        }
        let method = config.constructor.unwrap_or(&FROM_FN);
        let frame = &mut Frame::call(method.id, args.map(Packet::sharing).unwrap_or_default());
        let mut connection = Connection::new(link, &config, self.console.clone());
        connection
            .send(Call::new(Purpose::Construct, 0, method, Some(options.start_timeout)), frame);
        connection
    }

    /// Makes `connection` that of its new life, and has the state restored or saved for the first time.
    /// A standby that has none is asked all the same, since its answer is what starts the life.
    pub(super) fn begin_life(
        &mut self,
        connection: Connection,
        options: &Options,
        was_standby: bool,
    ) {
        self.console.iter().for_each(|console| console.begin_life());
        let connection = self.connection.insert(connection);
        let (method, mut frame) = match options.restore.zip(self.saved.take()) {
            Some((restore, mut state)) => {
                let frame = Frame::call(restore.id, state.share());
                connection.inherit_state(state);
                (restore, frame)
            }
            None if options.saves() || was_standby => {
                (&SAVE, Frame::new(Kind::Save, Packet::default()))
            }
            None => return,
        };
        connection.send(
            Call::new(Purpose::Construct, 0, method, Some(options.start_timeout)),
            &mut frame,
        );
    }

    #[inline]
    pub(super) fn connection(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("only a life that is there is acted on")
    }

    /// How many requests are unanswered.
    #[inline]
    pub(super) fn backlog(&self) -> usize {
        self.connection.as_ref().map_or(0, Connection::len)
    }

    /// How many requests are running, or are still to be run.
    pub(super) fn live(&self) -> usize {
        self.connection.as_ref().map_or(0, Connection::live)
    }

    /// The limit that is to run out first: that of its call, or its grace.
    pub(super) fn timer(&self) -> Timer {
        self.connection.as_ref().map_or(Timer::NEVER, Connection::timer).min(self.lifecycle.grace())
    }

    /// True if it needs nothing of the monitor that has not been asked for, as between plain calls.
    #[inline]
    pub(super) fn is_armed(&self) -> bool {
        match &self.connection {
            Some(connection) => self.lifecycle.is_serving() && connection.is_covered_by(&self.tick),
            None => self.lifecycle.is_over(),
        }
    }

    /// Takes note that the monitor has come.
    pub(super) fn clear_alarm(&mut self) {
        (self.alarm, self.tick) = (Deadline::Never, Deadline::Never);
    }

    /// Has the monitor come when the next thing is due.
    pub(super) fn set_alarm(&mut self) {
        let limit = self.timer().due();
        if limit < self.tick {
            self.tick = self.tick.min(SuspensionDetector::tick(Instant::now(), limit));
        }
        let due = self.connection.as_mut().map_or(Deadline::Never, Connection::schedule);
        let due = due.min(self.tick).min(self.lifecycle.due());
        if due < self.alarm {
            self.alarm = due;
            self.watch.fire_at(due);
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.watch.cancel();
    }
}
