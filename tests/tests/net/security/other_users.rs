//! With no password, the other users of the machine are kept out.

use super::certificates::{ANY_TLS_PORT, certificates};
use super::raw::bare_client;
use super::{serve, step};
use crate::support::*;
use procworker::net::{Host, Network, Remote, Tls};
use procworker::{ErrorKind, Task};
use procworker_tests::{PATIENCE, expect};
use std::mem::ManuallyDrop;
use std::net::TcpListener;
use std::os::fd::FromRawFd;
use std::path::PathBuf;
use zenoh::Wait;

/// Whether a test can act as two users. CI runs the tests as root too.
fn can_change_user() -> bool {
    // SAFETY: the call takes nothing.
    unsafe { libc::geteuid() == 0 }
}

/// Makes this process another user's than the test's.
fn become_a_stranger() {
    // SAFETY: the call takes an integer.
    assert_eq!(unsafe { libc::setuid(65534) }, 0);
}

/// Whether another user, who would trust anybody, finds a host at `endpoint`.
fn stranger_finds_host(endpoint: &str, authority: Option<&PathBuf>) -> bool {
    let visit = |(endpoint, authority): (String, Option<PathBuf>)| {
        // The authority's file may be out of a stranger's reach, so it gets a copy.
        let authority = authority.map(|path| std::fs::read(path).unwrap());
        become_a_stranger();
        let scratch = Scratch::new();
        let mut network = network().connect(endpoint).insecure();
        if let Some(authority) = authority {
            std::fs::write(scratch.0.join("ca"), authority).unwrap();
            network = network.tls(Tls::client(scratch.0.join("ca")));
        }
        Remote::connect(network).is_ok_and(|remote| !remote.hosts().is_empty())
    };
    let stranger = Task::new((endpoint.to_owned(), authority.cloned()), visit);
    stranger.env("TMPDIR", "/tmp").spawn().unwrap().join().unwrap()
}

#[test]
fn a_loopback_listener_with_no_password_keeps_other_users_out_unless_insecure() {
    if !can_change_user() {
        return;
    }
    let scratch = Scratch::new();
    let [ca, pem, key] = certificates(&scratch, "ours");
    let secure = network().listen(ANY_TLS_PORT).tls(Tls::server(pem, key));
    for (network, authority) in [(network().listen(ANY_PORT), None), (secure, Some(&ca))] {
        let (_host, endpoint) = serve(network.clone());
        assert!(!stranger_finds_host(&endpoint, authority), "{endpoint}");
        let (_host, endpoint) = serve(network.insecure());
        assert!(stranger_finds_host(&endpoint, authority), "{endpoint}");
    }
}

#[test]
fn a_host_with_no_password_does_not_serve_another_user_who_answers() {
    if !can_change_user() {
        return;
    }
    let scratch = Scratch::new();
    std::os::unix::fs::chown(&scratch.0, Some(65534), None).unwrap();
    let (report, listening) = procworker::channel().unwrap();
    let _stranger = procworker::spawn::<_, ()>((scratch.0.clone(), report), |(path, report)| {
        // The directory's parents may be out of a stranger's reach.
        std::env::set_current_dir(path).unwrap();
        become_a_stranger();
        let router = ServerProxy::router().in_thread().spawn().unwrap();
        let _remote = Remote::connect(network().listen("ipc://remote").insecure()).unwrap();
        report.send(router.endpoint().unwrap()).unwrap();
        procworker_tests::forever()
    });
    let port = listening.recv_timeout(PATIENCE).unwrap();
    for endpoint in [port, format!("ipc://{}/remote", scratch.0.display())] {
        let start = |network: Network| Host::new(network.connect(&endpoint)).offer::<Env>().start();
        expect(start(network()), ErrorKind::Unreachable, "not this user's");
        drop(start(network().insecure()).unwrap());
    }
}

/// Holds up the gate, where it logs a refusal, until the stranger has sent all that it has.
struct SlowGate {
    has_sent: procworker::Receiver<()>,
    refused: procworker::Sender<()>,
}

impl log::Log for SlowGate {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        if record.args().to_string().contains("not this user's") {
            _ = self.has_sent.recv();
            _ = self.refused.send(());
        }
    }

    fn flush(&self) {}
}

