//! The loop that a worker runs, in a process or on a thread.

use super::incoming::{Callee, Incoming};
use super::memory::MemoryGauge;
use super::recipe::Recipe;
use super::save::Saver;
use super::{cancel, lending, logs, panic};
use crate::error::{Error, ErrorKind};
use crate::sys::{self, Cpus};
use crate::transport::{Ended, Replies, Requests, WorkerEnd};
use crate::wire::{Codec, Corruption, Fault, Frame, Kind, Levels, Method, Packet};
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

/// What the loop needs to know of a `Spec`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) recipe: Recipe,
    /// The same for all workers behind one proxy, and for no other. Zero until they are spawned.
    pub(crate) id: u64,
    pub(crate) codec: Codec,
    pub(crate) max_message: usize,
    pub(crate) on_panic: OnPanic,
    /// Whether it is built ahead, and so may never be used.
    pub(crate) is_standby: bool,
    pub(crate) logs: Levels,
    pub(crate) cpus: Option<Cpus>,
    /// It is to say when it has more memory than this.
    pub(crate) recycle_above: Option<u64>,
    /// How often it is to save its state, or zero for after each call. `None` if its type does not.
    pub(crate) save_every: Option<Duration>,
}

/// What becomes of a worker whose method has panicked.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum OnPanic {
    GoOn,
    /// Another life takes over from the last saved state, unless the method changes nothing.
    Undo,
    /// It is a crash.
    Crash,
}

impl OnPanic {
    /// Whether the calls behind a panic of the method with this id must not run in that life.
    pub(crate) fn ends_life(self, method: u16) -> bool {
        match self {
            Self::GoOn => false,
            Self::Undo => !Method::is_read_only(method),
            Self::Crash => true,
        }
    }
}

thread_local! {
    static SERVED_ID: Cell<u64> = const { Cell::new(0) };
}

/// The [`Settings::id`] of the worker whose loop this thread runs, or zero.
#[inline]
pub(crate) fn served_id() -> u64 {
    SERVED_ID.get()
}

/// Builds the worker and answers its calls, until it is told to stop or cannot go on.
pub(crate) fn serve(
    end: WorkerEnd,
    settings: &Settings,
    own_process: bool,
) -> Result<(), Corruption> {
    panic::watch_this_thread(own_process);
    SERVED_ID.set(settings.id);
    let (mut requests, replies) = end.split(settings.max_message);
    let replies = Arc::new(replies);
    cancel::install(requests.cancel_flag(), own_process);
    if own_process {
        lending::install(&replies);
        logs::forward(&replies, settings.logs);
    }
    let mut callee = None;
    let outcome = run(&mut requests, &replies, settings, own_process, &mut callee);
    // The `Drop` of a standby could overwrite what the worker's has written, from a fresh state.
    let was_never_used = settings.is_standby && requests.begun() <= 1;
    if own_process || was_never_used {
        // After a crash nothing more of the struct runs. A thread has no exit to clean up after it.
        mem::forget(callee);
    } else {
        let _ = panic::catch(|| drop(callee));
    }
    match outcome {
        Ok(()) | Err(Ended::Closed) => Ok(()),
        Err(Ended::Corrupted(corruption)) => Err(corruption),
    }
}

fn run(
    requests: &mut Requests,
    replies: &Replies,
    settings: &Settings,
    own_process: bool,
    callee: &mut Option<Box<dyn Callee>>,
) -> Result<(), Ended> {
    let mut call =
        Incoming::new(settings.codec, settings.max_message, replies, requests.cancel_flag());
    let mut gauge: Option<MemoryGauge> = None;
    let mut saver = settings.save_every.map(|interval| Saver::new(interval, settings.on_panic));
    loop {
        requests.next(&mut call.frame)?;
        logs::follow(replies);
        call.begun = true;
        let Frame { kind, method, .. } = call.frame;
        let was_built = callee.is_some();
        let outcome = match (kind, callee.as_mut()) {
            (Kind::Call, Some(callee)) => {
                let outcome = panic::catch(|| callee.serve(&mut call));
                if let Some(gauge) = &mut gauge
                    && method != Method::RESTORE
                    && gauge.is_oversize()
                {
                    replies.send(&mut Frame::new(Kind::Oversize, Packet::default()))?;
                }
                outcome
            }
            (Kind::Call, None) => panic::catch(|| {
                gauge = prepare(settings, own_process)?;
                *callee = Some(settings.recipe.build(&mut call)?);
                // A recipe may leave its arguments unread.
                call.frame.packet.clear();
                Ok(())
            }),
            (Kind::Save, Some(_)) => Ok(Ok(())),
            (Kind::Stop, _) => panic::catch(|| {
                drop(callee.take());
                Ok(())
            }),
            (Kind::Failure, _) => Err(Box::new(Fault::from_bytes(&call.frame.packet.bytes))),
            _ => return Err(Ended::Corrupted(Corruption("a tag is wrong"))),
        };
        let panicked = outcome.as_ref().is_err_and(|fault| fault.kind == ErrorKind::Panicked);
        let mut goes_on = callee.is_some() && !(panicked && settings.on_panic.ends_life(method));
        match outcome {
            Ok(Ok(())) => call.frame.kind = Kind::Reply,
            Ok(Err(error)) => {
                call.ended.map_or(Ok(()), Err)?;
                call.frame = Fault::from(error).with_may_have_run(call.begun).to_frame()
            }
            Err(fault) => call.frame = fault.to_frame(),
        }
        match (&mut saver, &mut *callee) {
            (Some(saver), Some(callee)) if goes_on && was_built => {
                goes_on = saver.answer((kind, method), &mut **callee, &mut call, replies)?;
            }
            _ => replies.send(&mut call.frame)?,
        }
        call.frame.packet.clear();
        if !goes_on {
            return Ok(());
        }
    }
}

/// Applies the options that only the worker itself can.
fn prepare(settings: &Settings, own_process: bool) -> Result<Option<MemoryGauge>, Error> {
    let refused = |option| move |error| Error::config(format!("`{option}` cannot be had: {error}"));
    if let Some(cpus) = &settings.cpus {
        sys::run_on(cpus, own_process).map_err(refused("cpus"))?;
    }
    settings.recycle_above.map(MemoryGauge::new).transpose().map_err(refused("above_memory"))
}
