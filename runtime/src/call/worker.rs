//! What `#[worker]` implements for a type, and the traits through which its two uses meet.

use super::handle::Handle;
use super::pending::Pending;
use super::proxy::{Base, Proxy};
use crate::error::Result;
use crate::serve::Incoming;
use crate::wire::{Codec, Method};
use std::ops::Deref;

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

    /// The methods and getters, called in the [`Mode`](super::Mode) `M`.
    #[doc(hidden)]
    type View<M>;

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
}

impl<W: Worker + ?Sized> Handle<W> {
    /// Sends a call that was chosen at run time.
    pub fn request(&self, request: W::Request) -> Pending<W::Response> {
        W::request(self, request)
    }
}

/// A struct or trait that has the attribute, which its impl cannot otherwise know.
#[diagnostic::on_unimplemented(
    message = "the struct `{Self}` needs `#[worker]` too",
    label = "only this impl has the attribute",
    note = "write `#[worker]` above the struct: that is what declares its proxy"
)]
pub trait Declared {
    /// The type's bare name.
    const NAME: &'static str;
}

/// The half of `W`'s proxy that the struct's attribute writes: its storage and its getters.
pub trait Fields<W: ?Sized>: Deref<Target = Base<W>> {
    /// The getters, called in the mode `M`.
    type View<M>;

    /// Builds the proxy.
    fn wrap(base: Base<W>) -> Self;

    /// Builds the view.
    fn view<M>(mode: M) -> Self::View<M>;

    /// Replies with the field that `getter` stands for.
    fn get(worker: &W, getter: u16, call: &mut Incoming<'_>) -> Result<()>;

    /// The getters of this build.
    fn getters() -> Vec<&'static Method>;
}
