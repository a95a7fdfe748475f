//! A host's side of one worker: an ordinary process, and a thread that passes on what it says.

use super::check_portable;
use super::circuit::{Circuit, lane};
use super::exchange::spawn;
use super::parcel::Parcel;
use super::protocol::{RemoteOrder, Report};
use crate::deadline::Deadline;
use crate::launch::{Exit, InChild, LaunchConfig, LinkEvent, LinkSlot, Order};
use crate::monitor::{Watch, Watched};
use crate::output::Sink;
use crate::sync::lock;
use crate::sys::stack::Stack;
use crate::transport::{NEEDS_REQUESTS, ReplySignal};
use crate::wait::{self, SpinPolicy, Step, Wait};
use crate::wire::{Fault, Frame, Kind, Packet};
use crate::{OutputStream, Result};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

pub(super) struct Relay {
    link: Mutex<LinkSlot>,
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
    has_event: AtomicBool,
    signal: OnceLock<Arc<ReplySignal>>,
}

impl Relay {
    /// `gone` is called once the process has ended, before the caller can hear of it.
    pub(super) fn start(
        mut config: LaunchConfig,
        circuit: Arc<Circuit>,
        id: u64,
        gone: impl FnOnce() + Send + 'static,
    ) -> Result<Arc<Self>> {
        let (is_held, has_event, signal) = (false.into(), true.into(), OnceLock::new());
        let outlet = Arc::new(Outlet { circuit, id, is_held, has_event, signal });
        config.sink = Some(outlet.clone());
        let watch = Watch::new(Arc::<Outlet>::downgrade(&outlet));
        let most_unsent = (128 << 20) + 2 * config.settings.max_message;
        let (link, launch) = LinkSlot::new(Arc::new(InChild), config, watch);
        let relay = Arc::new(Self { link: Mutex::new(link), outlet, watch, most_unsent });
        let runner = relay.clone();
        // The launch runs there too, since this thread carries the orders for every other worker.
        spawn("procworker-relay", move || {
            launch();
            let exit = wait::block(&mut &*runner, SpinPolicy::ADAPTIVE, Deadline::Never);
            gone();
            runner.outlet.report_event(LinkEvent::Exit(exit.expect("there is no deadline")));
        })?;
        Ok(relay)
    }

    pub(super) fn send(&self, frame: Frame) -> Result<(), String> {
        let mut frame = match frame.kind {
            Kind::Call | Kind::Stop => frame,
            // It will come back, and we must not look up addresses that came from the network.
            Kind::Failure => {
                Fault { stack: None, ..Fault::from_bytes(&frame.packet.bytes) }.to_frame()
            }
            _ => return Err("it is no request".into()),
        };
        let mut link = lock(&self.link);
        link.send(&mut frame);
        match link.unsent() {
            0 => {}
            unsent if unsent <= self.most_unsent => self.outlet.on_event(),
            _ => return Err("its sender does not wait for a full queue".into()),
        }
        Ok(())
    }

    pub(super) fn order(&self, order: RemoteOrder) {
        let mut link = lock(&self.link);
        match order {
            // The caller gives up on a stack that does not come.
            RemoteOrder::Trace => drop(link.request_stack()),
            RemoteOrder::TraceAndDie => link.order(Order::TraceAndDie),
            RemoteOrder::Terminate => link.order(Order::Terminate),
            RemoteOrder::Kill => link.order(Order::Kill),
        }
    }

    /// Has the link look for faults that give no sign of themselves.
    pub(super) fn audit(&self) {
        lock(&self.link).audit();
    }

    pub(super) fn hold(&self, is_held: bool) {
        self.outlet.is_held.store(is_held, SeqCst);
        self.outlet.on_event();
    }

    /// False if nothing moved.
    fn pass_on(&self) -> bool {
        let mut frame = Frame::default();
        let step = lock(&self.link).receive(&mut frame);
        let Step::Done(()) = step else { return matches!(step, Step::Moved) };
        let Frame { kind, packet, .. } = match check_portable(&frame.packet) {
            Err(error) => Fault::from(error).to_frame(),
            Ok(()) if frame.kind == Kind::Failure => {
                let fault = Fault::from_bytes(&frame.packet.bytes);
                Fault { stack: fault.stack.map(rendered), ..fault }.to_frame()
            }
            Ok(()) => frame,
        };
        self.outlet.report(&Report::Frame(self.outlet.id, kind), packet);
        true
    }
}

/// The wait for the worker's exit, during which everything is passed on.
impl Wait for &Relay {
    type Output = Exit;

    fn look(&mut self) -> Step<Exit> {
        // Meanwhile the worker's ring and pipes fill up, and so it waits too.
        self.outlet.circuit.await_room(lane(self.outlet.id));
        if self.outlet.has_event.swap(false, SeqCst) {
            for event in std::iter::from_fn(|| lock(&self.link).next_event()) {
                match event {
                    LinkEvent::Stack(stack) => {
                        self.outlet.report_event(LinkEvent::Stack(rendered(stack)))
                    }
                    LinkEvent::Exit(mut exit) => {
                        while self.pass_on() {}
                        exit.fault.stack = exit.fault.stack.map(rendered);
                        return Step::Done(exit);
                    }
                }
            }
        }
        Step::moved_if(self.pass_on())
    }

    fn sleep(&mut self, deadline: Deadline) -> Step<Exit> {
        let link = lock(&self.link);
        let signal = link.signal().expect("the first look has found the link, or its failure");
        let signal = self.outlet.signal.get_or_init(|| signal.clone());
        signal.subscribe_monitor(u32::from(link.unsent() > 0) * NEEDS_REQUESTS);
        drop(link);
        let permit = signal.try_permit().expect("nobody else sleeps on this signal");
        let moved = self.pass_on();
        if !moved && !self.outlet.has_event.load(SeqCst) {
            permit.sleep(deadline);
        }
        Step::moved_if(moved)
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

    fn report_event(&self, event: LinkEvent) {
        self.report(&Report::Event(self.id, event), Packet::default());
    }
}

impl Watched for Outlet {
    fn on_event(&self) {
        self.has_event.store(true, SeqCst);
        self.signal.get().inspect(|signal| signal.interrupt());
    }
}

impl Sink for Outlet {
    fn print(&self, stream: OutputStream, text: &str) {
        self.report(&Report::Print(self.id, stream), text.as_bytes().to_vec().into());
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
fn rendered(stack: Stack) -> Stack {
    let mut text = stack.render();
    text.truncate(text.floor_char_boundary(1 << 20));
    Stack::Text(text)
}
