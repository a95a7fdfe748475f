//! Starts a group of nodes and gathers their results.

use super::circuit::Address;
use super::endpoint::{Endpoint, without_secrets};
use super::exchange::{Announcement, find_nodes};
use super::network::{Network, NetworkConfig};
use super::node::Node;
use super::node_id::NodeId;
use super::runner::{NodeConfig, NodeFailure, RunnerProxy, RunningNode};
use crate::data::Pointer;
use crate::sys::net::LocalEndpoints;
use crate::sys::unique_number;
use crate::{Error, ErrorKind, Message, Result, Supervisor};
use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

/// Runs one function on several nodes that [broadcast](Node::broadcast) to each other.
///
/// Each node is a process, except that a group of one runs in the caller.
///
/// ```
/// use procworker::net::{Node, Parallel, Protocol, Topology};
///
/// let group = Parallel::new(3).topology(Topology::Star).protocol(Protocol::Tcp);
/// let sums = group.run(10, |node: Node, scale: usize| {
///     let (sender, inbox) = std::sync::mpsc::channel();
///     node.register("share", move |_, share: usize| sender.send(share).unwrap());
///     node.ready().unwrap();
///     node.broadcast("share", &(scale * node.id().index())).unwrap();
///     inbox.iter().take(2).sum::<usize>()
/// })?;
/// assert_eq!(sums, [30, 20, 10]);
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
#[must_use = "nothing runs until `run` is called"]
pub struct Parallel {
    size: usize,
    topology: Topology,
    protocol: Protocol,
    address: Option<String>,
    ports: Option<Vec<u16>>,
    attach_to: Vec<String>,
    network: Network,
}

/// Which nodes of a group are connected. Every node hears every other in both.
///
/// ```
/// use procworker::net::{Parallel, Topology};
///
/// let star = Parallel::new(2).topology(Topology::Star);
/// let endpoints = star.run((), |node, ()| node.endpoint().to_owned())?;
/// assert_eq!(endpoints[0], endpoints[1]); // the hub's
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Topology {
    /// Every node connects to every other.
    #[default]
    Mesh,
    /// Every node connects to node 0, the hub, which passes messages on. Only the hub listens.
    Star,
}

/// What the nodes of a group listen on.
///
/// ```
/// use procworker::net::{Parallel, Protocol};
///
/// let group = Parallel::new(2).protocol(Protocol::Tcp);
/// let endpoints = group.run((), |node, ()| node.endpoint().to_owned())?;
/// assert!(endpoints.iter().all(|endpoint| endpoint.starts_with("tcp://127.0.0.1:")));
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// Unix sockets in a private directory, which is removed afterwards. On Windows, TCP on loopback.
    #[default]
    Ipc,
    /// TCP, or TLS if the [network](Parallel::network) has certificates.
    Tcp,
}

/// Every pair of nodes exchanges heartbeats, so the cost is quadratic in the number of nodes.
const MAX_NODES: usize = 256;

impl Parallel {
    /// A group of 1 to 256 nodes, in a mesh of Unix sockets.
    pub fn new(nodes: usize) -> Self {
        Self {
            size: nodes,
            topology: Topology::default(),
            protocol: Protocol::default(),
            address: None,
            ports: None,
            attach_to: Vec::new(),
            network: Network::new(),
        }
    }

    /// Sets which nodes are connected.
    pub fn topology(self, topology: Topology) -> Self {
        Self { topology, ..self }
    }

