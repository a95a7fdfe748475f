//! A password lets in only those who know it, and shows nowhere.

use super::certificates::certificates;
use super::{serve, visit};
use crate::support::*;
use procworker::net::{Host, Parallel, Remote, Tls};
use procworker::{ErrorKind, Result};
use procworker_tests::expect;
use std::sync::Mutex;

#[test]
fn only_the_right_password_gets_in() {
    let (_host, endpoint) = serve(network().listen(ANY_PORT).password("trainer", "open: sesame"));
    let to_host = || network().connect(&endpoint);
    for wrong in
        [to_host().password("trainer", "open"), to_host().password("x", "open: sesame"), to_host()]
    {
        expect(visit(wrong), ErrorKind::Unreachable, "same password");
    }
    assert_eq!(visit(to_host().password("trainer", "open: sesame")).unwrap(), 1);
}

#[test]
fn credentials_that_zenoh_would_misread_are_refused() {
    let cases = [("a", ""), ("", "b"), ("a", " "), ("a", "b "), ("a:b", "c"), ("a", "b\nc:d")];
    for (user, secret) in cases {
        let network = network().listen(ANY_PORT).password(user, secret);
        expect(
            Host::new(network.clone()).offer::<Env>().start(),
            ErrorKind::Config,
            "must not be empty",
        );
        expect(Remote::connect(network), ErrorKind::Config, "must not be empty");
    }
}

#[test]
fn a_password_guards_a_host_that_asks_for_no_certificate() {
    let scratch = Scratch::new();
    let [ca, pem, key] = certificates(&scratch, "ours");
    let guarded = network().listen("tls://127.0.0.1:0").tls(Tls::server(pem, key));
    let (_host, endpoint) = serve(guarded.password("trainer", "sesame"));
    let client = network().connect(endpoint).tls(Tls::client(ca));
    expect(visit(client.clone()), ErrorKind::Unreachable, "password");
    assert_eq!(visit(client.password("trainer", "sesame")).unwrap(), 1);
}

#[test]
fn a_secret_shows_in_no_debug_output_error_log_or_process() {
    const SECRET: &str = "correct-horse";
    static LOG: Mutex<String> = Mutex::new(String::new());
    struct Recorder;
    impl tracing::Subscriber for Recorder {
        fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
            true
        }
        fn event(&self, event: &tracing::Event<'_>) {
            let line = format!("{event:?}\n");
            LOG.lock().unwrap().push_str(&line);
        }
        fn new_span(&self, span: &tracing::span::Attributes<'_>) -> tracing::Id {
            let line = format!("{span:?}\n");
            LOG.lock().unwrap().push_str(&line);
            tracing::Id::from_u64(1)
        }
        fn record(&self, _: &tracing::Id, _: &tracing::span::Record<'_>) {}
        fn record_follows_from(&self, _: &tracing::Id, _: &tracing::Id) {}
        fn enter(&self, _: &tracing::Id) {}
        fn exit(&self, _: &tracing::Id) {}
    }

    let shown = procworker::spawn((), |()| {
        tracing::subscriber::set_global_default(Recorder).unwrap();
        let guarded = network().password("trainer", SECRET);
        let builder = Host::new(guarded.clone().listen(ANY_PORT)).offer::<Env>();
        let mut shown = format!("{builder:?}");
        let host = builder.start().unwrap();
        let to_host = guarded.clone().connect(&host.endpoints()[0]);
        let remote = Remote::connect(to_host.clone()).unwrap();
        let refused = Remote::connect(to_host.password("other", SECRET)).unwrap_err();
        let endpoint = &host.endpoints()[0];
        let with_key = format!("{endpoint}#connect_private_key_raw={SECRET}");
        for unfit in [with_key, endpoint.replace("://", &format!("://trainer:{SECRET}@"))] {
            let network = network().connect(&unfit);
            let group = Parallel::new(1).attach_to([unfit]);
            let errors = [Remote::connect(network.clone()).err(), group.run((), |_, ()| ()).err()];
            shown += &format!("{:?}", (network, group, errors.map(Option::unwrap)));
        }
        let spec = EnvProxy::new(0).on(&remote);
        let group = Parallel::new(2).network(guarded);
        shown += &format!("{:?}", (&host, &remote, refused, spec, &group));
        let nodes = group.run((), |node, ()| {
            let files =
                ["cmdline", "environ"].map(|name| std::fs::read(format!("/proc/self/{name}")));
            format!("{node:?} {}", String::from_utf8_lossy(&files.map(Result::unwrap).concat()))
        });
        shown + &nodes.unwrap().concat() + &LOG.lock().unwrap()
    });
    let shown = shown.unwrap().join().unwrap();
    assert!(shown.contains("User-password authentication is enabled"), "Zenoh's log is missing");
    let in_numbers = format!("{:?}", SECRET.as_bytes());
    assert!(!shown.contains(SECRET) && !shown.contains(in_numbers.trim_matches(['[', ']'])));
}
