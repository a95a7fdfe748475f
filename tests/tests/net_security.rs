//! What a host refuses, each time clearly, and each time going on serving.
#![cfg(all(feature = "net", target_os = "linux"))]

mod net_support;

use net_support::*;
use procworker::net::{Host, HostHandle, Network, Parallel, Protocol, Remote, Tls};
use procworker::{ErrorKind, Func, Result, Spec, Supervisor, Task, worker};
use procworker_tests::{PATIENCE, eventually, expect, isolated, ms};
use serde_json::json;
use std::mem::ManuallyDrop;
use std::net::TcpListener;
use std::os::fd::FromRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};
use zenoh::Wait;

const ANY_TLS_PORT: &str = "tls://127.0.0.1:0";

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

/// Makes a key, and a certificate if `-x509` follows or a request for one if `-new` does.
const OPENSSL_REQ: &str =
    "openssl req -config openssl.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// Names are spelt as the public authorities spell them. `openssl ca` needs the rest.
const OPENSSL_CONFIG: &str = "
[req]
string_mask = nombstr
distinguished_name = empty
[ca]
default_ca = signer
[signer]
database = signed
new_certs_dir = .
rand_serial = yes
default_md = sha256
copy_extensions = copy
policy = empty
[empty]
";

const HOLDER: &str = "-subj /CN=holder -addext subjectAltName=IP:127.0.0.1,IP:::1";

/// Makes the authority `name`, and a certificate for both loopback addresses that it has signed.
fn certificates(scratch: &Scratch, name: &str) -> [PathBuf; 3] {
    certificates_of(scratch, name, &format!("/CN={name}"))
}

fn certificates_of(scratch: &Scratch, name: &str, subject: &str) -> [PathBuf; 3] {
    std::fs::write(scratch.0.join("openssl.cnf"), OPENSSL_CONFIG).unwrap();
    let line = format!(
        "{OPENSSL_REQ} -x509 -out {name}.ca -keyout {name}.cakey -addext basicConstraints=CA:TRUE"
    );
    run_words(&scratch.0, line.split(' ').chain(["-subj", subject]));
    let files = format!("-out {name}.pem -keyout {name}.key -CA {name}.ca -CAkey {name}.cakey");
    run(&scratch.0, &format!("{OPENSSL_REQ} -x509 {HOLDER} {files}"));
    ["ca", "pem", "key"].map(|ending| scratch.0.join(format!("{name}.{ending}")))
}

