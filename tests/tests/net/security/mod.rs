//! What a host refuses, each time clearly, and each time going on serving.

mod certificates;
mod endpoints;
mod ipv6;
mod other_users;
mod passwords;
mod raw;
mod requests;
mod routers;
mod tls;

use crate::support::*;
use procworker::Result;
use procworker::net::{Host, HostHandle, Network, Remote};

fn serve(network: Network) -> (HostHandle, String) {
    let host = Host::new(network).offer::<Env>().start().unwrap();
    let endpoint = host.endpoints().concat();
    (host, endpoint)
}

fn open_host() -> (HostHandle, Remote) {
    let (host, endpoint) = serve(network().listen(ANY_PORT));
    (host, Remote::connect(network().connect(endpoint)).unwrap())
}

fn step(remote: &Remote) -> Result<u64> {
    EnvProxy::new(0).on(remote).spawn()?.step()
}

fn visit(network: Network) -> Result<u64> {
    step(&Remote::connect(network)?)
}
