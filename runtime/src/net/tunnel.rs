//! The caller's link to a worker on a host.

use super::circuit::{Circuit, URGENT, lane};
use super::parcel::{Parcel, check_portable};
use super::protocol::{Command, RemoteOrder, Start};
use crate::launch::{Exit, Force, LaunchConfig, Link, LinkEvent, Port};
use crate::monitor::Watch;
use crate::output::Sink;
use crate::sync::lock;
use crate::transport::{ANSWER, MAX_CHUNK, ReplySignal, SLACK};
use crate::wait::Step;
use crate::wire::{
    CallNumber, Corruption, Fault, Frame, FrameReader, Kind, Levels, Packet, Part, Translation,
};
use crate::{Error, ErrorKind, OutputStream, Result};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(super) struct Tunnel {
    circuit: Arc<Circuit>,
    id: u64,
    mailbox: Arc<Mailbox>,
    /// The host's limit on the size of a request.
    max_message: usize,
    /// The host's id for the first call, until that has been sent.
    constructor: Option<u16>,
    methods: Translation,
    /// The weight of each request that has no answer yet.
    requests: VecDeque<usize>,
    /// The sum of `requests`.
    weight: usize,
    sink: Option<Arc<dyn Sink>>,
    is_paused: bool,
    has_exited: bool,
}

/// The host that has been chosen for a worker.
pub(super) struct Destination {
    pub(super) circuit: Arc<Circuit>,
    pub(super) max_message: usize,
    pub(super) constructor: u16,
    pub(super) methods: Translation,
    /// The number under which the host keeps the process, if the worker is a fork.
    pub(super) fork: Option<u64>,
}

/// Holds what the host has sent about one worker, and wakes the caller or the monitor for it.
pub(super) struct Mailbox {
    items: Mutex<VecDeque<Inbound>>,
    events: Mutex<VecDeque<LinkEvent>>,
    /// The blobs of the next frame.
    arriving: Mutex<FrameReader>,
    signal: Arc<ReplySignal>,
    watch: Watch,
}

pub(super) enum Inbound {
    Frame(Frame),
    Lines(OutputStream, Packet),
}

/// The blobs of a shorter request are not worth a parcel for each piece.
const SMALLEST_STREAMED: usize = 256 << 10;
/// The weight of the requests that are sent ahead. It is more than a circuit has on its way at a time.
const WINDOW: usize = 1 << 20;

impl Mailbox {
    pub(super) fn new(watch: Watch, max_message: usize) -> Self {
        Self {
            items: Mutex::default(),
            events: Mutex::default(),
            arriving: Mutex::new(FrameReader::new(max_message.saturating_add(SLACK))),
            signal: Arc::default(),
            watch,
        }
    }

    /// Takes a frame, or a piece of a blob that belongs to the next frame.
    pub(super) fn push_frame(&self, mut frame: Frame) -> Result<(), Corruption> {
        let mut arriving = lock(&self.arriving);
        match frame.kind {
            Kind::Header => return arriving.begin(&frame.packet.bytes).map(drop),
            Kind::Data => return arriving.fill(frame.packet.bytes[..].into()),
            kind if kind.interrupts() || arriving.is_empty() => {}
            kind => match arriving.finish()? {
                Ok(blobs) => frame.packet.extras = blobs.extras,
                Err(fault) => frame = fault.stand_in_for(kind).of_call(frame.call),
            },
        }
        drop(arriving);
        self.push(Inbound::Frame(frame));
        Ok(())
    }

    pub(super) fn push(&self, item: Inbound) {
        let can_wait = match &item {
            // The monitor withdraws a stream that opens after its reader has left.
            Inbound::Frame(Frame { kind: Kind::Open, .. }) | Inbound::Lines(..) => false,
            Inbound::Frame(Frame { kind, .. }) => {
                kind.can_wait() || kind.is_held() || *kind == Kind::Objects
            }
        };
        lock(&self.items).push_back(item);
        if self.signal.notify() || !can_wait {
            self.watch.fire();
        }
    }

