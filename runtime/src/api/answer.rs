//! Makes a method's call, which gives a value or the items of a stream.

use super::handle::Handle;
use super::items::Items;
use super::pending::Pending;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::serve::{Settings, served_id};
use crate::service::{Errand, Request, Ticket, call_and_wait};
use crate::wire::{self, Frame, HandleRequest, Message, Method, SpareFrame, Terms};
use serde::Serialize;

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
        handle.open_stream(method, Terms { streams: true, ..handle.terms_for(method) }, args)
    }

    fn call<W: ?Sized, A: Serialize + ?Sized>(
        handle: &Handle<W>,
        method: &'static Method,
        args: &A,
    ) -> Result<Self> {
        handle.check_caller(method)?;
        let terms = Terms { streams: true, is_blocking: true, ..handle.terms_for(method) };
        handle
            .open_stream(method, terms, args)
            .recv()
            .inspect_err(|_| handle.let_owner_hear(method))
    }
}

impl<W: ?Sized> Handle<W> {
    #[inline]
    pub(crate) fn send<A: Serialize + ?Sized, T: Message>(
        &self,
        method: &'static Method,
        args: &A,
    ) -> Pending<T> {
        Pending::decoding(self.submit(method, self.terms_for(method), args))
    }

    #[inline]
    pub(crate) fn call<A: Serialize + ?Sized, T: Message>(
        &self,
        method: &'static Method,
        args: &A,
    ) -> Result<T> {
        self.check_caller(method)?;
        let frame = &mut *SpareFrame::take();
        let terms = Terms { is_blocking: true, ..self.terms_for(method) };
        let core = self.target.core();
        self.encode(method, args, frame)?;
        match call_and_wait(core, self.request_for(method, terms), frame) {
            Ok(()) => core.info.decode(method, &mut frame.packet),
            Err(error) => Err(error).inspect_err(|_| self.let_owner_hear(method)),
        }
    }

    fn open_stream<A: Serialize + ?Sized, T: Message>(
        &self,
        method: &'static Method,
        terms: Terms,
        args: &A,
    ) -> Pending<Items<T>> {
        let ticket = self.submit(method, terms, args);
        let worker = Handle::new(self.target.clone(), None);
        Pending::with(ticket, move |ticket, _| Ok(Items::new(ticket.hand_on(), worker)))
    }

    /// Encodes the arguments into `frame`, which is empty.
    #[inline(always)]
    fn encode<A: Serialize + ?Sized>(
        &self,
        method: &'static Method,
        args: &A,
        frame: &mut Frame,
    ) -> Result<()> {
        let Settings { codec, max_message, .. } = self.controller().options().launch.settings;
        wire::encode_into(&mut frame.packet, codec, args, max_message)
            .map_err(|error| self.controller().blame(method, error))
    }

    #[inline(always)]
    fn request_for(&self, method: &'static Method, terms: Terms) -> Request<'_> {
        self.target.core().follow_levels();
        let pin = self.target.grant();
        let span = self.target.core().current_span();
        Request { method, errand: Errand::Method, terms, pin, span, waits_for_room: true }
    }

    #[inline(always)]
    fn submit<A: Serialize + ?Sized>(
        &self,
        method: &'static Method,
        terms: Terms,
        args: &A,
    ) -> Ticket {
        let core = self.target.core().clone();
        let frame = &mut *SpareFrame::take();
        if let Err(error) = self.encode(method, args, frame) {
            return Ticket::resolved(core, method, Err(error.into()));
        }
        let ticket = Ticket::submit(core, self.request_for(method, terms), frame);
        if !terms.is_blocking && self.controller().borrowed.is_some() {
            // So a call that anyone sends after this one runs after it.
            self.wait_for_owner(method, &HandleRequest::Room);
        }
        ticket
    }

    /// After a blocking call has failed, nobody else is to hear of that failure from the owner.
    #[cold]
    fn let_owner_hear(&self, method: &'static Method) {
        if self.controller().borrowed.is_some() {
            self.wait_for_owner(method, &HandleRequest::Ping);
        }
    }

    /// If this fails, so does the call that it is for.
    #[inline(never)]
    fn wait_for_owner(&self, method: &'static Method, request: &HandleRequest) {
        let mut ticket = Ticket::ask_owner(&**self.target.core(), method, request);
        ticket.take_by(|ticket| ticket.try_take(&mut SpareFrame::take().packet), Deadline::Never);
    }

    /// Refuses to have a worker wait for itself.
    #[inline]
    fn check_caller(&self, method: &'static Method) -> Result<()> {
        const CAUSE: &str = "it made a blocking call to itself or to its own pool, and could wait for \
                             ever; call the method directly, or `send()` it and do not wait";
        if self.controller().options().launch.settings.id == served_id() {
            return Err(self.controller().blame(method, Error::config(CAUSE)));
        }
        Ok(())
    }

    #[inline]
    fn terms_for(&self, method: &'static Method) -> Terms {
        let limit = self.limit.or(method.timeout).or(self.controller().options().timeout);
        Terms { limit, ..Terms::default() }
    }
}
