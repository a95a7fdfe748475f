//! A failure in the form in which it travels.

use super::{Frame, Kind, compact};
use crate::error::{Error, ErrorKind, ErrorValue};
use crate::sys::Stack;
use serde::{Deserialize, Serialize};

/// An [`Error`] in the form in which it travels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub(crate) kind: ErrorKind,
    pub(crate) cause: String,
    pub(crate) signal: Option<i32>,
    pub(crate) exit_code: Option<i32>,
    pub(crate) hit_memory_limit: bool,
    pub(crate) value: Option<Box<ErrorValue>>,
    pub(crate) stack: Option<Stack>,
    pub(crate) may_have_run: bool,
}

impl Fault {
    /// The longest cause. With the stack it stays within the slack that readers allow for faults.
    pub(crate) const MAX_CAUSE: usize = 64 << 10;

    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        let fault = Self {
            kind,
            cause: cause.into(),
            signal: None,
            exit_code: None,
            hit_memory_limit: false,
            value: None,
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
        let mut frame = Frame::default();
        self.write_to(&mut frame);
        frame
    }

    /// Makes `frame` the failure, in the room that it has.
    pub(crate) fn write_to(&self, frame: &mut Frame) {
        frame.kind = Kind::Failure;
        frame.packet.clear();
        compact::put(&mut frame.packet.bytes, self);
    }

    /// The frame that takes the place of one of `kind`, which cannot be carried.
    #[cold]
    pub(crate) fn stand_in_for(self, kind: Kind) -> Frame {
        let fault = if kind == Kind::Saved { self.of_save() } else { self };
        let frame = fault.with_may_have_run(!kind.is_call()).to_frame();
        match kind {
            Kind::Callback => Frame { kind, method: Frame::LOST_CALLBACK, ..frame },
            Kind::Return | Kind::Unwind => Frame { kind: Kind::Unwind, ..frame },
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
        let kind = error.kind();
        let (cause, value) = error.into_cause_and_value();
        Self { value: value.map(Box::new), ..Self::new(kind, cause) }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let error = Self::new(fault.kind, fault.cause)
            .with_status(fault.signal, fault.exit_code)
            .with_value(fault.value.map(|value| *value))
            .with_hit_memory_limit(fault.hit_memory_limit)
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
