//! IPv6 addresses, with TLS and without.

use super::certificates::certificates;
use super::tls::renew_certificates;
use super::{serve, visit};
use crate::support::*;
use procworker::ErrorKind;
use procworker::net::{Parallel, Protocol, Tls};
use procworker_tests::expect;
use std::net::TcpListener;

fn has_ipv6() -> bool {
    TcpListener::bind("[::1]:0").is_ok()
}

#[test]
fn tls_connects_to_an_ipv6_address_and_connects_again() {
    if has_ipv6() {
        renew_certificates("tls://[::1]:0", network());
        // Zenoh has other code for a session that also listens.
        renew_certificates("tls://[::1]:0", network().listen(ANY_PORT));
    }
}

#[test]
fn tls_takes_a_scope_id() {
    if has_ipv6() {
        let scratch = Scratch::new();
        let [ca, pem, key] = certificates(&scratch, "ours");
        let (_host, endpoint) = serve(network().listen("tls://[::1]:0").tls(Tls::server(pem, key)));
        let scoped = network().connect(endpoint.replace("::1", "::1%1")).tls(Tls::client(ca));
        assert_eq!(visit(scoped).unwrap(), 1);
    }
}

#[test]
fn a_group_takes_an_ipv6_address_with_or_without_brackets() {
    let group = |address| Parallel::new(2).protocol(Protocol::Tcp).address(address);
    for wildcard in ["::", "[::]"] {
        expect(group(wildcard).run((), |_, ()| ()), ErrorKind::Config, "cannot dial");
    }
    if !has_ipv6() {
        return;
    }
    for address in ["::1", "[::1]"] {
        let endpoints = group(address).run((), |node, ()| node.endpoint().to_owned()).unwrap();
        assert!(
            endpoints.iter().all(|endpoint| endpoint.starts_with("tcp://[::1]:")),
            "{endpoints:?}"
        );
    }
    let scratch = Scratch::new();
    let [ca, pem, key] = certificates(&scratch, "ours");
    let group = Parallel::new(2).protocol(Protocol::Tcp).address("[::1]");
    let group = group.network(network().tls(Tls::mutual(ca, pem, key)));
    let endpoints = group.run((), |node, ()| node.endpoint().to_owned()).unwrap();
    assert!(endpoints.iter().all(|endpoint| endpoint.starts_with("tls://[::1]:")), "{endpoints:?}");
}
