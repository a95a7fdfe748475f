//! What a generated proxy is built on, and the traits that join a struct's attribute to its impl's.

use super::handle::Handle;
use super::passing::Passing;
use super::worker::{Proxy, Sending, View, Worker};
use crate::error::Result;
use crate::serve::Incoming;
use crate::wire::Method;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Deref;
use std::time::Duration;

/// What a proxy holds and derefs to. Its methods are found only through that deref, so the user's
/// own methods of the same names take precedence.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound = "W: 'static")]
pub struct Base<W: ?Sized>(Passing<W>);

impl<W: ?Sized> Base<W> {
    /// Controls the worker itself: its process, restarts and shutdown.
    pub fn handle(&self) -> &Handle<W> {
        &self.0.0
    }
}

impl<W: Worker + ?Sized> Base<W> {
    /// Has the proxy's methods and getters, but each returns a [`Pending`](crate::Pending) instead of
    /// blocking.
    #[must_use = "this sends nothing until a method is called on it"]
    pub fn send(&self) -> View<W, Sending<'_, W>> {
        W::view(Sending(self.handle()))
    }

    /// A proxy for the same worker whose calls kill it if they run for longer than `limit`.
    #[must_use = "only calls through the returned proxy have the limit"]
    pub fn with_timeout(&self, limit: Duration) -> W::Proxy {
        W::Proxy::from_handle(self.handle().limited(limit))
    }
}

impl<W: ?Sized> From<Handle<W>> for Base<W> {
    fn from(handle: Handle<W>) -> Self {
        Self(Passing(handle))
    }
}

impl<W: ?Sized> Clone for Base<W> {
    fn clone(&self) -> Self {
        self.handle().clone().into()
    }
}

impl<W: ?Sized> fmt::Debug for Base<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.handle().fmt(f)
    }
}

/// The half of `W`'s proxy that the struct's attribute writes: its storage and its getters.
pub trait Fields<W: ?Sized>: Deref<Target = Base<W>> {
    /// The getters, called in the mode `M`.
    type View<M>;

    /// The type's bare name, which an impl for an alias cannot know.
    const NAME: &'static str;

    /// Builds the proxy.
    fn wrap(base: Base<W>) -> Self;

    /// Builds the view.
    fn view<M>(mode: M) -> Self::View<M>;

    /// Replies with the field that `getter` stands for.
    fn get(worker: &W, getter: u16, call: &mut Incoming<'_>) -> Result<()>;

    /// The getters of this build.
    fn getters() -> Vec<&'static Method>;
}
