//! A worker on a thread of this process, over the same transport: a new thread, or that of an object.

use super::link::{Exit, Force, LaunchConfig, Launcher, Link, LinkEvent, Port, Source};
use crate::error::{Error, ErrorKind, Result};
use crate::monitor::Watch;
use crate::output::Output;
use crate::serve::{Arrival, Farewell, Letter, Lineage, Mailbox, Recipe, Venue, serve};
use crate::sys::refused;
use crate::sys::thread::{self, Role};
use crate::transport::{CallerEnd, Region, ReplySignal, WorkerEnd};
use crate::wait::Step;
use crate::wire::{CallNumber, Fault, Frame, Withdrawal};
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// The launcher of `Spec::in_thread`. It keeps the role of the user's thread, since a restart
/// happens on a background thread.
#[derive(Debug)]
pub(crate) struct InThread(Role);

/// The launcher of a *guest*: a link over which a worker's loop serves its objects to the other
/// threads of its process.
#[derive(Debug)]
pub(crate) struct AsGuest(pub(crate) Arc<Mailbox>);

/// The link to a loop on a thread of this process.
struct Thread {
    end: CallerEnd,
    exit: ThreadExit,
    /// For a guest, the mailbox of its loop. That loop does not wait on the guest's ring, and so
    /// has to be told of each request.
    host: Option<Arc<Mailbox>>,
}

/// Is set when the thread has ended, or has been abandoned.
#[derive(Clone)]
struct ThreadExit {
    fault: Arc<OnceLock<Fault>>,
    watch: Watch,
}

impl InThread {
    pub(crate) fn new() -> Self {
        Self(Role::like_this_thread())
    }

    fn start(&self, recipe: Recipe, config: &LaunchConfig, watch: Watch) -> io::Result<Thread> {
        let (link, end) = Thread::new(config, watch)?;
        let settings = config.settings.clone();
        let exit = link.exit.clone();
        thread::spawn(&config.name, self.0, move || {
            let ended = Fault::new(ErrorKind::Died, "its thread ended");
            let served = serve(end, &settings, Venue::Thread, recipe.builder());
            exit.set(served.err().map_or(ended, Fault::from));
        })?;
        Ok(link)
    }
}

impl Launcher for AsGuest {
    fn launch(&self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        let (mut link, end) = Thread::new(config, watch).map_err(refused("reaching its thread"))?;
        link.host = Some(self.0.clone());
        let exit = link.exit.clone();
        let farewell = Farewell(Box::new(move |fault| exit.set(fault)));
        let arrival = Arrival { end, settings: config.settings.clone(), farewell };
        self.0.post(Letter::Arrival(Box::new(arrival)));
        Ok(Box::new(link))
    }

    /// A guest's calls have no time limit. They may have to wait for those of the loop's own
    /// caller, and the loop cannot be ended from here.
    fn keeps_limits(&self) -> bool {
        false
    }

    fn shares_logger(&self) -> bool {
        true
    }
}

impl Thread {
    fn new(config: &LaunchConfig, watch: Watch) -> io::Result<(Self, WorkerEnd)> {
        let limit = config.settings.max_message;
        let (end, theirs) = CallerEnd::with_thread(Region::private()?, watch.waker(), limit);
        Ok((Self { end, exit: ThreadExit { fault: Arc::default(), watch }, host: None }, theirs))
    }

    #[inline]
    fn ring(&self) {
        if let Some(host) = &self.host {
            host.ring();
        }
    }

    fn close(&mut self) {
        self.end.close();
        self.ring();
    }
}

impl Launcher for InThread {
    fn launch(&self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        let Source::Recipe(recipe) = config.source else { return Err(needs_a_process("program")) };
        let options = [
            ("template", config.settings.lineage != Lineage::Plain),
            ("sandbox", config.sandbox.is_some()),
            ("env", !config.env.is_empty()),
            ("env_clear", config.env_clear),
            ("above_memory", config.settings.recycle_above.is_some()),
            ("current_dir", config.current_dir.is_some()),
            ("memory_limit", config.memory_limit.is_some()),
            ("output", config.output != Output::Inherit),
        ];
        if let Some((option, _)) = options.into_iter().find(|(_, used)| *used) {
            return Err(needs_a_process(option));
        }
        Ok(Box::new(self.start(recipe, config, watch).map_err(refused("starting its thread"))?))
    }

    fn shares_logger(&self) -> bool {
        true
    }
}

fn needs_a_process(what: &str) -> Error {
    Error::config(format!("`{what}` needs a process; drop it or `in_thread()`"))
}

impl ThreadExit {
    fn set(&self, fault: Fault) {
        if self.fault.set(fault).is_ok() {
            self.watch.fire();
        }
    }
}

impl Port for Thread {
    fn send(&mut self, frame: &mut Frame) -> usize {
        self.end.send(frame);
        self.ring();
        self.end.unsent()
    }

    fn receive(&mut self, frame: &mut Frame) -> Step<()> {
        let was_writing = self.end.unsent() > 0;
        let step = self.end.receive(frame);
        if was_writing {
            self.ring();
        }
        step
    }

    fn unsent(&self) -> usize {
        self.end.unsent()
    }

    fn cancel(&mut self, call: CallNumber, why: Withdrawal) -> bool {
        self.end.cancel(call, why)
    }

    fn credit(&mut self, call: CallNumber, weight: u64) {
        self.end.credit(call, weight);
    }
}

impl Link for Thread {
    fn has_begun(&self, call: CallNumber) -> bool {
        self.end.region().has_begun(call)
    }

    fn signal(&self) -> Option<&Arc<ReplySignal>> {
        Some(self.end.signal())
    }

    fn pid(&self) -> Option<u32> {
        None
    }

    fn request_stack(&mut self) -> Result<Duration> {
        Err(needs_a_process("stack_trace"))
    }

    /// A thread cannot be killed. It ends by itself if its call ever returns.
    fn force(&mut self, _: Force) {
        self.close();
        self.exit.set(Fault::new(ErrorKind::Died, "its thread was abandoned"));
    }

    fn audit(&mut self) {
        self.end.audit();
        if let Some(corruption) = self.end.corruption() {
            self.close();
            self.exit.set(corruption.into());
        }
    }

    fn next_event(&mut self) -> Option<LinkEvent> {
        self.exit.watch.fire_at(self.end.note_visit());
        let fault = self.exit.fault.get()?.clone();
        Some(LinkEvent::Exit(Exit::new(fault, self.end.taken())))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.close();
    }
}
