//! One call of a method, on its way from its encoded arguments to whatever runs it.

use super::callbacks::Callbacks;
use crate::controller::Target;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::serve::{Local, served_id};
use crate::service::{Core, Errand, Import, Request, Taken, Ticket, call_and_wait};
use crate::wire::{
    self, Address, Audience, Codec, Described, Description, Frame, HandleRequest, Message,
};
use crate::wire::{Method, Object, SpareFrame, Terms};
use serde::Serialize;
use std::sync::Arc;
use std::time::Duration;

/// A call without its arguments, which lie in a frame that is passed beside it.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) target: &'a Target,
    pub(super) method: &'static Method,
    pub(super) terms: Terms,
}

impl<'a> Call<'a> {
    /// `limit` is that of `with_timeout`.
    #[inline(always)]
    pub(super) fn new(
        target: &'a Target,
        method: &'static Method,
        limit: Option<Duration>,
    ) -> Self {
        let limit = limit.or(method.timeout).or(target.controller.options().timeout);
        Self { target, method, terms: Terms { limit, ..Terms::default() } }
    }

    /// Encodes the arguments into `frame`, which is empty, for whoever is to run it.
    #[inline(always)]
    pub(super) fn encode<A: Serialize + ?Sized>(
        &mut self,
        args: &A,
        frame: &mut Frame,
    ) -> Result<()> {
        if self.target.lodger().is_some() {
            self.target = self.target.reach().map_err(|error| self.blame(error))?;
        }
        wire::encode_into(&mut frame.packet, &self.target.format, args)
            .map_err(|error| self.blame(error))
    }

    #[inline(always)]
    pub(super) fn decode<T: Message>(&self, frame: &mut Frame) -> Result<T> {
        self.target.core().info.decode(self.method, self.target.format.codec, &mut frame.packet)
    }

    /// Makes the call, and leaves its value in `frame`.
    #[inline(always)]
    pub(super) fn wait(self, frame: &mut Frame) -> Result<()> {
        if !self.is_plain(frame) {
            return self.wait_with_route(frame);
        }
        self.check_caller()?;
        call_and_wait(
            self.core(),
            #[inline(always)]
            move || self.plain_request(),
            frame,
        )
        .inspect_err(|_| self.let_owner_hear())
    }

    #[inline(never)]
    fn wait_with_route(self, frame: &mut Frame) -> Result<()> {
        if let Some(object) = self.target.object_here() {
            return object
                .call(self.method, &mut frame.packet, None)
                .map_err(|error| self.blame(error));
        }
        self.check_caller()?;
        let beside = self.route(frame);
        call_and_wait(
            self.core(),
            #[inline(always)]
            || self.request(beside.as_deref()),
            frame,
        )
        .inspect_err(|_| self.let_owner_hear())
    }

    /// As [`Self::wait`], and it runs the `callbacks` meanwhile.
    pub(super) fn converse(self, frame: &mut Frame, mut callbacks: Callbacks<'_>) -> Result<()> {
        if let Some(object) = self.target.object_here() {
            let mut run = |frame: &mut Frame| callbacks.run(frame.method, Audience::CALLER, frame);
            let outcome = object.call(self.method, &mut frame.packet, Some(&mut run));
            return callbacks.finish().and(outcome).map_err(|error| self.blame(error));
        }
        self.check_caller()?;
        let beside = self.route(frame);
        let mut ticket =
            Ticket::submit(&**self.core(), self.traced(self.request(beside.as_deref())), frame);
        let outcome = loop {
            frame.packet.clear();
            match ticket
                .take_by(|ticket| ticket.try_take_item(&mut frame.packet, None), Deadline::Never)
            {
                Some(Taken::Callback(index, audience)) => callbacks.run(index, audience, frame),
                Some(Taken::End(outcome)) => break outcome,
                _ => unreachable!("it has no deadline, and no stream"),
            }
            ticket.answer_callback(frame);
        };
        let outcome = match outcome {
            // The callback's own failure does not tell of that.
            Err(loss) if callbacks.has_failed() && loss.error.state_lost() => {
                self.target.controller.keep_for_watch(loss);
                Ok(())
            }
            outcome => outcome.map_err(|failure| ticket.report(&failure)),
        };
        let outcome = outcome.inspect_err(|_| self.let_owner_hear());
        callbacks.finish().map_err(|error| self.blame(error)).and(outcome)
    }

    /// Sends the call. One to an object of this thread runs at once.
    #[inline(always)]
    pub(super) fn submit(self, frame: &mut Frame) -> Ticket {
        if !self.is_plain(frame) {
            return self.submit_with_route(frame);
        }
        let ticket = Ticket::submit(self.core().clone(), self.traced(self.plain_request()), frame);
        self.keep_order();
        ticket
    }

