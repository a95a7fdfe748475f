//! Closes each of Zenoh's links that leads to another user of this machine and has no other guard.
//!
//! Zenoh has no way to refuse a link. But it tells its handlers of a new one before it reads from
//! it, and waits for them. A link that is closed by then has brought nothing in.

use super::endpoint::{Endpoint, Scheme};
use super::private_link::is_private;
use crate::sync::lock;
use crate::sys::net::{is_own_file, is_own_user};
use std::any::Any;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::Duration;
use tokio::time::{sleep, timeout};
use zenoh::internal::runtime::{DynamicRuntime, ZRuntime};
use zenoh_link::Link;
use zenoh_protocol::network::NetworkMessageMut;
use zenoh_transport::multicast::TransportMulticast;
use zenoh_transport::unicast::TransportUnicast;
use zenoh_transport::{
    TransportEventHandler, TransportMulticastEventHandler, TransportPeer, TransportPeerEventHandler,
};

#[derive(Clone)]
pub(super) struct Gate(Arc<Rules>);

struct Rules {
    /// Whether every link is checked, or only the private links of the bridge.
    checks_all: bool,
    /// The socket files that we listen on. Their mode keeps other users out.
    own_files: Vec<String>,
    /// The endpoints that we connect to, each with whether another user has answered there.
    dialled: Mutex<Vec<(Endpoint, bool)>>,
}

/// Guards one *transport*, which is Zenoh's word for all the links to one other session.
struct TransportGuard {
    gate: Gate,
    transport: TransportUnicast,
    /// Zenoh reports the first link twice: with its transport, and then as it reports any other.
    awaits_first: AtomicBool,
}

/// How long a refused transport stays. Zenoh dials again as soon as it is gone.
const PAUSE: Duration = Duration::from_millis(250);

impl Gate {
    /// Guards all the links that `runtime` makes from now on.
    pub(super) fn install(
        runtime: &DynamicRuntime,
        checks_all: bool,
        listen: &[Endpoint],
        connect: &[Endpoint],
    ) -> Self {
        let files = listen.iter().filter(|endpoint| endpoint.scheme == Scheme::Ipc);
        let dialled = connect.iter().map(|endpoint| (endpoint.clone(), false));
        let gate = Self(Arc::new(Rules {
            checks_all,
            own_files: files.map(|endpoint| endpoint.address.clone()).collect(),
            dialled: Mutex::new(dialled.collect()),
        }));
        runtime.new_handler(Arc::new(gate.clone()));
        gate
    }

    /// An endpoint to connect to at which another user has answered.
    pub(super) fn refused(&self) -> Option<Endpoint> {
        let dialled = lock(&self.0.dialled);
        dialled.iter().find(|(_, is_refused)| *is_refused).map(|(endpoint, _)| endpoint.clone())
    }

    fn admits(&self, link: &Link) -> bool {
        let local = link.src.address().as_str();
        let peer = link.dst.address().as_str();
        let is_tcp = link.src.protocol().as_str() == "tcp";
        let is_admitted = match (local.parse::<SocketAddr>(), peer.parse::<SocketAddr>()) {
            (Ok(local), Ok(peer)) if is_tcp => {
                let is_checked = self.0.checks_all || is_private(local) || is_private(peer);
                !is_checked || is_own_user(local, peer)
            }
            _ => {
                let has_come_in = self.0.own_files.iter().any(|file| file == local);
                !self.0.checks_all || has_come_in || is_own_file(peer)
            }
        };
        if !is_admitted {
            log::warn!("closing the connection to {}: it is not this user's", link.dst);
            for (endpoint, is_refused) in lock(&self.0.dialled).iter_mut() {
                // An endpoint may have a name where the link has an address.
                *is_refused |= endpoint.address.rsplit(':').next() == peer.rsplit(':').next();
            }
        }
        is_admitted
    }
}

impl TransportEventHandler for Gate {
    fn new_unicast(
        &self,
        peer: TransportPeer,
        transport: TransportUnicast,
    ) -> zenoh::Result<Arc<dyn TransportPeerEventHandler>> {
        for link in peer.links.iter().filter(|link| !self.admits(link)) {
            refuse(transport.clone(), link.clone());
        }
        let awaits_first = AtomicBool::new(true);
        Ok(Arc::new(TransportGuard { gate: self.clone(), transport, awaits_first }))
    }

    fn new_multicast(
        &self,
        _: TransportMulticast,
    ) -> zenoh::Result<Arc<dyn TransportMulticastEventHandler>> {
        Err("multicast is off".into())
    }
}

impl TransportPeerEventHandler for TransportGuard {
    /// A stranger that claims the id of a session that we are connected to joins the transport of that
    /// session. Zenoh then reports its link only here.
    fn new_link(&self, link: Link) {
        if self.awaits_first.swap(false, SeqCst) || self.gate.admits(&link) {
            return;
        }
        let transport = self.transport.clone();
        let mut closing = Box::pin(async move { transport.close_link(link).await });
        // If the other links have gone meanwhile, the last step of closing waits for us to return.
        let limit = Duration::from_secs(5);
        if ZRuntime::Net.block_in_place(async { timeout(limit, &mut closing).await }).is_err() {
            ZRuntime::Net.spawn(closing);
        }
    }

    fn handle_message(&self, _: NetworkMessageMut<'_>) -> zenoh::Result<()> {
        Ok(())
    }

    fn del_link(&self, _: Link) {}

    fn closed(&self) {}

    fn as_any(&self) -> &dyn Any {
        self
    }
}

/// Closes a new transport and its only link.
///
/// Neither can finish before the handler returns, but their first steps do all that is urgent. One
/// takes the link out of use, and the other gets in line for the lock that a second link needs.
fn refuse(transport: TransportUnicast, link: Link) {
    let same = transport.clone();
    let closing_link = begin(async move { _ = same.close_link(link).await });
    let closing_transport = begin(async move { _ = transport.close().await });
    ZRuntime::Net.spawn(closing_link);
    ZRuntime::Net.spawn(async {
        sleep(PAUSE).await;
        closing_transport.await;
    });
}

/// Runs `work` until it first has to wait, and returns the rest of it.
fn begin(work: impl Future<Output = ()> + Send) -> impl Future<Output = ()> + Send {
    // Tokio would otherwise make it wait for no reason but that this task has run for long.
    let mut work = Box::pin(tokio::task::unconstrained(work));
    let is_done = work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
    async move {
        if !is_done {
            work.await;
        }
    }
}
