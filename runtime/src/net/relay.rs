//! A host's side of one worker: an ordinary process, and a thread that passes on what it says.

use super::check_portable;
use super::circuit::{Circuit, lane};
use super::exchange::spawn;
use super::parcel::Parcel;
use super::protocol::Report;
use crate::deadline::Deadline;
use crate::launch::{InChild, Launcher, Link, News, Order, Plan, Sink, Watch, Watched, refused};
use crate::sync::lock;
use crate::sys::stack::Stack;
use crate::transport::{Bell, Interest, Patience, Step};
use crate::wire::{Fault, Frame, Kind, Packet};
use crate::{OutputStream, Result};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

pub(super) struct Relay {
    link: Mutex<Box<dyn Link>>,
    outlet: Arc<Outlet>,
    watch: Watch,
    /// More than a caller that keeps to the rules ever leaves waiting.
    most_unsent: usize,
}

/// What the link and the monitor know of the relay: the way to the caller, and to the thread.
struct Outlet {
    circuit: Arc<Circuit>,
    id: u64,
    is_held: AtomicBool,
    has_news: AtomicBool,
    bell: OnceLock<Arc<Bell>>,
}

impl Relay {
    /// `gone` is called once the process has ended, before the caller can hear of it.
    pub(super) fn start(
        mut plan: Plan,
        circuit: Arc<Circuit>,
        id: u64,
        gone: impl FnOnce() + Send + 'static,
    ) -> Result<Arc<Self>> {
        let (is_held, has_news, bell) = Default::default();
        let outlet = Arc::new(Outlet { circuit, id, is_held, has_news, bell });
        plan.sink = Some(outlet.clone());
        let watch = Watch::new(Arc::<Outlet>::downgrade(&outlet));
        let started = watch.start().map_err(refused("starting the monitor thread"));
        let link = started.and_then(|()| InChild.launch(&plan, watch));
        let link = link.inspect_err(|_| watch.cancel())?;
        let bell = outlet.bell.get_or_init(|| link.bell().clone()).clone();
        let most_unsent = (128 << 20) + 2 * plan.settings.max_message;
        let relay = Arc::new(Self { link: Mutex::new(link), outlet, watch, most_unsent });
        let runner = relay.clone();
        spawn("procworker-relay", move || {
            let exit = runner.run(&bell);
            gone();
            runner.outlet.report(&Report::News(id, exit), Packet::default());
        })?;
        Ok(relay)
    }

    pub(super) fn send(&self, frame: Frame) -> Result<(), String> {
        let frame = match frame.kind {
            Kind::Call | Kind::Stop => frame,
            // It will come back, and we must not look up addresses that came from the network.
            Kind::Failure => {
                Fault { stack: None, ..Fault::from_bytes(&frame.packet.bytes) }.to_frame()
            }
            _ => return Err("it is no request".into()),
        };
        let mut link = lock(&self.link);
        link.send(frame);
        match link.unsent() {
            0 => {}
            unsent if unsent <= self.most_unsent => self.outlet.attend(),
            _ => return Err("its sender does not wait for a full queue".into()),
        }
        Ok(())
    }

    pub(super) fn order(&self, order: Order) {
        let mut link = lock(&self.link);
        if link.order(order).is_err() && order == Order::TraceAndDie {
            _ = link.order(Order::Kill);
        }
    }

    /// Passes everything on, and gives the news of the exit.
    fn run(&self, bell: &Arc<Bell>) -> News {
        let mut patience = Patience::default();
        loop {
            // Meanwhile the worker's ring and pipes fill up, and so it waits too.
            self.outlet.circuit.await_room(lane(self.outlet.id));
            if self.outlet.has_news.swap(false, SeqCst) {
                for news in std::iter::from_fn(|| lock(&self.link).news()) {
                    match news {
                        News::Stack(stack) => {
                            let news = News::Stack(in_words(stack));
                            self.outlet
                                .report(&Report::News(self.outlet.id, news), Packet::default());
                        }
                        News::Exit(mut exit) => {
                            while self.pass_on() {}
                            exit.fault.stack = exit.fault.stack.map(in_words);
                            return News::Exit(exit);
                        }
                    }
                }
            }
            if self.pass_on() {
                patience = Patience::default();
            } else if !patience.pause() {
                bell.listen(Interest { answer: false, hunger: lock(&self.link).unsent() > 0 });
                let seat = bell.take_seat().expect("nobody else sleeps on this bell");
                if !self.pass_on() && !self.outlet.has_news.load(SeqCst) {
                    seat.sleep(Deadline::Never);
                }
            }
        }
    }

    /// Has the link look for faults that give no sign of themselves.
    pub(super) fn audit(&self) {
        lock(&self.link).audit();
    }

    pub(super) fn hold(&self, is_held: bool) {
        self.outlet.is_held.store(is_held, SeqCst);
        self.outlet.attend();
    }

    /// False if nothing moved.
    fn pass_on(&self) -> bool {
        let step = lock(&self.link).poll();
        let Step::Done(frame) = step else { return matches!(step, Step::Moved) };
        let Frame { kind, packet, .. } = match check_portable(&frame.packet) {
            Err(error) => Fault::from(error).to_frame(),
            Ok(()) if frame.kind == Kind::Failure => {
                let fault = Fault::from_bytes(&frame.packet.bytes);
                Fault { stack: fault.stack.map(in_words), ..fault }.to_frame()
            }
            Ok(()) => frame,
        };
        self.outlet.report(&Report::Frame(self.outlet.id, kind), packet);
        true
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.watch.cancel();
    }
}

impl Outlet {
    fn report(&self, report: &Report, packet: Packet) {
        self.circuit.send(lane(self.id), Parcel::new(report, packet));
    }
}

impl Watched for Outlet {
    fn attend(&self) {
        self.has_news.store(true, SeqCst);
        self.bell.get().inspect(|bell| bell.interrupt());
    }
}

impl Sink for Outlet {
    fn print(&self, stream: OutputStream, text: &str) {
        let mut packet = Packet::default();
        packet.bytes.extend_from_slice(text.as_bytes());
        self.report(&Report::Print(self.id, stream), packet);
    }

    fn is_full(&self, _: Watch) -> bool {
        self.is_held.load(SeqCst)
    }
}

impl fmt::Debug for Outlet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outlet").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Addresses mean nothing to another build.
fn in_words(stack: Stack) -> Stack {
    let mut text = stack.render();
    text.truncate(text.floor_char_boundary(1 << 20));
    Stack::Text(text)
}
