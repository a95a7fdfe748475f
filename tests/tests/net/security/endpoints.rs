//! Where a host may listen, and who can reach it there.

use super::{serve, visit};
use crate::support::*;
use procworker::ErrorKind;
use procworker::net::{Host, Tls};
use procworker_tests::{PATIENCE, eventually, expect, isolated, ms};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

#[test]
fn a_host_lets_a_remote_in_while_many_others_are_still_connecting() {
    isolated(|()| {
        // A handshake may take as long as the lease.
        let (_host, endpoint) = serve(network().listen(ANY_PORT).lease(10 * PATIENCE));
        let dial = |_| std::net::TcpStream::connect(&endpoint["tcp://".len()..]).unwrap();
        let _slow: Vec<_> = (0..200).map(dial).collect();
        assert_eq!(visit(network().connect(&endpoint)).unwrap(), 1);
    });
}

#[test]
fn a_network_that_makes_no_sense_is_refused_before_anything_listens() {
    let scratch = Scratch::new();
    let file = scratch.diary();
    std::fs::write(&file, "precious").unwrap();
    let mutual = Tls::mutual(&file, &file, &file);
    let server = Tls::server(&file, &file);
    let listen = |endpoint: &str| network().listen(endpoint);
    for (network, words) in [
        (network(), "no endpoint"),
        (listen("tcp://0.0.0.0:0"), ".insecure()"),
        (listen("tcp/[::]:0"), ".insecure()"),
        (listen("tls://0.0.0.0:0").tls(server), ".insecure()"),
        (listen("tls://127.0.0.1:0").listen("tcp://0.0.0.0:0").tls(mutual.clone()), ".insecure()"),
        (listen("tls/127.0.0.1:0#enable_mtls=false").tls(mutual.clone()), "options"),
        (listen(ANY_PORT).tls(mutual), "no endpoint starts with `tls://`"),
        (network().connect("tcp://0.0.0.0:0"), "whoever answers"),
        (listen("tls://127.0.0.1:0"), "needs a certificate"),
        (listen("udp://127.0.0.1:0"), "write `tcp://host:port`"),
        (listen("tcp://127.0.0.1"), "a host and a port"),
        (listen(ANY_PORT).lease(ms(0)), "lease"),
        (listen(&format!("ipc://{}", file.display())), "is no socket"),
    ] {
        expect(Host::new(network).offer::<Env>().start(), ErrorKind::Config, words);
    }
    assert_eq!(scratch.read_diary(), "precious");
}

#[test]
fn a_hosts_socket_file_is_private_and_its_lock_is_not_inherited() {
    let scratch = Scratch::new();
    let path = scratch.0.join("host");
    let (_host, endpoint) = serve(network().listen(format!("ipc://{}", path.display())));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let child = std::process::Command::new("ls").args(["-l", "/proc/self/fd/"]).output().unwrap();
    let descriptors = String::from_utf8(child.stdout).unwrap();
    assert!(descriptors.contains("pipe:") && !descriptors.contains("host.lock"), "{descriptors}");
    assert_eq!(visit(network().connect(endpoint)).unwrap(), 1);
}

#[test]
fn a_socket_file_is_private_while_its_host_still_connects() {
    let scratch = Scratch::new();
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let path = scratch.0.join("slow");
    let network = network().listen(format!("ipc://{}", path.display())).lease(10 * PATIENCE);
    let host = Host::new(network.connect(format!("tcp://{}", mute.local_addr().unwrap())));
    let starting = std::thread::spawn(|| host.offer::<Env>().start());
    let connection = mute.accept().unwrap();
    eventually("mode 0600", || path.metadata().unwrap().permissions().mode() & 0o777 == 0o600);
    drop((connection, mute));
    expect(starting.join().unwrap(), ErrorKind::Unreachable, "cannot connect");
}
