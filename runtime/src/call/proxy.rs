//! What every generated proxy has in common, and the modes in which its view makes calls.

use super::handle::Handle;
use super::pending::Pending;
use super::worker::Worker;
use crate::wire::{Message, Method};
use serde::Serialize;
use std::fmt;
use std::time::Duration;

/// The three methods that every generated proxy has beside its worker's.
///
/// They can be called without this trait in scope. It is for generic code, and for a worker that
/// has a method of the same name, which takes that name on the proxy.
///
/// ```
/// use procworker::{Proxy, worker};
///
/// #[worker]
/// struct Radio;
///
/// #[worker]
/// impl Radio {
///     pub fn new() -> Self { Self }
///     pub fn send(&self, text: &str) -> usize { text.len() }
/// }
///
/// let radio = RadioProxy::new().spawn()?;
/// assert_eq!(radio.send("mayday")?, 6);
/// assert_eq!(Proxy::send(&radio).send("over").recv()?, 4);
/// # Ok::<(), procworker::Error>(())
/// ```
pub trait Proxy: Clone + Send + Sync + fmt::Debug + 'static {
    /// The type that this proxy calls.
    type Worker: Worker<Proxy = Self> + ?Sized;

    /// Controls the worker itself: its process, restarts and shutdown.
    fn handle(&self) -> &Handle<Self::Worker>;

    /// Has the proxy's methods and getters, but each returns a [`Pending`] instead of blocking.
    #[must_use = "this sends nothing until a method is called on it"]
    fn send(&self) -> View<Self::Worker, Sending<'_, Self::Worker>> {
        Self::Worker::view(Sending(self.handle()))
    }

    /// A proxy for the same worker whose calls kill it if they run for longer than `limit`.
    ///
    /// This outranks `#[worker(timeout)]` and [`Spec::timeout`](crate::Spec::timeout).
    #[must_use = "only calls through the returned proxy have the limit"]
    fn with_timeout(&self, limit: Duration) -> Self {
        Self::from_handle(self.handle().limited(limit))
    }

    #[doc(hidden)]
    fn from_handle(handle: Handle<Self::Worker>) -> Self;
}

/// What a proxy holds and derefs to. Being one step away, its methods yield to the user's own.
pub struct Base<W: ?Sized>(Handle<W>);

impl<W: ?Sized> Base<W> {
    /// Controls the worker itself: its process, restarts and shutdown.
    pub fn handle(&self) -> &Handle<W> {
        &self.0
    }
}

impl<W: Worker + ?Sized> Base<W> {
    /// Has the proxy's methods and getters, but each returns a [`Pending`] instead of blocking.
    #[must_use = "this sends nothing until a method is called on it"]
    pub fn send(&self) -> View<W, Sending<'_, W>> {
        W::view(Sending(&self.0))
    }

    /// A proxy for the same worker whose calls kill it if they run for longer than `limit`.
    #[must_use = "only calls through the returned proxy have the limit"]
    pub fn with_timeout(&self, limit: Duration) -> W::Proxy {
        W::Proxy::from_handle(self.0.limited(limit))
    }
}

impl<W: ?Sized> From<Handle<W>> for Base<W> {
    fn from(handle: Handle<W>) -> Self {
        Self(handle)
    }
}

impl<W: ?Sized> Clone for Base<W> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<W: ?Sized> fmt::Debug for Base<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The generated type that has `W`'s methods and getters and calls them in the mode `M`.
///
/// `W::view(mode)` makes one.
pub type View<W, M> = <W as Worker>::View<M>;

/// Where a view's calls go and what they return.
pub trait Mode: Copy {
    /// The type that is called.
    type Worker: Worker + ?Sized;
    /// What the caller gets from a method that returns `T`.
    type Output<T>;

    /// Makes one call. `args` is the tuple of its arguments.
    fn call<A: Serialize + ?Sized, T: Message>(
        self,
        method: &'static Method,
        args: &A,
    ) -> Self::Output<T>;
}

/// The mode of [`Proxy::send`].
pub struct Sending<'a, W: ?Sized>(&'a Handle<W>);

impl<W: Worker + ?Sized> Mode for Sending<'_, W> {
    type Worker = W;
    type Output<T> = Pending<T>;

    fn call<A: Serialize + ?Sized, T: Message>(
        self,
        method: &'static Method,
        args: &A,
    ) -> Pending<T> {
        self.0.send(method, args)
    }
}

impl<W: ?Sized> Clone for Sending<'_, W> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<W: ?Sized> Copy for Sending<'_, W> {}

impl<W: ?Sized> fmt::Debug for Sending<'_, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sending").field(self.0).finish()
    }
}
