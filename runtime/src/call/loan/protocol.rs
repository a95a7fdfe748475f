//! What a holder and a lender tell each other.
//!
//! Answers come in any order, as a pool's do. So each request has an id, which its holder picks.

use crate::connection::Serial;
use crate::error::{Error, ErrorKind, Result};
use crate::line::Line;
use crate::wire::{Blob, Packet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A message from a holder.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToLender {
    /// Its packet holds the arguments.
    Call(Serial, CallHeader),
    Order(Serial, Order),
    Cancel(Serial),
    /// Nobody waits for it any more, so its failure is one for `watch`.
    Abandon(Serial),
    /// The user has been given its failure.
    Reported(Serial),
    /// The reader of its stream has taken items of this weight.
    Taken(Serial, u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct CallHeader {
    pub(super) method: u16,
    pub(super) limit: Option<Duration>,
    pub(super) streams: bool,
    /// An id to answer once the call has its place, and there is room for another. A blocking call
    /// needs none. Any other waits for this, so that what is sent after it, by anyone, runs after it.
    pub(super) receipt: Option<Serial>,
}

/// What a [`Handle`](crate::Handle) can ask for.
#[derive(Debug, Serialize, Deserialize)]
pub(in crate::call) enum Order {
    Status,
    Resize(usize),
    Watch,
    Kill,
    Restart,
    Stop(Duration),
    StackTrace,
    Output,
    Pin,
}

/// The answer to [`Order::Status`].
#[derive(Default, Serialize, Deserialize)]
pub(in crate::call) struct Status {
    pub(in crate::call) pid: Option<u32>,
    pub(in crate::call) is_alive: bool,
    pub(in crate::call) restarts: u32,
    pub(in crate::call) workers: usize,
    pub(in crate::call) busy: usize,
    pub(in crate::call) queued: usize,
    pub(in crate::call) calls: u64,
    pub(in crate::call) crashes: u64,
}

/// A message from a lender. Those that are not failures mean what frames of the same names do.
#[derive(Serialize, Deserialize)]
pub(super) enum ToHolder {
    Reply(Serial),
    Open(Serial),
    Item(Serial),
    /// With true if the lender waits to hear what becomes of it.
    Failure(Serial, Box<WholeError>, bool),
}

/// All of an [`Error`].
#[derive(Serialize, Deserialize)]
pub(super) struct WholeError {
    kind: ErrorKind,
    cause: String,
    worker: Option<String>,
    method: Option<String>,
    status: (Option<i32>, Option<i32>),
    backtrace: Option<String>,
    output: Vec<Line>,
    may_have_run: bool,
    state_lost: bool,
    is_before_turn: bool,
}

/// Makes one record for a queue: the packet's bytes, its blobs, what is needed to part them
/// beside `message`, and the length of that.
pub(super) fn seal(message: &impl Serialize, packet: &mut Packet) -> Result<()> {
    const LARGEST: usize = 3 << 30;
    if packet.size() > LARGEST {
        let cause = "a proxy that came from another process carries no message of more than 3 GiB";
        return Err(Error::new(ErrorKind::TooLarge, cause));
    }
    let blobs = packet.extras.as_mut().map_or(Vec::new(), |it| std::mem::take(&mut it.blobs));
    let shapes = Vec::from_iter(blobs.iter().map(|blob| (blob.number(), blob.as_bytes().len())));
    blobs.into_iter().for_each(|blob| packet.bytes.extend(blob.as_bytes()));
    let start = packet.bytes.len();
    postcard::to_io(&(message, shapes), &mut packet.bytes).expect("a message is plain data");
    let len = (packet.bytes.len() - start) as u32;
    packet.bytes.extend(len.to_le_bytes());
    Ok(())
}

/// The record of a message that has no packet.
pub(super) fn bare(message: &impl Serialize) -> Packet {
    let mut packet = Packet::default();
    seal(message, &mut packet).expect("it is empty");
    packet
}

/// Undoes [`seal`], on a record that may hold anything.
pub(super) fn unseal<M: DeserializeOwned>(packet: &mut Packet) -> Result<M> {
    let mut read = || {
        let (rest, len) = packet.bytes.split_last_chunk()?;
        let mut end = rest.len().checked_sub(u32::from_le_bytes(*len) as usize)?;
        let (message, shapes): (M, Vec<(u8, usize)>) = postcard::from_bytes(&rest[end..]).ok()?;
        let mut blobs = Vec::new();
        for (number, len) in shapes.into_iter().rev() {
            end = end.checked_sub(len)?;
            blobs.push(Blob::copy_of(number, &rest[end..end + len])?);
        }
        packet.bytes.truncate(end);
        if !blobs.is_empty() {
            blobs.reverse();
            packet.extras_mut().blobs = blobs;
        }
        Some(message)
    };
    read()
        .ok_or_else(|| Error::new(ErrorKind::Protocol, "a message was damaged, or found no memory"))
}

impl From<&Error> for Box<WholeError> {
    fn from(error: &Error) -> Self {
        Self::new(WholeError {
            kind: error.kind(),
            cause: error.cause().into(),
            worker: error.worker().map(Into::into),
            method: error.method().map(Into::into),
            status: (error.signal(), error.exit_code()),
            backtrace: error.backtrace().map(Into::into),
            output: error.output().into(),
            may_have_run: error.may_have_run(),
            state_lost: error.state_lost(),
            is_before_turn: error.is_before_turn(),
        })
    }
}

impl From<WholeError> for Error {
    fn from(whole: WholeError) -> Self {
        let WholeError { status: (signal, exit_code), output, .. } = whole;
        let mut error = Self::new(whole.kind, whole.cause).with_status(signal, exit_code);
        error = whole.worker.into_iter().fold(error, Self::with_worker);
        error = match whole.method {
            Some(method) if whole.is_before_turn => error.before_turn_of(method),
            Some(method) => error.with_method(method),
            None => error,
        };
        if let Some(text) = whole.backtrace {
            error = error.with_backtrace(|| text);
        }
        if whole.state_lost {
            error = error.with_state_lost();
        }
        error.with_output(move |_| output.clone()).with_may_have_run(whole.may_have_run)
    }
}

#[test]
fn a_record_comes_apart_as_it_was_put_together_and_a_damaged_one_is_refused_or_read() {
    use crate::wire::{Codec, decode, encode};
    let value = (vec![1u8; 70_000], "between".to_string(), vec![0.5f32; 70_000]);
    let mut record = encode(Codec::Compact, &value, usize::MAX).unwrap();
    assert_eq!(record.blobs().len(), 2);
    seal(&ToLender::Taken(7, 9), &mut record).unwrap();
    for (place, byte) in (1..24).flat_map(|back| [0, 1, 127, 255].map(|byte| (back, byte))) {
        let mut damaged = record.clone();
        *damaged.bytes.iter_mut().nth_back(place - 1).unwrap() = byte;
        let _ = unseal::<ToLender>(&mut damaged);
    }
    assert!(matches!(unseal(&mut record), Ok(ToLender::Taken(7, 9))));
    assert!(decode::<(Vec<u8>, String, Vec<f32>)>(Codec::Compact, record).unwrap() == value);
}