/// Has the authority `ours` sign a certificate that expires at `end`, and gives that and its key.
fn certificate_until(scratch: &Scratch, end: SystemTime) -> [PathBuf; 2] {
    let seconds = end.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
    let date = run(&scratch.0, &format!("date -u -d @{seconds} +%y%m%d%H%M%SZ"));
    std::fs::write(scratch.0.join("signed"), "").unwrap();
    run(&scratch.0, &format!("{OPENSSL_REQ} -new {HOLDER} -out brief.csr -keyout brief.key"));
    let sign =
        "openssl ca -batch -config openssl.cnf -cert ours.ca -keyfile ours.cakey -preserveDN";
    run(&scratch.0, &format!("{sign} -in brief.csr -out brief.pem -enddate {date}"));
    ["brief.pem", "brief.key"].map(|name| scratch.0.join(name))
}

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
fn mutual_tls_admits_only_certificates_of_its_own_authority() {
    let scratch = Scratch::new();
    let [ca, pem, key] = certificates(&scratch, "ours");
    let [foreign_ca, foreign_pem, foreign_key] = certificates(&scratch, "foreign");
    let ours = Tls::mutual(&ca, &pem, &key);
    let (_host, endpoint) = serve(network().listen("tls://127.0.0.1:0").tls(ours.clone()));
    let visit_with = |tls| visit(network().connect(&endpoint).tls(tls));
    let foreign_client = Tls::mutual(&ca, foreign_pem, foreign_key);
    for tls in [foreign_client, Tls::client(&ca), Tls::mutual(foreign_ca, &pem, &key)] {
        expect(visit_with(tls), ErrorKind::Unreachable, "certificates");
    }
    expect(visit(network().connect(endpoint.replace("tls", "tcp"))), ErrorKind::Unreachable, "");
    assert_eq!(visit_with(ours.clone()).unwrap(), 1);

    let group = Parallel::new(2).protocol(Protocol::Tcp).network(network().tls(ours));
    assert_eq!(group.run((), |node, ()| node.endpoint().starts_with("tls://")).unwrap(), [true; 2]);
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
fn a_listener_takes_up_a_renewed_certificate_once_its_key_is_there_too() {
    let scratch = Scratch::new();
    let [old_ca, pem, key] = certificates(&scratch, "old");
    let [new_ca, new_pem, new_key] = certificates(&scratch, "new");
    let (_host, endpoint) = serve(network().listen(ANY_TLS_PORT).tls(Tls::server(&pem, &key)));
    let connect = |ca| Remote::connect(network().connect(&endpoint).tls(Tls::client(ca)));

    std::fs::rename(new_pem, pem).unwrap();
    let early = EnvProxy::new(0).on(&connect(&old_ca).unwrap()).spawn().unwrap();
    std::fs::rename(new_key, key).unwrap();
    assert_eq!(step(&connect(&new_ca).unwrap()).unwrap(), 1);
    expect(connect(&old_ca), ErrorKind::Unreachable, "certificates");
    assert_eq!(early.step().unwrap(), 1);
}

#[test]
fn a_private_authority_is_trusted_in_place_of_the_public_ones() {
    let scratch = Scratch::new();
    let [ca, ..] = certificates(&scratch, "ours");
    // No test has a certificate that a public authority has signed. But only a client that trusts
    // the authority which a certificate names goes on to check the signature.
    let public = "/C=US/O=Internet Security Research Group/CN=ISRG Root X2";
    let [_, pem, key] = certificates_of(&scratch, "namesake", public);
    let (_host, endpoint) = serve(network().listen(ANY_TLS_PORT).tls(Tls::server(pem, key)));
    let client = network().connect(endpoint);
    expect(visit(client.clone()), ErrorKind::Unreachable, "BadSignature");
    expect(visit(client.tls(Tls::client(ca))), ErrorKind::Unreachable, "UnknownIssuer");
}

/// Starts a worker, and sees it lost once one side's certificate has expired, and not before.
fn outlive_a_certificate(host_and_remote: fn(brief: Tls, lasting: Tls) -> [Tls; 2]) {
    let scratch = Scratch::new();
    let [ca, pem, key] = certificates(&scratch, "ours");
    let mut life = Duration::from_secs(3);
    let (end, _host, env) = loop {
        let end = SystemTime::now() + life;
        let [brief_pem, brief_key] = certificate_until(&scratch, end);
        let brief = Tls::mutual(&ca, brief_pem, brief_key);
        let [hosts, remotes] = host_and_remote(brief, Tls::mutual(&ca, &pem, &key));
        let (host, endpoint) = serve(network().listen(ANY_TLS_PORT).tls(hosts));
        let remote = Remote::connect(network().connect(endpoint).tls(remotes));
        match remote.and_then(|remote| EnvProxy::new(0).on(&remote).spawn()) {
            Ok(env) => break (end, host, env),
            // The machine is too busy for so short a life.
            Err(_) if SystemTime::now() > end && life < PATIENCE => life *= 2,
            Err(error) => panic!("{error}"),
        }
    };
    expect(env.send().hang().recv_timeout(life + PATIENCE), ErrorKind::Unreachable, "");
    assert!(SystemTime::now() > end);
}

#[test]
fn a_connection_closes_when_the_hosts_certificate_expires() {
    outlive_a_certificate(|brief, lasting| [brief, lasting]);
}

#[test]
fn a_connection_closes_when_the_remotes_certificate_expires() {
    outlive_a_certificate(|brief, lasting| [lasting, brief]);
}

#[test]
fn tls_carries_much_in_both_directions_at_once_and_chooses_no_provider_for_the_program() {
    isolated(|()| {
        let scratch = Scratch::new();
        let [ca, pem, key] = certificates(&scratch, "ours");
        let secure = network().tls(Tls::mutual(ca, pem, key));
        let (_host, endpoint) = serve(secure.clone().listen(ANY_TLS_PORT));
        let remote = Remote::connect(secure.connect(endpoint)).unwrap();
        let envs = Supervisor::spawn(vec![EnvProxy::new(0).on(&remote); 3]).unwrap();
        for round in 0..20 {
            let sent = (vec![round as f32; 1 << (round % 18)], "x".repeat(100_000));
            let echoes = envs.all().echo(sent.0.clone(), sent.1.clone()).unwrap();
            assert!(echoes.iter().all(|echo| *echo == sent));
        }
        assert!(rustls::crypto::CryptoProvider::get_default().is_none());
    });
}

#[test]
fn a_frozen_or_killed_tls_host_is_lost() {
    let scratch = Scratch::new();
    let files = certificates(&scratch, "ours");
    for fault in [procworker_tests::freeze, procworker_tests::kill] {
        let (report, listening) = procworker::channel().unwrap();
        let host =
            procworker::spawn::<_, ()>((files.clone(), report), |([_, pem, key], report)| {
                let (host, endpoint) =
                    serve(network().listen(ANY_TLS_PORT).tls(Tls::server(pem, key)));
                report.send(endpoint).unwrap();
                host.wait()
            });
        let endpoint = listening.recv_timeout(PATIENCE).unwrap();
        let remote = Remote::connect(network().connect(endpoint).tls(Tls::client(&files[0])));
        let env = EnvProxy::new(0).on(&remote.unwrap()).spawn().unwrap();
        fault(host.as_ref().unwrap().pid().unwrap());
        expect(env.length(&vec![1; 4 << 20]), ErrorKind::Unreachable, "its host was lost");
    }
}

#[test]
fn files_that_are_no_certificate_and_its_key_are_named() {
    let scratch = Scratch::new();
    let [ca, pem, key] = certificates(&scratch, "ours");
    let [_, _, foreign_key] = certificates(&scratch, "foreign");
    for (tls, words) in [
        (Tls::mutual(&key, &pem, &key), "ours.key` holds no certificate"),
        (Tls::server(&pem, &ca), "ours.ca` holds no private key"),
        (Tls::server(&pem, foreign_key), "foreign.key` are not a certificate and its key"),
    ] {
        let host = Host::new(network().listen(ANY_TLS_PORT).tls(tls)).offer::<Env>();
        expect(host.start(), ErrorKind::Config, words);
    }
}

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

/// A parcel with this head and no value.
fn parcel(head: &[u8]) -> Vec<u8> {
    let word = |length: usize, flags: u64| ((length as u64) << 9 | flags).to_le_bytes();
    [&word(head.len(), 0), head, &word(0, 1 << 8)].concat()
}

/// The parcels of a party that has no password: its version, a nonce and an empty proof.
fn handshake() -> Vec<u8> {
    let version = concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"));
    let version = [&[version.len() as u8], version.as_bytes()].concat();
    [parcel(&version), parcel(&[0; 32]), parcel(&[0])].concat()
}

/// Answers a datagram as the party at the greatest address.
fn answer_dial(session: &zenoh::Session, sample: &zenoh::sample::Sample) {
    let datagram = sample.payload().to_bytes();
    let mut numbers = datagram.split_inclusive(|byte| *byte < 0x80);
    let from = numbers.next().unwrap();
    let circuit = numbers.next().unwrap();
    let address = from.iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f));
    // From, circuit, lease, sent and received; then a piece for lane 0.
    let answer = [&[0xff; 9][..], &[1], circuit, &[100, 0, 0, 2, 0, 0], &handshake()].concat();
    session.put(format!("procworker/to/{address:x}"), answer).wait().unwrap();
}

