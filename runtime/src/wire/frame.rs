//! The protocol: the one set of messages between a caller and whatever it calls.
//!
//! Each frame names a *call* and an *object*. The caller numbers its calls from 1 on each link, so an
//! id means nothing on any other. A worker answers in order, and the owner of a passed proxy in any
//! order. Any number of frames may come before the one that [ends a call](Kind::ends_call).
//!
//! A link only moves frames, in whatever form suits it. A ring leaves the ids out, since both of its
//! ends can count. It also keeps a cancel and a credit in words of shared memory, because a worker
//! reads no frame while it is busy.
//!
//! A worker that saves its state after a call sends the answer as a *held* one, and then the state.
//! Only the state ends the call, so the two count as one or not at all.

use super::{CallingThread, Extras, Fault, ObjectId, Packet};
use crate::error::ErrorKind;
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

/// One message of the protocol.
#[derive(Debug, Default)]
pub(crate) struct Frame {
    pub(crate) kind: Kind,
    pub(crate) call: CallNumber,
    pub(crate) object: Object,
    /// The id of the method or constructor in a call, and the index of a [`Kind::Callback`].
    pub(crate) method: u16,
    pub(crate) terms: Terms,
    pub(crate) packet: Packet,
}

/// The id of a call on one link.
pub(crate) type CallNumber = u64;

/// What a call is made on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Object {
    /// The user's struct.
    #[default]
    Root,
    /// The handle behind a passed proxy, in the process that owns the worker. With an id, it is the
    /// handle of that object.
    Handle(Option<ObjectId>),
    /// An object that a worker has exported.
    Exported(ObjectId),
    /// The struct of the worker that has this object, which is among the arguments.
    Beside(ObjectId),
}

/// How a call is to be made. Only the process that owns the worker acts on this.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) limit: Option<Duration>,
    /// Whether its sender does nothing but wait for the outcome.
    pub(crate) is_blocking: bool,
    /// Whether the method returns an iterator.
    pub(crate) streams: bool,
    /// If it takes callbacks, the thread that runs them.
    pub(crate) calls_back: Option<CallingThread>,
}

/// A frame without its packet, for the links that carry it whole.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    kind: Kind,
    call: CallNumber,
    object: Object,
    method: u16,
    terms: Terms,
}

/// What a frame is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// A request to run a method or a constructor. The packet holds its arguments.
    #[default]
    Call,
    /// A request to drop the struct and end.
    Stop,
    /// As [`Kind::Call`], for an object. Its [`Address`](super::Address) follows the arguments.
    ObjectCall,
    /// As [`Kind::Call`], from a holder of another build. Its messages are in the codec for that.
    ForeignCall,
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
    /// It holds the credit that the stream begins with.
    Open,
    /// One of those items.
    Item,
    /// Stands in for an item that could not be carried, and holds a [`Fault`].
    LostItem,
    /// A request to do nothing but save the state, if the worker has any to save.
    Save,
    /// A request to fork. The reply holds the [`Offspring`](super::Offspring).
    Fork,
    /// A reply that counts only once [`Kind::Saved`] has followed. If a plain failure follows instead, that
    /// is the call's answer.
    HeldReply,
    /// A failure that is held as a [`Kind::HeldReply`] is.
    HeldFailure,
    /// The state, as the arguments of `restore`.
    Saved,
    /// Asks the caller to run one of the call's callbacks. It holds the arguments.
    Callback,
    /// Answers a [`Kind::Callback`] with a value.
    Return,
    /// Answers a [`Kind::Callback`] with a [`Fault`], for which the method is to unwind.
    Unwind,
    /// Comes before a frame that holds objects, and holds their [`Exports`](super::Exports).
    Objects,
    /// Gives exports back. It has no answer, and so no number of its own.
    DropObjects,

    // The reader of a ring knows none of the kinds from here on.
    /// A [`Piece`](super::Piece) of a blob of the next frame. Only a host and its remote take these for
    /// frames, so that a large message streams through the host.
    Header = 24,
    /// The data that follows a [`Kind::Header`].
    Data,
    /// Takes a call back. It holds the [`Withdrawal`].
    Cancel = 32,
    /// Says that a call which was taken back will never run. It holds the [`Withdrawal`], and the call's
    /// answer still follows.
    Withdrawn,
    /// Lets a stream go on. It holds the credit; see [`WINDOW`](super::WINDOW).
    Credit,
    /// Says that the holder of a passed proxy wants nothing more of a call. It holds whether the user has
    /// heard of the call's failure.
    Release,
    /// An answer that holds a whole error, as the owner of a passed proxy has made it.
    Error,
}

/// Why a call is taken back. If it has not begun, it never does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Withdrawal {
    /// The user has cancelled it. This is the one reason that a running call learns of.
    Cancelled,
    /// It has waited for longer than the `queue_timeout`.
    Expired,
    /// It waits behind a stream whose reader waits for it.
    BehindOwnStream,
    /// It waits behind a stream whose reader has stopped.
    BehindStalledStream,
}

impl Withdrawal {
    const ALL: [Self; 4] =
        [Self::Cancelled, Self::Expired, Self::BehindOwnStream, Self::BehindStalledStream];

    /// Undoes `as u64`.
    #[inline]
    pub(crate) fn from_number(number: u64) -> Option<Self> {
        Self::ALL.get(usize::try_from(number).ok()?).copied()
    }

