//! Two circuits, with the test as the network between them.

use super::*;
use crate::net::parcel::tests::Dice;
use std::sync::mpsc::{Receiver, Sender, channel};

struct End {
    circuit: Circuit,
    wire: Receiver<Vec<u8>>,
    heard: (Sender<u8>, Receiver<u8>),
}

impl Listener for Sender<u8> {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        self.send(parcel.open()?.0).map_err(|error| error.to_string())
    }

    fn ended(self: Box<Self>, _: &Error) {}
}

impl End {
    fn new() -> Self {
        let (sender, wire) = channel();
        let transmit = Box::new(move |datagram| sender.send(datagram).unwrap());
        let (lease, signal) = (*LEASES.end(), Arc::default());
        let config =
            CircuitConfig { from: 1, lease, limit: 8 << 20, window: WINDOW, transmit, signal };
        Self { circuit: Circuit::new(7, 2, config, false), wire, heard: channel() }
    }

    fn datagrams(&self) -> Vec<Vec<u8>> {
        while self.circuit.drive().is_some_and(|next| next <= Instant::now()) {}
        self.wire.try_iter().collect()
    }

    fn hear<'a>(&self, datagrams: impl IntoIterator<Item = &'a Vec<u8>>) -> Vec<u8> {
        for (header, body) in datagrams.into_iter().filter_map(|it| Header::split(it)) {
            self.circuit.receive(&header, body, || Box::new(self.heard.0.clone()));
        }
        self.heard.1.try_iter().collect()
    }
}

/// A circuit whose party confirms nothing.
pub(in crate::net) fn unheard() -> Arc<Circuit> {
    let mut circuit = End::new().circuit;
    circuit.config.transmit = Box::new(drop);
    Arc::new(circuit)
}

fn three_datagrams() -> Vec<Vec<u8>> {
    let sender = End::new();
    (0..3u8).for_each(|n| sender.circuit.send(lane(0), Parcel::bare(&n)));
    sender.datagrams()
}

#[test]
fn a_datagram_that_comes_twice_is_heard_once() {
    let sent = three_datagrams();
    assert_eq!(End::new().hear([0, 0, 1, 0, 2, 2].map(|n| &sent[n])), [0, 1, 2]);
}

#[test]
fn a_gap_ends_the_circuit_even_at_the_tail() {
    let sent = three_datagrams();
    for order in [[0, 2, 1], [0, 3, 1]] {
        let receiver = End::new();
        assert_eq!(receiver.hear(order.map(|n| &sent[n])), [0]);
        assert_eq!(receiver.circuit.end.get().unwrap().kind(), ErrorKind::Unreachable);
    }
}

#[test]
fn a_large_parcel_keeps_to_the_window_and_is_overtaken() {
    let (sender, receiver) = (End::new(), End::new());
    sender.circuit.send(lane(0), parcel(1, 4 << 20));
    (1..=300).for_each(|worker| sender.circuit.send(lane(worker), Parcel::bare(&2u8)));
    sender.circuit.send(URGENT, Parcel::bare(&3u8));
    assert_eq!(deliver(&sender, &receiver), [&[3][..], &[2; 300], &[1]].concat());
}

#[test]
fn more_lanes_than_take_turns_all_get_through() {
    let (sender, receiver, large) = (End::new(), End::new(), parcel(1, PIECE));
    (0..MOST_TURNS as u64 + 50).for_each(|it| sender.circuit.send(lane(it), large.clone()));
    assert_eq!(deliver(&sender, &receiver).len(), MOST_TURNS + 50);
    assert!(sender.circuit.busy_lanes() == 0 && lock(&receiver.circuit.incoming).lanes.is_empty());
}

#[test]
fn urgent_parcels_that_are_never_confirmed_end_the_circuit() {
    let (circuit, report) = (unheard(), parcel(1, 1000));
    (0..2 * CROWDED / 1000).for_each(|_| circuit.send(URGENT, report.clone()));
    assert!(circuit.has_ended() && circuit.backlog() <= CROWDED + report.weight());
}

fn parcel(head: u8, size: usize) -> Arc<Parcel> {
    Arc::new(Parcel::new(&head, vec![0; size].into()))
}

/// Carries all that `sender` has queued, and gives what was heard.
fn deliver(sender: &End, receiver: &End) -> Vec<u8> {
    let mut heard = Vec::new();
    while sender.circuit.backlog() > 0 {
        let sent = sender.datagrams();
        assert!((1..WINDOW + PIECE).contains(&sent.iter().map(Vec::len).sum()));
        heard.extend(receiver.hear(&sent));
        sender.hear(&receiver.datagrams());
    }
    heard
}

#[test]
fn mutated_datagrams_end_the_circuit_at_worst() {
    let (mut dice, sent, mut ended) = (Dice::new(3), three_datagrams(), 0);
    for _ in 0..10_000 {
        let (receiver, mut sent) = (End::new(), sent.clone());
        let victim = dice.below(sent.len());
        sent[victim] = dice.mutate(sent[victim].clone());
        assert!(receiver.hear(&sent).len() >= victim.min(3));
        receiver.circuit.send(URGENT, Parcel::bare(&()));
        ended += usize::from(receiver.circuit.drive().is_none());
    }
    assert!((1000..10_000).contains(&ended));
}
