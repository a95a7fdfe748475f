//! Tests two circuits against each other, with the test carrying their datagrams.

use super::*;
use crate::net::parcel::tests::TestRng;
use std::sync::mpsc::{Receiver, Sender, channel};

struct End {
    circuit: Circuit,
    wire: Receiver<Vec<u8>>,
    received: (Sender<u8>, Receiver<u8>),
}

impl CircuitHandler for Sender<u8> {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        self.send(parcel.decode()?.0).map_err(|error| error.to_string())
    }

    fn ended(self: Box<Self>, _: &Error) {}
}

impl End {
    fn new() -> Self {
        let (sender, wire) = channel();
        let transmit = Box::new(move |datagram| sender.send(datagram).unwrap());
        let config = CircuitConfig {
            from: 1,
            lease: *LEASES.end(),
            limit: 8 << 20,
            window: WINDOW,
            transmit,
            signal: Arc::default(),
        };
        Self { circuit: Circuit::new(7, 2, config, Side::Dialled), wire, received: channel() }
    }

    fn datagrams(&self) -> Vec<Vec<u8>> {
        while self.circuit.drive().is_some_and(|next| next <= Instant::now()) {}
        self.wire.try_iter().collect()
    }

    fn receive<'a>(&self, datagrams: impl IntoIterator<Item = &'a Vec<u8>>) -> Vec<u8> {
        for datagram in datagrams {
            let Some((header, body)) = DatagramHeader::split(datagram) else { continue };
            self.circuit.receive(&header, body, || Box::new(self.received.0.clone()));
        }
        self.received.1.try_iter().collect()
    }
}

/// A circuit whose datagrams are dropped, so that nothing is ever acknowledged.
pub(in crate::net) fn unacked_circuit() -> Arc<Circuit> {
    let mut circuit = End::new().circuit;
    circuit.config.transmit = Box::new(drop);
    Arc::new(circuit)
}

fn three_datagrams() -> Vec<Vec<u8>> {
    let sender = End::new();
    for n in 0..3u8 {
        sender.circuit.send(lane(0), Parcel::bare(&n));
    }
    sender.datagrams()
}

#[test]
fn a_datagram_that_comes_twice_is_delivered_once() {
    let sent = three_datagrams();
    assert_eq!(End::new().receive([0, 0, 1, 0, 2, 2].map(|n| &sent[n])), [0, 1, 2]);
}

#[test]
fn a_gap_ends_the_circuit_even_at_the_tail() {
    let sent = three_datagrams();
    for order in [[0, 2, 1], [0, 3, 1]] {
        let receiver = End::new();
        assert_eq!(receiver.receive(order.map(|n| &sent[n])), [0]);
        assert_eq!(receiver.circuit.end.get().unwrap().kind(), ErrorKind::Unreachable);
    }
}

#[test]
fn a_large_parcel_keeps_to_the_window_and_is_overtaken() {
    let sender = End::new();
    let receiver = End::new();
    sender.circuit.send(lane(0), parcel(1, 4 << 20));
    for worker in 1..=300 {
        sender.circuit.send(lane(worker), Parcel::bare(&2u8));
    }
    sender.circuit.send(URGENT, Parcel::bare(&3u8));
    assert_eq!(deliver(&sender, &receiver), [&[3][..], &[2; 300], &[1]].concat());
}

#[test]
fn more_lanes_than_take_turns_all_get_through() {
    let sender = End::new();
    let receiver = End::new();
    let large = parcel(1, MAX_PIECE);
    for worker in 0..MAX_ACTIVE_LANES as u64 + 50 {
        sender.circuit.send(lane(worker), large.clone());
    }
    assert_eq!(deliver(&sender, &receiver).len(), MAX_ACTIVE_LANES + 50);
    assert!(sender.circuit.busy_lanes() == 0 && lock(&receiver.circuit.incoming).lanes.is_empty());
}

#[test]
fn urgent_parcels_that_are_never_acknowledged_end_the_circuit() {
    let circuit = unacked_circuit();
    let urgent = parcel(1, 1000);
    for _ in 0..2 * LANE_LIMIT / 1000 {
        circuit.send(URGENT, urgent.clone());
    }
    assert!(circuit.has_ended() && circuit.backlog() <= LANE_LIMIT + urgent.weight());
}

fn parcel(head: u8, size: usize) -> Arc<Parcel> {
    Arc::new(Parcel::new(&head, vec![0; size].into()))
}

/// Carries all that `sender` has queued, and returns the heads that `receiver` got.
fn deliver(sender: &End, receiver: &End) -> Vec<u8> {
    let mut received = Vec::new();
    while sender.circuit.backlog() > 0 {
        let sent = sender.datagrams();
        assert!((1..WINDOW + MAX_PIECE).contains(&sent.iter().map(Vec::len).sum()));
        received.extend(receiver.receive(&sent));
        sender.receive(&receiver.datagrams());
    }
    received
}

#[test]
fn mutated_datagrams_end_the_circuit_at_worst() {
    let mut rng = TestRng::new(3);
    let sent = three_datagrams();
    let mut ended = 0;
    for _ in 0..10_000 {
        let receiver = End::new();
        let mut sent = sent.clone();
        let victim = rng.below(sent.len());
        sent[victim] = rng.mutate(sent[victim].clone());
        assert!(receiver.receive(&sent).len() >= victim.min(3));
        receiver.circuit.send(URGENT, Parcel::bare(&()));
        ended += usize::from(receiver.circuit.drive().is_none());
    }
    assert!((1000..10_000).contains(&ended));
}