    /// What the call resolves with.
    #[cold]
    pub(crate) fn fault(self) -> Fault {
        const WAY_OUT: &str = "read or drop the stream first. A method that takes `&mut self` makes \
                               only the items that are asked for, unless it has \
                               `#[worker(run_ahead)]`; of any other, 64 MiB are buffered";
        let fault = match self {
            Self::Cancelled => Fault::new(ErrorKind::Cancelled, "its caller withdrew the call"),
            Self::Expired => Fault::new(
                ErrorKind::Busy,
                "the call had not begun within the `queue_timeout`; try later, or add workers",
            ),
            Self::BehindOwnStream => Fault::new(
                ErrorKind::Busy,
                format!("the call would wait for a stream that its own caller reads; {WAY_OUT}"),
            ),
            Self::BehindStalledStream => Fault::new(
                ErrorKind::Busy,
                format!("the reader of a stream before it has taken nothing for 30 s; {WAY_OUT}"),
            ),
        };
        fault.with_may_have_run(false)
    }
}

impl Kind {
    /// The kind that a ring's tag stands for.
    #[inline]
    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
        const ALL: &[Kind] = &[
            Call,
            Stop,
            ObjectCall,
            ForeignCall,
            Reply,
            Failure,
            Log,
            Oversize,
            Open,
            Item,
            LostItem,
            Save,
            Fork,
            HeldReply,
            HeldFailure,
            Saved,
            Callback,
            Return,
            Unwind,
            Objects,
            DropObjects,
        ];
        ALL.iter().copied().find(|kind| *kind as u8 == byte)
    }

    /// Whether it is the last frame of its call.
    #[inline]
    pub(crate) fn ends_call(self) -> bool {
        matches!(self, Self::Reply | Self::Failure | Self::Saved | Self::Error)
    }

    /// Whether it asks for a method to be run.
    #[inline]
    pub(crate) fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::ObjectCall | Self::ForeignCall)
    }

    /// Whether a worker that gets it counts it, and answers it.
    #[inline]
    pub(crate) fn is_request(self) -> bool {
        self.is_call() || matches!(self, Self::Stop | Self::Save | Self::Fork | Self::Failure)
    }

    /// Whether it may come between the blobs of another frame.
    pub(crate) fn interrupts(self) -> bool {
        matches!(self, Self::Log | Self::Oversize | Self::Withdrawn | Self::Objects)
    }

    #[inline]
    pub(crate) fn is_held(self) -> bool {
        matches!(self, Self::HeldReply | Self::HeldFailure)
    }

    /// Whether it can be left unread until a caller wants it.
    #[inline]
    pub(crate) fn can_wait(self) -> bool {
        matches!(self, Self::Reply | Self::Open | Self::Item | Self::Saved | Self::Callback)
    }
}

impl Frame {
    /// The index of a callback whose arguments could not be carried. The frame holds a [`Fault`] instead.
    pub(crate) const LOST_CALLBACK: u16 = u16::MAX;

    /// Whether its packet is a [`Fault`], if it is an answer or a part of one.
    pub(crate) fn holds_fault(&self) -> bool {
        match self.kind {
            Kind::Failure | Kind::HeldFailure | Kind::LostItem => true,
            kind => kind == Kind::Callback && self.method == Self::LOST_CALLBACK,
        }
    }

    #[inline]
    pub(crate) fn new(kind: Kind, packet: Packet) -> Self {
        Self { kind, packet, ..Self::default() }
    }

    #[inline]
    pub(crate) fn call(method: u16, packet: Packet) -> Self {
        Self { method, packet, ..Self::default() }
    }

    /// A frame about `call` that holds one number.
    pub(crate) fn with_number(kind: Kind, call: CallNumber, number: u64) -> Self {
        Self::new(kind, number.to_le_bytes().to_vec().into()).of_call(call)
    }

    /// Undoes [`Self::with_number`].
    pub(crate) fn number(&self) -> Option<u64> {
        Some(u64::from_le_bytes(self.packet.bytes[..].try_into().ok()?))
    }

    pub(crate) fn withdrawal(&self) -> Option<Withdrawal> {
        Withdrawal::from_number(self.number()?)
    }

    pub(crate) fn of_call(self, call: CallNumber) -> Self {
        Self { call, ..self }
    }

    pub(crate) fn header(&self) -> Header {
        let Self { kind, call, object, method, terms, .. } = *self;
        Header { kind, call, object, method, terms }
    }

    pub(crate) fn from_parts(header: Header, packet: Packet) -> Self {
        let Header { kind, call, object, method, terms } = header;
        Self { kind, call, object, method, terms, packet }
    }

    /// About how much memory the frame holds while it waits in a queue.
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>() + self.packet.size()
    }
}

/// An empty call that its thread lends, and takes back when this is dropped.
///
/// Its own `drop` always empties the field, so `ManuallyDrop` spares each call the code that would drop it again.
pub(crate) struct SpareFrame(ManuallyDrop<Option<Box<Frame>>>);

thread_local! {
    static SPARE: Cell<Option<Box<Frame>>> = const { Cell::new(None) };
}

impl SpareFrame {
    #[inline]
    pub(crate) fn take() -> Self {
        #[cold]
        fn make() -> Box<Frame> {
            Extras::reuse_on_this_thread();
            Box::default()
        }
        // There is no spare frame while it is lent, or once the thread is ending.
        let frame = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(make);
        Self(ManuallyDrop::new(Some(frame)))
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
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn free(_: Box<Frame>) {}
        self.kind = Kind::Call;
        self.packet.clear();
        let _ = SPARE.try_with(|spare| *self.0 = spare.replace(self.0.take()));
        // A frame is left over if two were lent at a time, or if the thread is ending.
        if let Some(left_over) = self.0.take() {
            free(left_over);
        }
    }
}
