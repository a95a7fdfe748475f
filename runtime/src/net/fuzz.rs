//! Plays a party that sends anything at all, against a circuit that has no network.

use super::bus::Note;
use super::circuit::{Circuit, Header, Listener, Post, lane};
use super::network::LEASES;
use super::parcel::{Joiner, Parcel};
use super::protocol::{Command, Report};
use crate::Error;
use crate::wire::Packet;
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
    Tend,
}

const LIMIT: usize = 1 << 20;

/// Panics if `script` finds a flaw.
pub fn replay(mut script: &[u8]) {
    let (lease, tender) = (*LEASES.end(), std::thread::current());
    let transmit = Box::new(|datagram: Vec<u8>| assert!(Header::split(&datagram).is_some()));
    let post = Post { from: 1, lease, limit: LIMIT, window: 4096, transmit, tender };
    let (circuit, mut joiner) = (Circuit::new(7, 2, post, true), Joiner::default());
    while let Ok((act, rest)) = postcard::take_from_bytes(script) {
        script = rest;
        match act {
            Act::Datagram(datagram) => {
                let Some((header, body)) = Header::split(datagram) else { continue };
                circuit.receive(&header, body, || Box::new(Reader));
            }
            Act::Piece(mut piece) => {
                while !piece.is_empty() {
                    let Ok(parcel) = joiner.join(&mut piece, LIMIT) else { return };
                    _ = parcel.map(|parcel| Reader.receive(parcel));
                }
            }
            Act::Head(head) => read_head(head),
            Act::Send(number, len) => {
                let mut packet = Packet::default();
                packet.bytes.resize(len.into(), 1);
                circuit.send(lane(number.into()), Parcel::new(&(), packet));
            }
            Act::Tend if circuit.tend().is_none() => return,
            Act::Tend => {}
        }
    }
}

struct Reader;

impl Listener for Reader {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        assert!(parcel.weight() <= LIMIT + Parcel::default().weight());
        let (_, packet): (Command, _) = parcel.open()?;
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
