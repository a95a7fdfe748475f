//! Runs one node from joining to leaving, inside a worker if its group has several nodes.

use super::bus::Bus;
use super::circuit::{Address, WINDOW};
use super::exchange::{Announcement, Exchange, ExchangeConfig, PartyRole};
use super::network::NetworkConfig;
use super::node::Node;
use super::node_id::NodeId;
use super::parcel::{LARGEST_MESSAGE, Parcel};
use crate::data::Pointer;
use crate::sys::{refused, thread};
use crate::{Error, ErrorKind, Message, Result, Sender, worker};
use serde::{Deserialize, Serialize};
use std::marker::PhantomData;
use std::sync::Arc;
use std::thread::JoinHandle;

/// All that a node needs to join its group.
#[derive(Serialize, Deserialize)]
pub(super) struct NodeConfig {
    pub(super) id: NodeId,
    pub(super) size: usize,
    pub(super) is_star: bool,
    pub(super) settings: NetworkConfig,
    /// The nodes that the group attaches to.
    pub(super) others: Vec<Address>,
}

/// An error of a node, as it goes back to the process that runs the group.
#[derive(Serialize, Deserialize)]
pub(super) struct NodeFailure {
    pub(super) kind: ErrorKind,
    pub(super) cause: String,
}

impl NodeFailure {
    fn new(error: Error) -> Self {
        Self { kind: error.kind(), cause: error.to_string() }
    }

    /// The error for the caller, which names the node with this `index`.
    pub(super) fn of_node(self, index: usize) -> Error {
        Error::new(self.kind, self.cause).with_worker(format!("node-{index}"))
    }
}

/// A node that is on the network, until it is dropped.
pub(super) struct RunningNode {
    node: Node,
    others: Vec<Address>,
    dispatcher: Option<JoinHandle<()>>,
    exchange: Exchange,
}

impl RunningNode {
    pub(super) fn open(
        NodeConfig { id, size, is_star, settings, others }: NodeConfig,
        on_loss: impl Fn(usize, &str) + Send + Sync + 'static,
    ) -> Result<Self> {
        let bus = Arc::new(Bus::new(id, size, is_star.then(|| settings.lease / 2), on_loss));
        let hub = settings.connect.first().filter(|_| settings.listen.is_empty()).cloned();
        let shared = bus.clone();
        let dispatcher = bus.clone();
        let exchange = Exchange::open(ExchangeConfig {
            settings,
            role: PartyRole::Node,
            limit: Parcel::limit_for(LARGEST_MESSAGE),
            // If a leaf freezes, the windows of all others together must fit the hub's queue to it.
            window: if is_star { (WINDOW / size).max(8 << 10) } else { WINDOW },
            on_open: Box::new(move |circuit| shared.on_open(circuit)),
        })?;
        let endpoint = exchange.endpoints.first().cloned().or(hub).unwrap_or_default().into();
        let role = thread::Role::like_this_thread();
        let dispatcher = thread::spawn("procworker-bus", role, move || dispatcher.dispatch());
        let dispatcher = Some(dispatcher.map_err(refused("starting the thread of its handlers"))?);
        Ok(Self { node: Node { bus, endpoint }, others, dispatcher, exchange })
    }

    pub(super) fn await_peers(&self) -> Result<()> {
        self.node.bus.await_peers(&self.others)
    }

    /// Connects to those of `nodes` that this one has not met, and waits for them.
    pub(super) fn meet(&self, mut nodes: Vec<Announcement>) -> Result<()> {
        let bus = &self.node.bus;
        nodes.retain(|node| node.party != self.exchange.address() && !bus.has_met(node.party));
        let addresses: Vec<_> = nodes.iter().map(|node| node.party).collect();
        // A leaf of a star listens nowhere. It reaches others, and is reached, through its hub.
        if !self.exchange.endpoints.is_empty() {
            for node in nodes.into_iter().filter(|node| !node.endpoint.is_empty()) {
                self.exchange.connect(node);
            }
        }
        bus.await_peers(&addresses)
    }

    pub(super) fn run<A, T>(&self, args: A, function: fn(Node, A) -> T) -> T {
        let value = function(self.node.clone(), args);
        self.node.bus.finish();
        value
    }
}

impl Drop for RunningNode {
    fn drop(&mut self) {
        self.node.bus.stop();
        self.exchange.close();
        if let Some(dispatcher) = self.dispatcher.take() {
            _ = dispatcher.join();
        }
    }
}

type Function<A, T> = Pointer<fn(Node, A) -> T>;

#[worker(crate = crate)]
pub(super) struct Runner<A: Message, T: Message>(Option<RunningNode>, PhantomData<fn(A) -> T>);

#[worker(crate = crate, codec = "self-describing")]
impl<A: Message, T: Message> Runner<A, T> {
    pub(super) fn new() -> Self {
        Self(None, PhantomData)
    }

    /// Joins the network and returns the endpoint. `losses` gets a lost member's index and cause.
    pub(super) fn open(
        &mut self,
        config: NodeConfig,
        losses: Sender<(usize, String)>,
    ) -> Result<String, NodeFailure> {
        let own = config.id.index;
        // The node's function may be waiting for the lost member, and nothing but an exit can interrupt it.
        let give_up = move |lost, cause: &str| {
            _ = losses.send((lost, format!("node-{own} lost it: {cause}")));
            std::process::exit(1)
        };
        let running = RunningNode::open(config, give_up).map_err(NodeFailure::new)?;
        Ok(self.0.insert(running).node.endpoint().to_owned())
    }

    /// Waits for the other nodes.
    pub(super) fn await_peers(&self) -> Result<(), NodeFailure> {
        self.0.as_ref().expect("`open` comes first").await_peers().map_err(NodeFailure::new)
    }

    /// Meets those of `nodes` that are new to this one.
    pub(super) fn meet(&self, nodes: Vec<Announcement>) -> Result<(), NodeFailure> {
        self.0.as_ref().expect("`open` comes first").meet(nodes).map_err(NodeFailure::new)
    }

    pub(super) fn run(&mut self, args: A, function: Function<A, T>) -> T {
        // A panic keeps the node on the network, so that no other reports it as lost first.
        let value = self.0.as_ref().expect("`open` comes first").run(args, function.get());
        self.0 = None;
        value
    }
}
