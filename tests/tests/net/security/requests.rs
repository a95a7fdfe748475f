//! What a party that has been let in may still not ask for.

use super::raw::{bare_client, handshake};
use super::{open_host, step};
use crate::support::*;
use procworker::net::{Host, Remote};
use procworker::{ErrorKind, Func, Spec, worker};
use procworker_tests::{PATIENCE, expect};
use zenoh::Wait;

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
        answers.find(|answer| {
            String::from_utf8_lossy(&answer.payload().to_bytes()).contains("malformed")
        });
    }
    assert_eq!((env.step().unwrap(), step(&remote).unwrap()), (1, 1));
}
