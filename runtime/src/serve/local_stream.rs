//! A stream from an object that is read on the object's own thread, so that no loop is there to push it.

use super::home::{Local, Tenant};
use super::incoming::Incoming;
use super::object::Generator;
use super::panic;
use crate::error::{Error, Result};
use crate::wire::{Method, Packet};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

/// A stream that borrows its object until it ends or is dropped.
pub(super) struct LocalStream {
    generator: RefCell<Option<Generator<'static>>>,
    /// Where the generator leaves each item.
    item: Rc<Cell<Packet>>,
}

impl Local {
    /// Runs a method that streams, whose arguments are in `packet`, up to its first item.
    #[expect(clippy::await_holding_refcell_ref, reason = "a stream keeps other calls out")]
    pub(crate) fn open_stream(&self, method: &Method, packet: Packet) -> Result<Arc<Self>> {
        let room = self.room()?;
        let item = Rc::default();
        let mut call = Incoming::generating(room.class.format(), Rc::clone(&item));
        call.frame.packet = packet;
        let method = method.id;
        let generator = Box::pin(async move {
            let mut object = room.enter()?;
            let outcome = object.hand_out(method, &mut call).await;
            outcome.map_err(|error| error.with_may_have_run(call.begun))
        });
        let stream = LocalStream { generator: RefCell::new(Some(generator)), item };
        stream.advance()?;
        Ok(Self::new(Tenant::Stream(Rc::new(stream))))
    }

    /// The next item of what [`Self::open_stream`] gave.
    pub(crate) fn next_item(&self) -> Result<Option<Packet>> {
        self.stream()?.advance()
    }
}

impl LocalStream {
    fn advance(&self) -> Result<Option<Packet>> {
        let Some(mut generator) = self.generator.take() else { return Ok(None) };
        let context = &mut Context::from_waker(Waker::noop());
        let polled = panic::catch(|| generator.as_mut().poll(context));
        match polled.map_err(|fault| Error::from(*fault))? {
            Poll::Ready(outcome) => outcome.map(|()| None),
            Poll::Pending => {
                self.generator.replace(Some(generator));
                Ok(Some(self.item.take()))
            }
        }
    }
}
