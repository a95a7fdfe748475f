//! Plays a party that sends anything at all, against a circuit that has no network.

use super::bus::Note;
use super::circuit::{Circuit, CircuitConfig, Header, Listener, lane};
use super::network::LEASES;
use super::parcel::{Parcel, ParcelReader};
use super::protocol::{Command, Report};
use crate::Error;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A script is a row of these, in postcard. Those that skip a layer spare the fuzzer its checks.
#[derive(Deserialize)]
enum Act<'a> {
    Datagram(&'a [u8]),
    Piece(&'a [u8]),
    Head(&'a [u8]),
    /// Sends the party so much, for it to confirm.
    Send(u8, u16),
    Drive,
}

const LIMIT: usize = 1 << 20;

/// Panics if `script` finds a flaw.
pub fn replay(mut script: &[u8]) {
    let (lease, signal) = (*LEASES.end(), Default::default());
    let transmit = Box::new(|datagram: Vec<u8>| assert!(Header::split(&datagram).is_some()));
    let config = CircuitConfig { from: 1, lease, limit: LIMIT, window: 4096, transmit, signal };
    let (circuit, mut reader) = (Circuit::new(7, 2, config, true), ParcelReader::new(LIMIT));
    while let Ok((act, rest)) = postcard::take_from_bytes(script) {
        script = rest;
        match act {
            Act::Datagram(datagram) => {
                let Some((header, body)) = Header::split(datagram) else { continue };
                circuit.receive(&header, body, || Box::new(Reader));
            }
            Act::Piece(mut piece) => {
                while !piece.is_empty() {
                    let Ok(parcel) = reader.read(&mut piece) else { return };
                    _ = parcel.map(|parcel| Reader.receive(parcel));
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

struct Reader;

impl Listener for Reader {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        let (_, packet): (Command, _) = parcel.open()?;
        assert!(packet.size() <= LIMIT);
        assert!(packet.blobs().iter().all(|blob| blob.missing() == 0));
        Ok(())
    }

    fn ended(self: Box<Self>, _: &Error) {}
}

fn read_head(head: &[u8]) {
    reopen::<Command>(head);
    reopen::<Note>(head);
    if let Some(Report::Welcome(terms)) = reopen(head) {
        for [ours, theirs] in terms.offers.array_windows() {
            assert_eq!(ours.difference(theirs).is_some(), theirs.difference(ours).is_some());
        }
    }
}

/// Reads `head`, and checks that what it says would be passed on unchanged.
fn reopen<T: Serialize + DeserializeOwned>(head: &[u8]) -> Option<T> {
    let first: T = postcard::from_bytes(head).ok()?;
    let (second, _): (T, _) = Parcel::bare(&first).open().unwrap();
    assert_eq!(postcard::to_stdvec(&first).unwrap(), postcard::to_stdvec(&second).unwrap());
    Some(second)
}
