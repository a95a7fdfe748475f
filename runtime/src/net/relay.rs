//! Runs one worker for a host: an ordinary child process, and a thread that forwards its frames.

use super::circuit::{Circuit, lane};
use super::exchange::spawn;
use super::nursery::Nursery;
use super::parcel::{Parcel, check_portable};
use super::protocol::{HostMessage, RemoteOrder};
use crate::deadline::Deadline;
use crate::launch::{Exit, Force, Forwarder, LaunchConfig, Launcher, LazyLink, LinkEvent};
use crate::monitor::{Watch, Watched};
use crate::output::Sink;
use crate::sync::lock;
use crate::sys::Stack;
use crate::transport::{MAX_CHUNK, NEEDS_REQUESTS, ReplySignal};
use crate::wait::{self, SpinPolicy, Step, Wait};
use crate::wire::{Corruption, Fault, Frame, Kind, Levels, Offspring, Packet};
use crate::{OutputStream, Result};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

pub(super) struct Relay {
    forwarder: Mutex<Forwarder<LazyLink>>,
    state: Arc<RelayState>,
    watch: Watch,
    /// A well-behaved caller never leaves more than this many bytes of requests waiting.
    max_unsent: usize,
}

/// The part of a relay that the link and the monitor use, to reach the caller and wake the thread.
struct RelayState {
    caller: Caller,
    is_paused: AtomicBool,
    has_event: AtomicBool,
    signal: OnceLock<Arc<ReplySignal>>,
}

/// Whom a relay runs its worker for.
pub(super) struct Caller {
    pub(super) circuit: Arc<Circuit>,
    /// The caller's id for the worker.
    pub(super) id: u64,
    pub(super) separates_calls: bool,
    /// Keeps the worker's forks for the caller.
    pub(super) nursery: Arc<Nursery>,
}

impl Relay {
    /// `on_exit` is called once the process has ended, before the exit is reported to the caller.
    pub(super) fn start(
        launcher: Arc<dyn Launcher>,
        mut config: LaunchConfig,
        caller: Caller,
        on_exit: impl FnOnce() + Send + 'static,
    ) -> Result<Arc<Self>> {
        let state = Arc::new(RelayState {
            caller,
            is_paused: false.into(),
            has_event: true.into(),
            signal: OnceLock::new(),
        });
        config.sink = Some(state.clone());
        config.is_relayed = true;
        let watch = Watch::new(Arc::<RelayState>::downgrade(&state));
        let max_unsent = (128 << 20) + 2 * config.settings.max_message;
        let (link, launch) = LazyLink::new(launcher, config, None, watch);
        let forwarder = Mutex::new(Forwarder::new(link));
        let relay = Arc::new(Self { forwarder, state, watch, max_unsent });
        let runner = relay.clone();
        // Launch on the new thread, since the current one delivers the commands of all workers.
        spawn("procworker-relay", move || {
            launch.run();
            let exit = wait::block(&mut &*runner, SpinPolicy::ADAPTIVE, Deadline::Never);
            on_exit();
            runner.state.send_event(LinkEvent::Exit(exit.expect("there is no deadline")));
        })?;
        Ok(relay)
    }

    pub(super) fn send(&self, frame: Frame) -> Result<(), String> {
        let mut frame = match frame.kind {
            Kind::Call | Kind::ObjectCall | Kind::Save | Kind::Fork | Kind::Stop => frame,
            Kind::Cancel | Kind::Credit | Kind::Return | Kind::Unwind | Kind::DropObjects => frame,
            // These carry the pieces of a blob. The worker checks that they fit together.
            Kind::Header | Kind::Data
                if frame.packet.extras.is_none() && frame.packet.size() <= MAX_CHUNK =>
            {
                frame
            }
            // The worker echoes a failure, and addresses that came from the network must not be resolved.
            Kind::Failure => {
                let fault = Fault { stack: None, ..Fault::from_bytes(&frame.packet.bytes) };
                fault.to_frame().of_call(frame.call)
            }
            _ => return Err("it is no request".into()),
        };
        let mut forwarder = lock(&self.forwarder);
        if let Some(answer) = forwarder.request(&mut frame).map_err(|Corruption(sign)| sign)? {
            self.state.send_frame(answer);
        }
        match forwarder.unsent() {
            0 => {}
            unsent if unsent <= self.max_unsent => self.state.on_event(),
            _ => return Err("its sender does not wait for a full queue".into()),
        }
        Ok(())
    }