    /// Sets what the nodes listen on.
    pub fn protocol(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    /// Sets this machine's name or IP address, as other nodes reach it. The default is `127.0.0.1`.
    ///
    /// An IPv6 address may be written `::1` or `[::1]`.
    pub fn address(self, address: impl Into<String>) -> Self {
        let address = address.into();
        let bare = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        Self { address: Some(bare.unwrap_or(&address).into()), ..self }
    }

    /// Sets the TCP ports, one for each node. By default each takes any free one.
    pub fn ports(self, ports: impl IntoIterator<Item = u16>) -> Self {
        Self { ports: Some(ports.into_iter().collect()), ..self }
    }

    /// Joins the running nodes at these [endpoints](Node::endpoint), and all nodes that they reach.
    ///
    /// Each side hears what the other broadcasts from the time that this group's function starts.
    /// To attach beyond loopback, it needs [`Protocol::Tcp`] and an [`address`](Self::address).
    pub fn attach_to(mut self, endpoints: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.attach_to.extend(endpoints.into_iter().map(Into::into));
        self
    }

    /// Takes the password, certificates and lease of `network`, which must name no endpoints.
    pub fn network(self, network: Network) -> Self {
        Self { network, ..self }
    }

    /// Runs `function` on every node, and gives their results by index. The nodes have 60 s to join.
    ///
    /// It returns once all have returned and what they broadcast has been handled. Until then a
    /// node's handlers go on, but what those broadcast at the very end may find nobody left.
    ///
    /// # Errors
    /// A node's panic or death stops the others, and the error names it, as `node-1`. So does a node
    /// that is silent for the lease, with [`Unreachable`](ErrorKind::Unreachable); that is also the
    /// kind when attaching fails, unless the other group has another version of procworker, which gives
    /// [`Protocol`](ErrorKind::Protocol). Options that make no sense, and a port in use, give
    /// [`Config`](ErrorKind::Config).
    ///
    /// # Panics
    /// In a group of one, if `function` does.
    pub fn run<A: Message, T: Message>(
        &self,
        args: A,
        function: fn(Node, A) -> T,
    ) -> Result<Vec<T>> {
        self.check()?;
        let sockets = (self.protocol == Protocol::Ipc).then(LocalEndpoints::create).transpose()?;
        // These are the nodes of the groups that this one attaches to, and where they listen.
        let mut others = Vec::new();
        let mut endpoints = BTreeSet::new();
        for endpoint in &self.attach_to {
            let nodes = find_nodes(self.settings(None, [endpoint]))?;
            if nodes.is_empty() {
                let cause = format!("no node runs at {endpoint}");
                return Err(Error::new(ErrorKind::Unreachable, cause));
            }
            for node in nodes {
                others.push(node.party);
                if !node.endpoint.is_empty() {
                    endpoints.insert(node.endpoint);
                }
            }
        }

        let group = unique_number();
        let is_star = self.topology == Topology::Star;
        let config = |index: usize, earlier: &[String]| NodeConfig {
            id: NodeId { group, index },
            size: self.size,
            is_star,
            settings: if is_star && index > 0 {
                self.settings(None, &earlier[..1])
            } else {
                let ipc = sockets.as_ref().map(|sockets| sockets.endpoint(index));
                let listen = ipc.unwrap_or_else(|| self.tcp_endpoint(index));
                self.settings(Some(listen), earlier.iter().chain(&endpoints))
            },
            others: others.clone(),
        };
        if self.size == 1 {
            let node = RunningNode::open(config(0, &[]), |_, _| ())?;
            node.await_peers()?;
            node.meet(self.find_newcomers(&endpoints, &others))?;
            return Ok(vec![node.run(args, function)]);
        }

        let specs = (0..self.size).map(|_| RunnerProxy::<A, T>::new().name("node"));
        let nodes = Supervisor::spawn(specs)?;
        let (loss_sender, losses) = crate::channel()?;
        let mut earlier = Vec::new();
        // Open the nodes in order, so that each connects only to nodes that already listen.
        for (index, node) in nodes.iter().enumerate() {
            let opened = node.open(config(index, &earlier), loss_sender.clone())?;
            earlier.push(opened.map_err(|failure| failure.of_node(index))?);
        }
        let run = || {
            first_failure(nodes.send_all().await_peers().recv_all()?)?;
            let newcomers = self.find_newcomers(&endpoints, &others);
            first_failure(nodes.send_all().meet(newcomers).recv_all()?)?;
            nodes.send_all().run(args, Pointer::owning(function)).recv_all()
        };
        run().map_err(|error| {
            // A node that loses another exits, so the loss that it has reported is the real cause.
            let loss = losses.try_recv().ok();
            for node in nodes.iter() {
                node.handle().kill();
            }
            match loss {
                Some((index, cause)) => {
                    NodeFailure { kind: ErrorKind::Unreachable, cause }.of_node(index)
                }
                None => error,
            }
        })
    }

    /// The nodes that have come to `endpoints` since we found the `known` ones there.
    ///
    /// Two groups that attach at once may each have looked before the other came. Each looks again
    /// once it is there itself, so the later of the two finds all of the other.
    fn find_newcomers(&self, endpoints: &BTreeSet<String>, known: &[Address]) -> Vec<Announcement> {
        // A node that has left since is no failure.
        let answers = endpoints.iter().flat_map(|at| find_nodes(self.settings(None, [at])));
        let nodes: BTreeSet<_> = answers.flatten().collect();
        nodes.into_iter().filter(|node| !known.contains(&node.party)).collect()
    }

    fn check(&self) -> Result<()> {
        let Self { size, ports, address, .. } = self;
        let is_wildcard =
            |address: &str| address.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified());
        let mistake = if !(1..=MAX_NODES).contains(size) {
            format!("a group has 1 to {MAX_NODES} nodes, not {size}")
        } else if self.protocol == Protocol::Ipc && (ports.is_some() || address.is_some()) {
            "`address` and `ports` need `.protocol(Protocol::Tcp)`".to_owned()
        } else if let Some(ports) = ports.as_ref().filter(|ports| ports.len() != *size) {
            format!("{size} nodes need {size} ports, not {}", ports.len())
        } else if let Some(address) = address.as_ref().filter(|address| is_wildcard(address)) {
            format!("other nodes cannot dial {address}; give the address that they reach")
        } else if !(self.network.0.listen.is_empty() && self.network.0.connect.is_empty()) {
            "a group's network names no endpoints; use `address`, `ports` and `attach_to`"
                .to_owned()
        } else {
            return self.attach_to.iter().try_for_each(|endpoint| self.check_attachment(endpoint));
        };
        Err(Error::config(mistake))
    }