/// Has a stranger whose session has `id` send to a host that has connected to the session `abc`.
fn send_as_a_stranger(id: &str) {
    let peer = open_zenoh(r#"id: "abc", mode: "peer", listen: { endpoints: ["tcp/127.0.0.1:0"] }"#);
    let locator = peer.info().locators().wait()[0].to_string();
    let (sent, has_sent) = procworker::channel::<()>().unwrap();
    let (refused, refusals) = procworker::channel().unwrap();
    let (report, listening) = procworker::channel().unwrap();
    let arguments = (locator, has_sent, refused, report);
    let host = Task::<()>::new(arguments, |(peer, has_sent, refused, report)| {
        log::set_logger(Box::leak(Box::new(SlowGate { has_sent, refused }))).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let (host, endpoint) = serve(network().listen(ANY_PORT).connect(peer));
        report.send(endpoint).unwrap();
        host.wait()
    });
    let _host = host.spawn().unwrap();
    let endpoint = listening.recv_timeout(PATIENCE).unwrap().replace("://", "/");
    // The host passes on to its client what it hears from the stranger.
    let witness = bare_client(&endpoint);
    let heard = witness.liveliness().declare_subscriber("**").history(true).wait().unwrap();
    heard.recv_timeout(PATIENCE).unwrap().expect("the host has announced itself");

    let options = format!(r#"id: "{id}", mode: "peer", connect: {{ endpoints: ["{endpoint}"] }}"#);
    let _stranger = procworker::spawn::<_, ()>((options, sent), |(options, sent)| {
        become_a_stranger();
        let session = open_zenoh(&format!("{options}, listen: {{ endpoints: [] }}"));
        // Zenoh numbers what it sends, and the host drops the numbers that it has had from that id.
        let announce = |number| session.liveliness().declare_token(format!("stranger/{number}"));
        let _tokens: Vec<_> = (0..100).map(|number| announce(number).wait().unwrap()).collect();
        drop(sent);
        procworker_tests::forever()
    });
    // It dials again once it has been turned away.
    for _ in 0..2 {
        refusals.recv_timeout(PATIENCE).unwrap();
    }
    // The answer to this comes after all that the host has passed on.
    witness.liveliness().get("procworker/**").wait().unwrap().recv().unwrap();
    assert!(heard.try_recv().unwrap().is_none());
}

#[test]
fn nothing_that_another_user_sends_gets_in_before_it_is_turned_away() {
    if can_change_user() {
        send_as_a_stranger("def");
    }
}

#[test]
fn another_user_gains_nothing_by_the_id_of_a_session_that_is_let_in() {
    if can_change_user() {
        send_as_a_stranger("abc");
    }
}

/// The TCP endpoints on which this process listens.
fn own_listeners() -> Vec<String> {
    let listener = |fd: i32| {
        let mut is_listening = 0i32;
        let value = (&raw mut is_listening).cast();
        // SAFETY: the kernel writes at most four bytes.
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_ACCEPTCONN, value, &mut 4) };
        // SAFETY: a listener stays open for as long as its host or remote, and this never closes it.
        let borrow = || ManuallyDrop::new(unsafe { TcpListener::from_raw_fd(fd) });
        (is_listening == 1).then(borrow)?.local_addr().ok()
    };
    (0..1024).filter_map(listener).map(|address| format!("tcp://{address}")).collect()
}

/// Windows always works like this.
#[test]
fn with_nowhere_to_put_a_socket_file_tls_works_and_still_lets_no_other_user_past() {
    let scratch = Scratch::new();
    let task = Task::new(certificates(&scratch, "ours"), |[ca, pem, key]: [PathBuf; 3]| {
        // This leaves the certificates as the only guard.
        let secure = network().tls(Tls::mutual(ca, pem, key)).insecure();
        let (_host, endpoint) = serve(secure.clone().listen(ANY_TLS_PORT));
        let remote = Remote::connect(secure.connect(&endpoint)).unwrap();
        let mut private = own_listeners();
        private.retain(|listener| *listener != endpoint.replace("tls", "tcp"));
        // One is Zenoh's, behind the host's TLS. The other leads on with the remote's certificate.
        assert_eq!(private.len(), 2, "{private:?}");
        if can_change_user() {
            assert!(private.iter().all(|listener| !stranger_finds_host(listener, None)));
        }
        step(&remote).unwrap()
    });
    let task = task.env("TMPDIR", scratch.0.join("missing"));
    assert_eq!(task.spawn().unwrap().join().unwrap(), 1);
}