/// Has a remote follow its host from one certificate to the next.
fn renew_certificates(listen: &str, remote: Network) {
    let scratch = Scratch::new();
    let [ca, pem, key] = certificates(&scratch, "ours");
    let tls = Tls::mutual(ca, pem, key);
    let (host, endpoint) = serve(network().listen(listen).tls(tls.clone()));
    let remote = Remote::connect(remote.connect(&endpoint).tls(tls.clone())).unwrap();
    assert_eq!(step(&remote).unwrap(), 1);
    certificates(&scratch, "ours");
    drop(host);
    let _host = serve(network().listen(endpoint).tls(tls));
    eventually("it has connected again", || step(&remote).is_ok());
}

#[test]
fn the_side_that_connects_reads_its_certificates_each_time() {
    renew_certificates(ANY_TLS_PORT, network());
}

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
        assert!(endpoints.iter().all(|it| it.starts_with("tcp://[::1]:")), "{endpoints:?}");
    }
    let scratch = Scratch::new();
    let [ca, pem, key] = certificates(&scratch, "ours");
    let group = Parallel::new(2).protocol(Protocol::Tcp).address("[::1]");
    let group = group.network(network().tls(Tls::mutual(ca, pem, key)));
    let endpoints = group.run((), |node, ()| node.endpoint().to_owned()).unwrap();
    assert!(endpoints.iter().all(|endpoint| endpoint.starts_with("tls://[::1]:")), "{endpoints:?}");
}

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

#[worker]
struct Cell<T: procworker::Message + Clone>(T);

#[worker]
impl<T: procworker::Message + Clone> Cell<T> {
    pub fn new(value: T) -> Self {
        Self(value)
    }
    pub fn get(&self) -> T {
        self.0.clone()
    }
}