    /// A group that attaches later dials every node, so other machines must be able to reach ours.
    fn check_attachment(&self, endpoint: &str) -> Result<()> {
        if Endpoint::parse(endpoint)?.is_local()
            || (self.protocol == Protocol::Tcp
                && !Endpoint::parse(&self.tcp_endpoint(0))?.is_local())
        {
            return Ok(());
        }
        let cause = format!(
            "a group that attaches to {endpoint} must be within reach of other machines: \
             set `.protocol(Protocol::Tcp)`, and an `address` that is not loopback"
        );
        Err(Error::config(cause))
    }

    fn tcp_endpoint(&self, index: usize) -> String {
        let scheme = if self.network.0.identity.is_some() { "tls" } else { "tcp" };
        let port = self.ports.as_ref().map_or(0, |ports| ports[index]);
        match self.address.as_deref().unwrap_or("127.0.0.1") {
            v6 if v6.contains(':') => format!("{scheme}://[{v6}]:{port}"),
            host => format!("{scheme}://{host}:{port}"),
        }
    }

    fn settings<'a>(
        &self,
        listen: Option<String>,
        connect: impl IntoIterator<Item = &'a String>,
    ) -> NetworkConfig {
        let mut settings = self.network.0.clone();
        settings.listen.extend(listen);
        settings.connect.extend(connect.into_iter().cloned());
        settings
    }
}

impl fmt::Debug for Parallel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size, topology, protocol, address, ports, attach_to, network } = self;
        let attach_to: Vec<_> = attach_to.iter().map(|text| without_secrets(text)).collect();
        f.debug_struct("Parallel")
            .field("size", size)
            .field("topology", topology)
            .field("protocol", protocol)
            .field("address", &address.as_deref().map(without_secrets))
            .field("ports", ports)
            .field("attach_to", &attach_to)
            .field("network", network)
            .finish()
    }
}

/// The error of the first node that has one.
fn first_failure(outcomes: Vec<Result<(), NodeFailure>>) -> Result<()> {
    for (index, outcome) in outcomes.into_iter().enumerate() {
        outcome.map_err(|failure| failure.of_node(index))?;
    }
    Ok(())
}

#[test]
fn a_group_that_attaches_to_another_machine_must_be_within_reach() {
    // `check` opens nothing.
    let ipc = Parallel::new(1).attach_to(["tcp://192.0.2.1:1"]);
    let tcp = ipc.clone().protocol(Protocol::Tcp);
    for group in [ipc, tcp.clone(), tcp.clone().address("::1")] {
        assert!(group.check().unwrap_err().to_string().contains("`address`"));
    }
    tcp.address("192.0.2.2").check().unwrap();
}
