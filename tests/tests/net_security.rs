//! What a host refuses, each time clearly, and each time going on serving.
#![cfg(all(feature = "net", target_os = "linux"))]

mod net_support;

use net_support::*;
use procworker::net::{Host, HostHandle, Network, Parallel, Protocol, Remote, Tls};
use procworker::{ErrorKind, Func, Result, Spec, Task, worker};
use procworker_tests::{PATIENCE, eventually, ms};
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;
use zenoh::Wait;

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

/// Runs `body` as the manual asks of a program that uses TLS. Without the variable, a data race in
/// Zenoh's TLS link (eclipse-zenoh/zenoh#2557) loses a few connections in a hundred under load.
fn with_one_link_thread(body: fn(())) {
    let threads = "(rx: (handover: tx), tx: (worker_threads: 1))";
    Task::new((), body).env("ZENOH_RUNTIME", threads).spawn().unwrap().join().unwrap();
}

/// Makes the authority `name`, and a certificate for both loopback addresses that it has signed.
fn certificates(scratch: &Scratch, name: &str) -> [std::path::PathBuf; 3] {
    let new =
        "openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let lines = [
        format!(
            "-subj /CN={name} -out {name}.ca -keyout {name}.cakey -addext basicConstraints=CA:TRUE"
        ),
        format!(
            "-subj /CN=holder -out {name}.pem -keyout {name}.key -CA {name}.ca -CAkey {name}.cakey \
             -addext subjectAltName=IP:127.0.0.1,IP:::1"
        ),
    ];
    lines.iter().for_each(|line| run(&scratch.0, &format!("{new} {line}")));
    ["ca", "pem", "key"].map(|ending| scratch.0.join(format!("{name}.{ending}")))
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
    with_one_link_thread(|()| {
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
        expect(
            visit(network().connect(endpoint.replace("tls", "tcp"))),
            ErrorKind::Unreachable,
            "",
        );
        assert_eq!(visit_with(ours.clone()).unwrap(), 1);

        let group = Parallel::new(2).protocol(Protocol::Tcp).network(network().tls(ours));
        assert_eq!(
            group.run((), |node, ()| node.endpoint().starts_with("tls://")).unwrap(),
            [true; 2]
        );
    });
}

#[test]
fn a_password_guards_a_host_that_asks_for_no_certificate() {
    with_one_link_thread(|()| {
        let scratch = Scratch::new();
        let [ca, pem, key] = certificates(&scratch, "ours");
        let guarded = network().listen("tls://127.0.0.1:0").tls(Tls::server(pem, key));
        let (_host, endpoint) = serve(guarded.password("trainer", "sesame"));
        let client = network().connect(endpoint).tls(Tls::client(ca));
        expect(visit(client.clone()), ErrorKind::Unreachable, "password");
        assert_eq!(visit(client.password("trainer", "sesame")).unwrap(), 1);
    });
}

#[test]
fn a_listener_reads_its_certificates_once() {
    with_one_link_thread(|()| {
        let (scratch, elsewhere) = (Scratch::new(), Scratch::new());
        let [ca, pem, key] = certificates(&scratch, "ours");
        let old_ca = elsewhere.0.join("ca");
        std::fs::copy(&ca, &old_ca).unwrap();
        let (_host, endpoint) =
            serve(network().listen("tls://127.0.0.1:0").tls(Tls::server(pem, key)));
        certificates(&scratch, "ours");
        let visit_with = |ca| visit(network().connect(&endpoint).tls(Tls::client(ca)));
        expect(visit_with(ca), ErrorKind::Unreachable, "certificates");
        assert_eq!(visit_with(old_ca).unwrap(), 1);
    });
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
    with_one_link_thread(|()| renew_certificates("tls://127.0.0.1:0", network()));
}

fn has_ipv6() -> bool {
    std::net::TcpListener::bind("[::1]:0").is_ok()
}

#[test]
fn tls_connects_to_an_ipv6_address_and_connects_again() {
    if has_ipv6() {
        with_one_link_thread(|()| {
            renew_certificates("tls://[::1]:0", network());
            // Zenoh has other code for a session that also listens.
            renew_certificates("tls://[::1]:0", network().listen(ANY_PORT));
        });
    }
}

