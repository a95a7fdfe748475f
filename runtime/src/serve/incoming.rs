//! One call as the generated code that runs it sees it.

use super::Pace;
use super::caller::Caller;
use super::fork::Habits;
use crate::error::{Error, Result};
use crate::wire::{self, Fault, Format, Frame, Kind, Packet};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::Cell;
use std::rc::Rc;
use std::task::Poll;
use std::{fmt, future, mem, panic};

/// One call of a method or of a callback, on the side that runs it.
pub struct Incoming<'a> {
    /// The request, whose packet holds the arguments and then the result.
    pub(crate) frame: Frame,
    /// Whether the arguments were read, so that the user's code may have run.
    pub(super) begun: bool,
    pub(crate) format: Format,
    outlet: Outlet<'a>,
}

/// Takes the blobs of a value that is being encoded.
struct Outlet<'a> {
    source: Source<'a>,
    /// The total size of the value's blobs so far.
    size: usize,
    /// Copies of the blobs, if there is no link to send them ahead on.
    kept: wire::Copies,
}

/// Where a call has come from.
enum Source<'a> {
    /// From the far end of a link.
    Link(Box<Caller>),
    /// From this thread.
    Direct(Option<Callbacks<'a>>),
    /// From this thread, which takes each item from the cell.
    Reader(Rc<Cell<Packet>>),
}

