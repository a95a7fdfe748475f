//! A worker on a thread of this process, over the same transport.

use super::{Exit, Launcher, Link, News, Order, Output, Plan, Watch, refused};
use crate::error::{Error, ErrorKind, Result};
use crate::serve::serve;
use crate::sys::poller::Doorbell;
use crate::sys::signal::Mask;
use crate::sys::socket::Socket;
use crate::transport::{Bell, CallerEnd, Region, Step, WorkerEnd};
use crate::wire::{Fault, Frame};
use std::io;
use std::sync::{Arc, OnceLock};

/// The launcher of `Spec::in_thread`.
#[derive(Debug)]
pub(crate) struct InThread {
    /// The user's signal mask. A restart would otherwise pass on the monitor's, which blocks all.
    mask: Mask,
}

struct Thread {
    end: CallerEnd,
    /// Set when the thread has ended, or has been abandoned.
    ending: Ending,
}

#[derive(Clone)]
struct Ending {
    fault: Arc<OnceLock<Fault>>,
    watch: Watch,
}

/// As much as a main thread has, which is where a worker process runs.
const STACK_SIZE: usize = 8 << 20;

impl InThread {
    pub(crate) fn new() -> Self {
        Self { mask: Mask::current() }
    }

    fn start(&self, plan: &Plan, watch: Watch) -> io::Result<Thread> {
        let (region, doorbell, (ours, theirs)) =
            (Region::private()?, Doorbell::new()?, Socket::pair()?);
        watch.add(&doorbell.0)?;
        let end =
            WorkerEnd { region: region.clone(), socket: theirs.into(), doorbell: doorbell.into() };
        let ending = Ending { fault: Arc::default(), watch };
        let (mask, settings, theirs) = (self.mask, plan.settings.clone(), ending.clone());
        let builder = std::thread::Builder::new().name(plan.name.replace('\0', ""));
        builder.stack_size(STACK_SIZE).spawn(move || {
            mask.apply();
            if let Err(damage) = serve(end, &settings, false) {
                theirs.set(damage.into());
            }
            theirs.set(Fault::new(ErrorKind::Died, "its thread ended"));
        })?;
        Ok(Thread { end: CallerEnd::new(region, ours, plan.settings.max_message), ending })
    }
}

impl Launcher for InThread {
    fn launch(&self, plan: &Plan, watch: Watch) -> Result<Box<dyn Link>> {
        let options = [
            ("env", !plan.env.is_empty()),
            ("current_dir", plan.current_dir.is_some()),
            ("memory_limit", plan.memory_limit.is_some()),
            ("output", plan.output != Output::Inherit),
        ];
        if let Some((option, _)) = options.into_iter().find(|(_, used)| *used) {
            return Err(needs_a_process(option));
        }
        Ok(Box::new(self.start(plan, watch).map_err(refused("starting its thread"))?))
    }

    fn shares_logger(&self) -> bool {
        true
    }
}

fn needs_a_process(what: &str) -> Error {
    Error::new(ErrorKind::Config, format!("`{what}` needs a process; drop it or `in_thread()`"))
}

impl Ending {
    fn set(&self, fault: Fault) {
        if self.fault.set(fault).is_ok() {
            self.watch.now();
        }
    }
}

impl Link for Thread {
    fn send(&mut self, frame: Frame) {
        self.end.send(frame);
    }

    fn poll(&mut self) -> Step<Frame> {
        self.end.poll()
    }

    fn unsent(&self) -> usize {
        self.end.unsent()
    }

    fn bell(&self) -> &Arc<Bell> {
        self.end.bell()
    }

    fn pid(&self) -> Option<u32> {
        None
    }

    fn order(&mut self, order: Order) -> Result<()> {
        if order == Order::Trace {
            return Err(needs_a_process("stack_trace"));
        }
        // A thread cannot be killed. It ends by itself if its call ever returns.
        self.end.close();
        self.ending.set(Fault::new(ErrorKind::Died, "its thread was abandoned"));
        Ok(())
    }

    fn audit(&mut self) {
        self.end.audit();
        if let Some(damage) = self.end.damage() {
            self.end.close();
            self.ending.set(damage.into());
        }
    }

    fn news(&mut self) -> Option<News> {
        let fault = self.ending.fault.get()?.clone();
        Some(News::Exit(Exit { fault, taken: self.end.taken() }))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.end.close();
    }
}
