//! The `tracing` span in which a call was sent, under which its worker's records are to appear.

use std::sync::Arc;
#[cfg(feature = "tracing")]
use tracing_core::{Dispatch, dispatcher, span::Id};

/// Keeps a span open. Dropping it runs the user's subscriber, so that must happen neither under a
/// lock nor on the monitor.
#[derive(Debug)]
pub(crate) struct Span {
    #[cfg(feature = "tracing")]
    of: (Dispatch, Id),
}

#[cfg(feature = "tracing")]
impl Span {
    pub(crate) fn current() -> Option<Arc<Self>> {
        dispatcher::get_default(|dispatch| {
            let id = dispatch.clone_span(dispatch.current_span().id()?);
            Some(Arc::new(Self { of: (dispatch.clone(), id) }))
        })
    }

    pub(super) fn in_scope(&self, body: impl FnOnce()) {
        let (dispatch, id) = &self.of;
        // A subscriber may count references to its spans through the thread's default.
        dispatcher::with_default(dispatch, || {
            dispatch.enter(id);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
            dispatch.exit(id);
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
    }
}

#[cfg(feature = "tracing")]
impl Drop for Span {
    fn drop(&mut self) {
        let (dispatch, id) = &self.of;
        dispatcher::with_default(dispatch, || dispatch.try_close(id.clone()));
    }
}

#[cfg(not(feature = "tracing"))]
impl Span {
    pub(crate) fn current() -> Option<Arc<Self>> {
        None
    }

    pub(super) fn in_scope(&self, body: impl FnOnce()) {
        body();
    }
}