/// Runs a caller's callbacks. It is given a [`Kind::Callback`] frame, and overwrites that with the answer.
pub(crate) type Callbacks<'a> = &'a mut (dyn FnMut(&mut Frame) + 'a);

impl<'a> Incoming<'a> {
    fn new(format: Format, source: Source<'a>) -> Self {
        Self {
            frame: Frame::default(),
            begun: true,
            format,
            outlet: Outlet { source, size: 0, kept: Vec::new() },
        }
    }

    pub(super) fn linked(format: Format, caller: Caller) -> Self {
        Self::new(format, Source::Link(caller.into()))
    }

    pub(crate) fn direct(format: Format, callbacks: Option<Callbacks<'a>>) -> Self {
        Self::new(format, Source::Direct(callbacks))
    }

    pub(super) fn generating(format: Format, item: Rc<Cell<Packet>>) -> Self {
        Self::new(format, Source::Reader(item))
    }

    /// The link of a call that has come by one, and its frame.
    #[inline(always)]
    pub(super) fn link(&mut self) -> (&mut Caller, &mut Frame) {
        let Source::Link(caller) = &mut self.outlet.source else {
            unreachable!("it came by no link")
        };
        (caller, &mut self.frame)
    }

    /// Reads the tuple of arguments.
    ///
    /// # Errors
    /// If they cannot be decoded.
    #[inline]
    pub fn args<A: DeserializeOwned>(&mut self) -> Result<A> {
        self.begun = false;
        let args =
            wire::decode_within(self.format.codec, &mut self.frame.packet, self.format.room());
        self.frame.packet.clear();
        self.begun = args.is_ok();
        args
    }

    /// Sets the result, which is sent when the call returns.
    ///
    /// # Errors
    /// If it cannot be encoded.
    #[inline]
    pub fn reply<R: Serialize + ?Sized>(&mut self, value: &R) -> Result<()> {
        self.encode(value).map(drop)
    }

    /// Sends each item, for as long as the caller wants them.
    ///
    /// # Errors
    /// If one cannot be encoded, or the stream is cancelled.
    pub fn stream(&mut self, items: impl Iterator<Item: Serialize>, pace: Pace) -> Result<()> {
        let (caller, frame) = self.link();
        caller.open_stream(frame, pace)?;
        // The monitor withdraws the stream if its reader has left already.
        caller.replies.announce_soon();
        self.send_items(items, pace)
    }

    /// As [`Self::stream`], for a stream that runs ahead of a reader who is sure to stay.
    pub(crate) fn stream_quietly(&mut self, items: impl Iterator<Item: Serialize>) -> Result<()> {
        let (caller, frame) = self.link();
        caller.open_stream(frame, Pace::Ahead)?;
        self.send_items(items, Pace::Ahead)
    }

    fn send_items(&mut self, mut items: impl Iterator<Item: Serialize>, pace: Pace) -> Result<()> {
        let call = self.frame.call;
        let mut streamed = 0;
        while self.link().0.wait_for_reader(call, streamed, pace)?
            && let Some(item) = items.next()
        {
            let size = self.encode(&item)?;
            let (caller, frame) = self.link();
            streamed += wire::item_weight(size, frame.packet.attachments());
            caller.send(Kind::Item, frame)?;
        }
        // An iterator may end because it has seen the cancel, and must not pass for whole then.
        self.link().0.check_not_cancelled()
    }

    /// Gives each item to a reader on this thread. It pauses before the first, and after each.
    ///
    /// # Errors
    /// If one cannot be encoded.
    pub async fn hand_out(&mut self, items: impl Iterator<Item: Serialize>) -> Result<()> {
        pause().await;
        for item in items {
            self.encode(&item)?;
            let Source::Reader(cell) = &self.outlet.source else {
                unreachable!("it has no reader")
            };
            cell.set(mem::take(&mut self.frame.packet));
            pause().await;
        }
        Ok(())
    }

    /// Has the caller run its callback with this `index`, and gives the result.
    ///
    /// The user's method expects a plain value. So if there is none, this unwinds the method.
    #[inline]
    pub fn call_back<A: Serialize + ?Sized, T: DeserializeOwned>(
        &mut self,
        index: u16,
        args: &A,
    ) -> T {
        if let Err(error) = self.encode(args) {
            self.give_up(error);
        }
        self.frame.method = index;
        self.exchange();
        let value = wire::decode_from(self.format.codec, &mut self.frame.packet);
        value.unwrap_or_else(|error| self.give_up(error))
    }

    /// Fails the call with `error`, by way of its caller, and unwinds.
    #[cold]
    pub(crate) fn give_up(&mut self, error: Error) -> ! {
        self.frame = Fault::from(error).stand_in_for(Kind::Callback).of_call(self.frame.call);
        self.exchange();
        unreachable!("a caller answers a lost callback by having the method unwind")
    }

    /// Sends the frame as a callback, and puts what that has returned in its place.
    fn exchange(&mut self) {
        match &mut self.outlet.source {
            Source::Link(caller) => caller.call_back(&mut self.frame),
            Source::Direct(Some(callbacks)) => callbacks(&mut self.frame),
            _ => unreachable!("only a call that has callbacks is asked for them"),
        }
        if self.frame.kind != Kind::Return {
            let cause = Fault::from_bytes(&self.frame.packet.bytes).cause;
            panic::resume_unwind(Box::new(format!("a callback has failed: {cause}")));
        }
    }

    /// Puts `value` in the packet, and gives its size. On a link, its blobs and its objects go ahead.
    #[inline]
    fn encode<R: Serialize + ?Sized>(&mut self, value: &R) -> Result<usize> {
        let Self { frame, format, outlet, .. } = self;
        frame.packet.clear();
        outlet.size = 0;
        wire::encode_streaming(&mut frame.packet, format, value, &mut |number, bytes| {
            outlet.take_blob(number, bytes)
        })?;
        if outlet.size > 0 || frame.packet.extras.is_some() {
            outlet.finish(&mut frame.packet, frame.call)?;
        }
        Ok(outlet.size + frame.packet.bytes.len())
    }

    /// The arguments, while they have not been read.
    pub(crate) fn packet(&self) -> &Packet {
        &self.frame.packet
    }

    /// The id of the method or constructor.
    #[inline]
    pub(crate) fn method(&self) -> u16 {
        self.frame.method
    }
}

impl Outlet<'_> {
    #[inline(never)]
    fn take_blob(&mut self, number: u8, bytes: &[u8]) {
        if self.size == 0 {
            // This is the value's first blob, so any copies are left from a value that could not be encoded.
            self.kept.clear();
        }
        self.size += bytes.len();
        match &self.source {
            // If the transport has ended, sending the rest of the frame will find that too.
            Source::Link(caller) => _ = caller.replies.send_blob(number, bytes),
            _ => self.kept.push(wire::Blob::copy_of(number, bytes)),
        }
    }

    /// Deals with what a `packet` of this `call` holds beside its bytes.
    #[inline(never)]
    fn finish(&mut self, packet: &mut Packet, call: u64) -> Result<()> {
        match &mut self.source {
            Source::Link(caller) => caller.give_out(packet, call),
            _ if self.size == 0 => Ok(()),
            _ => wire::add_blobs(packet, mem::take(&mut self.kept)),
        }
    }
}

/// Gives control back to the reader once.
async fn pause() {
    let mut has_paused = false;
    future::poll_fn(|_| {
        if mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

impl fmt::Debug for Incoming<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").field("method", &self.frame.method).finish_non_exhaustive()
    }
}

/// The user's struct, as the loop sees it.
pub(crate) trait Callee {
    /// Reads the arguments of one call, runs it and replies.
    fn serve(&mut self, call: &mut Incoming<'_>) -> Result<()>;

    /// Runs `body` under its executor, as its own methods are run.
    fn enter(&self, body: &mut dyn FnMut()) {
        body();
    }

    fn habits(&self) -> Habits {
        Habits::default()
    }

    /// Ends the threads of its executor, as a template must.
    fn suspend(&mut self) -> Result<()> {
        Ok(())
    }

    /// Starts the executor's threads again, and runs the user's hook as a part of the first `call`.
    fn after_fork(&mut self, _call: &mut Incoming<'_>) -> Result<()> {
        Ok(())
    }
}
