//! Chooses the endpoints that Zenoh is given, with private links in place of those with `tls://`.

use super::bridge::Bridge;
use super::endpoint::{Endpoint, Scheme};
use super::network::NetworkConfig;
use super::private_link::is_private;
use super::session::cannot_listen;
use crate::Result;

pub(super) struct Plan {
    pub(super) listen: Vec<Endpoint>,
    pub(super) connect: Vec<Endpoint>,
    /// Where the bridge listens.
    pub(super) bridged: Vec<Endpoint>,
    /// The one of `listen` to which the bridge passes its connections.
    for_bridge: Option<Endpoint>,
}

impl Plan {
    /// Starts `bridge` if an endpoint needs it.
    pub(super) fn new(
        settings: &NetworkConfig,
        listen: &[Endpoint],
        connect: &[Endpoint],
        bridge: &mut Option<Bridge>,
    ) -> Result<Self> {
        let is_tls = |endpoint: &Endpoint| endpoint.scheme == Scheme::Tls;
        let (secure, mut listen): (Vec<_>, Vec<_>) = listen.iter().cloned().partition(is_tls);
        let mut bridged = Vec::new();
        let mut for_bridge = None;
        if !secure.is_empty() {
            let bridge = started(bridge, settings)?;
            for endpoint in secure {
                match bridge.listen(&endpoint) {
                    Ok(bound) => bridged.extend(bound),
                    Err(error) => return Err(cannot_listen(&[endpoint], &error.to_string())),
                }
            }
            for_bridge = Some(bridge.private_endpoint()?);
        }
        listen.extend(for_bridge.clone());
        let connect = connect.iter().map(|target| route_to(target, settings, bridge));
        Ok(Self { listen, connect: connect.collect::<Result<_>>()?, bridged, for_bridge })
    }

    /// Whether Zenoh listens on `bound` for the bridge. Zenoh has chosen the port, if there is one.
    pub(super) fn is_for_bridge(&self, bound: &Endpoint) -> bool {
        let Some(planned) = &self.for_bridge else { return false };
        planned == bound || bound.address.parse().is_ok_and(is_private)
    }
}

/// The endpoint that Zenoh must connect to in order to reach `target`.
pub(super) fn route_to(
    target: &Endpoint,
    settings: &NetworkConfig,
    bridge: &mut Option<Bridge>,
) -> Result<Endpoint> {
    match target.scheme {
        Scheme::Tls => started(bridge, settings)?.route_to(target),
        Scheme::Tcp | Scheme::Ipc => Ok(target.clone()),
    }
}

fn started<'a>(bridge: &'a mut Option<Bridge>, settings: &NetworkConfig) -> Result<&'a mut Bridge> {
    let running = match bridge.take() {
        Some(running) => running,
        None => Bridge::start(settings)?,
    };
    Ok(bridge.insert(running))
}