#[test]
fn tls_takes_no_scope_id() {
    let scratch = Scratch::new();
    let [ca, ..] = certificates(&scratch, "ours");
    let scoped = network().connect("tls://[::1%1]:0").tls(Tls::client(ca));
    expect(visit(scoped), ErrorKind::Unreachable, "no scope id");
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
    with_one_link_thread(|()| {
        let scratch = Scratch::new();
        let [ca, pem, key] = certificates(&scratch, "ours");
        let group = Parallel::new(2).protocol(Protocol::Tcp).address("[::1]");
        let group = group.network(network().tls(Tls::mutual(ca, pem, key)));
        let endpoints = group.run((), |node, ()| node.endpoint().to_owned()).unwrap();
        assert!(endpoints.iter().all(|it| it.starts_with("tls://[::1]:")), "{endpoints:?}");
    });
}

#[test]
fn a_host_lets_a_remote_in_while_many_others_are_still_connecting() {
    procworker_tests::isolated(|()| {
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
    let (mutual, server) = (Tls::mutual(&file, &file, &file), Tls::server(&file, &file));
    let listen = |endpoint: &str| network().listen(endpoint);
    for (network, words) in [
        (network(), "no endpoint"),
        (listen("tcp://0.0.0.0:0"), ".insecure()"),
        (listen("tcp/[::]:0"), ".insecure()"),
        (listen("tls://0.0.0.0:0").tls(server), ".insecure()"),
        (listen("tls://127.0.0.1:0").listen("tcp://0.0.0.0:0").tls(mutual.clone()), ".insecure()"),
        (listen("tls/127.0.0.1:0#enable_mtls=false").tls(mutual.clone()), "options"),
        (listen(ANY_PORT).tls(mutual), "no endpoint starts with `tls://`"),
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
    let (scratch, mute) = (Scratch::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let path = scratch.0.join("slow");
    let network = network().listen(format!("ipc://{}", path.display())).lease(10 * PATIENCE);
    let host = Host::new(network.connect(format!("tcp://{}", mute.local_addr().unwrap())));
    let starting = std::thread::spawn(|| host.offer::<Env>().start());
    let connection = mute.accept().unwrap();
    eventually("mode 0600", || path.metadata().unwrap().permissions().mode() & 0o777 == 0o600);
    drop((connection, mute));
    expect(starting.join().unwrap(), ErrorKind::Unreachable, "cannot connect");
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
    let (one, other) = (one.unwrap(), other.unwrap());
    let env = EnvProxy::new(0).on(&one).spawn().unwrap();
    expect(step(&other), ErrorKind::Unreachable, "max_workers");
    assert!(!expect(env.length(&vec![0; 8 << 20]), ErrorKind::TooLarge, "10000").may_have_run());
    expect(env.zeros(10_001), ErrorKind::TooLarge, "");
    assert_eq!(env.length(&[0; 9000]).unwrap(), 9000);
    env.handle().restart().unwrap();
    drop(env);
    assert_eq!(step(&one).unwrap(), 1);
}

#[test]
fn a_malformed_frame_ends_only_its_own_conversation() {
    let (host, remote) = open_host();
    let env = EnvProxy::new(0).on(&remote).spawn().unwrap();
    let config = format!(
        r#"{{ mode: "client", connect: {{ endpoints: ["{}"] }}, scouting: {{ multicast: {{ enabled: false }} }} }}"#,
        host.endpoints()[0].replace("://", "/")
    );
    let raw = zenoh::open(zenoh::Config::from_json5(&config).unwrap()).wait().unwrap();
    let token = raw.liveliness().get("procworker/host/**").wait().unwrap().recv().unwrap();
    let address = token.result().unwrap().key_expr().split('/').nth(2).unwrap().to_owned();
    let answers = raw.declare_subscriber("procworker/to/1").wait().unwrap();
    let send = |bytes: &[u8]| raw.put(format!("procworker/to/{address}"), bytes).wait().unwrap();

    send(&[0xff; 40]);
    let word = |length: u64| (length << 9 | 1 << 8).to_le_bytes().to_vec();
    let bodies = [vec![1, 2, 3], word(1 << 50), [word(2), vec![99, 99]].concat()];
    for (circuit, body) in (1..).zip(bodies) {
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
            let (network, group) = (network().connect(&unfit), Parallel::new(1).attach_to([unfit]));
            let errors = [Remote::connect(network.clone()).err(), group.run((), |_, ()| ()).err()];
            shown += &format!("{:?}", (network, group, errors.map(Option::unwrap)));
        }
        let (spec, group) = (EnvProxy::new(0).on(&remote), Parallel::new(2).network(guarded));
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
