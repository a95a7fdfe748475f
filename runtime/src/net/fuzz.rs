//! Fuzzes a circuit that has no network, by acting as a party that sends arbitrary bytes.

use super::bus::BusMessage;
use super::circuit::{Circuit, CircuitConfig, CircuitHandler, DatagramHeader, Side, lane};
use super::network::LEASES;
use super::parcel::{Parcel, ParcelReader};
use super::protocol::{Command, HostMessage};
use crate::Error;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A script is a sequence of these, in postcard. `Piece` and `Head` enter at an inner layer, so the
/// fuzzer need not get past the checks of the outer ones.
#[derive(Deserialize)]
enum Act<'a> {
    Datagram(&'a [u8]),
    Piece(&'a [u8]),
    Head(&'a [u8]),
    /// Sends the party a parcel in this lane and of this length, for it to acknowledge.
    Send(u8, u16),
    Drive,
}

const LIMIT: usize = 1 << 20;

/// Panics if `script` finds a flaw.
pub fn replay(mut script: &[u8]) {
    let lease = *LEASES.end();
    let signal = Default::default();
    let transmit =
        Box::new(|datagram: Vec<u8>| assert!(DatagramHeader::split(&datagram).is_some()));
    let config = CircuitConfig { from: 1, lease, limit: LIMIT, window: 4096, transmit, signal };
    let circuit = Circuit::new(7, 2, config, Side::Dialling);
    let mut reader = ParcelReader::new(LIMIT);
    while let Ok((act, rest)) = postcard::take_from_bytes(script) {
        script = rest;
        match act {
            Act::Datagram(datagram) => {
                let Some((header, body)) = DatagramHeader::split(datagram) else { continue };
                circuit.receive(&header, body, || Box::new(Checker));
            }
            Act::Piece(mut piece) => {
                while !piece.is_empty() {
                    let Ok(parcel) = reader.read(&mut piece) else { return };
                    if let Some(parcel) = parcel {
                        _ = Checker.receive(parcel);
                    }
                }
            }
            Act::Head(head) => read_head(head),
            Act::Send(number, len) => {
                let packet = vec![1; len.into()].into();
                circuit.send(lane(number.into()), Parcel::new(&(), packet));
            }
            Act::Drive if circuit.drive().is_none() => return,
            Act::Drive => {}
        }
    }
}

struct Checker;

impl CircuitHandler for Checker {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        let (_, packet): (Command, _) = parcel.decode()?;
        assert!(packet.size() <= LIMIT);
        assert!(packet.blobs().iter().all(|blob| blob.missing() == 0));
        Ok(())
    }

    fn ended(self: Box<Self>, _: &Error) {}
}

fn read_head(head: &[u8]) {
    round_trip::<Command>(head);
    round_trip::<BusMessage>(head);
    round_trip::<HostMessage>(head);
}

/// Decodes `head`, and checks that encoding and decoding it again changes nothing.
fn round_trip<T: Serialize + DeserializeOwned>(head: &[u8]) -> Option<T> {
    let first: T = postcard::from_bytes(head).ok()?;
    let (second, _): (T, _) = Parcel::bare(&first).decode().unwrap();
    assert_eq!(postcard::to_stdvec(&first).unwrap(), postcard::to_stdvec(&second).unwrap());
    Some(second)
}
