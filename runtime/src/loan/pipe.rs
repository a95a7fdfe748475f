//! Carries frames between a holder and a lender, over a pair of queues.

use crate::data::{Inbox, PacketQueue, WhenFull};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::{Blob, Frame, Header, Packet};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

/// One end of such a pipe. No method blocks.
pub(super) struct Pipe {
    pub(super) inbox: Inbox,
    outgoing: PacketQueue,
    /// The frames whose resources the system has had no room for yet, and those behind them. Their
    /// packets are sealed.
    unsent: VecDeque<Frame>,
    /// The bytes of those frames.
    weight: usize,
}

/// What [`Pipe::receive`] has found.
pub(super) enum Arrival {
    Nothing,
    Whole,
    /// A frame without its packet, for which this process has no room.
    NoRoom(Error),
}

/// How soon a frame is tried again that the system had no room for.
pub(super) const RETRY: Duration = Duration::from_millis(10);

impl Pipe {
    pub(super) fn new(inbox: Inbox, outgoing: PacketQueue) -> Self {
        Self { inbox, outgoing, unsent: VecDeque::new(), weight: 0 }
    }

    /// Sends `frame`, or takes it to be sent by [`Self::flush`]. If it cannot be carried, `on_loss` may
    /// give a frame that goes in its place.
    pub(super) fn send(
        &mut self,
        frame: &mut Frame,
        mut on_loss: impl FnMut(&Frame, Error) -> Option<Frame>,
    ) {
        if let Err(error) = seal(&frame.header(), &mut frame.packet) {
            let Some(stand_in) = on_loss(frame, error) else { return };
            *frame = sealed(stand_in);
        }
        if !self.unsent.is_empty() || !try_push(&self.outgoing, frame, on_loss) {
            self.weight += frame.weight();
            self.unsent.push_back(mem::take(frame));
        }
    }

    /// Sends as many of the unsent frames as there is room for. True if it has sent any.
    pub(super) fn flush(
        &mut self,
        mut on_loss: impl FnMut(&Frame, Error) -> Option<Frame>,
    ) -> bool {
        let before = self.unsent.len();
        while let Some(frame) = self.unsent.front()
            && try_push(&self.outgoing, frame, &mut on_loss)
        {
            self.weight -= frame.weight();
            self.unsent.pop_front();
        }
        if before > 0 && self.unsent.is_empty() {
            self.unsent = VecDeque::new();
        }
        self.unsent.len() < before
    }

    pub(super) fn unsent(&self) -> usize {
        self.weight
    }

    /// Overwrites `frame` with the next, if there is one. It fails once the far end is gone, or the queue
    /// is damaged.
    pub(super) fn receive(&mut self, frame: &mut Frame) -> Result<Arrival> {
        let packet = &mut frame.packet;
        packet.clear();
        let (header, arrived) = match self.inbox.try_pop(packet) {
            Ok(false) => return Ok(Arrival::Nothing),
            Ok(true) => unseal(packet)?,
            Err(error) if error.kind() == ErrorKind::Protocol => return Err(error),
            Err(error) => match pop_last(&mut packet.bytes) {
                Some(header) => (header, Arrival::NoRoom(error)),
                None => return Err(error),
            },
        };
        *frame = Frame::from_parts(header, mem::take(packet));
        Ok(arrived)
    }

    pub(super) fn wake_far_end(&self) {
        self.outgoing.wake_receivers();
    }
}

/// Pushes a sealed frame, or what `on_loss` gives in its place. False if there is no room, so that
/// the frame is to be tried again.
fn try_push(
    queue: &PacketQueue,
    frame: &Frame,
    mut on_loss: impl FnMut(&Frame, Error) -> Option<Frame>,
) -> bool {
    match queue.push(&frame.packet, WhenFull::Fail) {
        Err(error) if error.kind() == ErrorKind::Busy => return false,
        Err(error) => {
            if let Some(stand_in) = on_loss(frame, error) {
                // If even that fails, the far end is gone.
                let _ = queue.push(&sealed(stand_in).packet, WhenFull::Fail);
            }
        }
        Ok(()) => {}
    }
    true
}

