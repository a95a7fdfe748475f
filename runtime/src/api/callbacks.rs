//! Runs the callbacks of one call, on the thread that waits for it.

use crate::error::{Error, ErrorKind, Result};
use crate::serve::Incoming;
use crate::wire::{Audience, CallingThread, Fault, Format, Frame, Kind};
use std::any::Any;
use std::mem;
use std::panic::{self, AssertUnwindSafe};

/// Reads the arguments of the callback with this index, runs it and replies.
pub(crate) type Dispatcher<'a> = &'a mut dyn FnMut(u16, &mut Incoming<'_>) -> Result<()>;

/// The callbacks that one call was given.
pub(super) struct Callbacks<'a> {
    dispatch: Dispatcher<'a>,
    call: Incoming<'static>,
    /// The first failure of a callback. After it, no callback runs any more.
    failure: Option<Failure>,
}

enum Failure {
    Panic(Box<dyn Any + Send>),
    /// The arguments or the result of a callback could not be carried.
    Error(Error),
}

impl<'a> Callbacks<'a> {
    pub(super) fn new(dispatch: Dispatcher<'a>, format: Format) -> Self {
        Self { dispatch, call: Incoming::direct(format, None), failure: None }
    }

    /// Runs the callback with this `index`, whose arguments are in `frame`, and leaves the answer
    /// in `frame`.
    #[inline]
    pub(super) fn run(&mut self, index: u16, audience: Audience, frame: &mut Frame) {
        if self.failure.is_none() {
            self.call.format.audience = audience;
            mem::swap(&mut self.call.frame.packet, &mut frame.packet);
            self.failure = self.dispatch(index).err();
            mem::swap(&mut self.call.frame.packet, &mut frame.packet);
        }
        let fault = match &self.failure {
            None => {
                frame.kind = Kind::Return;
                return;
            }
            Some(Failure::Panic(_)) => Fault::new(ErrorKind::Panicked, "it panicked in the caller"),
            Some(Failure::Error(error)) => Fault::from(error.clone()),
        };
        *frame = fault.stand_in_for(Kind::Return);
    }

    #[inline]
    fn dispatch(&mut self, index: u16) -> Result<(), Failure> {
        // The arguments could not be carried, and the frame has the reason in their place.
        if index == Frame::LOST_CALLBACK {
            return Err(Failure::Error(Fault::from_bytes(&self.call.frame.packet.bytes).into()));
        }
        let callback = AssertUnwindSafe(|| (self.dispatch)(index, &mut self.call));
        CallingThread::run(|| panic::catch_unwind(callback))
            .map_err(Failure::Panic)?
            .map_err(Failure::Error)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Resumes the panic of a callback, or gives the error of one.
    pub(super) fn finish(self) -> Result<()> {
        match self.failure {
            None => Ok(()),
            Some(Failure::Panic(payload)) => panic::resume_unwind(payload),
            Some(Failure::Error(error)) => Err(error.with_may_have_run(true)),
        }
    }
}