    #[inline(never)]
    fn submit_with_route(self, frame: &mut Frame) -> Ticket {
        let mut ticket = match self.target.object_here() {
            Some(object) => self.run_here(&object, frame),
            None => {
                let beside = self.route(frame);
                let ticket = Ticket::submit(
                    self.core().clone(),
                    self.traced(self.request(beside.as_deref())),
                    frame,
                );
                self.keep_order();
                ticket
            }
        };
        ticket.codec = Some(self.target.format.codec);
        ticket
    }

    fn run_here(self, object: &Local, frame: &mut Frame) -> Ticket {
        match object.call(self.method, &mut frame.packet, None) {
            Ok(()) => Ticket::resolved(
                self.target.core().clone(),
                self.method,
                Ok(std::mem::take(&mut frame.packet)),
            ),
            Err(error) => self.refuse(self.blame(error)),
        }
    }

    /// The ticket of a call that has failed before it was sent.
    #[cold]
    pub(super) fn refuse(self, error: Error) -> Ticket {
        Ticket::resolved(self.target.core().clone(), self.method, Err(error.into()))
    }

    /// Whether any life may take it, as it nearly always is.
    #[inline(always)]
    fn is_plain(&self, frame: &Frame) -> bool {
        self.target.is_whole_service() && frame.packet.extras.is_none()
    }

    /// Adds an address, if it is for an object or for another build's worker. Gives the object among its arguments that decides
    /// which life it is for, if there is any.
    #[inline(always)]
    fn route(&self, frame: &mut Frame) -> Option<Arc<Import>> {
        if let Some(import) = self.target.import() {
            let needs_name = self.target.format.codec == Codec::BetweenBuilds || self.is_borrowed();
            let method = needs_name.then(|| self.describe());
            Address { number: import.id.number, method }.push(&mut frame.packet);
        } else if self.target.is_foreign() {
            Address { number: 0, method: Some(self.describe()) }.push(&mut frame.packet);
        }
        frame.packet.extras.as_ref()?;
        let mut beside = None;
        frame.packet.take_objects(|object| beside = object.downcast().ok());
        beside
    }

    #[inline(never)]
    fn describe(&self) -> Box<Described> {
        let is_foreign = self.target.format.codec == Codec::BetweenBuilds;
        Box::new(Described { description: Description::of(self.method), is_foreign })
    }

    /// The service, once its workers know this process's log levels.
    #[inline(always)]
    fn core(&self) -> &'a Arc<Core> {
        let core = self.target.core();
        core.follow_levels();
        core
    }

    #[inline(always)]
    fn traced<'b>(&self, request: Request<'b>) -> Request<'b> {
        Request { span: self.target.core().current_span(), ..request }
    }

    #[inline(always)]
    fn plain_request(&self) -> Request<'static> {
        Request {
            terms: self.terms,
            waits_for_room: true,
            ..Request::new(self.method, Errand::METHOD)
        }
    }

    /// `beside` is what [`Self::route`] gave.
    #[inline(always)]
    fn request<'b>(&self, beside: Option<&'b Import>) -> Request<'b>
    where
        'a: 'b,
    {
        let (object, pin) = match (self.target.import(), beside) {
            (Some(import), _) => (Object::Exported(import.id), Some(import.grant())),
            (None, Some(import)) => (Object::Beside(import.id), Some(import.grant())),
            (None, None) => (Object::Root, self.target.grant()),
        };
        Request { errand: Errand::Call(object), pin, ..self.plain_request() }
    }

    /// Sees to it that a call which anyone sends after this one runs after it.
    #[inline(always)]
    fn keep_order(&self) {
        if !self.terms.is_blocking && self.is_borrowed() {
            self.wait_for_owner(&HandleRequest::Room);
        }
    }

    /// After a blocking call has failed, nobody else is to hear of that failure from the owner.
    #[cold]
    pub(super) fn let_owner_hear(self) {
        if self.is_borrowed() {
            self.wait_for_owner(&HandleRequest::Ping);
        }
    }

    /// If this fails, so does the call that it is for.
    #[inline(never)]
    fn wait_for_owner(self, request: &HandleRequest) {
        let mut ticket =
            Ticket::ask_owner(&**self.target.core(), self.method, self.target.object_id(), request);
        ticket.take_by(|ticket| ticket.try_take(&mut SpareFrame::take().packet), Deadline::Never);
    }

    /// Refuses to have a worker wait for itself.
    #[inline(always)]
    pub(super) fn check_caller(&self) -> Result<()> {
        const CAUSE: &str = "it made a blocking call to itself or to its own pool, and could wait for \
                             ever; call the method directly, or `send()` it and do not wait";
        if self.target.controller.options().launch.settings.id == served_id() {
            return Err(self.blame(Error::config(CAUSE)));
        }
        Ok(())
    }

    #[inline(always)]
    fn is_borrowed(&self) -> bool {
        self.target.controller.is_borrowed
    }

    #[inline(always)]
    pub(super) fn blame(&self, error: Error) -> Error {
        self.target.controller.blame(self.method, error)
    }
}
