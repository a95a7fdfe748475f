//! What `#[worker]` implements for a type and for its proxy, and the modes in which a view calls.

use super::answer::Answer;
use super::handle::Handle;
use super::pending::Pending;
use crate::error::Result;
use crate::serve::{AfterFork, Executor, Generator, Incoming};
use crate::wire::{Codec, Interface, Method};
use serde::Serialize;
use std::fmt;
use std::time::Duration;

/// A type that can run as a worker: `Env` or `dyn Sim`.
///
/// [`#[worker]`](macro@crate::worker) implements this on an impl or a trait. Use it as a bound, for
/// code that serves any worker, and do not implement it by hand.
///
/// ```
/// use procworker::{Proxy, Result, Spec, Worker, worker};
///
/// fn ask_once<W: Worker>(spec: Spec<W>, request: W::Request) -> Result<W::Response> {
///     spec.spawn()?.handle().request(request).recv()
/// }
///
/// #[worker]
/// struct Dice;
///
/// #[worker]
/// impl Dice {
///     pub fn new() -> Self { Self }
///     pub fn roll(&self) -> u8 { 4 }
/// }
///
/// assert_eq!(ask_once(DiceProxy::new(), DiceRequest::Roll)?, DiceResponse::Roll(4));
/// # Ok::<(), procworker::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no `#[worker]` impl",
    label = "not a worker yet",
    note = "write `#[worker]` above the struct, and above the one impl whose methods the proxy calls"
)]
pub trait Worker: 'static {
    /// The generated proxy, such as `EnvProxy`.
    type Proxy: Proxy<Worker = Self>;
    /// The generated enum with a variant for each method's arguments, such as `EnvRequest`.
    type Request;
    /// The generated enum with a variant for each method's result, such as `EnvResponse`.
    type Response;

    /// The methods and getters, called in the [`Mode`] `M`.
    #[doc(hidden)]
    type View<M>;

    /// What drives its async methods.
    #[doc(hidden)]
    type Executor: Executor;

    /// The type's bare name.
    #[doc(hidden)]
    const NAME: &'static str;

    #[doc(hidden)]
    const CODEC: Codec;

    #[doc(hidden)]
    fn view<M: Copy>(mode: M) -> Self::View<M>;

    /// Reads the arguments of a method or getter, runs it and replies.
    #[doc(hidden)]
    fn dispatch(&mut self, method: u16, call: &mut Incoming<'_>) -> Result<()>;

    /// As `dispatch`, for a method that streams to a reader on this thread.
    #[doc(hidden)]
    fn hand_out<'a>(&'a mut self, method: u16, _call: &'a mut Incoming<'_>) -> Generator<'a> {
        unreachable!("only a type that streams is asked to, and method {method} does not")
    }

    /// Reads the arguments of a constructor and runs it. It does not reply.
    #[doc(hidden)]
    fn construct(constructor: u16, call: &mut Incoming<'_>) -> Result<Box<Self>>;

    #[doc(hidden)]
    fn request(handle: &Handle<Self>, request: Self::Request) -> Pending<Self::Response>;

    /// The methods and getters of this build.
    #[doc(hidden)]
    fn methods() -> Vec<&'static Method>;

    /// The constructors of this build.
    #[doc(hidden)]
    fn constructors() -> Vec<&'static Method>;

    /// What `#[worker(after_fork)]` says, if `dispatch` has such a hook under
    /// [`Method::AFTER_FORK`].
    #[doc(hidden)]
    fn after_fork() -> Option<AfterFork> {
        None
    }
}

/// What this build tells another of `W`.
pub(crate) fn interface_of<W: Worker + ?Sized>() -> Interface {
    Interface::new(std::any::type_name::<W>(), &W::constructors(), &W::methods())
}

/// Implemented for `dyn Trait`, once for each type `S` that has the trait. It exists because some
/// methods need the `S` itself, and cannot be called through `dyn`.
pub trait Dispatch<S>: Worker {
    /// As [`Worker::dispatch`].
    fn dispatch(worker: &mut S, method: u16, call: &mut Incoming<'_>) -> Result<()>;

    /// As `Worker::hand_out`.
    fn hand_out<'a>(worker: &'a mut S, method: u16, call: &'a mut Incoming<'_>) -> Generator<'a> {
        Worker::hand_out(Self::upcast(worker), method, call)
    }

    /// The `S` as a `dyn Trait`.
    fn upcast(worker: &mut S) -> &mut Self;
}

impl<W: Worker + ?Sized> Handle<W> {
    /// Sends a call that was chosen at run time.
    pub fn request(&self, request: W::Request) -> Pending<W::Response> {
        W::request(self, request)
    }

    /// Gives a proxy that is tied to one life of one worker, for calls that build on each other.
    ///
    /// Once that life has ended, every call through it fails with `state_lost()`, whoever else has
    /// heard of that. From a [pool](crate::Spec::pool) it waits in the queue for a free worker, and
    /// has that alone until it and its clones are dropped. Its handle acts on that life: after its `kill`,
    /// a pool goes on with a new worker.
    ///
    /// The wait fails as a call that never began would: with `Busy`, or with why no worker can run. If a
    /// lone worker has lost state and nobody has heard of that, the wait fails with that crash.
    ///
    /// ```
    /// use procworker::worker;
    ///
    /// #[worker]
    /// struct Session(Vec<String>);
    ///
    /// #[worker]
    /// impl Session {
    ///     pub fn new() -> Self { Self(Vec::new()) }
    ///     pub fn add(&mut self, line: String) -> usize { self.0.push(line); self.0.len() }
    /// }
    ///
    /// let pool = SessionProxy::new().pool(2).spawn()?;
    /// let session = pool.handle().pinned().recv()?;
    /// assert_eq!((session.add("a".into())?, session.add("b".into())?), (1, 2));
    /// assert_eq!(pool.add("c".into())?, 1);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn pinned(&self) -> Pending<W::Proxy> {
        self.pin().map(W::Proxy::from_handle)
    }
}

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
///
/// # In another process
///
/// A proxy is a `Message`, but cannot go to a remote worker or through a channel. The process that
/// spawned its worker, the *owner*, passes on the calls of each process that *holds* it.
///
/// - If a holder dies, its clone is dropped and its streams end. Its other calls run on, as if
///   detached.
/// - A frozen holder delays nobody, except by a stream that it has open or a worker that it has pinned.
/// - If the owner freezes, its holders wait, since it is the owner that enforces limits. If it dies,
///   their calls give `Died`.
/// - A holder's `send()` waits for a word from the owner, so a call that anyone sends later runs later.
/// - A reply from fresh state is withheld if nobody had heard of the loss when the owner passed it on.
/// - A worker whose last clone was a holder's shuts down in the background. Call `shutdown` if its
///   `Drop` must run before the program ends.
/// - A proxy in a constructor's arguments keeps its worker alive until that spec and its proxies are
///   dropped.
/// - A holder's message may take at most 3 GiB, and its streams run ahead twice as far. The worker's
///   `tracing` events do not appear under its spans.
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
    fn call<A: Serialize + ?Sized, T: Answer>(
        self,
        method: &'static Method,
        args: &A,
    ) -> Self::Output<T>;
}

/// The mode of [`Proxy::send`].
pub struct Sending<'a, W: ?Sized>(pub(super) &'a Handle<W>);

impl<W: Worker + ?Sized> Mode for Sending<'_, W> {
    type Worker = W;
    type Output<T> = Pending<T>;

    fn call<A: Serialize + ?Sized, T: Answer>(
        self,
        method: &'static Method,
        args: &A,
    ) -> Pending<T> {
        T::send(self.0, method, args)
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
