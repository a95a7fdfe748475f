//! Tests handshakes with no network, where the test carries the parcels and may swap them.

use super::*;
use crate::net::circuit::{CircuitConfig, DatagramHeader, WINDOW};
use crate::net::network::LEASES;
use crate::net::parcel::ParcelReader;
use std::sync::mpsc::{Receiver, Sender, channel};

/// One end of a circuit.
struct End {
    circuit: Arc<Circuit>,
    handshake: Box<dyn CircuitHandler>,
    wire: Receiver<Vec<u8>>,
    /// Has an item once the real handler is made, which is where that handler's parcels go.
    opened: Receiver<Receiver<Parcel>>,
}

impl CircuitHandler for Sender<Parcel> {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        self.send(parcel).map_err(|error| error.to_string())
    }

    fn ended(self: Box<Self>, _: &Error) {}
}

impl End {
    fn new(role: PartyRole, addresses: [Address; 2], side: Side, secret: Option<&str>) -> Self {
        let [own, party] = addresses;
        let (report, opened) = channel();
        let on_open: OnOpen = Box::new(move |_| {
            let (handler, parcels) = channel::<Parcel>();
            report.send(parcels).unwrap();
            Box::new(handler)
        });
        let (sender, wire) = channel();
        let config = CircuitConfig {
            from: own,
            lease: *LEASES.end(),
            limit: 1 << 30,
            window: WINDOW,
            transmit: Box::new(move |datagram| sender.send(datagram).unwrap()),
            signal: Arc::default(),
        };
        let circuit = Arc::new(Circuit::new(7, party, config, side));
        let password = secret.map(|secret| Password::new(secret, true));
        let handshake = Arc::new(Prover::new(own, role, password, on_open)).greet(&circuit);
        Self { circuit, handshake, wire, opened }
    }

    fn remote(secret: Option<&str>) -> Self {
        Self::new(PartyRole::Remote, [1, 2], Side::Dialling, secret)
    }

    fn host(secret: Option<&str>) -> Self {
        Self::new(PartyRole::Host, [2, 1], Side::Dialled, secret)
    }

    /// Receives `parcels`, and returns all that it has sent since it was last asked.
    fn answer(&mut self, parcels: impl IntoIterator<Item = Parcel>) -> Vec<Parcel> {
        for parcel in parcels {
            self.handshake.receive(parcel).unwrap();
        }
        let read = |datagram: Vec<u8>| {
            let (_, mut body) = DatagramHeader::split(&datagram).unwrap();
            ParcelReader::new(1000).read(&mut body).unwrap().unwrap()
        };
        self.wire.try_iter().map(read).collect()
    }

    /// Runs the handshake up to the dialling side's proof, and returns that side's parcels.
    fn dial(&mut self, dialled: &mut Self) -> Vec<Parcel> {
        self.answer(dialled.answer([]))
    }

    fn is_open(&self) -> bool {
        let is_open = self.opened.try_recv().is_ok();
        assert_eq!(is_open, self.handshake.is_trusted());
        is_open
    }

    fn has_refused(&self) -> bool {
        self.circuit.has_ended() && !self.is_open()
    }
}

const SESAME: Option<&str> = Some("sesame");

#[test]
fn the_same_password_or_none_opens_both_ends() {
    for secret in [SESAME, None] {
        let mut host = End::host(secret);
        let mut remote = End::remote(secret);
        let proof = remote.dial(&mut host);
        assert!(!host.is_open() && !remote.is_open());
        remote.answer(host.answer(proof));
        assert!(host.is_open() && remote.is_open());
    }
}

#[test]
fn a_stranger_that_dials_gets_no_proof_and_is_not_heard() {
    for secret in [Some("guess"), None] {
        let mut host = End::host(SESAME);
        let mut parcels = End::remote(secret).dial(&mut host);
        parcels.push(Parcel::bare(&"a command"));
        assert!(host.answer(parcels).is_empty() && host.has_refused());
    }
}

#[test]
fn a_stranger_that_is_dialled_is_refused() {
    let mut stranger = End::host(None);
    let mut remote = End::remote(SESAME);
    let proof = remote.dial(&mut stranger);
    remote.answer(stranger.answer(proof));
    assert!(remote.has_refused());
}

#[test]
fn a_recorded_proof_opens_no_other_circuit_of_the_same_id_and_parties() {
    let recorded = End::remote(SESAME).dial(&mut End::host(SESAME));
    let mut host = End::host(SESAME);
    host.answer(recorded);
    assert!(host.has_refused());

    let mut host = End::host(SESAME);
    let nonce: Nonce = host.answer([]).remove(1).decode().unwrap().0;
    let greeting = || [version(), Parcel::bare(&nonce)];
    let recorded = host.answer(End::remote(SESAME).answer(greeting()));
    let mut remote = End::remote(SESAME);
    remote.answer(greeting().into_iter().chain(recorded));
    assert!(remote.has_refused());
}

#[test]
fn a_party_does_not_take_its_own_proof() {
    let mut remote = End::remote(SESAME);
    let own_proof = remote.dial(&mut End::host(None)).pop();
    remote.answer(own_proof);
    assert!(remote.has_refused());

    // A node both dials and is dialled, so a stranger can join two of its circuits.
    let node = |side| End::new(PartyRole::Node, [1, 2], side, SESAME);
    let mut dialled = node(Side::Dialled);
    let own_proof = node(Side::Dialling).dial(&mut dialled);
    dialled.answer(own_proof);
    assert!(dialled.has_refused());
}

#[test]
fn to_claim_another_version_gets_nothing_but_the_claim_through() {
    let claim = || Parcel::bare(&"99.0");
    let mut remote = End::remote(SESAME);
    assert!(remote.answer([claim(), Parcel::bare(&"a welcome")]).is_empty());
    assert_eq!(remote.opened.recv().unwrap().try_iter().count(), 1);

    let mut host = End::host(SESAME);
    assert!(host.handshake.receive(claim()).is_err() && !host.is_open());
}

#[test]
fn a_stranger_cannot_send_a_large_parcel() {
    let stranger = End::remote(None);
    stranger.circuit.send(URGENT, Parcel::new(&"99.0", vec![0; 100_000].into()));
    while stranger.circuit.drive().is_some_and(|next| next <= std::time::Instant::now()) {}

    let End { circuit, handshake, opened, wire: _wire } =
        End::new(PartyRole::Node, [2, 1], Side::Dialled, SESAME);
    let mut handshake = Some(handshake);
    for datagram in stranger.wire.try_iter() {
        let (header, body) = DatagramHeader::split(&datagram).unwrap();
        circuit.receive(&header, body, || handshake.take().unwrap());
    }
    assert!(circuit.has_ended() && opened.try_recv().is_err());
}
