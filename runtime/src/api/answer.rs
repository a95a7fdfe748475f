//! Makes a method's call, which gives a value or the items of a stream.

use super::call::Call;
use super::callbacks::{Callbacks, Dispatcher};
use super::handle::Handle;
use super::items::Items;
use super::pending::Pending;
use crate::error::Result;
use crate::service::Ticket;
use crate::wire::{CallingThread, Message, Method, Packet, SpareFrame};
use serde::Serialize;
use std::mem;

/// What a call gives: a message, or the [`Items`] of a stream. This type decides how the call is
/// made. `args` is always the tuple of the arguments.
pub trait Answer: Sized + 'static {
    /// Sends the call.
    fn send<W: ?Sized, A: Serialize + ?Sized>(
        handle: &Handle<W>,
        method: &'static Method,
        args: &A,
    ) -> Pending<Self>;

    /// Sends the call, and waits.
    fn call<W: ?Sized, A: Serialize + ?Sized>(
        handle: &Handle<W>,
        method: &'static Method,
        args: &A,
    ) -> Result<Self>;
}

impl<T: Message> Answer for T {
    #[inline]
    fn send<W: ?Sized, A: Serialize + ?Sized>(
        handle: &Handle<W>,
        method: &'static Method,
        args: &A,
    ) -> Pending<T> {
        handle.send(method, args)
    }

    #[inline]
    fn call<W: ?Sized, A: Serialize + ?Sized>(
        handle: &Handle<W>,
        method: &'static Method,
        args: &A,
    ) -> Result<T> {
        handle.call(method, args)
    }
}

impl<T: Message> Answer for Items<T> {
    fn send<W: ?Sized, A: Serialize + ?Sized>(
        handle: &Handle<W>,
        method: &'static Method,
        args: &A,
    ) -> Pending<Self> {
        open_stream(handle.prepare(method), args)
    }

    fn call<W: ?Sized, A: Serialize + ?Sized>(
        handle: &Handle<W>,
        method: &'static Method,
        args: &A,
    ) -> Result<Self> {
        let mut call = handle.prepare(method);
        call.terms.is_blocking = true;
        if handle.target.object_here().is_none() {
            call.check_caller()?;
        }
        let items = open_stream(call, args).recv();
        if items.is_err() {
            call.let_owner_hear();
        }
        items
    }
}

impl<W: ?Sized> Handle<W> {
    #[inline]
    pub(crate) fn send<A: Serialize + ?Sized, T: Message>(
        &self,
        method: &'static Method,
        args: &A,
    ) -> Pending<T> {
        let mut call = self.prepare(method);
        let frame = &mut *SpareFrame::take();
        Pending::decoding(match call.encode(args, frame) {
            Ok(()) => call.submit(frame),
            Err(error) => call.refuse(error),
        })
    }

    #[inline]
    pub(crate) fn call<A: Serialize + ?Sized, T: Message>(
        &self,
        method: &'static Method,
        args: &A,
    ) -> Result<T> {
        let mut call = self.prepare(method);
        call.terms.is_blocking = true;
        let frame = &mut *SpareFrame::take();
        call.encode(args, frame)?;
        call.wait(frame)?;
        call.decode(frame)
    }

    /// As [`Self::call`], for a method whose callbacks `dispatch` runs.
    pub(crate) fn converse<A: Serialize + ?Sized, T: Message>(
        &self,
        method: &'static Method,
        args: &A,
        dispatch: Dispatcher<'_>,
    ) -> Result<T> {
        let mut call = self.prepare(method);
        call.terms.is_blocking = true;
        call.terms.calls_back = Some(CallingThread::this());
        let frame = &mut *SpareFrame::take();
        call.encode(args, frame)?;
        call.converse(frame, Callbacks::new(dispatch, call.target.format))?;
        call.decode(frame)
    }

    #[inline(always)]
    fn prepare(&self, method: &'static Method) -> Call<'_> {
        Call::new(&self.target, method, self.limit)
    }
}

/// Sends a call that streams. The `Pending` resolves when the stream has opened.
fn open_stream<A: Serialize + ?Sized, T: Message>(
    mut call: Call<'_>,
    args: &A,
) -> Pending<Items<T>> {
    call.terms.streams = true;
    let frame = &mut *SpareFrame::take();
    let encoded = call.encode(args, frame);
    let Call { target, method, .. } = call;
    let worker = Handle::new(target.clone(), None);
    let ticket = match (encoded, target.object_here()) {
        (Err(error), _) => call.refuse(error),
        (Ok(()), None) => call.submit(frame),
        (Ok(()), Some(object)) => match object.open_stream(method, mem::take(&mut frame.packet)) {
            Err(error) => call.refuse(call.blame(error)),
            Ok(stream) => {
                let opened = Ticket::resolved(target.core().clone(), method, Ok(Packet::default()));
                return Pending::with(opened, move |_, _| Ok(Items::local(stream, method, worker)));
            }
        },
    };
    Pending::with(ticket, move |ticket, _| Ok(Items::new(ticket.hand_on(), worker)))
}
