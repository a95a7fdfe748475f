//! Parties that meet behind a Zenoh router.

use super::certificates::certificates;
use super::raw::answer_dial;
use super::{serve, step};
use crate::support::*;
use procworker::ErrorKind;
use procworker::net::{Network, Parallel, Remote, Tls};
use procworker_tests::{eventually, expect};
use serde_json::json;
use std::path::PathBuf;
use zenoh::Wait;

/// A Zenoh router that lets in `trainer` with the password `sesame`, and `guest` with `other`.
fn guarded_router(scratch: &Scratch, tls: Option<&[PathBuf; 3]>) -> ServerProxy {
    let users = scratch.0.join("users");
    std::fs::write(&users, "trainer:sesame\nguest:other\n").unwrap();
    let mut transport = json!({ "auth": { "usrpwd": { "dictionary_file": users } } });
    let mut endpoint = "tcp/127.0.0.1:0";
    if let Some([ca, pem, key]) = tls {
        endpoint = "tls/127.0.0.1:0";
        // With one thread, a router stalls as soon as a queue is full.
        transport["link"]["tx"]["queue"]["size"]["data"] = json!(16);
        transport["link"]["tls"] = json!({
            "root_ca_certificate": ca, "enable_mtls": true,
            "listen_certificate": pem, "listen_private_key": key,
        });
    }
    // Zenoh's own TLS link has a data race, unless one thread both reads and writes.
    let one_thread = "(rx: (handover: tx), tx: (worker_threads: 1))";
    let router = ServerProxy::router_with(endpoint.into(), transport.to_string());
    router.env("ZENOH_RUNTIME", one_thread).spawn().unwrap()
}

#[test]
fn a_zenoh_router_is_reached_by_tls_and_may_give_each_side_its_own_password() {
    let scratch = Scratch::new();
    let files = certificates(&scratch, "ours");
    let router = guarded_router(&scratch, Some(&files));
    let [ca, pem, key] = files;
    let routed = network().connect(router.endpoint().unwrap()).tls(Tls::mutual(ca, pem, key));
    let _host = serve(routed.clone().password("trainer", "sesame"));
    let remote = Remote::connect(routed.password("guest", "other")).unwrap();
    eventually("the host is known", || remote.hosts().len() == 1);
    let env = EnvProxy::new(0).on(&remote).spawn().unwrap();
    assert_eq!(env.zeros(1 << 20).unwrap().len(), 1 << 20);
}

/// Lets a host and a remote meet behind a router, and tells whether the host serves the remote.
fn is_served(host: Network, remote: Network) -> bool {
    let remote = Remote::connect(remote).unwrap();
    let _host = serve(host);
    let mut outcome = step(&remote);
    eventually("they have met", || {
        outcome = step(&remote);
        outcome
            .as_ref()
            .err()
            .is_none_or(|error| error.to_string().contains("do not share a password"))
    });
    outcome.is_ok()
}

/// Over TCP nothing shows that a router is the real one, so it cannot vouch for those behind it.
#[test]
fn parties_that_connect_out_over_tcp_demand_the_password_of_each_other() {
    let scratch = Scratch::new();
    let router = guarded_router(&scratch, None);
    let routed = || network().connect(router.endpoint().unwrap());
    let trainer = || routed().password("trainer", "sesame");
    let guest = || routed().password("guest", "other").insecure();
    assert!(!is_served(trainer(), guest()));
    assert!(!is_served(guest(), trainer()));
    assert!(is_served(trainer(), trainer()));
    assert!(is_served(trainer().insecure(), guest()));
}

#[test]
fn a_group_does_not_attach_to_a_node_that_lacks_its_password() {
    let scratch = Scratch::new();
    let router = guarded_router(&scratch, None);
    let endpoint = router.endpoint().unwrap();
    // A group attaches only where a node is announced, and dials the endpoint in the announcement.
    let usrpwd = r#"auth: { usrpwd: { user: "guest", password: "other" } }"#;
    let signpost = open_zenoh(&format!(
        r#"mode: "client", connect: {{ endpoints: ["{endpoint}"] }}, transport: {{ {usrpwd} }}"#
    ));
    let digits: String = endpoint.bytes().map(|byte| format!("{byte:02x}")).collect();
    let key = format!("procworker/node/{:x}/x{digits}", u64::MAX);
    let _token = signpost.liveliness().declare_token(key).wait().unwrap();
    // It answers as a node with no password does: a version, a nonce and an empty proof.
    let answerer = signpost.clone();
    let inbox = signpost.declare_subscriber(format!("procworker/to/{:x}", u64::MAX));
    let _inbox = inbox.callback(move |sample| answer_dial(&answerer, &sample)).wait().unwrap();

    let group = Parallel::new(1).network(network().password("trainer", "sesame"));
    let group = group.attach_to([endpoint]);
    let mut outcome = Ok(Vec::new());
    eventually("the node is announced", || {
        outcome = group.run((), |_, ()| ());
        outcome.as_ref().err().is_none_or(|error| !error.to_string().contains("no node runs"))
    });
    expect(outcome, ErrorKind::Unreachable, "do not share a password");
}
