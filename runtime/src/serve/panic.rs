//! Turns a panic in the user's code into a fault with its message, location and stack.

use super::Venue;
use crate::error::ErrorKind;
use crate::sys::report::Tag;
use crate::sys::{self, Stack, send_report};
use crate::wire::Fault;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::sync::Once;

thread_local! {
    /// Whether this thread's panics go to a caller, and so need not be printed.
    static SERVING: Cell<bool> = const { Cell::new(false) };
    /// What the hook saw of the latest panic, beside its bare message.
    static LATEST: RefCell<Option<(String, Fault)>> = const { RefCell::new(None) };
}

/// Makes this thread's panics reportable. Other threads keep the hook that they had.
pub(super) fn watch_this_thread(venue: Venue) {
    static HOOK: Once = Once::new();
    let own_process = venue == Venue::Process;
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            // In a worker's process, any thread's panic may be the one that ends in an abort.
            if SERVING.get() || own_process {
                record(info);
            }
            // A thread that aborts takes its caller with it, and so must say why itself.
            if !SERVING.get() || (cfg!(panic = "abort") && !own_process) {
                previous(info);
            }
        }));
    });
    SERVING.set(true);
}

fn record(info: &PanicHookInfo<'_>) {
    let message = message(info.payload());
    let is_second = message.starts_with("panic in a ");
    if is_second || cfg!(panic = "abort") {
        sys::before_panic_aborts();
    }
    // std's own second panic, on the way to an abort, would hide the one that matters.
    if is_second && LATEST.try_with(|latest| latest.borrow().is_some()) == Ok(true) {
        return;
    }
    let place = info.location().map_or(String::new(), |place| format!(" (at {place})"));
    let mut fault = Fault::new(ErrorKind::Panicked, message).shortened(32 << 10);
    let mut brief = fault.clone().shortened(2 << 10);
    fault.cause.push_str(&place);
    brief.cause.push_str(&place);
    // If the panic ends in an abort this is all the parent gets, beside the abort's own stack.
    send_report(&Tag::Panic.with(&brief.to_bytes()));
    fault.stack = Some(Stack::current());
    let _ = LATEST.try_with(|latest| latest.replace(Some((message.into(), fault))));
}

/// Runs the user's code, and turns its panic into a fault.
#[inline]
pub(crate) fn catch<T>(body: impl FnOnce() -> T) -> Result<T, Box<Fault>> {
    panic::catch_unwind(AssertUnwindSafe(|| __rust_begin_short_backtrace(body))).map_err(fault_of)
}

/// A stack is shown up to the frame of this name, by std and by [`Stack::render`] alike.
#[inline(never)]
fn __rust_begin_short_backtrace<T>(body: impl FnOnce() -> T) -> T {
    let outcome = body();
    // Keeps the call from becoming a jump, which would leave no frame.
    std::hint::black_box(());
    outcome
}

#[cold]
fn fault_of(payload: Box<dyn Any + Send>) -> Box<Fault> {
    let message = message(&*payload);
    // The hook has not seen this panic if it was replaced, or if the panic was resumed.
    let fault = match LATEST.take() {
        Some((seen, fault)) if seen == message => fault,
        _ => Fault::new(ErrorKind::Panicked, message),
    };
    // The payload's `Drop` is the user's code too, and nothing above would catch its panic.
    std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(payload))));
    Box::new(fault)
}

fn message(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a value that is not text")
}
