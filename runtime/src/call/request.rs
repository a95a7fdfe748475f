//! A call on its way in.

use super::member::Grant;
use crate::connection::Key;
use crate::output::Span;
use crate::wire::Method;
use std::sync::Arc;
use std::time::Duration;

/// All of a call but its arguments.
pub(super) struct Request<'a> {
    pub(super) method: &'static Method,
    pub(super) limit: Option<Duration>,
    pub(super) pin: Option<&'a Grant>,
    pub(super) span: Option<Arc<Span>>,
    /// The slot of its items, if it streams.
    pub(super) follower: Option<Key>,
    /// Whether its sender does nothing but wait for the outcome.
    pub(super) is_blocking: bool,
}

impl Request<'_> {
    #[inline]
    pub(super) fn new(method: &'static Method, limit: Option<Duration>) -> Self {
        Self { method, limit, pin: None, span: None, follower: None, is_blocking: false }
    }
}
