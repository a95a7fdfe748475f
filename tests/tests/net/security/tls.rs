//! Which certificates are trusted, and what follows when one is renewed or expires.

use super::certificates::{ANY_TLS_PORT, certificate_until, certificates, certificates_of};
use super::{serve, step, visit};
use crate::support::*;
use procworker::net::{Host, Network, Parallel, Protocol, Remote, Tls};
use procworker::{ErrorKind, Supervisor};
use procworker_tests::{PATIENCE, eventually, expect, isolated};
use std::time::{Duration, SystemTime};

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

/// Has a remote follow its host from one certificate to the next.
pub fn renew_certificates(listen: &str, remote: Network) {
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