    pub(super) fn push_event(&self, event: LinkEvent) {
        lock(&self.events).push_back(event);
        self.watch.fire();
    }

    /// Ends the workers of a host that is lost. All have their exit before the monitor looks at any,
    /// or one would take over a standby that is lost too.
    pub(super) fn end_all(mailboxes: &[Arc<Self>], fault: &Fault) {
        for mailbox in mailboxes {
            lock(&mailbox.events).push_back(LinkEvent::Exit(Exit::new(fault.clone(), None)));
        }
        for mailbox in mailboxes {
            mailbox.watch.fire();
        }
    }
}

impl Tunnel {
    pub(super) fn open(
        destination: Destination,
        id: u64,
        mailbox: Arc<Mailbox>,
        offer: &str,
        config: &LaunchConfig,
    ) -> Self {
        let Destination { circuit, max_message, constructor, methods, fork } = destination;
        let start = Start {
            offer: offer.into(),
            lineage: config.settings.lineage,
            fork,
            name: crate::text::prefix(&config.name, 1024).into(),
            life: config.settings.life,
            max_message: config.settings.max_message,
            on_panic: config.settings.on_panic,
            memory_limit: config.memory_limit,
            sandbox: config.sandbox.clone(),
            output: config.output,
            separates_calls: config.sink.as_ref().is_some_and(|sink| sink.separates_calls()),
            logs: config.settings.logs,
            cpus: config.settings.cpus.clone(),
            recycle_above: config.settings.recycle_above,
            save_every: config.settings.save_every,
        };
        circuit.send(URGENT, Parcel::bare(&Command::Start(id, start)));
        Self {
            circuit,
            id,
            mailbox,
            max_message,
            constructor: Some(constructor),
            methods,
            requests: VecDeque::new(),
            weight: 0,
            sink: config.sink.clone(),
            is_paused: false,
            has_exited: false,
        }
    }

    fn command(&self, command: &Command) {
        self.circuit.send(URGENT, Parcel::bare(command));
    }

    fn head(&self, frame: &Frame) -> Command {
        Command::Frame(self.id, frame.header())
    }

    /// Sends a parcel on the worker's own lane, and gives its weight.
    fn post(&self, parcel: Parcel) -> usize {
        let weight = parcel.weight();
        self.circuit.send(lane(self.id), parcel);
        weight
    }

    /// Sends the blobs in pieces that the host can put in the worker's ring as they come, and gives
    /// their weight.
    fn send_blobs(&self, call: CallNumber, packet: &mut Packet) -> usize {
        let head = |kind| self.head(&Frame::new(kind, Packet::default()).of_call(call));
        let mut weight = 0;
        for index in 0..packet.blobs().len() {
            let part = Part::blob(&packet.blobs()[index]);
            let header = part.header().to_vec();
            let len = part.data.len();
            weight += self.post(Parcel::new(&head(Kind::Header), header.into()));
            for start in (0..len).step_by(MAX_CHUNK) {
                let range = start..len.min(start + MAX_CHUNK);
                weight += self.post(Parcel::excerpt(&head(Kind::Data), packet, index, range));
            }
        }
        weight
    }

