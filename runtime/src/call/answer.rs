//! Makes a method's call, which gives a value or the items of a stream.

use super::core::Core;
use super::handle::Handle;
use super::items::Items;
use super::pending::Pending;
use super::request::Request;
use super::ticket::{Ticket, blame};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::serve::{Settings, served_id};
use crate::wire::{self, Frame, Message, Method, SpareFrame};
use serde::Serialize;
use std::ops::Deref;

/// What a call gives. It decides how the call is made. `args` is the tuple of the arguments.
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
        let (core, request) = (handle.controller().0.clone(), &mut handle.request_for(method));
        let worker = Handle::new(handle.target.clone(), None);
        let items = Self::new(Ticket::follower(core.clone(), request), worker);
        Pending::empty(submit(core, &mut SpareFrame::take(), request, args)).map(move |()| items)
    }

    fn call<W: ?Sized, A: Serialize + ?Sized>(
        handle: &Handle<W>,
        method: &'static Method,
        args: &A,
    ) -> Result<Self> {
        handle.check_caller(method)?;
        Self::send(handle, method, args).recv()
    }
}

impl<W: ?Sized> Handle<W> {
    #[inline]
    pub(crate) fn send<A: Serialize + ?Sized, T: Message>(
        &self,
        method: &'static Method,
        args: &A,
    ) -> Pending<T> {
        let (core, request) = (self.controller().0.clone(), &mut self.request_for(method));
        Pending::decoding(submit(core, &mut SpareFrame::take(), request, args))
    }

    #[inline]
    pub(crate) fn call<A: Serialize + ?Sized, T: Message>(
        &self,
        method: &'static Method,
        args: &A,
    ) -> Result<T> {
        self.check_caller(method)?;
        let frame = &mut *SpareFrame::take();
        let request = &mut Request { is_blocking: true, ..self.request_for(method) };
        let mut ticket = submit(&*self.controller().0, frame, request, args);
        let outcome =
            ticket.take(&mut frame.packet, Deadline::Never).expect("there is no deadline");
        ticket.decode(outcome, |codec| wire::decode_from(codec, &mut frame.packet))
    }

    /// Refuses to have a worker wait for itself.
    #[inline]
    fn check_caller(&self, method: &'static Method) -> Result<()> {
        const CAUSE: &str = "it made a blocking call to itself or to its own pool, and could wait for \
                             ever; call the method directly, or `send()` it and do not wait";
        match self.controller().options().launch.settings.id == served_id() {
            true => Err(blame(&self.controller().0, method, Error::config(CAUSE))),
            false => Ok(()),
        }
    }

    #[inline]
    fn request_for(&self, method: &'static Method) -> Request<'_> {
        let limit = self.limit.or(method.timeout).or(self.controller().options().timeout);
        let pin = self.target.pin.as_ref().map(|pin| &*pin.grant);
        Request { pin, span: self.controller().0.current_span(), ..Request::new(method, limit) }
    }
}

#[inline]
fn submit<C: Deref<Target = Core>, A: Serialize + ?Sized>(
    core: C,
    frame: &mut Frame,
    request: &mut Request<'_>,
    args: &A,
) -> Ticket<C> {
    let Settings { codec, max_message, .. } = core.info.options.launch.settings;
    frame.method = request.method.id;
    let encoded = wire::encode_into(&mut frame.packet, codec, args, max_message);
    Ticket::send(core, request, encoded.map(|()| frame))
}
