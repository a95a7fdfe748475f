//! What passes between a caller and its worker.
//!
//! The first request runs the constructor. Requests are answered in order, so both sides can number
//! them by counting, and no frame carries a number. A worker reads no frame while it is busy, so a
//! message about a request that is under way, such as a cancellation, belongs beside the frames.
//!
//! Any number of frames may come before the one that [ends the call](Kind::ends_call).
//!
//! A worker that saves its state after a call sends the answer as a *held* one, and then the state.
//! Only that ends the call, so the two count as one or not at all.

use super::Packet;
use crate::error::{Error, ErrorKind};
use crate::sys::Stack;
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::ops::{Deref, DerefMut};

/// One request, answer or log record.
#[derive(Debug, Default)]
pub(crate) struct Frame {
    pub(crate) kind: Kind,
    /// The id of the method or constructor, in a [`Kind::Call`].
    pub(crate) method: u16,
    pub(crate) packet: Packet,
}

/// What a frame is. Carriers keep [`Kind::RESERVED`] numbers free for those that are whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// A request to run a method. The packet holds its arguments.
    #[default]
    Call,
    /// A request to drop the struct and end.
    Stop,
    /// An answer. The packet holds the result.
    Reply,
    /// An answer that holds a [`Fault`]. It also stands in for a frame that could not be carried;
    /// a worker that gets one as a request sends it back.
    Failure,
    /// A log record. It may come at any time, even between the parts of another frame.
    Log,
    /// Comes before an answer, and says that the worker has more memory than it may keep.
    Oversize,
    /// Says that a method has returned an iterator. Its items follow, and then an empty answer.
    /// It holds the weight of all earlier items, which the caller cannot add up if one was lost.
    Open,
    /// One of those items.
    Item,
    /// Stands in for an item that could not be carried, and holds a [`Fault`].
    LostItem,
    /// A request to do nothing but save the state, if the worker has any to save.
    Save,
    /// A reply and a failure that count only once [`Kind::Saved`] has followed. If a plain failure
    /// follows instead, that is the call's answer.
    HeldReply,
    HeldFailure,
    /// The state, as the arguments of `restore`.
    Saved,
    /// A [`Piece`](super::Piece) of a blob of the next frame. Only a host and its remote take these for
    /// frames, so that a large message streams through the host. No ring's reader knows them as kinds.
    Header = Self::RESERVED as isize,
    Data,
}

/// Why a call that has been sent is taken back. If it has not begun, it never does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Withdrawal {
    /// A call that is running learns of this.
    Cancelled,
    Expired,
}

impl Withdrawal {
    /// What the call resolves with.
    #[cold]
    pub(crate) fn fault(self) -> Fault {
        let fault = match self {
            Self::Cancelled => Fault::new(ErrorKind::Cancelled, "its caller withdrew the call"),
            Self::Expired => Fault::new(
                ErrorKind::Busy,
                "the call had not begun within the `queue_timeout`; try later, or add workers",
            ),
        };
        fault.with_may_have_run(false)
    }
}

/// The withdrawal of one request, which travels beside the frames.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cancel {
    /// The request's number, counted from 1.
    pub(crate) number: u64,
    /// How many requests have been sent after it.
    pub(crate) later: usize,
    pub(crate) why: Withdrawal,
}

impl Kind {
    pub(crate) const RESERVED: u8 = 16;

    #[inline]
    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
        const ALL: &[Kind] = &[
            Call,
            Stop,
            Reply,
            Failure,
            Log,
            Oversize,
            Open,
            Item,
            LostItem,
            Save,
            HeldReply,
            HeldFailure,
            Saved,
        ];
        ALL.get(usize::from(byte)).copied()
    }

    /// Whether a worker that sends this has finished with the oldest request.
    #[inline]
    pub(crate) fn ends_call(self) -> bool {
        matches!(self, Self::Reply | Self::Failure | Self::Saved)
    }

    #[inline]
    pub(crate) fn is_piece(self) -> bool {
        matches!(self, Self::Header | Self::Data)
    }

    /// Whether it may come between the blobs of another frame.
    pub(crate) fn interrupts(self) -> bool {
        matches!(self, Self::Log | Self::Oversize)
    }

    #[inline]
    pub(crate) fn is_held(self) -> bool {
        matches!(self, Self::HeldReply | Self::HeldFailure)
    }

    /// Whether it can be left unread until a caller wants it.
    #[inline]
    pub(crate) fn can_wait(self) -> bool {
        matches!(self, Self::Reply | Self::Item | Self::Saved)
    }
}