fn sealed(mut frame: Frame) -> Frame {
    seal(&frame.header(), &mut frame.packet).expect("an error is short");
    frame
}

/// Turns `packet` into one record for a queue: its bytes, its blobs, the sizes by which to part
/// them, and `header`. The header comes last, because the end is what a receiver still gets of a
/// record that it has no memory for.
fn seal(header: &Header, packet: &mut Packet) -> Result<()> {
    const LARGEST: usize = 3 << 30;
    if packet.size() > LARGEST {
        let cause = "a proxy that came from another process carries no message of more than 3 GiB";
        return Err(Error::new(ErrorKind::TooLarge, cause));
    }
    let blobs = packet.extras.as_mut().map_or(Vec::new(), |extras| mem::take(&mut extras.blobs));
    let shapes = Vec::from_iter(blobs.iter().map(|blob| (blob.number(), blob.as_bytes().len())));
    for blob in blobs {
        packet.bytes.extend(blob.as_bytes());
    }
    push_last(&shapes, &mut packet.bytes);
    push_last(header, &mut packet.bytes);
    Ok(())
}

/// Undoes [`seal`], on a record that may hold anything.
fn unseal(packet: &mut Packet) -> Result<(Header, Arrival)> {
    let damaged = || Error::new(ErrorKind::Protocol, "a message was damaged on its way");
    let header = pop_last(&mut packet.bytes).ok_or_else(damaged)?;
    let shapes: Vec<(u8, usize)> = pop_last(&mut packet.bytes).ok_or_else(damaged)?;
    for (number, len) in shapes.into_iter().rev() {
        let start = packet.bytes.len().checked_sub(len).ok_or_else(damaged)?;
        let Some(blob) = Blob::copy_of(number, &packet.bytes[start..]) else {
            let cause = format!("there is no memory for {len} bytes of a message");
            return Ok((header, Arrival::NoRoom(Error::new(ErrorKind::TooLarge, cause))));
        };
        packet.bytes.truncate(start);
        packet.extras_mut().blobs.push(blob);
    }
    // The blobs were taken from the end.
    if let Some(extras) = &mut packet.extras {
        extras.blobs.reverse();
    }
    Ok((header, Arrival::Whole))
}

/// Appends a value and its length, so that it can be read from the end.
fn push_last(value: &impl Serialize, bytes: &mut Vec<u8>) {
    let start = bytes.len();
    postcard::to_io(value, &mut *bytes).expect("it is plain data");
    bytes.extend(((bytes.len() - start) as u32).to_le_bytes());
}

fn pop_last<T: DeserializeOwned>(bytes: &mut Vec<u8>) -> Option<T> {
    let (rest, len) = bytes.split_last_chunk()?;
    let start = rest.len().checked_sub(u32::from_le_bytes(*len) as usize)?;
    let value = postcard::from_bytes(&rest[start..]).ok()?;
    bytes.truncate(start);
    Some(value)
}

#[test]
fn a_record_comes_apart_as_it_was_put_together_and_a_damaged_one_is_refused_or_read() {
    use crate::wire::{Codec, decode, encode};
    let value = (vec![1u8; 70_000], "between".to_string(), vec![0.5f32; 70_000]);
    let mut record = encode(Codec::Compact, &value, usize::MAX).unwrap();
    assert_eq!(record.blobs().len(), 2);
    seal(&Frame::default().of_call(7).header(), &mut record).unwrap();
    for (place, byte) in (1..24).flat_map(|back| [0, 1, 127, 255].map(|byte| (back, byte))) {
        let mut damaged = record.clone();
        *damaged.bytes.iter_mut().nth_back(place - 1).unwrap() = byte;
        let _ = unseal(&mut damaged);
    }
    let (header, arrived) = unseal(&mut record).unwrap();
    assert_eq!(Frame::from_parts(header, Packet::default()).call, 7);
    assert!(matches!(arrived, Arrival::Whole));
    assert!(decode::<(Vec<u8>, String, Vec<f32>)>(Codec::Compact, record).unwrap() == value);
}
