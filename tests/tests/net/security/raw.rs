//! Speaks the protocol by hand, through a bare Zenoh session.

use crate::support::*;
use zenoh::Wait;

pub fn bare_client(endpoint: &str) -> zenoh::Session {
    let endpoint = endpoint.replace("://", "/");
    open_zenoh(&format!(r#"mode: "client", connect: {{ endpoints: ["{endpoint}"] }}"#))
}

/// A parcel with this head and no value.
fn parcel(head: &[u8]) -> Vec<u8> {
    let word = |length: usize, flags: u64| ((length as u64) << 9 | flags).to_le_bytes();
    [&word(head.len(), 0), head, &word(0, 1 << 8)].concat()
}

/// The parcels of a party that has no password: its version, a nonce and an empty proof.
pub fn handshake() -> Vec<u8> {
    let version = concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"));
    let version = [&[version.len() as u8], version.as_bytes()].concat();
    [parcel(&version), parcel(&[0; 32]), parcel(&[0])].concat()
}

/// Answers a datagram as the party at the greatest address.
pub fn answer_dial(session: &zenoh::Session, sample: &zenoh::sample::Sample) {
    let datagram = sample.payload().to_bytes();
    let mut numbers = datagram.split_inclusive(|byte| *byte < 0x80);
    let from = numbers.next().unwrap();
    let circuit = numbers.next().unwrap();
    let address = from.iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f));
    // From, circuit, lease, sent and received; then a piece for lane 0.
    let answer = [&[0xff; 9][..], &[1], circuit, &[100, 0, 0, 2, 0, 0], &handshake()].concat();
    session.put(format!("procworker/to/{address:x}"), answer).wait().unwrap();
}