    pub(super) fn force(&self, order: RemoteOrder) {
        let link = &mut lock(&self.forwarder).port;
        match order {
            RemoteOrder::Trace => {
                if let Err(error) = link.request_stack() {
                    self.state.send_event(LinkEvent::NoStack(error.into()));
                }
            }
            RemoteOrder::TraceAndDie => link.force(Force::TraceAndDie),
            RemoteOrder::Terminate => link.force(Force::Terminate),
            RemoteOrder::Kill => link.force(Force::Kill),
        }
    }

    /// Has the link check for faults that raise no event.
    pub(super) fn audit(&self) {
        lock(&self.forwarder).port.audit();
    }

    pub(super) fn set_levels(&self, levels: Levels) {
        lock(&self.forwarder).port.set_levels(levels);
    }

    pub(super) fn set_paused(&self, is_paused: bool) {
        self.state.is_paused.store(is_paused, SeqCst);
        self.state.on_event();
    }

    /// Forwards the worker's next frame, if it is complete. Returns false if no data moved.
    fn forward(&self) -> bool {
        let mut frame = Frame::default();
        let step = lock(&self.forwarder).answer(&mut frame);
        let Step::Done(()) = step else { return matches!(step, Step::Moved) };
        let call = frame.call;
        let frame = match check_portable(&frame.packet) {
            Err(_) if Offspring::find(&frame.packet).is_some() => {
                self.state.caller.nursery.admit(&frame.packet)
            }
            Err(error) => Fault::from(error).stand_in_for(frame.kind),
            Ok(()) if matches!(frame.kind, Kind::Failure | Kind::HeldFailure) => {
                let fault = Fault::from_bytes(&frame.packet.bytes);
                let fault = Fault { stack: fault.stack.map(rendered), ..fault };
                Frame::new(frame.kind, fault.to_bytes().into())
            }
            Ok(()) => frame,
        };
        self.state.send_frame(frame.of_call(call));
        true
    }
}

/// Waits for the worker's exit, and meanwhile forwards its frames and events.
impl Wait for &Relay {
    type Output = Exit;

    fn look(&mut self) -> Step<Exit> {
        // While this blocks, the worker's ring and pipes fill up, which blocks the worker too.
        self.state.caller.circuit.await_room(lane(self.state.caller.id));
        if self.state.has_event.swap(false, SeqCst) {
            for event in std::iter::from_fn(|| lock(&self.forwarder).port.next_event()) {
                match event {
                    LinkEvent::Stack(stack) => {
                        self.state.send_event(LinkEvent::Stack(rendered(stack)))
                    }
                    LinkEvent::NoStack(_) => self.state.send_event(event),
                    LinkEvent::Exit(mut exit) => {
                        while self.forward() {}
                        exit.fault.stack = exit.fault.stack.map(rendered);
                        return Step::Done(exit);
                    }
                }
            }
        }
        Step::moved_if(self.forward())
    }

    fn sleep(&mut self, deadline: Deadline) -> Step<Exit> {
        let forwarder = lock(&self.forwarder);
        let signal =
            forwarder.port.signal().expect("the first look has found the link, or its failure");
        let signal = self.state.signal.get_or_init(|| signal.clone());
        signal.subscribe_monitor(if forwarder.unsent() > 0 { NEEDS_REQUESTS } else { 0 });
        drop(forwarder);
        let permit = signal.try_permit().expect("nobody else sleeps on this signal");
        let moved = self.forward();
        if !moved && !self.state.has_event.load(SeqCst) {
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

impl RelayState {
    fn send(&self, message: &HostMessage, packet: Packet) {
        self.caller.circuit.send(lane(self.caller.id), Parcel::new(message, packet));
    }

    fn send_frame(&self, frame: Frame) {
        self.send(&HostMessage::Frame(self.caller.id, frame.header()), frame.packet);
    }

    fn send_event(&self, event: LinkEvent) {
        self.send(&HostMessage::Event(self.caller.id, event), Packet::default());
    }
}

impl Watched for RelayState {
    fn on_event(&self) {
        self.has_event.store(true, SeqCst);
        if let Some(signal) = self.signal.get() {
            signal.interrupt();
        }
    }
}

impl Sink for RelayState {
    fn print(&self, stream: OutputStream, text: &str) {
        self.send(&HostMessage::Print(self.caller.id, stream), text.as_bytes().to_vec().into());
    }

    fn is_full(&self, _: Watch) -> bool {
        self.is_paused.load(SeqCst)
    }

    fn separates_calls(&self) -> bool {
        self.caller.separates_calls
    }
}

impl fmt::Debug for RelayState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RelayState").field("id", &self.caller.id).finish_non_exhaustive()
    }
}

/// Turns a stack into text, since its addresses mean nothing to another build.
fn rendered(stack: Stack) -> Stack {
    let mut text = stack.render();
    text.truncate(crate::text::prefix(&text, 1 << 20).len());
    Stack::Text(text)
}
