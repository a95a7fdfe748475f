//! An error with all its parts, as the owner of a passed proxy sends it to a holder.

use super::{CallNumber, Frame, Kind};
use crate::error::{Error, ErrorKind, ErrorValue};
use crate::line::Line;
use serde::{Deserialize, Serialize};

/// What a [`Kind::Error`] holds. A worker cannot send one, since only its caller knows most of it.
#[derive(Serialize, Deserialize)]
pub(crate) struct WholeError {
    kind: ErrorKind,
    cause: String,
    worker: Option<String>,
    method: Option<String>,
    pid: Option<u32>,
    signal: Option<i32>,
    exit_code: Option<i32>,
    hit_memory_limit: bool,
    value: Option<ErrorValue>,
    backtrace: Option<String>,
    output: Vec<Line>,
    may_have_run: bool,
    state_lost: bool,
    is_before_turn: bool,
}

impl WholeError {
    /// The frame that ends `call` with `error`.
    pub(crate) fn frame(call: CallNumber, error: &Error) -> Frame {
        let whole = Self {
            kind: error.kind(),
            cause: error.cause().into(),
            worker: error.worker().map(Into::into),
            method: error.method().map(Into::into),
            pid: error.pid(),
            signal: error.signal(),
            exit_code: error.exit_code(),
            hit_memory_limit: error.hit_memory_limit(),
            value: error.value().map(|(value, _)| value.clone()),
            backtrace: error.backtrace().map(Into::into),
            output: error.output().into(),
            may_have_run: error.may_have_run(),
            state_lost: error.state_lost(),
            is_before_turn: error.is_before_turn(),
        };
        let bytes = postcard::to_stdvec(&whole).expect("an error is plain data");
        Frame::new(Kind::Error, bytes.into()).of_call(call)
    }

    /// Undoes [`Self::frame`], given the bytes of its packet.
    pub(crate) fn read(bytes: &[u8]) -> Error {
        let Ok(whole) = postcard::from_bytes::<Self>(bytes) else {
            return Error::new(ErrorKind::Protocol, "an error was damaged on its way")
                .with_may_have_run(true);
        };
        let mut error = Error::new(whole.kind, whole.cause)
            .with_pid(whole.pid)
            .with_value(whole.value)
            .with_hit_memory_limit(whole.hit_memory_limit)
            .with_status(whole.signal, whole.exit_code);
        if let Some(worker) = whole.worker {
            error = error.with_worker(worker);
        }
        error = match whole.method {
            Some(method) if whole.is_before_turn => error.before_turn_of(method),
            Some(method) => error.with_method(method),
            None => error,
        };
        if let Some(text) = whole.backtrace {
            error = error.with_backtrace(|| text);
        }
        if whole.state_lost {
            error = error.with_state_lost();
        }
        let output = whole.output;
        error.with_output(move |_| output.clone()).with_may_have_run(whole.may_have_run)
    }
}
