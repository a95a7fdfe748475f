//! Hosts and routers in processes of their own.

use super::{Env, Tab};
use procworker::net::{Host, Network, Remote};
use procworker::worker;
use std::time::Duration;
use zenoh::Wait;

/// Long enough for a loaded machine, and short enough to wait out.
pub const LEASE: Duration = Duration::from_secs(2);

/// A host or a router, as a worker.
#[worker]
pub struct Server {
    #[worker(get)]
    endpoint: String,
    _keep: Box<dyn std::any::Any>,
}

#[worker]
impl Server {
    /// Listens on `endpoint`, or connects to it if a router is there.
    pub fn host(endpoint: String, is_router: bool) -> Self {
        let network =
            if is_router { network().connect(endpoint) } else { network().listen(endpoint) };
        let host = Host::new(network).offer::<Env>().offer::<Tab>().start().unwrap();
        Self { endpoint: host.endpoints().concat(), _keep: Box::new(host) }
    }

    /// A router with Zenoh's own defaults, except that it stays on loopback.
    pub fn router() -> Self {
        Self::router_with("tcp/127.0.0.1:0".into(), "{}".into())
    }

    /// A router with these options for Zenoh's `transport`.
    pub fn router_with(endpoint: String, transport: String) -> Self {
        let session = open_zenoh(&format!(
            r#"mode: "router", listen: {{ endpoints: ["{endpoint}"] }}, transport: {transport}"#
        ));
        Self { endpoint: session.info().locators().wait()[0].to_string(), _keep: Box::new(session) }
    }
}

/// A bare Zenoh session with these options, which looks for no others.
pub fn open_zenoh(options: &str) -> zenoh::Session {
    let scouting = "multicast: { enabled: false }, gossip: { autoconnect: [] }, delay: 0";
    let config = format!("{{ {options}, scouting: {{ {scouting} }} }}");
    zenoh::open(zenoh::Config::from_json5(&config).unwrap()).wait().unwrap()
}

pub const ANY_PORT: &str = "tcp://127.0.0.1:0";

pub fn network() -> Network {
    Network::new().lease(LEASE)
}

/// A host in a process of its own.
pub fn host() -> ServerProxy {
    ServerProxy::host(ANY_PORT.into(), false).spawn().unwrap()
}

pub fn connect<'a>(servers: impl IntoIterator<Item = &'a ServerProxy>) -> Remote {
    let endpoints = servers.into_iter().map(|server| server.endpoint().unwrap());
    Remote::connect(endpoints.fold(network(), Network::connect)).unwrap()
}

pub fn pid(server: &ServerProxy) -> u32 {
    server.handle().pid().unwrap()
}