    /// Gives a call the host's id for its method, and checks that the frame can go there.
    fn prepare(&mut self, frame: &mut Frame) -> Result<()> {
        if frame.kind == Kind::Call {
            frame.method = match self.constructor.take() {
                Some(constructor) => constructor,
                None => self.methods.get(frame.method)?,
            };
        }
        let size = frame.packet.size();
        let limit = self.max_message;
        if size > limit && !matches!(frame.kind, Kind::DropObjects | Kind::Unwind) {
            let cause =
                format!("its arguments take {size} bytes; the host's `max_message` is {limit}");
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        check_portable(&frame.packet)
    }
}

impl Port for Tunnel {
    fn send(&mut self, frame: &mut Frame) -> usize {
        // Send a refused request as a failure. The worker echoes it, which keeps replies in order.
        let frame = match self.prepare(frame) {
            Ok(()) => std::mem::take(frame),
            Err(error) if frame.kind == Kind::Return => {
                Fault::from(error).stand_in_for(frame.kind).of_call(frame.call)
            }
            Err(error) => {
                Fault::from(error).with_may_have_run(false).to_frame().of_call(frame.call)
            }
        };
        let head = self.head(&frame);
        let Frame { kind, call, mut packet, .. } = frame;
        if matches!(kind, Kind::Cancel | Kind::Credit) {
            // On the worker's own lane a cancel cannot overtake its request. A credit must not wait.
            let lane = if kind == Kind::Cancel { lane(self.id) } else { URGENT };
            self.circuit.send(lane, Parcel::new(&head, packet));
            return self.unsent();
        }
        let mut weight = 0;
        // Streaming shares the blobs but copies the packet's own bytes, so those have to be the smaller part.
        if packet.size() >= SMALLEST_STREAMED.max(2 * packet.content().bytes.len()) {
            weight += self.send_blobs(call, &mut packet);
            packet = packet.content().bytes.clone().into();
        }
        weight += self.post(Parcel::new(&head, packet));
        if kind.is_request() {
            self.weight += weight;
            self.requests.push_back(weight);
        }
        self.unsent()
    }

    fn receive(&mut self, frame: &mut Frame) -> Step<()> {
        let item = lock(&self.mailbox.items).pop_front();
        match item {
            None => Step::Idle,
            Some(Inbound::Lines(stream, lines)) => {
                if let Some(sink) = &self.sink {
                    sink.print(stream, &String::from_utf8_lossy(&lines.bytes));
                }
                Step::Moved
            }
            Some(Inbound::Frame(next)) => {
                *frame = next;
                if frame.kind.ends_call() {
                    self.weight -= self.requests.pop_front().unwrap_or(0);
                    if let Some(sink) = &self.sink {
                        sink.end_call();
                    }
                }
                Step::Done(())
            }
        }
    }

    /// The requests after the running one wait here or on the host. They count once they fill the window.
    fn unsent(&self) -> usize {
        let waiting = self.weight - self.requests.front().unwrap_or(&0);
        if waiting >= WINDOW { waiting } else { 0 }
    }
}

impl Link for Tunnel {
    fn signal(&self) -> Option<&Arc<ReplySignal>> {
        Some(&self.mailbox.signal)
    }

    /// A tunnel has room for more requests only after an answer.
    fn subscribe(&mut self, _: u32) -> bool {
        self.mailbox.signal.subscribe_monitor(ANSWER)
    }

    fn pid(&self) -> Option<u32> {
        None
    }

    fn request_stack(&mut self) -> Result<Duration> {
        self.command(&Command::Force(self.id, RemoteOrder::Trace));
        // The host looks up the symbols, which can take many seconds the first time.
        Ok(Duration::from_secs(30))
    }

    fn force(&mut self, order: Force) {
        let order = match order {
            Force::TraceAndDie => RemoteOrder::TraceAndDie,
            Force::Terminate => RemoteOrder::Terminate,
            Force::Kill => RemoteOrder::Kill,
        };
        self.command(&Command::Force(self.id, order));
    }

    fn set_levels(&mut self, levels: Levels) {
        self.command(&Command::Levels(self.id, levels));
    }

    fn audit(&mut self) {
        self.command(&Command::Audit(self.id));
    }

    fn next_event(&mut self) -> Option<LinkEvent> {
        let is_full = self.sink.as_ref().is_some_and(|sink| sink.is_full(self.mailbox.watch));
        if is_full != self.is_paused {
            self.is_paused = is_full;
            self.command(&Command::Pause(self.id, self.is_paused));
        }
        let event = lock(&self.mailbox.events).pop_front();
        self.has_exited |= matches!(event, Some(LinkEvent::Exit(_)));
        event
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        if !self.has_exited {
            self.force(Force::Kill);
        }
    }
}