impl Frame {
    #[inline]
    pub(crate) fn new(kind: Kind, packet: Packet) -> Self {
        Self { kind, method: 0, packet }
    }

    #[inline]
    pub(crate) fn call(method: u16, packet: Packet) -> Self {
        Self { kind: Kind::Call, method, packet }
    }

    /// About how much memory the frame holds while it waits in a queue.
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>() + self.packet.size()
    }
}

/// An empty call that its thread lends, and takes back when this is dropped.
pub(crate) struct SpareFrame(Option<Box<Frame>>);

thread_local! {
    static SPARE: Cell<Option<Box<Frame>>> = const { Cell::new(None) };
}

impl SpareFrame {
    #[inline]
    pub(crate) fn take() -> Self {
        // There is none while it is lent, or once the thread is ending.
        Self(Some(SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default()))
    }
}

impl Deref for SpareFrame {
    type Target = Frame;

    #[inline]
    fn deref(&self) -> &Frame {
        self.0.as_ref().expect("held until the drop")
    }
}

impl DerefMut for SpareFrame {
    #[inline]
    fn deref_mut(&mut self) -> &mut Frame {
        self.0.as_mut().expect("held until the drop")
    }
}

impl Drop for SpareFrame {
    #[inline]
    fn drop(&mut self) {
        self.kind = Kind::Call;
        self.packet.clear();
        let _ = SPARE.try_with(|spare| self.0 = spare.replace(self.0.take()));
    }
}

/// An [`Error`] in the form in which it travels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub(crate) kind: ErrorKind,
    pub(crate) cause: String,
    pub(crate) signal: Option<i32>,
    pub(crate) exit_code: Option<i32>,
    pub(crate) stack: Option<Stack>,
    pub(crate) may_have_run: bool,
}

impl Fault {
    /// The longest cause. With the stack it stays within the slack that readers allow for faults.
    const MAX_CAUSE: usize = 64 << 10;

    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        let fault = Self {
            kind,
            cause: cause.into(),
            signal: None,
            exit_code: None,
            stack: None,
            may_have_run: true,
        };
        fault.shortened(Self::MAX_CAUSE)
    }

    /// Cuts the cause to about `len` bytes.
    pub(crate) fn shortened(mut self, len: usize) -> Self {
        if self.cause.len() > len {
            self.cause.truncate(crate::text::prefix(&self.cause, len).len());
            self.cause.push('…');
        }
        self
    }

    pub(crate) fn with_may_have_run(self, may_have_run: bool) -> Self {
        Self { may_have_run, ..self }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a fault is plain data")
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        postcard::from_bytes(bytes).unwrap_or_else(|_| {
            Self::new(ErrorKind::Protocol, "the worker's account of a failure was damaged")
        })
    }

    pub(crate) fn to_frame(&self) -> Frame {
        Frame::new(Kind::Failure, self.to_bytes().into())
    }

    /// The frame that takes the place of one of `kind`, which cannot be carried.
    #[cold]
    pub(crate) fn stand_in_for(self, kind: Kind) -> Frame {
        let fault = if kind == Kind::Saved { self.of_save() } else { self };
        let frame = fault.with_may_have_run(kind != Kind::Call).to_frame();
        match kind {
            Kind::Item => Frame { kind: Kind::LostItem, ..frame },
            _ if kind.is_held() => Frame { kind: Kind::HeldFailure, ..frame },
            _ => frame,
        }
    }

    /// The same failure, as that of the save which followed a call.
    #[cold]
    pub(crate) fn of_save(self) -> Self {
        Self { cause: format!("its state could not be saved: {}", self.cause), ..self }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error.cause())
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let error = Self::new(fault.kind, fault.cause)
            .with_status(fault.signal, fault.exit_code)
            .with_may_have_run(fault.may_have_run);
        match fault.stack {
            Some(stack) => error.with_backtrace(|| stack.render()),
            None => error,
        }
    }
}

/// What arrived is something that the other side would never have written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Corruption(pub(crate) &'static str);

impl From<Corruption> for Fault {
    fn from(Corruption(sign): Corruption) -> Self {
        let cause = format!(
            "the memory shared with the worker was corrupted ({sign}); look for a stray write in it"
        );
        Self::new(ErrorKind::Protocol, cause)
    }
}
