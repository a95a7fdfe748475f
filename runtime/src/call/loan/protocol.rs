//! What a holder and a lender tell each other.
//!
//! Answers come in any order, as a pool's do. So each request has an id, which its holder picks.

use crate::connection::Serial;
use crate::data::Inbox;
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
    Order(Serial, HandleRequest),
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
pub(in crate::call) enum HandleRequest {
    Status,
    Resize(usize),
    Watch,
    Kill,
    Restart,
    /// With the limit of `with_timeout`.
    Save(Option<Duration>),
    Stop(Duration),
    StackTrace,
    Output,
    Pin,
}

/// The answer to [`HandleRequest::Status`].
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

/// Makes one record for a queue: the packet's bytes, its blobs, what is needed to part them, and
/// `message`. That comes last, so that it is left of a record which finds no memory.
pub(super) fn seal(message: &impl Serialize, packet: &mut Packet) -> Result<()> {
    const LARGEST: usize = 3 << 30;
    if packet.size() > LARGEST {
        let cause = "a proxy that came from another process carries no message of more than 3 GiB";
        return Err(Error::new(ErrorKind::TooLarge, cause));
    }
    let blobs = packet.extras.as_mut().map_or(Vec::new(), |it| std::mem::take(&mut it.blobs));
    let shapes = Vec::from_iter(blobs.iter().map(|blob| (blob.number(), blob.as_bytes().len())));
    blobs.into_iter().for_each(|blob| packet.bytes.extend(blob.as_bytes()));
    push_last(&shapes, &mut packet.bytes);
    push_last(message, &mut packet.bytes);
    Ok(())
}

/// The record of a message that has no packet.
pub(super) fn bare(message: &impl Serialize) -> Packet {
    let mut packet = Packet::default();
    seal(message, &mut packet).expect("it is empty");
    packet
}

/// Takes the next message, if there is one, with an error if its packet found no room in this
/// process. It fails once the queue has ended or is damaged.
pub(super) fn receive<M: DeserializeOwned>(
    inbox: &mut Inbox,
    packet: &mut Packet,
) -> Result<Option<(M, Result<()>)>> {
    packet.clear();
    match inbox.try_pop(packet) {
        Ok(false) => Ok(None),
        Ok(true) => unseal(packet).map(Some),
        Err(error) if error.kind() == ErrorKind::Protocol => Err(error),
        Err(error) => match pop_last(&mut packet.bytes) {
            Some(message) => Ok(Some((message, Err(error)))),
            None => Err(error),
        },
    }
}

/// Undoes [`seal`], on a record that may hold anything.
fn unseal<M: DeserializeOwned>(packet: &mut Packet) -> Result<(M, Result<()>)> {
    let damaged = || Error::new(ErrorKind::Protocol, "a message was damaged on its way");
    let message = pop_last(&mut packet.bytes).ok_or_else(damaged)?;
    let shapes: Vec<(u8, usize)> = pop_last(&mut packet.bytes).ok_or_else(damaged)?;
    for (number, len) in shapes.into_iter().rev() {
        let start = packet.bytes.len().checked_sub(len).ok_or_else(damaged)?;
        let Some(blob) = Blob::copy_of(number, &packet.bytes[start..]) else {
            let cause = format!("there is no memory for {len} bytes of a message");
            return Ok((message, Err(Error::new(ErrorKind::TooLarge, cause))));
        };
        packet.bytes.truncate(start);
        packet.extras_mut().blobs.push(blob);
    }
    packet.extras.iter_mut().for_each(|extras| extras.blobs.reverse());
    Ok((message, Ok(())))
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
    assert!(matches!(unseal(&mut record), Ok((ToLender::Taken(7, 9), Ok(())))));
    assert!(decode::<(Vec<u8>, String, Vec<f32>)>(Codec::Compact, record).unwrap() == value);
}