#[test]
fn only_offered_types_run() {
    let host = Host::new(network().listen(ANY_PORT)).offer::<Cell<u8>>().start().unwrap();
    let remote = Remote::connect(network().connect(&host.endpoints()[0])).unwrap();
    expect(step(&remote), ErrorKind::Unreachable, "no host offers `Env`");
    expect(CellProxy::new(7i8).on(&remote).spawn(), ErrorKind::Unreachable, "`Cell<i8>`");
    assert_eq!(CellProxy::new(7u8).on(&remote).spawn().unwrap().get().unwrap(), 7);
}

#[test]
fn no_address_variable_directory_or_descriptor_crosses() {
    let (_host, remote) = open_host();
    for (spec, words) in [
        (Spec::from_fn(0, Env::new), "from_fn"),
        (EnvProxy::new(0).env("LD_PRELOAD", "x"), "env"),
        (EnvProxy::new(0).current_dir("/"), "current_dir"),
    ] {
        expect(spec.on(&remote).spawn(), ErrorKind::Config, words);
    }
    let env = EnvProxy::new(0).on(&remote).spawn().unwrap();
    assert!(!expect(env.apply(Func::new(|n| n)), ErrorKind::Codec, "cannot cross").may_have_run());
    assert!(expect(env.open(), ErrorKind::Codec, "cannot cross").may_have_run());
    assert_eq!(env.step().unwrap(), 1);
}

#[test]
fn a_host_keeps_to_its_limits() {
    let host = Host::new(network().listen(ANY_PORT)).max_workers(1).max_message(10_000);
    let host = host.offer::<Env>().start().unwrap();
    let [one, other] = [(); 2].map(|()| Remote::connect(network().connect(&host.endpoints()[0])));
    let one = one.unwrap();
    let other = other.unwrap();
    let env = EnvProxy::new(0).on(&one).spawn().unwrap();
    expect(step(&other), ErrorKind::Unreachable, "max_workers");
    assert!(!expect(env.length(&vec![0; 8 << 20]), ErrorKind::TooLarge, "10000").may_have_run());
    expect(env.zeros(10_001), ErrorKind::TooLarge, "");
    assert_eq!(env.length(&[0; 9000]).unwrap(), 9000);
    env.handle().restart().unwrap();
    drop(env);
    assert_eq!(step(&one).unwrap(), 1);
}

fn bare_client(endpoint: &str) -> zenoh::Session {
    let endpoint = endpoint.replace("://", "/");
    open_zenoh(&format!(r#"mode: "client", connect: {{ endpoints: ["{endpoint}"] }}"#))
}

#[test]
fn a_malformed_frame_ends_only_its_own_conversation() {
    let (host, remote) = open_host();
    let env = EnvProxy::new(0).on(&remote).spawn().unwrap();
    let raw = bare_client(&host.endpoints()[0]);
    let token = raw.liveliness().get("procworker/host/**").wait().unwrap().recv().unwrap();
    let address = token.result().unwrap().key_expr().split('/').nth(2).unwrap().to_owned();
    let answers = raw.declare_subscriber("procworker/to/1").wait().unwrap();
    let send = |bytes: &[u8]| raw.put(format!("procworker/to/{address}"), bytes).wait().unwrap();

    send(&[0xff; 40]);
    let word = |length: u64| (length << 9 | 1 << 8).to_le_bytes().to_vec();
    let bodies = [vec![1, 2, 3], word(1 << 50), [word(2), vec![99, 99]].concat()];
    let after_handshake = bodies.clone().map(|body| [handshake(), body].concat());
    for (circuit, body) in (1..).zip(bodies.into_iter().chain(after_handshake)) {
        // From, circuit, lease, sent and received; then a dial, or a piece for lane 0.
        let header = [1, circuit, 100, 0, 0];
        send(&[&header[..], &[0]].concat());
        send(&[&header[..], &[2, 0, 0], &body].concat());
        let mut answers =
            std::iter::repeat_with(|| answers.recv_timeout(PATIENCE).unwrap().unwrap());
        answers.find(|it| String::from_utf8_lossy(&it.payload().to_bytes()).contains("malformed"));
    }
    assert_eq!((env.step().unwrap(), step(&remote).unwrap()), (1, 1));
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
            let files = ["cmdline", "environ"].map(|it| std::fs::read(format!("/proc/self/{it}")));
            format!("{node:?} {}", String::from_utf8_lossy(&files.map(Result::unwrap).concat()))
        });
        shown + &nodes.unwrap().concat() + &LOG.lock().unwrap()
    });
    let shown = shown.unwrap().join().unwrap();
    assert!(shown.contains("User-password authentication is enabled"), "Zenoh's log is missing");
    let in_numbers = format!("{:?}", SECRET.as_bytes());
    assert!(!shown.contains(SECRET) && !shown.contains(in_numbers.trim_matches(['[', ']'])));
}
